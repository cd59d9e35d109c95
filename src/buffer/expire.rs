//! Prefetches that no pin follows, as when a scan is abandoned, lose their protection.
//!
//! Time is the pool's own work: the bytes that it allocates or pins from disk. So a pool that is
//! merely slow, or paused, loses nothing. A prefetch expires once it has sat through a whole period.

use super::{
    Need,
    state::State,
    table::{BlockId, Mark, Queue},
};
use crate::memory::PoolId;

/// The part of a period that a pool has worked through.
#[derive(Debug, Default)]
pub(super) struct Period {
    worked_bytes: usize,
    /// Whether a pin has followed any prefetch that the owner declared.
    pub(super) has_kept_order: bool,
}

impl State {
    /// Counts a block that the pool has just allocated or pinned from disk.
    pub(super) fn note_work(&mut self, pool: PoolId, bytes: usize) {
        // A reader that keeps to its order gets through all that is read ahead in half of this.
        let period_bytes = 2 * self.prefetch_limit_bytes(pool).max(bytes);
        let period = &mut self.pool(pool).period;
        period.worked_bytes += bytes;
        if period.worked_bytes < period_bytes {
            return;
        }
        let has_kept_order = std::mem::take(period).has_kept_order;
        let expired = self.age(pool, Queue::Prefetched) + self.age(pool, Queue::Soon);
        if expired > 0 && !has_kept_order {
            while let Some(id) = self.pool(pool).line(Queue::Wanted).list.front() {
                self.expire(id);
            }
        }
    }

    /// Goes once round the queue. Returns how many of its blocks expired.
    fn age(&mut self, pool: PoolId, queue: Queue) -> usize {
        let mut expired = 0;
        for _ in 0..self.pool(pool).line(queue).list.len() {
            let front = self.pool(pool).line(queue).list.front();
            let id = front.expect("each block is taken from the front once");
            let slot = &mut self.table[id];
            let is_prefetch = slot.is(Mark::Prefetched) || slot.is(Mark::Declared);
            if is_prefetch && slot.set(Mark::Overdue, true) {
                self.expire(id);
                expired += 1;
            } else {
                self.dequeue(id);
                self.enqueue(id, queue);
            }
        }
        expired
    }

    fn expire(&mut self, id: BlockId) {
        self.prefetch_stats.wasted += u64::from(self.end_prefetch(id));
        let slot = &mut self.table[id];
        slot.need.take_if(|need| *need == Need::Soon);
        slot.set(Mark::Declared, false);
        slot.set(Mark::Proven, false);
        self.settle(id);
    }
}
