//! Puts streams that hold different columns of the same rows side by side.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::internal_err;
use datafusion::error::Result;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

pub(super) type Batches = BoxStream<'static, Result<RecordBatch>>;

/// The batches of some of a schema's columns.
pub(super) struct ColumnStream {
    /// The place in the schema of each column of `batches`.
    pub columns: Vec<usize>,
    pub batches: Batches,
}

/// Joins streams that between them hold every column once. It copies nothing: a batch ends
/// wherever that of any stream ends.
pub(super) fn zip(schema: SchemaRef, streams: Vec<ColumnStream>) -> Batches {
    let streams: Vec<_> = streams.into_iter().map(|part| (part, None)).collect();
    stream::try_unfold((schema, streams), async |(schema, mut streams)| {
        let batch = next(&schema, &mut streams).await?;
        Ok(batch.map(|batch| (batch, (schema, streams))))
    })
    .boxed()
}

/// Beside each stream are the rows that it has given and that are not yet passed on.
async fn next(
    schema: &SchemaRef,
    streams: &mut [(ColumnStream, Option<RecordBatch>)],
) -> Result<Option<RecordBatch>> {
    for (stream, pending) in streams.iter_mut() {
        if pending.is_none() {
            *pending = stream.batches.try_next().await?;
        }
    }
    let pending = streams.iter().filter_map(|(_, pending)| pending.as_ref());
    let Some(rows) = pending.map(RecordBatch::num_rows).min() else {
        return Ok(None);
    };
    let mut columns: Vec<Option<ArrayRef>> = vec![None; schema.fields().len()];
    for (stream, pending) in streams {
        let Some(batch) = pending.take() else {
            return internal_err!("the columns of a scan differ in length");
        };
        for (&place, column) in stream.columns.iter().zip(batch.columns()) {
            columns[place] = Some(column.slice(0, rows));
        }
        let left = batch.num_rows() - rows;
        *pending = (left > 0).then(|| batch.slice(rows, left));
    }
    let columns = columns.into_iter().flatten().collect();
    Ok(Some(RecordBatch::try_new(Arc::clone(schema), columns)?))
}
