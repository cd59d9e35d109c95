//! A worker's loop, and what the workers share.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::*},
    },
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use super::{batch::write_batch, demote::Demoter, encode::Encoder, staging::Staging};
use crate::{
    arena::malloc,
    buffer::{Manager, Shard},
    evict::rebalance,
    sync::Work,
};

/// How often memory and disk space that lie unused are given back.
const UPKEEP_INTERVAL: Duration = Duration::from_millis(500);
/// A worker that finds more than this queued wakes another.
const BACKLOG_BYTES: usize = 1 << 20;

/// What the workers of a runtime share.
pub(crate) struct Spiller {
    manager: Arc<Manager>,
    staging: Arc<Staging>,
    demoter: Arc<Demoter>,
    /// The virtual time of the pool that last had its turn.
    write_time: AtomicU64,
    last_upkeep: Mutex<Instant>,
    is_closed: AtomicBool,
    is_shut_down: AtomicBool,
}

impl Spiller {
    pub(crate) fn new(manager: &Arc<Manager>) -> Self {
        Self {
            manager: Arc::clone(manager),
            staging: Arc::new(Staging::new(manager)),
            demoter: Arc::new(Demoter::new(manager)),
            write_time: 0.into(),
            last_upkeep: Mutex::new(Instant::now()),
            is_closed: false.into(),
            is_shut_down: false.into(),
        }
    }

    /// Lets the workers end once the last pool has closed.
    pub(crate) fn close(&self) {
        self.is_closed.store(true, SeqCst);
        self.manager.signal.wake_one();
    }

    /// Lets the workers end although pools are open. Those must have been cancelled.
    pub(crate) fn shut_down(&self) {
        self.is_shut_down.store(true, SeqCst);
        self.manager.signal.wake_one();
    }

    fn is_finished(&self) -> bool {
        let is_over = self.is_shut_down.load(SeqCst)
            || (self.is_closed.load(SeqCst) && self.manager.shards().is_empty());
        is_over && self.demoter.is_idle()
    }

    /// Gives back the disk space, records, staging pages and heap that lie unused.
    pub(crate) fn upkeep(&self) {
        for shard in self.manager.shards().iter() {
            shard.maintain(|state| state.shrink());
        }
        self.manager.storage.trim();
        self.manager.records.unmap_pages();
        self.staging.trim();
        malloc::trim_if_due();
    }

    /// The pool whose turn it is to be written, and what all pools have queued.
    fn next_to_write(&self) -> Option<(Arc<Shard>, usize)> {
        let (shards, mut queued_bytes) = (self.manager.shards(), 0);
        let waiting = shards.iter().filter(|shard| {
            let bytes = shard.summary().queued;
            queued_bytes += bytes;
            bytes > 0
        });
        let shard = waiting.min_by_key(|shard| shard.write_time.load(Relaxed))?;
        Some((Arc::clone(shard), queued_bytes))
    }

    fn charge_turn(&self, shard: &Shard, bytes: usize) {
        // A pool that was idle starts from the present, so idleness earns no credit.
        let own = shard.write_time.load(Relaxed);
        let start = self.write_time.fetch_max(own, Relaxed).max(own);
        let cost = bytes as u64 / u64::from(shard.account.query.tenant.priority());
        shard.write_time.store(start + cost, Relaxed);
    }
}

pub(crate) struct Worker {
    spiller: Arc<Spiller>,
    encoder: Encoder,
}

impl Worker {
    pub(crate) fn new(spiller: &Arc<Spiller>) -> Self {
        Self {
            spiller: Arc::clone(spiller),
            encoder: Encoder::new(&spiller.manager.central),
        }
    }

    pub(crate) fn run(mut self, index: usize) {
        let (spiller, manager) = (Arc::clone(&self.spiller), Arc::clone(&self.spiller.manager));
        let (mut checked, mut has_worked) = (Instant::now(), false);
        loop {
            let is_busy = self.step();
            has_worked |= is_busy;
            if checked.elapsed() >= UPKEEP_INTERVAL {
                checked = Instant::now();
                if !std::mem::take(&mut has_worked) {
                    self.rest();
                }
                if let Some(mut last) = spiller.last_upkeep.try_lock()
                    && last.elapsed() >= UPKEEP_INTERVAL
                {
                    *last = checked;
                    spiller.upkeep();
                }
            }
            if is_busy {
                continue;
            }
            if spiller.is_finished() {
                return manager.signal.wake_one();
            }
            let has_leftovers =
                has_worked || manager.central.overhead_bytes() > 0 || manager.storage.holds_space();
            let timeout = has_leftovers.then_some(UPKEEP_INTERVAL);
            manager
                .signal
                .sleep(index, timeout, || spiller.is_finished());
        }
    }

    /// Does one piece of each kind of work that is due, without waiting. Returns whether any was.
    pub(crate) fn step(&mut self) -> bool {
        let manager = &self.spiller.manager;
        let rebalances = manager.signal.take(Work::Rebalance);
        if rebalances {
            rebalance(manager);
            self.spiller.demoter.step();
            malloc::trim_if_due();
        }
        let writes = manager.signal.take(Work::Write);
        if writes {
            self.write();
        }
        rebalances || writes
    }

    fn write(&mut self) {
        let (spiller, signal) = (&self.spiller, &self.spiller.manager.signal);
        let Some((shard, queued_bytes)) = spiller.next_to_write() else {
            return;
        };
        // A block must be copied whole to be encrypted, however large it is.
        let least_bytes = match spiller.manager.storage.seal.encrypts() {
            true => shard.inspect(|state| state.next_write_bytes()),
            false => 0,
        };
        // Whoever holds the staging area raises the signal again when it lets go.
        let Some(permit) = spiller.staging.try_permit(least_bytes) else {
            return;
        };
        if queued_bytes > BACKLOG_BYTES {
            signal.raise(Work::Write);
            signal.wake_one();
        }
        let bytes = write_batch(&shard, &mut self.encoder, permit);
        spiller.charge_turn(&shard, bytes);
        signal.raise(Work::Write);
    }

    /// Frees what the worker keeps for its next batch.
    pub(crate) fn rest(&mut self) {
        self.encoder.reset();
    }
}
