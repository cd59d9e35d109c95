//! Everything that the manager's lock guards, and the step that follows every change to it.

use std::{
    collections::{BTreeSet, VecDeque},
    num::NonZeroU32,
    sync::{Arc, Weak},
    task::Waker,
};

use slab::Slab;

use super::{
    Manager,
    expire::Period,
    load::Read,
    migrate::Migration,
    prefetch::Scans,
    spill::Spills,
    table::{BlockId, Queue, QueueList, RECORD_BYTES, Table},
    wait::{Waiter, WaiterId},
};
use crate::{
    IoStats, MemoryStats, PoolStats, PrefetchStats, Stats,
    memory::{Arena, Budget, Ledger, PoolId},
    pager::PagerStats,
    tier::Tiers,
};

/// Switches that turn the runtime's foresight off, to measure what it is worth.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Policy {
    pub(crate) write_behind: bool,
    pub(crate) prefetch: bool,
    pub(crate) tiering: bool,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            write_behind: true,
            prefetch: true,
            tiering: true,
        }
    }
}

/// What a change leaves to be done once the lock is released.
#[derive(Default)]
pub(super) struct Effects {
    pub(super) wakers: Vec<Waker>,
    pub(super) reads: Vec<Read>,
    /// Blocks whose prefetch a caller now waits for.
    pub(super) promotions: Vec<BlockId>,
}

/// A list, and the sum of its blocks' frames.
#[derive(Debug, Default)]
pub(super) struct Line {
    pub(super) list: QueueList,
    pub(super) bytes: usize,
}

/// A pool's blocks. Its promises are in the [`Ledger`], under the same id.
#[derive(Debug, Default)]
pub(super) struct PoolState {
    lines: [Line; Queue::PER_POOL],
    pub(super) blocks: usize,
    /// It has no handle, and closes with its last block.
    pub(super) is_abandoned: bool,
    pub(super) allocations: u32,
    pub(super) newest: Option<BlockId>,
    /// The frames of blocks that are read ahead, or being so, and not yet pinned.
    pub(super) prefetched_bytes: usize,
    pub(super) scans: Scans,
    pub(super) period: Period,
    pub(super) stats: PoolStats,
}

impl PoolState {
    pub(super) fn line(&self, queue: Queue) -> &Line {
        &self.lines[queue as usize]
    }
}

/// 1. A block in memory that is not pinned, nor being written, is in a queue, or its last unpin is
///    about to put it in one. So eviction can find all memory that no pool is paying for.
/// 2. Frames and reservations fit [`room_bytes`](Self::room_bytes), unless a debt or a lowered
///    limit is being worked off, or nothing is left to evict.
pub(crate) struct State {
    pub(super) manager: Weak<Manager>,
    pub(super) policy: Policy,
    pub(super) ledger: Ledger,
    pub(super) arena: Arena,
    pub(super) tiers: Tiers,
    pub(super) table: Table,
    pub(super) pools: Slab<PoolState>,
    pub(super) reserved_bytes: usize,
    /// The cached memory that had to make way since there were last no blocks.
    pub(super) trimmed_bytes: usize,

    pub(super) standby: Line,
    pub(super) discardable: BTreeSet<(NonZeroU32, BlockId)>,
    pub(super) spills: Spills,
    pub(super) migration: Migration,
    /// Pools whose [`Queue::Wanted`] may have blocks, in the order of their turns.
    pub(super) prefetchers: VecDeque<PoolId>,
    pub(super) reads_in_flight: usize,

    pub(super) waiters: Slab<Waiter>,
    /// Waiters for memory, first come first served.
    pub(super) demands: VecDeque<WaiterId>,
    /// Waiters for admission, likewise.
    pub(super) admissions: VecDeque<WaiterId>,

    /// Counts the frames handed out. It is the time by which blocks' uses are compared.
    pub(super) clock: u32,
    pub(super) effects: Effects,
    pub(super) prefetch_stats: PrefetchStats,
    pub(super) discarded_blocks: u64,
    peak_bytes: usize,
    is_closed: bool,
}

impl State {
    pub(super) fn new(
        manager: Weak<Manager>,
        budget: Budget,
        tiers: Tiers,
        policy: Policy,
    ) -> Self {
        Self {
            manager,
            policy,
            ledger: Ledger::new(budget),
            arena: Arena::default(),
            migration: Migration::new(&tiers),
            tiers,
            table: Table::default(),
            pools: Slab::new(),
            reserved_bytes: 0,
            trimmed_bytes: 0,
            standby: Line::default(),
            discardable: BTreeSet::new(),
            spills: Spills::default(),
            prefetchers: VecDeque::new(),
            reads_in_flight: 0,
            waiters: Slab::new(),
            demands: VecDeque::new(),
            admissions: VecDeque::new(),
            clock: 0,
            effects: Effects::default(),
            prefetch_stats: PrefetchStats::default(),
            discarded_blocks: 0,
            peak_bytes: 0,
            is_closed: false,
        }
    }

