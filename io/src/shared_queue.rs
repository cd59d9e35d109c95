//! A device's queue behind its lock, where submitters and back-end threads meet.
//!
//! No callback, waker or buffer's destructor ever runs under the lock.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::Waker;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::backend::reactor_handle::{Command, ReactorHandle};
use crate::in_flight::InFlightBuffer;
use crate::op::Op;
use crate::open_file::FileId;
use crate::queue::{Account, Queue, RequestId, Target};
use crate::{DeviceKind, DeviceOptions, Error, Pace};

pub(crate) struct SharedQueue {
    pub(crate) name: String,
    pub(crate) kind: DeviceKind,
    queue: Mutex<Queue>,
    /// `None` for a real device.
    pace: Option<Pace>,
    epoch: Instant,
    virtual_nanos: AtomicU64,
    /// The ring thread that serves the device; without one, its own threads wait on `work`.
    reactor: Option<Arc<ReactorHandle>>,
    work: Condvar,
}

impl SharedQueue {
    pub(crate) fn new(
        options: DeviceOptions,
        reactor: Option<Arc<ReactorHandle>>,
        pace: Option<Pace>,
    ) -> Self {
        Self {
            name: options.name.clone(),
            kind: options.kind,
            queue: Mutex::new(Queue::new(options)),
            pace,
            epoch: Instant::now(),
            virtual_nanos: AtomicU64::new(0),
            reactor,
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

    pub(crate) fn has_room(
        &self,
        client: &Arc<Account>,
        target: &Target,
        waker: Option<&Waker>,
    ) -> bool {
        self.lock().has_room(client, target, waker)
    }

    /// Queues a request. Returns its id, and whether the caller must [`wake`](Self::wake) the device.
    pub(crate) fn enqueue(
        &self,
        client: &Arc<Account>,
        target: Target,
        buffer: InFlightBuffer,
    ) -> (Option<RequestId>, bool) {
        let len = buffer.span().len();
        let checked = target.file.check(target.offset, buffer.span());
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
            refuse_elsewhere(buffer);
            (None, false)
        } else if checked.is_err() || len == 0 {
            queue.answer(buffer, checked);
            (None, true)
        } else {
            let id = queue.push(client, target, buffer, span, self.now());
            (Some(id), queue.is_worth_a_wake_up(id))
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
        if let Some(reactor) = &self.reactor {
            reactor.send(Command::Close(id));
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
        match &self.reactor {
            Some(reactor) => reactor.wake(),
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
fn refuse_elsewhere(buffer: InFlightBuffer) {
    let shared = Arc::new(Mutex::new(Some(buffer)));
    let refuse = move || {
        if let Some(buffer) = shared.lock().take() {
            buffer.complete(Err(Error::Stopped));
        }
    };
    if std::thread::Builder::new().spawn(refuse.clone()).is_err() {
        refuse();
    }
}

impl fmt::Debug for SharedQueue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} ({:?})", self.name, self.kind)
    }
}
