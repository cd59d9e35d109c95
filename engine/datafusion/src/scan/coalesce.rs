//! Joins the small batches that a filter leaves into batches of a useful size.

use std::task::{Poll, ready};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::concat_batches;
use datafusion::error::Result;
use futures::{StreamExt, stream};

use super::zip::Batches;

/// After this many batches the consumer gets what there is, or at least its turn. So a limit or a
/// cancellation takes effect even when hardly any row passes.
const MAX_BATCHES_PER_POLL: usize = 64;

#[derive(Default)]
struct Gathered {
    batches: Vec<RecordBatch>,
    rows: usize,
    bytes: usize,
}

impl Gathered {
    fn take(&mut self) -> Option<Result<RecordBatch>> {
        let batches = std::mem::take(self).batches;
        Some(concat_batches(&batches.first()?.schema(), &batches).map_err(Into::into))
    }
}

/// Keeps the order of the rows, and yields no empty batch. A batch that is at least half full passes
/// without a copy.
pub(super) fn coalesce(batches: Batches, max_rows: usize, max_bytes: usize) -> Batches {
    let is_large = move |rows: usize, bytes: usize| 2 * rows >= max_rows || 2 * bytes >= max_bytes;
    let (mut batches, mut gathered) = (batches.fuse(), Gathered::default());
    let coalesced = stream::poll_fn(move |cx| {
        for _ in 0..MAX_BATCHES_PER_POLL {
            if is_large(gathered.rows, gathered.bytes) {
                break;
            }
            let batch = match ready!(batches.poll_next_unpin(cx)) {
                Some(Ok(batch)) if batch.num_rows() == 0 => continue,
                Some(Ok(batch)) => batch,
                Some(error) => return Poll::Ready(Some(error)),
                None => return Poll::Ready(gathered.take()),
            };
            let (rows, bytes) = (batch.num_rows(), batch.get_array_memory_size());
            let earlier = is_large(rows, bytes).then(|| gathered.take()).flatten();
            gathered.batches.push(batch);
            gathered.rows += rows;
            gathered.bytes += bytes;
            if earlier.is_some() {
                return Poll::Ready(earlier);
            }
        }
        if gathered.batches.is_empty() {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        Poll::Ready(gathered.take())
    });
    coalesced.boxed()
}