    pub(crate) fn budget(&self) -> Budget {
        self.ledger.budget()
    }

    pub(super) fn manager(&self) -> Arc<Manager> {
        self.manager
            .upgrade()
            .expect("the state is reached through its manager")
    }

    /// Does whatever the last change made possible or necessary.
    pub(super) fn advance(&mut self) {
        self.ledger.collect_debts();
        self.serve_admissions();
        loop {
            self.serve_demands();
            self.start_prefetches();
            if !self.evict() && !self.break_stall() {
                break;
            }
        }
        self.make_room(0);
        self.trim_cache();
        self.peak_bytes = self.peak_bytes.max(self.used_bytes());
    }

    /// What frames and reservations may take together.
    ///
    /// The blocks' records come out of it, in coarse steps. They take at most half, or a query with
    /// very many blocks would be left to crawl.
    pub(super) fn room_bytes(&self) -> usize {
        let admissible = self.budget().admissible_bytes();
        let records = (self.table.len() * RECORD_BYTES).min(admissible / 2);
        admissible - (records - records % (admissible / 128))
    }

    /// What frames may take.
    pub(super) fn cache_bytes(&self) -> usize {
        self.room_bytes().saturating_sub(self.reserved_bytes)
    }

    /// Keeps the arena's part of the RSS within the limit, with few calls to the kernel.
    fn trim_cache(&mut self) {
        let (cache, resident) = (self.cache_bytes(), self.arena.resident_bytes());
        if resident > cache {
            self.arena.trim(cache - cache / 64);
            self.trimmed_bytes += resident - self.arena.resident_bytes();
        }
        if self.table.len() == 0 {
            self.trimmed_bytes = 0;
        }
    }

    fn used_bytes(&self) -> usize {
        let held = self.arena.used_bytes() + self.reserved_bytes;
        let admissible = self.budget().admissible_bytes();
        let records = (admissible - self.room_bytes()).min(admissible.saturating_sub(held));
        held + records + self.spills.packed_bytes + self.migration.buffer_bytes
    }

    /// Notes that no more pools will be admitted.
    pub(crate) fn close(&mut self) {
        self.is_closed = true;
    }

    /// Whether nothing can ever happen again.
    pub(super) fn is_finished(&self) -> bool {
        self.is_closed && self.pools.is_empty() && self.migration.buffer_bytes == 0
    }

    pub(super) fn pool(&mut self, pool: PoolId) -> &mut PoolState {
        &mut self.pools[pool.0]
    }

    pub(crate) fn pool_stats(&self, pool: PoolId) -> PoolStats {
        self.pools[pool.0].stats.clone()
    }

    /// Puts a block that is in no queue at the back of one.
    pub(super) fn enqueue(&mut self, id: BlockId, queue: Queue) {
        let slot = &mut self.table[id];
        assert_eq!(slot.queue.replace(queue), None);
        let line = match (queue, slot.worth) {
            (Queue::Discardable, worth) => return self.discardable.extend(worth.zip(Some(id))),
            (Queue::Standby, _) => &mut self.standby,
            _ => &mut self.pools[slot.pool().0].lines[queue as usize],
        };
        line.bytes += slot.bytes();
        line.list.push_back(&mut self.table, id);
    }

    /// Takes a block out of the queue that it is in, if any.
    pub(super) fn dequeue(&mut self, id: BlockId) {
        let slot = &mut self.table[id];
        let line = match (slot.queue.take(), slot.worth) {
            (Some(Queue::Discardable), Some(worth)) => {
                self.discardable.remove(&(worth, id));
                return;
            }
            (Some(Queue::Standby), _) => &mut self.standby,
            (Some(queue), _) => &mut self.pools[slot.pool().0].lines[queue as usize],
            (None, _) => return,
        };
        line.bytes -= slot.bytes();
        line.list.remove(&mut self.table, id);
    }

    pub(super) fn stats(&self, io: IoStats, pager: PagerStats) -> Stats {
        let memory = MemoryStats {
            limit_bytes: self.budget().limit_bytes(),
            peak_bytes: self.peak_bytes,
            used_bytes: self.used_bytes(),
            reserved_bytes: self.reserved_bytes,
            cached_bytes: self.arena.cached_bytes(),
            blocks: self.table.len(),
            pools: self.pools.len(),
            queued_queries: self.admissions.len(),
            discarded_blocks: self.discarded_blocks,
        };
        Stats {
            memory,
            io,
            prefetch: self.prefetch_stats.clone(),
            tiers: self.tiers.stats(),
            pager,
        }
    }
}
