//! Which of a pool's blocks leaves memory next: a variant of 2Q, with hints and a second chance.
//!
//! Eviction has two stages. Ahead of need, victims are *chosen*: written out if they are dirty, and
//! put on standby with their bytes still in place, where a pin takes them back for free. When
//! memory is wanted, frames are *reclaimed* from standby, which never waits.
//!
//! Blocks hinted `Later` are chosen first, the newest before the others. Then blocks that were read
//! from disk and used once go before those that have shown reuse, so that a scan of more than fits
//! leaves the same part in memory each time round.

use super::{
    shard::ShardState,
    slot::{BlockId, BlockState, Flag, Queue},
    summary::Rank,
};
use crate::error::Error;

/// Bounds the time for which one call holds the shard's lock.
const MOST_CANDIDATES: usize = 256;

impl ShardState {
    /// The block that the pool would miss least.
    pub(super) fn next_victim(&self) -> Option<(Rank, BlockId)> {
        let (probation, main) = (self.queue(Queue::Probation), self.queue(Queue::Main));
        // Probation keeps an eighth, so that its blocks have time to be used again.
        let unhinted = if probation.bytes * 7 > main.bytes {
            probation
        } else {
            main
        };
        // In the hinted queues, what was asked for last is needed last.
        let candidates = [
            (Rank::Later, self.queue(Queue::Later).list.back()),
            (Rank::Unhinted, unhinted.list.front()),
            (Rank::Soon, self.queue(Queue::Soon).list.back()),
            (Rank::LastResort, self.queue(Queue::Prefetched).list.back()),
        ];
        let (rank, id) = candidates
            .into_iter()
            .find_map(|(rank, id)| Some((rank, id?)))?;
        // Trying a block against a quota costs no IO, so only a failing disk pauses write-behind.
        match self.write_failure {
            None | Some(Error::QuotaExceeded { .. }) => Some((rank, id)),
            Some(_) => Some((Rank::LastResort, id)),
        }
    }

    /// Chooses about `bytes` of victims, of no higher rank than `highest`.
    pub(crate) fn choose_victims(&mut self, mut bytes: usize, highest: Rank) {
        for _ in 0..MOST_CANDIDATES {
            let Some((_, id)) = self
                .next_victim()
                .filter(|&(rank, _)| rank <= highest && bytes > 0)
            else {
                return;
            };
            if !self.requeue_if_used(id) {
                bytes = bytes.saturating_sub(self.table.bytes(id));
                self.choose(id);
            }
        }
    }

    /// Gives a block a second chance if it has been used since it was queued.
    fn requeue_if_used(&mut self, id: BlockId) -> bool {
        let snapshot = self.table.header(id).latch.peek();
        let is_used = snapshot.pinned || snapshot.touched;
        if is_used {
            self.table[id].set(Flag::Reused, true);
            self.settle(id);
        }
        is_used
    }

    fn choose(&mut self, id: BlockId) {
        self.dequeue(id);
        self.table[id].set(Flag::Victim, true);
        if self.table[id].copy.is_some() {
            self.settle(id);
        } else {
            self.queue_write(id);
        }
    }

    /// Evicts a block at its owner's request.
    pub(crate) fn evict(&mut self, id: BlockId) {
        let pinned = self.observe(id);
        let slot = &mut self.table[id];
        match slot.state {
            _ if pinned || self.account.is_cancelled() => self.settle(id),
            BlockState::Memory if slot.queue == Some(Queue::Discardable) => self.reclaim(id),
            BlockState::Memory | BlockState::Arrived => {
                slot.set(Flag::Forced, true);
                self.choose(id);
            }
            BlockState::Writing => {
                slot.set(Flag::Forced, true);
                slot.set(Flag::Victim, true);
            }
            _ => {}
        }
    }

    /// Whether a block that is coming back from disk was used more recently than the stalest of
    /// the blocks that have shown reuse, and so deserves a place among them. In a loop it never was.
    pub(super) fn has_shown_reuse(&mut self, id: BlockId) -> bool {
        if self.queue(Queue::Probation).bytes > self.queue(Queue::Main).bytes {
            return true;
        }
        let last_use = |state: &Self, id| state.table.header(id).latch.last_pin_time();
        // Requeue a few recently used blocks, so that the front is the least recently used.
        for _ in 0..8 {
            let Some(stalest) = self.queue(Queue::Main).list.front() else {
                break;
            };
            if !self.requeue_if_used(stalest) {
                return last_use(self, id)
                    .wrapping_sub(last_use(self, stalest))
                    .cast_signed()
                    > 0;
            }
        }
        false
    }

    /// Takes the next frame on standby. Returns whether there was a block to try.
    pub(super) fn reclaim_standby_block(&mut self) -> bool {
        let front = self.queue(Queue::Standby).list.front();
        front.inspect(|&id| self.reclaim(id)).is_some()
    }

    /// Gives about `bytes` from standby to the central cache. Returns how many it gave.
    pub(crate) fn surrender_standby(&mut self, bytes: usize) -> usize {
        let cached_before = self.cache.bytes();
        while self.cache.bytes() - cached_before < bytes && self.reclaim_standby_block() {}
        let freed_bytes = self.cache.bytes() - cached_before;
        self.flush_cache();
        freed_bytes
    }

    /// Frees the frame of a block that needs no write, unless a pin has just come between.
    pub(super) fn reclaim(&mut self, id: BlockId) {
        if !self.table.header(id).latch.close() {
            return self.settle(id);
        }
        self.dequeue(id);
        self.totals.discarded_blocks += u64::from(self.table[id].copy.is_none());
        self.drop_frame(id);
    }
}
