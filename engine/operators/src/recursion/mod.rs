//! Recursive queries by semi-naive iteration, with the work table in blocks.
//!
//! It serves `spillring-datafusion`, and is not a stable API. All rows pass through one queue. Each
//! step reads those that the step before it appended, and the query ends when a step appends none.

mod index;
mod seen;

use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use parking_lot::Mutex;
use spillring::{Pool, Share};

use self::seen::{Batches, Seen};
use crate::Result;
use crate::spool::Spool;

const PAGE_BYTES: usize = 64 << 10;

/// What happens to a row that equals an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Duplicates {
    /// `UNION ALL`.
    Keep,
    /// `UNION`.
    Drop,
}

/// A recursive query over batches of one schema.
#[derive(Clone, Debug)]
pub struct Recursion {
    schema: SchemaRef,
    duplicates: Duplicates,
}

impl Recursion {
    /// Describes the query.
    pub fn new(schema: SchemaRef, duplicates: Duplicates) -> Self {
        Self { schema, duplicates }
    }

    /// The memory to admit it with.
    pub fn share(&self) -> Share {
        let (share, queue_bytes) = (Share::named("recursion"), 3 * PAGE_BYTES);
        match self.duplicates {
            Duplicates::Keep => share.at_least(queue_bytes).expecting(16 << 20),
            Duplicates::Drop => share
                .at_least(queue_bytes + seen::MINIMUM_BYTES)
                .expecting(1 << 30),
        }
    }

    /// The rows of `seed`, and then those of each call of `step`.
    pub fn run(
        &self,
        pool: &Pool,
        seed: Batches,
        step: impl FnMut(WorkTable) -> Result<Batches> + Send + 'static,
    ) -> Result<Batches> {
        let queue = Spool::new(pool, self.schema.clone(), PAGE_BYTES)?;
        let seen = (self.duplicates == Duplicates::Drop).then(|| Seen::new(pool, &self.schema));
        let mut run = Some(Run {
            queue: Arc::new(Mutex::new(queue)),
            step_start: 0,
            source: Source::Step(seed),
            seen: seen.transpose()?,
            step,
        });
        Ok(Box::new(std::iter::from_fn(move || {
            let batch = run.as_mut()?.next().transpose();
            if !matches!(batch, Some(Ok(_))) {
                run = None;
            }
            batch
        })))
    }
}

/// The rows of the previous step.
pub struct WorkTable {
    queue: Arc<Mutex<Spool>>,
    rows: Range<u64>,
}

impl Iterator for WorkTable {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        let mut queue = self.queue.lock();
        // A step that a LIMIT has ended may still be reading when the next one has begun.
        let is_readable = !self.rows.is_empty() && queue.released() <= self.rows.start;
        let batch = is_readable.then(|| queue.read(self.rows.clone()))?;
        self.rows.start = match &batch {
            Ok(batch) => self.rows.start + batch.num_rows() as u64,
            Err(_) => self.rows.end,
        };
        queue.release_before(self.rows.start);
        Some(batch)
    }
}

enum Source {
    Step(Batches),
    /// The step's rows that were found to be new only at its end.
    Deferred(Batches),
}

struct Run<S> {
    queue: Arc<Mutex<Spool>>,
    /// The number of the current step's first row.
    step_start: u64,
    source: Source,
    seen: Option<Seen>,
    step: S,
}

impl<S: FnMut(WorkTable) -> Result<Batches>> Run<S> {
    fn next(&mut self) -> Result<Option<RecordBatch>> {
        loop {
            let (Source::Step(batches) | Source::Deferred(batches)) = &mut self.source;
            let batch = match (batches.next().transpose()?, &mut self.seen, &self.source) {
                (Some(batch), None, _) => batch,
                (Some(batch), Some(seen), Source::Step(_)) => seen.admit(&batch)?,
                (Some(batch), Some(seen), Source::Deferred(_)) => seen.store(batch)?,
                (None, Some(seen), Source::Step(_)) => {
                    self.source = Source::Deferred(seen.resolve_deferred()?);
                    continue;
                }
                (None, ..) => match self.start_step()? {
                    true => continue,
                    false => return Ok(None),
                },
            };
            if batch.num_rows() > 0 {
                self.queue.lock().append(&batch)?;
                return Ok(Some(batch));
            }
        }
    }

    /// Returns false if the last step added no row.
    fn start_step(&mut self) -> Result<bool> {
        let rows = self.step_start..self.queue.lock().len();
        if rows.is_empty() {
            return Ok(false);
        }
        self.step_start = rows.end;
        let queue = self.queue.clone();
        self.source = Source::Step((self.step)(WorkTable { queue, rows })?);
        Ok(true)
    }
}
