//! A table over a Python object that has `__arrow_c_stream__`.
//!
//! A collection, such as a data frame, gives a new stream for each scan. Any other stream may be
//! readable only once, and would then look empty to a second scan, so its batches are either kept in
//! blocks as they are read (`replay`), or refused to a second scan.

mod c_stream;
mod copy;
mod exec;
mod import;
mod replay;

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use parking_lot::Mutex;
use pyo3::prelude::*;
use spillring::Runtime;
use spillring_cli::{Error, Result};

use self::exec::{Batches, Open, StreamScanExec};
use self::import::ImportedStream;
pub(crate) use self::import::stop_reading;
use self::replay::Recording;

pub(crate) struct StreamTable {
    schema: SchemaRef,
    rows: Option<usize>,
    open: Arc<Open>,
}

impl StreamTable {
    pub(crate) fn of_collection(source: &Bound<'_, PyAny>, rows: usize) -> Result<Self> {
        let schema = ImportedStream::of(source)?.schema();
        let (source, registered) = (source.clone().unbind(), schema.clone());
        let open = move |columns: &[usize]| {
            let stream = ImportedStream::of_unattached(&source)?;
            if stream.schema() != registered {
                return Err(Error::failed(
                    "a table's columns have changed since it was registered: register it again",
                ));
            }
            Ok(Box::new(stream.project(columns)) as Batches)
        };
        Ok(Self {
            schema,
            rows: Some(rows),
            open: Arc::new(open),
        })
    }

    /// With a runtime, the batches are kept in its blocks for later scans.
    pub(crate) fn of_stream(
        name: &str,
        source: &Bound<'_, PyAny>,
        keep_in: Option<&Runtime>,
    ) -> Result<Self> {
        let stream = ImportedStream::of(source)?;
        let schema = stream.schema();
        let open: Arc<Open> = match keep_in {
            Some(runtime) => {
                let recording = Recording::new(stream, runtime)?;
                Arc::new(move |columns: &[usize]| Ok(Box::new(recording.scan(columns)) as Batches))
            }
            None => {
                let (name, unread) = (name.to_owned(), Mutex::new(Some(stream)));
                Arc::new(move |columns: &[usize]| match unread.lock().take() {
                    Some(stream) => Ok(Box::new(stream.project(columns)) as Batches),
                    None => Err(Error::Failed(format!(
                        "the stream of table {name} has been read already: \
                         to read it twice, register it without keep=False"
                    ))),
                })
            }
        };
        Ok(Self {
            schema,
            rows: None,
            open,
        })
    }
}

impl fmt::Debug for StreamTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StreamTable").finish_non_exhaustive()
    }
}

#[async_trait]
impl TableProvider for StreamTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        _session: &dyn Session,
        projection: Option<&Vec<usize>>,
        _filters: &[Expr],
        _limit: Option<usize>,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        let all = || (0..self.schema.fields().len()).collect();
        let columns = projection.cloned().unwrap_or_else(all);
        let schema = Arc::new(self.schema.project(&columns)?);
        let scan = StreamScanExec::new(self.open.clone(), columns, schema, self.rows);
        Ok(Arc::new(scan))
    }
}
