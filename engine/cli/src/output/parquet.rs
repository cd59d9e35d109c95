//! Parquet in a few MiB, whatever the rows hold.
//!
//! Three things grow in a Parquet writer, and each is held down here:
//! - the pages being filled, one a column: they share a fixed allowance;
//! - the finished pages of the open row group: they wait in a scratch file;
//! - the footer's entry for each column chunk: row groups are large, and grow as entries add up.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, IntervalUnit, SchemaRef};
use parking_lot::Mutex;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::arrow::{ArrowSchemaConverter, ArrowWriter};
use parquet::basic::Compression;
use parquet::column::page_store::{PageKey, PageStore, PageStoreArgs, PageStoreFactory};
use parquet::errors::{ParquetError, Result};
use parquet::file::properties::{EnabledStatistics, WriterProperties};

use super::{Encoder, Stream, Written};
use crate::pieces::pieces;
use crate::terminal::excerpt;

/// The allowance for all columns' open pages. Their buffers grow by doubling, so up to twice this.
const OPEN_PAGES_BYTES: usize = 2 << 20;
/// Finished pages stay in memory up to here, so that a small result needs no scratch file.
const HELD_PAGES_BYTES: usize = 1 << 20;
/// A dictionary costs some 100 KiB a column before its first value.
const DICTIONARY_COLUMNS: usize = 24;
const ROW_GROUP_BYTES: usize = 128 << 20;
const ROW_GROUP_ROWS: usize = 1 << 20;
/// Row groups grow by their first size each time that the footer gains this many entries.
const CHUNKS_PER_STEP: usize = 512;

pub(super) struct Parquet {
    writer: ArrowWriter<Stream>,
    pages: Pages,
    leaves: usize,
}

impl Parquet {
    pub(super) fn new(stream: Stream, schema: &SchemaRef, scratch: PathBuf) -> Written<Self> {
        // The writer would find this out only at the first row, which may be an hour away.
        let interval = DataType::Interval(IntervalUnit::MonthDayNano);
        if let Some(field) = schema
            .flattened_fields()
            .iter()
            .find(|field| *field.data_type() == interval)
        {
            let name = excerpt(field.name());
            return Err(
                format!("Parquet has no type for the interval {name}: cast it to varchar").into(),
            );
        }
        let leaves = ArrowSchemaConverter::new()
            .convert(schema)?
            .num_columns()
            .max(1);
        let page_bytes = (OPEN_PAGES_BYTES / leaves).clamp(512, 256 << 10);
        let page_rows = page_bytes / size_of::<u64>();
        let properties = WriterProperties::builder()
            .set_compression(Compression::SNAPPY)
            .set_data_page_size_limit(page_bytes)
            .set_data_page_row_count_limit(page_rows)
            .set_write_batch_size(page_rows.min(1024))
            .set_dictionary_enabled(leaves <= DICTIONARY_COLUMNS)
            .set_dictionary_page_size_limit(page_bytes / 2)
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_statistics_truncate_length(Some(64))
            .set_offset_index_disabled(true)
            .set_max_row_group_row_count(None)
            .build();
        let pages = Pages(Arc::new(Mutex::new(Scratch {
            folder: scratch,
            ..Scratch::default()
        })));
        let options = ArrowWriterOptions::new()
            .with_properties(properties)
            .with_page_store_factory(Arc::new(pages.clone()));
        let writer = ArrowWriter::try_new_with_options(stream, schema.clone(), options)?;
        Ok(Self {
            writer,
            pages,
            leaves,
        })
    }
}

impl Encoder for Parquet {
    fn write(&mut self, batch: &RecordBatch) -> Written {
        for piece in pieces(batch.clone()) {
            self.writer.write(&piece)?;
            let scale = 1 + self.writer.flushed_row_groups().len() * self.leaves / CHUNKS_PER_STEP;
            if self.writer.in_progress_rows() >= scale * ROW_GROUP_ROWS
                || self.writer.in_progress_size() >= scale * ROW_GROUP_BYTES
            {
                self.writer.flush()?;
                self.pages.0.lock().clear();
            }
        }
        Ok(())
    }

    fn finish(mut self: Box<Self>) -> Written {
        self.writer.finish()?;
        Ok(self.writer.inner_mut().flush()?)
    }
}

/// The finished pages of the open row group, of all columns. A page's key is its offset.
#[derive(Clone, Debug)]
struct Pages(Arc<Mutex<Scratch>>);

/// Length-prefixed pages, end to end: the first `file_bytes` in `file`, the rest in `tail`.
#[derive(Debug, Default)]
struct Scratch {
    folder: PathBuf,
    file: Option<File>,
    file_bytes: u64,
    tail: Vec<u8>,
}

impl Scratch {
    fn append(&mut self, page: &[u8]) -> Result<u64> {
        let offset = self.file_bytes + self.tail.len() as u64;
        self.tail.extend(page.len().to_ne_bytes());
        if self.tail.len() + page.len() <= HELD_PAGES_BYTES {
            self.tail.extend(page);
            return Ok(offset);
        }
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(tempfile::tempfile_in(&self.folder)?),
        };
        for part in [&self.tail[..], page] {
            file.write_all_at(part, self.file_bytes)?;
            self.file_bytes += part.len() as u64;
        }
        self.tail.clear();
        Ok(offset)
    }

    fn read(&self, offset: u64, into: &mut [u8]) -> Result<()> {
        match &self.file {
            Some(file) if offset < self.file_bytes => file.read_exact_at(into, offset)?,
            _ => {
                let start = (offset - self.file_bytes) as usize;
                let held = self.tail.get(start..start + into.len());
                into.copy_from_slice(held.ok_or_else(|| ParquetError::EOF("no such page".into()))?);
            }
        }
        Ok(())
    }

    fn clear(&mut self) {
        self.file_bytes = 0;
        self.tail.clear();
    }
}

impl PageStoreFactory for Pages {
    fn create(&self, _column: &PageStoreArgs<'_>) -> Result<Box<dyn PageStore>> {
        Ok(Box::new(self.clone()))
    }
}

impl PageStore for Pages {
    fn put(&mut self, page: Bytes) -> Result<PageKey> {
        self.0.lock().append(&page).map(PageKey::new)
    }

    fn take(&mut self, key: PageKey) -> Result<Bytes> {
        let scratch = self.0.lock();
        let mut len = [0; size_of::<usize>()];
        scratch.read(key.get(), &mut len)?;
        let mut page = vec![0; usize::from_ne_bytes(len)];
        scratch.read(key.get() + len.len() as u64, &mut page)?;
        Ok(page.into())
    }
}
