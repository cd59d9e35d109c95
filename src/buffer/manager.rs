//! The lock around the [`State`], and what is done on its behalf outside that lock.
//!
//! No waker runs or is dropped, and no IO is submitted, while the lock is held.

use std::{
    collections::HashMap,
    future::poll_fn,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::*},
    },
    task::{Context, Poll, Wake, Waker},
    thread::{self, Thread},
    time::{Duration, Instant},
};

use parking_lot::{Condvar, Mutex};
use spillring_io::{Class, Ticket};

use super::{
    Policy, Want,
    header::Header,
    load::Read,
    state::State,
    table::BlockId,
    wait::{Grant, WaiterId},
};
use crate::{
    Result, Stats,
    memory::{Account, Budget, PoolId},
    pager::Roster,
    tier::{Files, Tiers},
};

/// What a runtime's handles, pools, blocks and threads share.
pub(crate) struct Manager {
    state: Mutex<State>,
    /// Where the writer thread sleeps.
    work: Condvar,
    /// Whether it sleeps with no timeout, and so must be woken to return free disk space.
    is_writer_dormant: AtomicBool,
    pub(super) files: Files,
    /// The prefetches in flight, so that a pin can promote one.
    tickets: Mutex<HashMap<BlockId, Ticket>>,
    pub(crate) pagers: Roster,
    wait_nanos: AtomicU64,
    signals: Signals,
}

/// What a pin reads without the lock, on a cache line that taking the lock does not disturb.
#[derive(Default)]
#[repr(align(128))]
struct Signals {
    clock: AtomicU32,
    /// Whether an admission waits for pins to end.
    reports_refunds: AtomicBool,
}

impl Manager {
    pub(crate) fn new(budget: Budget, tiers: Tiers, policy: Policy, files: Files) -> Arc<Self> {
        Arc::new_cyclic(|manager| Self {
            state: Mutex::new(State::new(manager.clone(), budget, tiers, policy)),
            work: Condvar::new(),
            is_writer_dormant: false.into(),
            files,
            tickets: Mutex::default(),
            pagers: Roster::default(),
            wait_nanos: 0.into(),
            signals: Signals::default(),
        })
    }

    pub(crate) fn inspect<T>(&self, look: impl FnOnce(&State) -> T) -> T {
        look(&self.state.lock())
    }

