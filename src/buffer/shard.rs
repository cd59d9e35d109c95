//! A pool's state behind its lock, the step that follows every change to it, and the [`Manager`],
//! which holds what all pools share.
//!
//! No waker runs, no IO is submitted and no page is advised while a shard's lock is held.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    num::NonZeroU32,
    path::PathBuf,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicU64, Ordering::*, fence},
    },
};

use parking_lot::Mutex;
use slab::Slab;
use spillring_io::Ticket;

use super::{
    demand::{self, DemandQueue, Grant},
    effects::{Effects, Wakeup},
    header::HeaderRef,
    list::{QueueList, TierList},
    scan::Scans,
    slot::{BlockId, Queue},
    summary::{PublishedSummary, Shortage, Summary},
    table::Table,
};
use crate::{
    arena::{CentralCache, Frame, LocalCache, RecordStore},
    budget::{Account, Budget, Lease, Ledger},
    error::Error,
    stats::{PoolStats, Totals},
    sync::{LockTimer, TimedMutex, Work, WorkSignal, fork},
    tier::{Backoff, Extent, Storage},
};

pub(crate) type BlockRef = HeaderRef<Shard>;
pub(crate) type Demand = demand::Demand<Shard>;

/// The runtime's switches.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Policy {
    pub(crate) write_behind: bool,
    pub(crate) prefetch: bool,
    pub(crate) tiering: bool,
    pub(crate) zeroing: bool,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            write_behind: true,
            prefetch: true,
            tiering: true,
            zeroing: false,
        }
    }
}

/// The open pools, and what the closed ones did.
#[derive(Default)]
struct Registry {
    /// Replaced whole at each change, so that a reader holds the lock only to clone the pointer.
    shards: Arc<[Arc<Shard>]>,
    closed: Totals,
}

/// What a runtime's pools and threads share. Each part has a lock of its own, or none.
pub(crate) struct Manager {
    pub(crate) policy: Policy,
    pub(crate) ledger: Arc<Ledger>,
    pub(crate) central: Arc<CentralCache>,
    pub(crate) records: Arc<RecordStore>,
    pub(crate) storage: Storage,
    pub(crate) demands: DemandQueue<Shard>,
    pub(crate) signal: Arc<WorkSignal>,
    pub(crate) timer: LockTimer,
    /// Counts the bytes that were taken from one pool for the sake of any.
    pub(crate) reclaimed_bytes: AtomicU64,
    /// Whether any pool had blocks on standby at the evictor's last pass.
    pub(crate) has_standby: AtomicBool,
    /// The highest priority that any query has had.
    highest_priority: AtomicU32,
    shortage: AtomicU8,
    registry: TimedMutex<Registry>,
    fork_generation: usize,
}

impl Manager {
    pub(crate) fn new(
        budget: Budget,
        policy: Policy,
        storage: Storage,
        record_folder: Option<PathBuf>,
        workers: usize,
        timer: LockTimer,
    ) -> Self {
        let central = Arc::new(CentralCache::new(budget.admissible_bytes(), &timer));
        let signal = Arc::new(WorkSignal::new(workers));
        let followers = (Arc::clone(&central), Arc::clone(&signal));
        let ledger = Ledger::new(budget, &timer, move |budget| {
            followers.0.set_capacity(budget.admissible_bytes());
            followers.1.raise(Work::Rebalance);
        });
        Self {
            policy,
            ledger: Arc::new(ledger),
            records: Arc::new(RecordStore::new(Arc::clone(&central), record_folder)),
            central,
            storage,
            demands: DemandQueue::new(&timer),
            signal,
            reclaimed_bytes: 0.into(),
            has_standby: false.into(),
            highest_priority: 0.into(),
            shortage: 0.into(),
            registry: TimedMutex::new(Registry::default(), &timer),
            timer,
            fork_generation: fork::watch(),
        }
    }

    /// Whether this is the child of a fork, in which no lock of the runtime may be taken.
    #[inline]
    pub(crate) fn is_inherited(&self) -> bool {
        self.fork_generation != fork::generation()
    }

    /// Whether blocks can move between tiers.
    pub(crate) fn migrates(&self) -> bool {
        self.policy.tiering && self.storage.tier_count() > 1
    }

    /// The free memory that a pool's blocks must leave once it is past its guarantee. It lets a more
    /// urgent query start without waiting for writes, so it is kept only where there have been such.
    pub(crate) fn spared_bytes(&self, account: &Account) -> usize {
        let is_outranked = account.query.tenant.priority() < self.highest_priority.load(Relaxed);
        if is_outranked {
            self.central.margin_bytes()
        } else {
            0
        }
    }

    /// The open pools, oldest first.
    pub(crate) fn shards(&self) -> Arc<[Arc<Shard>]> {
        Arc::clone(&self.registry.lock().shards)
    }

    /// The open pools, and the totals of all others.
    pub(crate) fn shards_and_totals(&self) -> (Arc<[Arc<Shard>]>, Totals) {
        let registry = self.registry.lock();
        (Arc::clone(&registry.shards), registry.closed.clone())
    }

