//! Reading ahead: in the order that an owner declares, or along a detected scan.
//!
//! A prefetch waits in its pool's queue until there is memory for it. It takes that only from free
//! memory and blocks on standby, and only while no caller waits, so it never evicts what is needed
//! sooner.

use std::sync::atomic::{Ordering::SeqCst, fence};

use spillring_io::Class;

use super::{
    shard::ShardState,
    slot::{BlockId, BlockState, Flag, Need, Queue},
};

impl ShardState {
    pub(crate) fn prefetch(&mut self, id: BlockId) {
        if !self.manager.policy.prefetch || self.account.is_cancelled() {
            return;
        }
        self.observe(id);
        let slot = &mut self.table[id];
        slot.set(Flag::Declared, true);
        slot.set(Flag::Overdue, false);
        slot.set(Flag::Victim, false);
        if slot.need != Some(Need::Once) {
            slot.need = Some(Need::Soon);
        }
        match slot.state {
            BlockState::Disk => self.want(id),
            _ => self.settle(id),
        }
    }

    fn want(&mut self, id: BlockId) {
        let slot = &self.table[id];
        if slot.state == BlockState::Disk && slot.queue.is_none() && !self.needs_frame(id) {
            self.enqueue(id, Queue::Wanted);
        }
    }

    /// Starts the prefetches that there is memory for.
    pub(super) fn start_prefetches(&mut self) {
        while self.start_prefetch() {}
    }

    /// Starts the next prefetch, and returns whether there was one and memory for it.
    pub(crate) fn start_prefetch(&mut self) -> bool {
        let is_free = |state: &Self| {
            state.manager.demands.is_empty() && !state.account.query.cap_changes.has_listeners()
        };
        let Some(id) = self.next_prefetch().filter(|_| is_free(self)) else {
            return false;
        };
        match self.take_frame(self.table.bytes(id)) {
            Ok(Some(frame)) => self.start_read(id, frame, Class::Prefetch),
            Ok(None) => {
                // The attempt held room under the cap for an instant, which a waiter may have missed.
                fence(SeqCst);
                self.wants_rebalance |= self.account.query.cap_changes.has_listeners();
                return false;
            }
            // The pin will meet the same error, and can report it.
            Err(_) => self.dequeue(id),
        }
        true
    }

    pub(super) fn next_prefetch(&self) -> Option<BlockId> {
        let id = self.queue(Queue::Wanted).list.front()?;
        let ahead = self.prefetched_bytes;
        (ahead == 0 || ahead + self.table.bytes(id) <= self.prefetch_limit_bytes()).then_some(id)
    }

    /// What the pool may have read ahead: enough to leave room for the blocks that it is working on.
    pub(super) fn prefetch_limit_bytes(&self) -> usize {
        let share_bytes = self.account.share_bytes();
        share_bytes.min(self.manager.central.frame_room_bytes()) / 3 * 2
    }

    /// Notes that a block no longer counts as read ahead. Returns whether it did.
    pub(super) fn end_prefetch(&mut self, id: BlockId) -> bool {
        let slot = &mut self.table[id];
        slot.set(Flag::Overdue, false);
        let was_prefetched = slot.set(Flag::Prefetched, false);
        if was_prefetched {
            self.prefetched_bytes -= self.table.bytes(id);
        }
        was_prefetched
    }

    /// Scores the first pin of a block that was not in memory, and reads on if it is part of a scan.
    pub(super) fn note_arrival_pin(&mut self, id: BlockId) {
        let was_prefetched = self.end_prefetch(id);
        let (state, stats) = (self.table[id].state, &mut self.totals.prefetch);
        match state {
            BlockState::Disk => stats.misses += 1,
            BlockState::Reading if was_prefetched => {
                stats.late += 1;
                self.effects.promotions.push(id);
            }
            _ => stats.hits += u64::from(was_prefetched),
        }
        let is_declared = self.table[id].set(Flag::Declared, false);
        self.has_kept_order |= is_declared && was_prefetched;
        self.note_work(self.table.bytes(id));
        // A pager reads ahead by itself, since only it knows which blocks' bytes its regions have.
        if self.manager.policy.prefetch && !is_declared && !self.account.is_paged() {
            self.follow_scan(id, state != BlockState::Arrived);
        }
    }

    fn follow_scan(&mut self, id: BlockId, has_waited: bool) {
        let Some(next) = self.table.successor(id) else {
            return;
        };
        let most = self.prefetch_limit_bytes() / 4 / self.table.bytes(id);
        let mut ahead = id;
        for _ in 0..self.scans.advance(id, next, has_waited, most) {
            let Some(next) = self.table.successor(ahead) else {
                break;
            };
            let slot = &mut self.table[next];
            if slot.state == BlockState::Disk && slot.need == Some(Need::Later) {
                slot.need = None;
            }
            self.want(next);
            ahead = next;
        }
    }
}