    /// Changes the state, and carries out all that follows.
    pub(crate) fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        self.update_then(change, |_, changed| changed)
    }

    /// [`update`](Self::update), with a last word once the state has advanced.
    fn update_then<T, U>(
        &self,
        change: impl FnOnce(&mut State) -> T,
        then: impl FnOnce(&mut State, T) -> U,
    ) -> U {
        let mut state = self.state.lock();
        let changed = change(&mut state);
        state.advance();
        let answer = then(&mut state, changed);
        if self.now() != state.clock {
            self.signals.clock.store(state.clock, Relaxed);
        }
        let has_work = state.has_writer_work()
            || (self.is_writer_dormant.load(Relaxed) && state.tiers.has_surplus());
        let effects = std::mem::take(&mut state.effects);
        drop(state);

        effects.reads.into_iter().for_each(|read| self.submit(read));
        for id in effects.promotions {
            self.tickets
                .lock()
                .get(&id)
                .inspect(|ticket| ticket.promote());
        }
        if has_work {
            self.work.notify_one();
        }
        effects.wakers.into_iter().for_each(Waker::wake);
        answer
    }

    fn submit(
        &self,
        Read {
            header,
            into,
            class,
        }: Read,
    ) {
        let (id, client, bytes) = (
            header.id,
            header.account.client.clone(),
            into.copy.extent.bytes(),
        );
        let is_prefetch = class == Class::Prefetch;
        let span = if is_prefetch {
            tracing::debug_span!(parent: None, "prefetch", bytes)
        } else {
            tracing::debug_span!(parent: None, "demand_read", bytes)
        };
        let request = self.files.read(into.copy.extent, into).with_class(class);
        // Held across the submission, so that the ticket is filed before the callback removes it.
        let tickets = is_prefetch.then(|| self.tickets.lock());
        let ticket = client.submit_with(request, move |result, arrival| {
            drop(span);
            let manager = &header.account.manager;
            if is_prefetch {
                manager.tickets.lock().remove(&id);
            }
            manager.update(|state| state.finish_read(id, arrival, result));
        });
        if let Some(mut tickets) = tickets {
            tickets.insert(id, ticket);
        }
    }

    /// Waits for `want`. Dropping the future withdraws it.
    pub(crate) async fn ask(&self, pool: Option<PoolId>, want: Want) -> Result<Grant> {
        let reason = match want {
            Want::Admission(_) => Reason::Admission,
            Want::Turn(..) => Reason::Read,
            Want::NewShare(_) | Want::Recall(_) | Want::Reclaim(_) => Reason::Other,
            _ => Reason::Memory,
        };
        let (id, outcome) = self.update_then(
            |state| state.begin_wait(pool, want),
            |state, id| id.map(|id| (id, state.take_outcome(id))),
        )?;
        if let Some(outcome) = outcome {
            return outcome;
        }
        let mut wait = Wait {
            manager: self,
            id: Some(id),
            reason,
            start: Instant::now(),
            _span: reason.span(),
        };
        poll_fn(|context| {
            let mut state = self.state.lock();
            if let Some(outcome) = state.take_outcome(id) {
                wait.id = None;
                return Poll::Ready(outcome);
            }
            let _replaced = state.set_waker(id, context.waker());
            drop(state);
            Poll::Pending
        })
        .await
    }

    #[inline]
    pub(super) fn now(&self) -> u32 {
        self.signals.clock.load(Relaxed)
    }

    pub(super) fn report_refunds(&self, enabled: bool) {
        self.signals.reports_refunds.store(enabled, SeqCst);
    }

    /// Refunds a pool without the lock, unless an admission may be waiting for just that.
    #[inline]
    pub(super) fn refund(&self, account: &Account, bytes: usize) {
        account.refund(bytes);
        if self.signals.reports_refunds.load(SeqCst) {
            self.report_refund();
        }
    }

    #[cold]
    fn report_refund(&self) {
        self.update(|state| self.report_refunds(!state.admissions.is_empty()));
    }

    /// Ends the last pin of a watched block. Its pool pays until the block is queued again.
    #[cold]
    pub(super) fn report_unpin(&self, header: &Arc<Header>, bytes: usize) {
        self.update(|state| {
            header.account.refund(bytes);
            if state.table.holds(header) {
                state.settle(header.id);
            }
        });
    }

    #[cold]
    pub(super) fn end_write(&self, header: &Header) {
        self.update(|state| state.end_write(header));
    }

    /// Blocks the writer thread until it has work, or until `patience` runs out while there is free
    /// disk space to return. Returns `false` if there will never be more.
    pub(super) fn wait_for_work(&self, patience: Duration) -> bool {
        let mut state = self.state.lock();
        if !state.has_writer_work() {
            if state.tiers.has_surplus() {
                self.work.wait_for(&mut state, patience);
            } else {
                self.is_writer_dormant.store(true, Relaxed);
                self.work.wait(&mut state);
                self.is_writer_dormant.store(false, Relaxed);
            }
        }
        !state.is_finished()
    }

    pub(crate) fn reload_time(&self, bytes: u64) -> Duration {
        let tier = self.inspect(|state| state.tiers.choose(bytes, true));
        Duration::from_secs_f64(bytes as f64 / self.files.read_bandwidth(tier).max(2) as f64)
    }

    pub(crate) fn stats(&self) -> Stats {
        let mut io = self.files.stats();
        io.wait_seconds = Duration::from_nanos(self.wait_nanos.load(Relaxed)).as_secs_f64();
        let pager = self.pagers.stats();
        self.inspect(|state| state.stats(io, pager))
    }
}

#[derive(Clone, Copy)]
enum Reason {
    Admission,
    Memory,
    Read,
    Other,
}

impl Reason {
    fn span(self) -> tracing::Span {
        match self {
            Self::Admission => tracing::debug_span!("wait_for_admission"),
            Self::Memory => tracing::debug_span!("wait_for_memory"),
            Self::Read => tracing::debug_span!("wait_for_read"),
            Self::Other => tracing::Span::none(),
        }
    }
}

/// A wait in progress.
struct Wait<'a> {
    manager: &'a Manager,
    /// Until the outcome is taken.
    id: Option<WaiterId>,
    reason: Reason,
    start: Instant,
    _span: tracing::Span,
}

impl Drop for Wait<'_> {
    fn drop(&mut self) {
        if matches!(self.reason, Reason::Memory | Reason::Read) {
            self.manager
                .wait_nanos
                .fetch_add(self.start.elapsed().as_nanos() as u64, Relaxed);
        }
        if let Some(id) = self.id {
            self.manager.update(|state| state.withdraw(id));
        }
    }
}

/// Runs one of this crate's futures on the calling thread. Unlike most executors, it may be called
/// from within another.
pub(crate) fn block_on<T>(future: impl Future<Output = T>) -> T {
    struct Unparker(Thread);

    impl Wake for Unparker {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }

    let mut future = pin!(future);
    let waker = Waker::from(Arc::new(Unparker(thread::current())));
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return output;
        }
        thread::park();
    }
}
