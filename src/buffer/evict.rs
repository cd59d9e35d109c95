//! Who leaves memory, and when.
//!
//! Eviction has two stages. Ahead of need, victims are *chosen*: written out if they are dirty, and
//! put on standby with their bytes still in place, where a pin takes them back for free. When
//! memory is wanted, frames are *reclaimed* from standby, which never waits.
//!
//! Blocks hinted `Later` are chosen first, the newest before the others. After them, pools that are
//! over their share lose blocks before those that are not. Within a pool, blocks that were read
//! from disk and used once go before those that have shown reuse, so that a scan of more than fits
//! leaves the same part in memory each time round.

use super::{
    state::{PoolState, State},
    table::{BlockId, Mark, Place, Queue},
};
use crate::memory::PoolId;

/// How badly memory is wanted, which decides who may be chosen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Pressure {
    /// Memory is three quarters full: only blocks that are needed later.
    Mild,
    /// It is nearly full: also blocks without a hint, and what pools have beyond their shares.
    Firm,
    /// Somebody waits: any block that is not pinned.
    Urgent,
}

/// The most that is kept spare, and that is chosen at a time, however large the budget.
const LARGEST_SPARE_BYTES: usize = 256 << 20;
const LARGEST_BATCH_BYTES: usize = 4 << 20;

impl State {
    /// Chooses victims until enough memory is spare. Returns whether more can be reclaimed now.
    pub(super) fn evict(&mut self) -> bool {
        let standby_bytes = self.standby.bytes;
        let demanded = self.demanded_bytes();
        self.choose_until(demanded, 0, Pressure::Urgent);

        // Discardable blocks are memory to spare, and all go before anything is written.
        let is_idle =
            !self.policy.write_behind || !self.discardable.is_empty() || self.spills.is_jammed();
        let (cache, wanted) = (self.cache_bytes(), demanded + self.next_prefetch_bytes());
        if is_idle {
            self.choose_until(wanted, 0, Pressure::Firm);
        } else {
            let batch = (cache / 32).min(LARGEST_BATCH_BYTES);
            let spare = |divisor: usize| (cache / divisor).min(LARGEST_SPARE_BYTES);
            self.choose_until(wanted + spare(4), batch, Pressure::Mild);
            self.choose_until(wanted + spare(6), batch, Pressure::Firm);
        }
        self.standby.bytes > standby_bytes
    }

    /// If less than `bytes` are spare or soon will be, chooses victims for those and a batch more.
    fn choose_until(&mut self, bytes: usize, batch_bytes: usize, pressure: Pressure) {
        let is_short = |state: &Self, bytes: usize| {
            let leaving = state.standby.bytes + state.spills.writing_bytes;
            state.arena.used_bytes() + state.reserved_bytes + bytes > state.room_bytes() + leaving
        };
        if is_short(self, bytes) {
            while is_short(self, bytes + batch_bytes)
                && let Some(id) = self.candidate(pressure)
            {
                self.consider(id);
            }
        }
    }

    fn candidate(&self, pressure: Pressure) -> Option<BlockId> {
        let offers = self.pools.iter().filter_map(|(key, pool)| {
            let excess = self.excess_bytes(PoolId(key), pool);
            let (queue, id) = first_to_leave(pool)?;
            let (rank, needs) = match queue {
                Queue::Later => (0, Pressure::Mild),
                Queue::Probation | Queue::Main => (1, Pressure::Firm),
                Queue::Soon if excess > 0 => (2, Pressure::Firm),
                Queue::Soon => (2, Pressure::Urgent),
                _ => (3, Pressure::Urgent),
            };
            (needs <= pressure).then_some(((rank > 0, excess <= 0, rank, -excess), id))
        });
        offers.min().map(|(_, id)| id)
    }

    /// By how much the pool is over its share.
    fn excess_bytes(&self, id: PoolId, pool: &PoolState) -> isize {
        let queues = [
            Queue::Later,
            Queue::Probation,
            Queue::Main,
            Queue::Soon,
            Queue::Prefetched,
        ];
        let queued: usize = queues.iter().map(|&queue| pool.line(queue).bytes).sum();
        (queued + self.ledger.held_bytes(id)) as isize
            - self.ledger.account(id).share_bytes() as isize
    }

