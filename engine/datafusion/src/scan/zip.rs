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
pub(super) struct Strand {
    /// The place in the schema of each column of `batches`.
    pub columns: Vec<usize>,
    pub batches: Batches,
}

/// Joins strands that between them hold every column once. It copies nothing: a batch ends
/// wherever that of any strand ends.
pub(super) fn zip(schema: SchemaRef, strands: Vec<Strand>) -> Batches {
    let strands: Vec<_> = strands.into_iter().map(|strand| (strand, None)).collect();
    stream::try_unfold((schema, strands), async |(schema, mut strands)| {
        let batch = next(&schema, &mut strands).await?;
        Ok(batch.map(|batch| (batch, (schema, strands))))
    })
    .boxed()
}

/// Beside each strand are the rows that it has given and that are not yet passed on.
async fn next(
    schema: &SchemaRef,
    strands: &mut [(Strand, Option<RecordBatch>)],
) -> Result<Option<RecordBatch>> {
    for (strand, pending) in strands.iter_mut() {
        if pending.is_none() {
            *pending = strand.batches.try_next().await?;
        }
    }
    let pending = strands.iter().filter_map(|(_, pending)| pending.as_ref());
    let Some(rows) = pending.map(RecordBatch::num_rows).min() else {
        return Ok(None);
    };
    let mut columns: Vec<Option<ArrayRef>> = vec![None; schema.fields().len()];
    for (strand, pending) in strands {
        let Some(batch) = pending.take() else {
            return internal_err!("the columns of a scan differ in length");
        };
        for (&place, column) in strand.columns.iter().zip(batch.columns()) {
            columns[place] = Some(column.slice(0, rows));
        }
        let left = batch.num_rows() - rows;
        *pending = (left > 0).then(|| batch.slice(rows, left));
    }
    let columns = columns.into_iter().flatten().collect();
    Ok(Some(RecordBatch::try_new(Arc::clone(schema), columns)?))
}
