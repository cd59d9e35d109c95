//! Prefetches that no pin follows, as when a scan is abandoned, lose their protection.
//!
//! Time is the pool's own work: the bytes that it allocates or pins from disk. So a pool that is
//! merely slow, or paused, loses nothing. A prefetch expires once it has sat through a whole period.

use super::{
    shard::ShardState,
    slot::{BlockId, Flag, Need, Queue},
};

impl ShardState {
    /// Counts a block that the pool has just allocated or pinned from disk.
    pub(super) fn note_work(&mut self, bytes: usize) {
        self.period_bytes += bytes;
        // A reader that keeps to its order gets through all that is read ahead in half a period.
        if self.period_bytes < 2 * self.prefetch_limit_bytes().max(bytes) {
            return;
        }
        self.period_bytes = 0;
        let has_kept_order = std::mem::take(&mut self.has_kept_order);
        let expired = self.age(Queue::Prefetched) + self.age(Queue::Soon);
        if expired > 0 && !has_kept_order {
            while let Some(id) = self.queue(Queue::Wanted).list.front() {
                self.expire(id);
            }
        }
    }

    /// Goes once round the queue. Returns how many of its blocks expired.
    fn age(&mut self, queue: Queue) -> usize {
        let mut expired = 0;
        for _ in 0..self.queue(queue).list.len() {
            let front = self.queue(queue).list.front();
            let id = front.expect("each block is taken from the front once");
            let slot = &mut self.table[id];
            let is_prefetch = slot.is(Flag::Prefetched) || slot.is(Flag::Declared);
            if is_prefetch && slot.set(Flag::Overdue, true) {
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
        self.totals.prefetch.wasted += u64::from(self.end_prefetch(id));
        let slot = &mut self.table[id];
        slot.need.take_if(|need| *need == Need::Soon);
        slot.set(Flag::Declared, false);
        slot.set(Flag::Reused, false);
        self.settle(id);
    }
}
