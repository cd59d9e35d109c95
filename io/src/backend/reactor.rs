//! What the two ring back ends share: the thread that takes ops from one device's queue.

use std::io;
use std::os::fd::BorrowedFd;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use super::priority::TimeSlices;
use super::reactor_handle::{Command, ReactorHandle};
use crate::op::Op;
use crate::shared_queue::SharedQueue;

/// The ring thread's own state. Dropping it fails every request that is left, so whoever
/// owns it must first wait until the kernel holds no buffer.
pub(super) struct Reactor {
    handle: Arc<ReactorHandle>,
    device: Arc<SharedQueue>,
}

/// What a look at the queue found, besides ops.
pub(super) struct Round {
    pub(super) commands: Vec<Command>,
    /// How soon a cap will let a waiting request through.
    pub(super) timeout: Option<Duration>,
    pub(super) stopped: bool,
}

impl Reactor {
    pub(super) fn new(device: &Arc<SharedQueue>, handle: &Arc<ReactorHandle>) -> Self {
        Self {
            handle: Arc::clone(handle),
            device: Arc::clone(device),
        }
    }

    /// Starts a thread that sets itself up with `open` and then runs `serve`. Returns `open`'s error.
    pub(super) fn spawn<T: 'static>(
        self,
        slices: TimeSlices,
        open: fn() -> io::Result<T>,
        serve: fn(T, Reactor),
    ) -> io::Result<JoinHandle<()>> {
        let (report, outcome) = mpsc::sync_channel(1);
        let thread = slices.spawn(move || match open() {
            Ok(opened) => {
                let _ = report.send(Ok(()));
                serve(opened, self);
            }
            Err(error) => drop(report.send(Err(error))),
        })?;
        outcome
            .recv()
            .map_err(|_| io::Error::other("the IO thread died as it started"))??;
        Ok(thread)
    }

    /// An eventfd that becomes readable when another round is due.
    pub(super) fn wakeup_fd(&self) -> BorrowedFd<'_> {
        self.handle.wakeup_fd()
    }

    /// Spares submitters the wake-up until the next round, which must come before the thread sleeps.
    pub(super) fn mark_awake(&self) {
        self.handle.set_may_sleep(false);
    }

    /// Collects every op that may enter the device now.
    pub(super) fn collect(&self, ops: &mut Vec<Op>) -> Round {
        self.handle.set_may_sleep(true);
        let (commands, stopped) = self.handle.take_commands();
        let mut queue = self.device.lock();
        let now = self.device.now();
        ops.extend(std::iter::from_fn(|| queue.next(now)));
        let timeout = queue.next_opening(now).map(|at| at - now);
        let outbox = queue.take_outbox();
        drop(queue);
        outbox.deliver();
        Round {
            commands,
            timeout,
            stopped,
        }
    }

    pub(super) fn complete(&self, op: Op) {
        self.device.complete(op);
    }
}

impl Drop for Reactor {
    fn drop(&mut self) {
        self.handle.stop();
        self.handle.take_commands();
        self.device.abandon();
    }
}
