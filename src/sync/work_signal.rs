//! Tells the background workers that there is work, without a lock.
//!
//! A worker marks itself asleep and then looks at the pending flags. A caller sets a flag and then
//! looks for a sleeper. So either the worker sees the flag or the caller sees the worker.

use std::{
    sync::{
        OnceLock,
        atomic::{AtomicU8, AtomicU32, Ordering::SeqCst},
    },
    thread::{self, Thread},
    time::Duration,
};

pub(crate) const MAX_WORKERS: usize = 16;

/// A kind of background work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Work {
    /// Memory or disk space may have to move between pools or tiers.
    Rebalance = 1,
    /// Blocks may be waiting to be encoded and written.
    Write = 2,
}

#[repr(align(128))]
pub(crate) struct WorkSignal {
    pending: AtomicU8,
    /// A bit for each worker.
    sleepers: AtomicU32,
    threads: Box<[OnceLock<Thread>]>,
}

impl WorkSignal {
    pub(crate) fn new(workers: usize) -> Self {
        assert!((1..=MAX_WORKERS).contains(&workers));
        Self {
            pending: 0.into(),
            sleepers: 0.into(),
            threads: (0..workers).map(|_| OnceLock::new()).collect(),
        }
    }

    pub(crate) fn workers(&self) -> usize {
        self.threads.len()
    }

    pub(crate) fn raise(&self, work: Work) {
        let bit = work as u8;
        if self.pending.load(SeqCst) & bit != 0 || self.pending.fetch_or(bit, SeqCst) & bit != 0 {
            return;
        }
        // A worker that is awake will come to the writes, and wakes another if they are many.
        let all_sleep = self.sleepers.load(SeqCst).count_ones() as usize == self.workers();
        if work == Work::Rebalance || all_sleep {
            self.wake_one();
        }
    }

    /// Clears the flag, and returns whether it was set.
    pub(crate) fn take(&self, work: Work) -> bool {
        self.pending.fetch_and(!(work as u8), SeqCst) & work as u8 != 0
    }

    pub(crate) fn wake_one(&self) {
        let without_lowest = |mask: u32| Some(mask & mask.checked_sub(1)?);
        if let Ok(mask) = self.sleepers.fetch_update(SeqCst, SeqCst, without_lowest) {
            self.threads[mask.trailing_zeros() as usize]
                .get()
                .inspect(|thread| thread.unpark());
        }
    }

    /// Parks the calling worker until work is raised, or for `timeout`.
    pub(crate) fn sleep(
        &self,
        worker: usize,
        timeout: Option<Duration>,
        is_done: impl Fn() -> bool,
    ) {
        self.threads[worker].get_or_init(thread::current);
        self.sleepers.fetch_or(1 << worker, SeqCst);
        if self.pending.load(SeqCst) == 0 && !is_done() {
            timeout.map_or_else(thread::park, thread::park_timeout);
        }
        self.sleepers.fetch_and(!(1 << worker), SeqCst);
    }
}
