//! The queue of callers who wait for memory that their own pool could not supply.
//!
//! A demand has been paid for in the ledger, so evicting everything else would make room for it. It
//! is served in place, whether or not its future is polled, so a paused caller holds up nobody.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::SeqCst, fence},
};

use futures::channel::oneshot;

use super::header::HeaderRef;
use crate::{
    arena::{CentralCache, Frame},
    budget::CapCharge,
    error::Result,
    sync::{AgingQueue, LockTimer, TimedMutex, Work, WorkSignal},
};

/// What a caller waits for. `O` is its pool's shard.
pub(crate) enum Request<O> {
    /// A frame for a new block.
    Frame(oneshot::Sender<Result<Grant>>),
    /// Credit for a reservation.
    Credit(oneshot::Sender<Result<Grant>>),
    /// A frame to read this block into. The caller waits on the block.
    Load(HeaderRef<O>),
    /// The arena's resident bytes to fall to the demand's. The answer is where they ended.
    Shrink(oneshot::Sender<usize>),
}

pub(crate) struct Demand<O> {
    /// `None` for the host's own request.
    pub(crate) shard: Option<Arc<O>>,
    pub(crate) request: Request<O>,
    pub(crate) bytes: usize,
    pub(crate) charge: CapCharge,
    /// Whether all its pool's memory, with this, lies within the pool's minimum and claims.
    pub(crate) is_guaranteed: bool,
    /// The free memory that it must leave for more urgent queries, unless nothing more can be freed.
    pub(crate) spared_bytes: usize,
    /// What later demands have taken while this one was first in line.
    pub(crate) overtaken_bytes: usize,
    /// The count of all reclaimed bytes when it arrived.
    pub(crate) reclaimed_before: u64,
    /// Whether the tiers were given another try for its sake.
    pub(crate) has_retried: bool,
}

pub(crate) struct DemandQueue<O> {
    queue: TimedMutex<AgingQueue<Demand<O>>>,
    has_demands: AtomicBool,
}

impl<O> DemandQueue<O> {
    pub(super) fn new(timer: &LockTimer) -> Self {
        Self {
            queue: TimedMutex::new(AgingQueue::default(), timer),
            has_demands: false.into(),
        }
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        !self.has_demands.load(SeqCst)
    }

    /// Dropping a demand runs wakers, so `change` must return those that it removes.
    pub(crate) fn update<T>(&self, change: impl FnOnce(&mut AgingQueue<Demand<O>>) -> T) -> T {
        let mut queue = self.queue.lock();
        let answer = change(&mut queue);
        if self.is_empty() != (queue.len() == 0) {
            self.has_demands.store(queue.len() > 0, SeqCst);
        }
        drop(queue);
        // Pairs with the fence in a shard: it sees the demand, or the caller sees its summary.
        fence(SeqCst);
        answer
    }
}

/// Memory that is committed to a demand. Dropped unused, it goes back, so no lock may be held.
pub(crate) struct Grant {
    pub(super) frame: Option<Frame>,
    pub(super) credit_bytes: usize,
    pub(crate) charge: CapCharge,
    central: Arc<CentralCache>,
    signal: Arc<WorkSignal>,
}

impl Grant {
    pub(super) fn new(
        frame: Option<Frame>,
        credit_bytes: usize,
        central: &Arc<CentralCache>,
        signal: &Arc<WorkSignal>,
    ) -> Self {
        Self {
            frame,
            credit_bytes,
            charge: CapCharge::none(),
            central: Arc::clone(central),
            signal: Arc::clone(signal),
        }
    }
}

impl Drop for Grant {
    fn drop(&mut self) {
        if self.frame.is_some() || self.credit_bytes > 0 {
            self.central.give_back(self.frame.take(), self.credit_bytes);
            self.signal.raise(Work::Rebalance);
        }
    }
}