    /// Makes a shard for each of a query's pools.
    pub(crate) fn open(self: &Arc<Self>, leases: Vec<Lease>) -> Vec<Arc<Shard>> {
        for lease in &leases {
            self.highest_priority
                .fetch_max(lease.account.query.tenant.priority(), Relaxed);
        }
        let new: Vec<_> = leases
            .into_iter()
            .map(|lease| Shard::new(self, lease))
            .collect();
        let mut registry = self.registry.lock();
        registry.shards = registry.shards.iter().chain(&new).cloned().collect();
        new
    }

    fn close(&self, shard: &Shard, totals: &Totals) {
        let mut registry = self.registry.lock();
        let others = registry
            .shards
            .iter()
            .filter(|other| !std::ptr::eq(&***other, shard));
        registry.shards = others.cloned().collect();
        registry.closed.add(totals);
    }

    /// Returns whether the shortage has grown, in which case the caller must look at the pools again.
    pub(crate) fn set_shortage(&self, shortage: Shortage) -> bool {
        let old = self.shortage();
        if old != shortage {
            self.shortage.store(shortage as u8, SeqCst);
            fence(SeqCst);
        }
        shortage > old
    }

    fn shortage(&self) -> Shortage {
        use Shortage::*;
        [Nothing, LaterVictims, AnyVictims, AnyMemory][usize::from(self.shortage.load(SeqCst))]
    }

    /// Wraps memory that has just been taken from the central cache.
    pub(crate) fn grant(&self, frame: Option<Frame>, credit_bytes: usize) -> Grant {
        Grant::new(frame, credit_bytes, &self.central, &self.signal)
    }
}

/// The requests of a pool that are with the IO scheduler, and can still be promoted or cancelled.
#[derive(Default)]
pub(crate) struct Tickets {
    pub(super) prefetches: BTreeMap<BlockId, Ticket>,
    /// For each batch of writes.
    pub(crate) writes: Slab<Vec<Ticket>>,
}

/// One pool's blocks and memory. It has cache lines of its own.
#[repr(align(128))]
pub(crate) struct Shard {
    pub(crate) manager: Arc<Manager>,
    pub(crate) account: Arc<Account>,
    pub(crate) backoff: Backoff,
    pub(crate) tickets: Mutex<Tickets>,
    /// Its virtual time in the workers' fair queueing: bytes encoded, over its priority.
    pub(crate) write_time: AtomicU64,
    pub(crate) wait_nanos: AtomicU64,
    this: Weak<Self>,
    /// A copy of the state's clock.
    clock: AtomicU32,
    summary: PublishedSummary,
    state: Mutex<ShardState>,
}

/// A queue's list, and the sum of its blocks' frames.
#[derive(Debug, Default)]
pub(super) struct QueueState {
    pub(super) list: QueueList,
    pub(super) bytes: usize,
}

/// A block in memory that is neither pinned nor being written is in a queue, or its last unpin is
/// about to put it in one. So eviction can find all memory that no pool is paying for.
pub(crate) struct ShardState {
    pub(super) manager: Arc<Manager>,
    pub(super) account: Arc<Account>,
    /// `None` once the pool has closed.
    pub(super) lease: Option<Lease>,
    /// The pool has no handle, and closes with its last block.
    pub(super) is_abandoned: bool,

    pub(super) table: Table<Shard>,
    pub(super) queues: [QueueState; Queue::COUNT],
    pub(super) discardable: BTreeSet<(NonZeroU32, BlockId)>,
    /// False only if no block is discardable, so that a full disk need not look for one.
    pub(super) may_hold_discardable: bool,
    pub(super) tier_lists: Vec<TierList>,
    /// Counts the frames taken. It is the time by which blocks' uses are compared.
    pub(super) clock: u32,
    pub(super) allocations: u32,
    pub(super) newest: Option<BlockId>,

    pub(super) cache: LocalCache,
    /// The memory that the pool has taken since it last checked whether write-behind is due.
    pub(super) taken_bytes: usize,
    /// What its owner allocates without reserving it, and the room that is left for that.
    pub(super) unreserved_bytes: usize,
    pub(super) left_bytes: usize,
    /// Disk space that is free, and not yet released to the tiers.
    pub(super) freed_extents: Vec<Extent>,

    /// Victims that no worker has taken yet.
    pub(super) write_queue: VecDeque<BlockId>,
    pub(super) queued_bytes: usize,
    pub(super) writing_bytes: usize,
    /// Why the latest unwritable block could not be placed, until a write succeeds.
    pub(super) write_failure: Option<Error>,

    pub(super) reading_bytes: usize,
    /// The frames of blocks that are read ahead, or being so, and not yet pinned.
    pub(super) prefetched_bytes: usize,
    pub(super) scans: Scans,
    /// The bytes allocated or pinned from disk in this period of prefetch expiry.
    pub(super) period_bytes: usize,
    /// Whether a pin has followed a declared prefetch in this period.
    pub(super) has_kept_order: bool,

    pub(super) block_waiters: BTreeMap<BlockId, Vec<Wakeup>>,
    /// Callers who wait for one of the pool's own writes to free memory.
    pub(super) write_waiters: Vec<Wakeup>,

