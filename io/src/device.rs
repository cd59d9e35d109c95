//! A device's queue behind its lock, where submitters and back-end threads meet.
//!
//! No callback, waker or buffer's destructor ever runs under the lock.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::Waker;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::backend::{Errand, Hub};
use crate::file::FileId;
use crate::loan::Loan;
use crate::op::Op;
use crate::queue::{Queue, RequestId};
use crate::request::Target;
use crate::{
    Client, CostModel, DeviceKind, DeviceOptions, DeviceStats, Error, Pace, Result, Volume,
    VolumeOptions,
};

/// A disk with a queue of its own, made by [`Scheduler::add_device`](crate::Scheduler::add_device).
#[derive(Clone, Debug)]
pub struct Device(pub(crate) Arc<Shared>);

impl Device {
    /// Checks that files can be made in a folder on this device, and probes it for direct IO.
    pub fn open_volume(&self, options: VolumeOptions) -> Result<Volume> {
        Volume::open(&self.0, options)
    }

    /// The name that the device was given.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// What the device is made of.
    pub fn kind(&self) -> DeviceKind {
        self.0.kind
    }

    /// The cost model, as corrected by the completions so far. Cheap, unlike [`stats`](Self::stats).
    pub fn cost_model(&self) -> CostModel {
        self.0.lock().cost_model()
    }

    /// Whether this is a [`SimulatedDisk`](crate::SimulatedDisk), which a report of its speed should say.
    pub fn is_simulated(&self) -> bool {
        self.0.is_simulated()
    }

    /// A snapshot of the device's counts and latencies.
    pub fn stats(&self) -> DeviceStats {
        self.0.lock().stats()
    }
}

pub(crate) struct Shared {
    name: String,
    kind: DeviceKind,
    queue: Mutex<Queue>,
    /// `None` for a real device.
    pace: Option<Pace>,
    epoch: Instant,
    virtual_nanos: AtomicU64,
    /// The ring thread that serves the device; without one, its own threads wait on `work`.
    hub: Option<Arc<Hub>>,
    work: Condvar,
}

impl Shared {
    pub(crate) fn new(options: DeviceOptions, hub: Option<Arc<Hub>>, pace: Option<Pace>) -> Self {
        Self {
            name: options.name.clone(),
            kind: options.kind,
            queue: Mutex::new(Queue::new(options)),
            pace,
            epoch: Instant::now(),
            virtual_nanos: AtomicU64::new(0),
            hub,
            work: Condvar::new(),
        }
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock()
    }

    pub(crate) fn now(&self) -> Duration {
        match self.pace {
            None | Some(Pace::RealTime) => self.epoch.elapsed(),
            Some(Pace::Virtual | Pace::Stepped) => {
                Duration::from_nanos(self.virtual_nanos.load(Ordering::Relaxed))
            }
        }
    }

    /// Moves a virtual clock forward to `time`.
    pub(crate) fn advance_clock(&self, time: Duration) {
        self.virtual_nanos
            .fetch_max(time.as_nanos() as u64, Ordering::Relaxed);
    }

    pub(crate) fn is_simulated(&self) -> bool {
        self.pace.is_some()
    }

    pub(crate) fn has_room(&self, client: &Client, target: &Target, waker: Option<&Waker>) -> bool {
        self.lock().has_room(client, target, waker)
    }

    pub(crate) fn enqueue(&self, client: &Client, target: Target, loan: Loan) -> Option<RequestId> {
        let len = loan.span().len();
        let verdict = target.file.check(target.offset, loan.span());
        let span = tracing::trace_span!(
            "io",
            device = self.name,
            class = target.class.name(),
            direction = target.direction.verb(),
            offset = target.offset,
            len,
            queued_us = tracing::field::Empty,
        );
        let mut queue = self.lock();
        if queue.is_stopped() {
            drop(queue);
            refuse_elsewhere(loan);
            None
        } else if verdict.is_err() || len == 0 {
            queue.answer(loan, verdict);
            drop(queue);
            self.wake();
            None
        } else {
            let id = queue.push(client, target, loan, span, self.now());
            self.wake_for(queue, id);
            Some(id)
        }
    }

    pub(crate) fn promote(&self, id: RequestId) {
        let mut queue = self.lock();
        if queue.promote(id) {
            self.wake_for(queue, id);
        }
    }

    pub(crate) fn cancel(&self, id: RequestId) -> bool {
        let cancelled = self.lock().cancel(id);
        if cancelled {
            self.wake();
        }
        cancelled
    }

    /// Takes back an op that is done, and answers the requests that it completes.
    pub(crate) fn complete(&self, op: Op) {
        let mut queue = self.lock();
        queue.complete(&op, self.now());
        let outbox = queue.take_outbox();
        drop(queue);
        drop(op);
        outbox.deliver();
    }

    /// Lets nothing more into the queue or the device. The threads leave once their ops are done.
    pub(crate) fn stop(&self) {
        self.lock().stop();
        self.wake();
        self.work.notify_all();
    }

    /// Fails every request that is left. The kernel must hold none of their buffers.
    pub(crate) fn abandon(&self) {
        let outbox = self.lock().abandon();
        outbox.deliver();
    }

    pub(crate) fn file_closed(&self, id: FileId) {
        if let Some(hub) = &self.hub {
            hub.send(Errand::Close(id));
        }
    }

    /// Puts one of the device's own threads to sleep until it is woken, or until `deadline`.
    pub(crate) fn sleep(&self, queue: &mut MutexGuard<'_, Queue>, deadline: Option<Duration>) {
        match deadline {
            Some(deadline) => drop(
                self.work
                    .wait_for(queue, deadline.saturating_sub(self.now())),
            ),
            None => self.work.wait(queue),
        }
    }

    pub(crate) fn wake(&self) {
        match &self.hub {
            Some(hub) => hub.wake(),
            None => drop(self.work.notify_one()),
        }
    }

    fn wake_for(&self, queue: MutexGuard<'_, Queue>, id: RequestId) {
        let is_needed = queue.is_worth_a_wake_up(id);
        drop(queue);
        if is_needed {
            self.wake();
        }
    }
}

/// Fails a request when no IO thread is left to do it. The submitter may hold a lock that its
/// callback takes, so this borrows a thread, and runs in place only if none can be had.
fn refuse_elsewhere(loan: Loan) {
    let parcel = Arc::new(Mutex::new(Some(loan)));
    let refuse = move || {
        if let Some(loan) = parcel.lock().take() {
            loan.repay(Err(Error::Stopped));
        }
    };
    if std::thread::Builder::new().spawn(refuse.clone()).is_err() {
        refuse();
    }
}

impl fmt::Debug for Shared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} ({:?})", self.name, self.kind)
    }
}
