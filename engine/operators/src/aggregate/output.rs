//! The output of an aggregation, which several threads may read at once.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;
use spillring::{Claim, Pool};

use super::budget::{Budget, THREAD_BYTES, affordable_threads};
use super::finish::{Finisher, Queue};
use crate::Result;

struct Shared {
    queue: Arc<Queue>,
    budget: Budget,
    schema: SchemaRef,
    /// Whether a reader has the pool's minimum. The others need claims.
    has_reader: AtomicBool,
}

enum Reader {
    New,
    Reading(Box<Finisher>, Option<Claim>),
    Ended,
}

/// The groups of an [`Aggregation`](super::Aggregation), in batches of at most about a megabyte.
/// They are finished by the thread that reads them. Dropping it frees its blocks.
pub struct Groups {
    shared: Arc<Shared>,
    reader: Reader,
}

impl Groups {
    pub(super) fn new(queue: Queue, pool: &Pool, threads: usize, schema: SchemaRef) -> Self {
        let shared = Arc::new(Shared {
            queue: Arc::new(queue),
            budget: Budget::new(pool, affordable_threads(pool, threads), 1),
            schema,
            has_reader: AtomicBool::new(false),
        });
        let reader = Reader::New;
        Self { shared, reader }
    }

    /// Another reader of the same groups, for another thread. Each group goes to one reader.
    ///
    /// No reader waits for another, so they may as well be read one after the other. If memory is
    /// short, a reader ends at once and leaves the groups to the one that started first.
    pub fn split(&self) -> Self {
        let (shared, reader) = (self.shared.clone(), Reader::New);
        Self { shared, reader }
    }

    fn start(&self) -> Reader {
        let Shared { queue, budget, .. } = &*self.shared;
        let is_first = !self.shared.has_reader.swap(true, Relaxed);
        let claim = (!is_first).then(|| budget.pool.claim(THREAD_BYTES));
        if claim
            .as_ref()
            .is_some_and(|claim| claim.bytes() < THREAD_BYTES)
        {
            return Reader::Ended;
        }
        Reader::Reading(Box::new(Finisher::new(queue, budget)), claim)
    }
}

impl Iterator for Groups {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        let reader = match std::mem::replace(&mut self.reader, Reader::Ended) {
            Reader::New => self.start(),
            started => started,
        };
        let Reader::Reading(mut finisher, claim) = reader else {
            return None;
        };
        let batch = finisher.next_rows().transpose()?.and_then(|rows| {
            let options = RecordBatchOptions::new().with_row_count(Some(rows.len));
            let schema = self.shared.schema.clone();
            Ok(RecordBatch::try_new_with_options(
                schema,
                rows.columns,
                &options,
            )?)
        });
        if batch.is_ok() {
            self.reader = Reader::Reading(finisher, claim);
        }
        Some(batch)
    }
}

impl fmt::Debug for Groups {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Groups").finish_non_exhaustive()
    }
}