    /// Chooses the block, unless it turns out to have been used since it was queued.
    fn consider(&mut self, id: BlockId) {
        if !self.requeue_if_used(id) {
            self.choose(id);
        }
    }

    fn requeue_if_used(&mut self, id: BlockId) -> bool {
        let slot = &mut self.table[id];
        let sighting = slot.header.latch.peek();
        let is_used = sighting.pinned || sighting.touched;
        if is_used {
            slot.set(Mark::Proven, true);
            self.settle(id);
        }
        is_used
    }

    fn choose(&mut self, id: BlockId) {
        self.dequeue(id);
        self.table[id].set(Mark::Leaving, true);
        if self.table[id].copy.is_some() {
            self.settle(id);
        } else {
            self.queue_write(id);
        }
    }

    pub(super) fn evict_now(&mut self, id: BlockId) {
        let pinned = self.observe(id);
        let slot = &mut self.table[id];
        match slot.place {
            _ if pinned => self.settle(id),
            Place::Memory if slot.queue == Some(Queue::Discardable) => self.reclaim(id),
            Place::Memory | Place::Arrived => {
                slot.set(Mark::Hurried, true);
                self.choose(id);
            }
            Place::Writing => {
                slot.set(Mark::Hurried, true);
                slot.set(Mark::Leaving, true);
            }
            _ => {}
        }
    }

    /// Whether a block that is coming back from disk was used more recently than the stalest of
    /// the blocks that have shown reuse, and so deserves a place among them. In a loop it never was.
    pub(super) fn has_shown_reuse(&mut self, id: BlockId) -> bool {
        let (pool, last_use) = (
            self.table[id].pool(),
            self.table[id].header.latch.last_pin_time(),
        );
        let state = self.pool(pool);
        if state.line(Queue::Probation).bytes > state.line(Queue::Main).bytes {
            return true;
        }
        // A few steps at a time keep the front of the queue honest.
        for _ in 0..8 {
            let Some(stalest) = self.pool(pool).line(Queue::Main).list.front() else {
                break;
            };
            if !self.requeue_if_used(stalest) {
                let stalest_use = self.table[stalest].header.latch.last_pin_time();
                return last_use.wrapping_sub(stalest_use).cast_signed() > 0;
            }
        }
        false
    }

    /// Takes the next frame on standby. Returns whether there was a block to try.
    pub(super) fn reclaim_standby(&mut self) -> bool {
        self.standby
            .list
            .front()
            .inspect(|&id| self.reclaim(id))
            .is_some()
    }

    /// Drops the discardable block of least worth. Returns whether there was a block to try.
    pub(super) fn discard_one(&mut self) -> bool {
        self.discardable
            .first()
            .copied()
            .inspect(|&(_, id)| self.reclaim(id))
            .is_some()
    }

    /// Frees the frame of a block that needs no write, unless a pin has just come between.
    pub(super) fn reclaim(&mut self, id: BlockId) {
        if !self.table[id].header.latch.close() {
            return self.settle(id);
        }
        self.dequeue(id);
        self.discarded_blocks += u64::from(self.table[id].copy.is_none());
        self.drop_frame(id);
    }
}

/// The block that a pool would miss least.
fn first_to_leave(pool: &PoolState) -> Option<(Queue, BlockId)> {
    let front = |queue| pool.line(queue).list.front().map(|id| (queue, id));
    let back = |queue| pool.line(queue).list.back().map(|id| (queue, id));
    // Probation keeps an eighth, so that its blocks have time to be used again.
    let unhinted = if pool.line(Queue::Probation).bytes * 7 > pool.line(Queue::Main).bytes {
        front(Queue::Probation)
    } else {
        front(Queue::Main)
    };
    // What was asked for last is needed last.
    back(Queue::Later)
        .or(unhinted)
        .or(back(Queue::Soon))
        .or(back(Queue::Prefetched))
}