    pub(super) stats: PoolStats,
    pub(super) totals: Totals,
    pub(super) effects: Effects<Shard>,
    pub(super) wants_rebalance: bool,
    published: Summary,
}

impl Shard {
    fn new(manager: &Arc<Manager>, lease: Lease) -> Arc<Self> {
        let account = Arc::clone(&lease.account);
        Arc::new_cyclic(|shard| Self {
            state: Mutex::new(ShardState {
                manager: Arc::clone(manager),
                account: Arc::clone(&account),
                lease: Some(lease),
                is_abandoned: false,
                table: Table::new(shard.clone(), &manager.records),
                queues: Default::default(),
                discardable: BTreeSet::new(),
                may_hold_discardable: false,
                tier_lists: Vec::new(),
                clock: 0,
                allocations: 0,
                newest: None,
                cache: LocalCache::default(),
                taken_bytes: 0,
                unreserved_bytes: 0,
                left_bytes: 0,
                freed_extents: Vec::new(),
                write_queue: VecDeque::new(),
                queued_bytes: 0,
                writing_bytes: 0,
                write_failure: None,
                reading_bytes: 0,
                prefetched_bytes: 0,
                scans: Scans::default(),
                period_bytes: 0,
                has_kept_order: false,
                block_waiters: BTreeMap::new(),
                write_waiters: Vec::new(),
                stats: PoolStats::default(),
                totals: Totals::default(),
                effects: Effects::default(),
                wants_rebalance: false,
                published: Summary::default(),
            }),
            manager: Arc::clone(manager),
            account,
            backoff: Backoff::default(),
            tickets: Mutex::default(),
            write_time: 0.into(),
            wait_nanos: 0.into(),
            this: shard.clone(),
            clock: 0.into(),
            summary: PublishedSummary::default(),
        })
    }

    pub(crate) fn to_arc(&self) -> Arc<Self> {
        self.this
            .upgrade()
            .expect("a shard is reached through its pointer")
    }

    #[inline]
    pub(crate) fn now(&self) -> u32 {
        self.clock.load(Relaxed)
    }

    pub(crate) fn summary(&self) -> Summary {
        self.summary.load()
    }

    pub(crate) fn inspect<T>(&self, look: impl FnOnce(&ShardState) -> T) -> T {
        look(&self.state.lock())
    }

    /// Changes the state for the pool's owner, then starts the prefetches that there is memory for.
    pub(crate) fn update<T>(&self, change: impl FnOnce(&mut ShardState) -> T) -> T {
        self.maintain(|state| {
            let answer = change(state);
            state.start_prefetches();
            answer
        })
    }

    /// Changes the state and carries out what follows, but takes no memory by itself. This is the
    /// form for IO threads, and for threads that have come to free memory.
    pub(crate) fn maintain<T>(&self, change: impl FnOnce(&mut ShardState) -> T) -> T {
        let mut state = self.state.lock();
        let answer = change(&mut state);
        state.tidy();
        self.clock.store(state.clock, Relaxed);
        let new = state.summarize();
        let old = std::mem::replace(&mut state.published, new);
        if new != old {
            self.summary.store(new);
        }
        let wants_rebalance = std::mem::take(&mut state.wants_rebalance);
        let effects = (!state.effects.is_empty()).then(|| std::mem::take(&mut state.effects));
        drop(state);

        if let Some(effects) = effects {
            self.carry_out(effects);
        }
        if new != old || wants_rebalance {
            self.announce_change(&old, &new, wants_rebalance);
        }
        answer
    }

    fn carry_out(&self, effects: Effects<Self>) {
        let manager = &self.manager;
        manager.central.carry_out(effects.advice);
        if !effects.released.is_empty() {
            manager.storage.release(effects.released);
        }
        for read in effects.reads {
            self.submit(read);
        }
        for id in effects.promotions {
            self.tickets
                .lock()
                .prefetches
                .get(&id)
                .inspect(|ticket| ticket.promote());
        }
        if let Some(lease) = effects.lease {
            // Only the demand of a forgotten future can be left.
            self.fail_demands(&Error::Cancelled);
            manager.close(self, &self.stats().1);
            drop(lease);
            manager.signal.raise(Work::Rebalance);
        }
        for (wakeup, news) in effects.wakeups {
            let _ = wakeup.send(news);
        }
    }

    /// Wakes the workers and the waiters that a change concerns.
    fn announce_change(&self, old: &Summary, new: &Summary, wants_rebalance: bool) {
        // Whoever waits has set a flag and then read the summary. This side does the reverse.
        fence(SeqCst);
        let manager = &*self.manager;
        if wants_rebalance
            || !manager.demands.is_empty()
            || manager.central.debt_bytes() > 0
            || (new.prefetch > 0 && old.prefetch == 0)
            || new.feeds(old, manager.shortage())
        {
            manager.signal.raise(Work::Rebalance);
        }
        if new.queued > old.queued {
            manager.signal.raise(Work::Write);
        }
        let cap_changes = &self.account.query.cap_changes;
        if cap_changes.has_listeners() {
            cap_changes.notify_all();
        }
    }
}
