//! The second phase of hash aggregation: threads take buckets from a queue and merge each into a
//! table of its own. A bucket whose groups do not fit is split, and its parts join the queue.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;

use super::budget::Budget;
use super::preaggregate::{Aggregator, Bucket, Radix};
use super::rows::Rows;
use super::table::{GroupTable, TablePlan};
use crate::Result;

/// Smaller buckets are merged together, so that their results make batches of a good size.
const SMALL_BUCKET_BYTES: usize = 256 << 10;

enum Work {
    /// A table that holds all of its groups already.
    Table(Box<Aggregator>),
    Bucket(Bucket),
}

/// The groups that no thread has taken yet.
pub(super) struct Queue {
    plan: Arc<TablePlan>,
    work: Mutex<Vec<Work>>,
}

impl Queue {
    /// Gathers what the threads of the first phase have made. They had the same [`Radix`].
    pub fn new(plan: &Arc<TablePlan>, mut aggregators: Vec<Aggregator>) -> Result<Self> {
        let queue = Self {
            plan: plan.clone(),
            work: Mutex::default(),
        };
        aggregators.retain(|one| one.table().len() > 0 || !one.is_complete());
        if let [only] = aggregators.as_slice()
            && only.is_complete()
        {
            let only = Box::new(aggregators.remove(0));
            queue.work.lock().push(Work::Table(only));
            return Ok(queue);
        }
        let mut buckets: Vec<Bucket> = Vec::new();
        for aggregator in aggregators {
            let own = aggregator.into_buckets()?;
            buckets.resize_with(own.len(), Bucket::default);
            (buckets.iter_mut().zip(own)).for_each(|(bucket, own)| bucket.append(own));
        }
        queue.add(buckets, SMALL_BUCKET_BYTES);
        Ok(queue)
    }

    fn add(&self, buckets: Vec<Bucket>, small_bytes: usize) {
        let mut work = self.work.lock();
        for bucket in buckets.into_iter().filter(|bucket| bucket.bytes() > 0) {
            match work.last_mut() {
                Some(Work::Bucket(last)) if last.bytes() + bucket.bytes() <= small_bytes => {
                    last.append(bucket)
                }
                _ => work.push(Work::Bucket(bucket)),
            }
        }
    }

    /// Also starts to read the bucket after the one that it returns.
    fn take(&self, read_ahead_bytes: usize) -> Option<Work> {
        let mut work = self.work.lock();
        let taken = work.pop();
        if let Some(Work::Bucket(next)) = work.last() {
            next.prefetch(read_ahead_bytes);
        }
        taken
    }
}

/// One thread's finished groups: keys and then results. It ends when the queue is empty.
pub(super) struct Finisher {
    queue: Arc<Queue>,
    budget: Budget,
    /// A complete table, and its first group that is yet to be yielded.
    current: Option<(Aggregator, usize)>,
}

impl Finisher {
    pub fn new(queue: &Arc<Queue>, budget: &Budget) -> Self {
        Self {
            queue: queue.clone(),
            budget: budget.for_finishing(),
            current: None,
        }
    }

    pub fn next_rows(&mut self) -> Result<Option<Rows>> {
        self.next_with(|table, groups| table.finish(groups))
    }

    /// Shows the next groups to `read`.
    pub fn next_with<T>(
        &mut self,
        read: impl FnOnce(&mut GroupTable, Range<usize>) -> Result<T>,
    ) -> Result<Option<T>> {
        loop {
            if let Some((aggregator, next)) = &mut self.current
                && *next < aggregator.table().len()
            {
                let groups = aggregator.table().piece(*next, self.budget.piece_bytes());
                *next = groups.end;
                return read(aggregator.table_mut(), groups).map(Some);
            }
            let spent = self.current.take().map(|(aggregator, _)| aggregator);
            let complete = match self.queue.take(self.budget.read_ahead_bytes()) {
                None => return Ok(None),
                Some(Work::Table(aggregator)) => Some(*aggregator),
                Some(Work::Bucket(bucket)) => self.merge(bucket, spent)?,
            };
            self.current = complete.map(|aggregator| (aggregator, 0));
        }
    }

    /// A table of the bucket's groups, or `None` if the bucket had to be split.
    fn merge(&self, bucket: Bucket, spent: Option<Aggregator>) -> Result<Option<Aggregator>> {
        let _span = tracing::debug_span!("aggregate partition").entered();
        let parts = (4 * bucket.bytes() / self.budget.table_bytes()).next_power_of_two();
        let radix = Radix::new(parts.max(4).min(self.budget.fan_out()));
        let fresh = || Aggregator::new(&self.queue.plan, &self.budget, &radix);
        let mut aggregator = spent.unwrap_or_else(fresh);
        aggregator.restart(radix);
        aggregator.absorb(bucket)?;
        if aggregator.is_complete() {
            return Ok(Some(aggregator));
        }
        self.queue.add(aggregator.into_buckets()?, 0);
        Ok(None)
    }
}
