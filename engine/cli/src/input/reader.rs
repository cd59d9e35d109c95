//! What a format's reader provides to a table and its scan.

use std::fmt::Debug;
use std::sync::{Arc, Once};

use datafusion::arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::SchemaRef;

use super::parallel::{Job, Jobs, Workers};
use crate::pieces::PIECE_BYTES;
use crate::{Error, Result};

pub(super) type Batches = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

/// The files of one table, in one format.
pub(super) trait Files: Debug + Send + Sync {
    /// Reads the table's columns at `columns`, whose schema is `schema`, from one file.
    fn read(&self, file: usize, columns: &[usize], schema: SchemaRef) -> Result<Batches>;
}

/// Files that can be cut into chunks, each of which is parsed on its own.
pub(super) trait ChunkedFiles: Debug + Send + Sync {
    /// Like [`Files::read`], with a [`parse_job`] for each chunk.
    fn jobs(&self, file: usize, columns: &[usize], schema: SchemaRef) -> Result<Jobs<Batches>>;
}

/// A job that makes the first batches of a chunk of `chunk_bytes`. If sparse rows expand to more
/// than a few batches, the rest are made when the scan asks for them.
pub(super) fn parse_job(
    chunk_bytes: usize,
    mut next_batch: impl FnMut() -> Result<Option<RecordBatch>> + Send + 'static,
) -> Job<Batches> {
    Job::new(2 * chunk_bytes + PIECE_BYTES, move || {
        let (mut ready, mut bytes) = (Vec::new(), 0);
        while bytes < 2 * PIECE_BYTES {
            let Some(batch) = next_batch()? else {
                return Ok(Box::new(ready.into_iter()) as Batches);
            };
            bytes += batch.get_array_memory_size();
            ready.push(Ok(batch));
        }
        let rest = std::iter::from_fn(move || next_batch().transpose());
        Ok(Box::new(ready.into_iter().chain(rest)))
    })
}

#[derive(Clone, Debug)]
pub(super) enum Reader {
    Serial(Arc<dyn Files>),
    Parallel(Arc<dyn ChunkedFiles>, Workers),
}

/// What must be said about a column. It waits for a query that uses the column.
#[derive(Debug)]
pub(super) enum ColumnWarning {
    Note(String, Once),
    /// The column cannot be read without a flag.
    Refusal(String),
}

impl ColumnWarning {
    pub(super) fn note(text: String) -> Self {
        Self::Note(text, Once::new())
    }
}

/// A batch that knows its length even with no columns, as `count(*)` needs.
pub(super) fn batch_of(
    schema: &SchemaRef,
    columns: Vec<ArrayRef>,
    rows: usize,
) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    RecordBatch::try_new_with_options(schema.clone(), columns, &options).map_err(Error::failed)
}
