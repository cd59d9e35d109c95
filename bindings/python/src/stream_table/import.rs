//! Reads another library's Arrow C stream in batches of bounded size.
//!
//! Reading or releasing the stream may run Python code, and Python ends a thread that tries that
//! while the interpreter exits, which aborts the process. So all such calls go through
//! [`unless_exiting`], and [`stop_reading`] runs at exit.

use std::mem::{self, ManuallyDrop};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use parking_lot::RwLock;
use pyo3::prelude::*;
use spillring_cli::{Error, Result};
use spillring_datafusion::pieces::pieces;

use super::c_stream::{CStream, unreadable};
use super::copy::{copy, plain_schema};

static IS_EXITING: AtomicBool = AtomicBool::new(false);
/// Held for reading during each call into another library.
static FOREIGN_CALLS: RwLock<()> = RwLock::new(());

fn unless_exiting<T>(call: impl FnOnce() -> Result<T>) -> Result<T> {
    let _call = FOREIGN_CALLS.read_recursive();
    match IS_EXITING.load(Ordering::SeqCst) {
        true => Err(Error::failed("the Python interpreter is exiting")),
        false => call(),
    }
}

/// Waits for the calls into other libraries that are under way, and refuses later ones.
pub(crate) fn stop_reading(py: Python<'_>, wait_seconds: u64) -> PyResult<()> {
    IS_EXITING.store(true, Ordering::SeqCst);
    py.detach(|| drop(FOREIGN_CALLS.try_write_for(Duration::from_secs(wait_seconds))));
    Ok(())
}

/// An iterator of batches that share no memory with the other library.
pub(super) struct ImportedStream {
    columns: Vec<usize>,
    schema: SchemaRef,
    /// `None` once the stream has ended.
    foreign: Option<Foreign>,
}

/// All that must be released through the other library.
struct Foreign {
    /// The rest of the batch that was read last.
    slices: Box<dyn Iterator<Item = RecordBatch> + Send>,
    reader: CStream,
}

impl ImportedStream {
    pub(super) fn of(source: &Bound<'_, PyAny>) -> Result<Self> {
        let reader = CStream::of(source)?;
        let schema = plain_schema(&reader.schema);
        let slices = Box::new(std::iter::empty());
        Ok(Self {
            columns: (0..schema.fields().len()).collect(),
            schema,
            foreign: Some(Foreign { slices, reader }),
        })
    }

    /// [`of`](Self::of), for a thread that does not hold the GIL.
    pub(super) fn of_unattached(source: &Py<PyAny>) -> Result<Self> {
        unless_exiting(|| Python::attach(|py| Self::of(source.bind(py))))
    }

    pub(super) fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    /// Reads only these columns. Call it at most once, before the first batch.
    pub(super) fn project(mut self, columns: &[usize]) -> Self {
        let schema = self.schema.project(columns);
        self.schema = Arc::new(schema.expect("the planner names the table's own columns"));
        self.columns = columns.to_vec();
        self
    }

    fn read(&mut self) -> Result<Option<RecordBatch>> {
        while let Some(foreign) = &mut self.foreign {
            if let Some(slice) = foreign.slices.next() {
                return copy(&slice, &self.schema).map(Some).map_err(unreadable);
            }
            // Release the last batch before the producer makes the next.
            foreign.slices = Box::new(std::iter::empty());
            match foreign.reader.next_batch()? {
                Some(batch) => {
                    let columns = batch.project(&self.columns).map_err(unreadable)?;
                    foreign.slices = Box::new(pieces(columns));
                }
                None => self.foreign = None,
            }
        }
        Ok(None)
    }
}

impl Iterator for ImportedStream {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        unless_exiting(|| self.read()).transpose()
    }
}

impl Drop for ImportedStream {
    fn drop(&mut self) {
        // It is leaked if the interpreter is exiting.
        let foreign = ManuallyDrop::new(mem::take(&mut self.foreign));
        let _ = unless_exiting(|| {
            drop(ManuallyDrop::into_inner(foreign));
            Ok(())
        });
    }
}
