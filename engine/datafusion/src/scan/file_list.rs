//! The files of a Parquet table, and the choice of a scan for them.
//!
//! A decoded footer takes about a kilobyte for each column of each row group, so the footers of a
//! large folder do not fit in a small limit. A list keeps them only while they are small. Otherwise
//! it remembers their sizes, and a scan reads them again: all at once if the limit allows, and else
//! a few at a time in a [`DeferredScanExec`].

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result;

use super::deferred::DeferredScanExec;
use super::exec::{ParquetScanExec, Resources};
use super::file::{ParquetFile, ParquetInput};
use super::request::ScanRequest;
use crate::exec::Plan;

/// The footers that a table keeps between queries.
const KEPT_FOOTER_BYTES: usize = 2 << 20;
/// One scan may hold footers up to this fraction of the limit.
const LIMIT_BYTES_PER_FOOTER_BYTE: usize = 32;

#[derive(Debug)]
pub(super) struct FileList(Vec<Entry>);

#[derive(Debug)]
struct Entry {
    input: ParquetInput,
    rows: usize,
    footer_bytes: usize,
    kept: Option<Arc<ParquetFile>>,
}

impl FileList {
    /// Reads each footer once, and shows the file to `visit`.
    pub fn open(
        inputs: Vec<ParquetInput>,
        mut visit: impl FnMut(&ParquetFile) -> Result<()>,
    ) -> Result<Self> {
        let (mut entries, mut total_bytes) = (Vec::with_capacity(inputs.len()), 0);
        let is_single = inputs.len() == 1;
        for input in inputs {
            let file = ParquetFile::open(&input)?;
            visit(&file)?;
            let footer_bytes = file.memory_bytes();
            total_bytes += footer_bytes;
            entries.push(Entry {
                input,
                rows: file.rows(),
                footer_bytes,
                kept: (is_single || total_bytes <= KEPT_FOOTER_BYTES).then(|| Arc::new(file)),
            });
        }
        Ok(Self(entries))
    }

    pub fn inputs(&self) -> impl Iterator<Item = &ParquetInput> {
        self.0.iter().map(|entry| &entry.input)
    }

    pub fn rows(&self) -> usize {
        self.0.iter().map(|entry| entry.rows).sum()
    }

    /// All the files, if their footers are in memory.
    pub fn kept_files(&self) -> Option<Vec<Arc<ParquetFile>>> {
        self.0.iter().map(|entry| entry.kept.clone()).collect()
    }

    pub fn scan(&self, request: ScanRequest, resources: Resources) -> Result<Plan> {
        let mut wanted = request.limit.unwrap_or(usize::MAX);
        let needed = self.0.iter().filter(|entry| {
            let is_needed = wanted > 0 && entry.rows > 0;
            wanted = wanted.saturating_sub(entry.rows);
            is_needed
        });
        let needed: Vec<_> = needed.collect();
        let footer_bytes: usize = needed.iter().map(|entry| entry.footer_bytes).sum();
        let allowed = KEPT_FOOTER_BYTES.max(resources.limit_bytes / LIMIT_BYTES_PER_FOOTER_BYTE);
        if footer_bytes <= allowed || needed.len() == 1 {
            let files = needed.iter().map(|entry| entry.file());
            let files = files.collect::<Result<_>>()?;
            return Ok(Arc::new(request.plan(files, resources)));
        }

        // Each thread holds one run of files. Short runs also let the threads finish together.
        let run_bytes = KEPT_FOOTER_BYTES / resources.threads.max(1) / 4;
        let (mut runs, mut room) = (Vec::<Vec<_>>::new(), 0);
        for entry in &needed {
            match runs.last_mut() {
                Some(run) if entry.footer_bytes <= room => run.push(entry.input.clone()),
                _ => {
                    runs.push(vec![entry.input.clone()]);
                    room = run_bytes;
                }
            }
            room = room.saturating_sub(entry.footer_bytes);
        }
        let rows = needed.iter().map(|entry| entry.rows).sum();
        let largest = needed.iter().max_by_key(|entry| entry.rows);
        let largest = largest.expect("files without footers are not deferred");
        let sample = largest.sample(Arc::clone(&request.schema), resources)?;
        Ok(Arc::new(DeferredScanExec::new(
            runs, rows, &sample, request, resources,
        )?))
    }
}

impl Entry {
    fn file(&self) -> Result<Arc<ParquetFile>> {
        match &self.kept {
            Some(file) => Ok(Arc::clone(file)),
            None => ParquetFile::open(&self.input).map(Arc::new),
        }
    }

    /// A scan of all its rows on one thread, from which the cost of other files is estimated.
    fn sample(&self, schema: SchemaRef, resources: Resources) -> Result<ParquetScanExec> {
        let request = ScanRequest {
            schema,
            pruning: None,
            limit: None,
        };
        let resources = Resources {
            threads: 1,
            ..resources
        };
        Ok(request.plan(vec![self.file()?], resources))
    }
}
