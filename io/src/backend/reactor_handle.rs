//! How other threads reach the thread that serves a ring.
//!
//! That thread sets `may_sleep` *before* it looks at the queue, and a submitter looks at the flag
//! *after* queueing. So either the request is seen or the eventfd is written, and that system call
//! is paid only when the thread may really be asleep.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use rustix::event::{EventfdFlags, eventfd};

use crate::AlignedBuf;
use crate::in_flight::Span;
use crate::open_file::FileId;

#[derive(Debug)]
pub(crate) struct ReactorHandle {
    wakeup_fd: OwnedFd,
    may_sleep: AtomicBool,
    inbox: Mutex<Inbox>,
}

/// Upkeep of what the ring has registered.
#[derive(Debug)]
pub(crate) enum Command {
    /// Let go of a file, and with it the file's space.
    Close(FileId),
    Register(Span),
    /// Unregister this memory. It is freed once every ring has done so.
    Free(Arc<AlignedBuf>),
}

#[derive(Debug, Default)]
struct Inbox {
    commands: Vec<Command>,
    stopped: bool,
}

impl ReactorHandle {
    pub(crate) fn new() -> io::Result<Arc<Self>> {
        Ok(Arc::new(Self {
            wakeup_fd: eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
            may_sleep: AtomicBool::new(false),
            inbox: Mutex::default(),
        }))
    }

    /// Once the reactor has stopped no op is issued, so a command has no point and is dropped.
    pub(crate) fn send(&self, command: Command) {
        let mut inbox = self.inbox.lock();
        if !inbox.stopped {
            inbox.commands.push(command);
            drop(inbox);
            self.wake();
        }
    }

    pub(crate) fn stop(&self) {
        self.inbox.lock().stopped = true;
        self.wake();
    }

    pub(crate) fn wake(&self) {
        if self.may_sleep.swap(false, Ordering::SeqCst) {
            // Fails only if the counter is full, in which case the thread is woken anyway.
            let _ = rustix::io::write(&self.wakeup_fd, &1u64.to_ne_bytes());
        }
    }

    /// An eventfd that becomes readable when the thread should look at its queue.
    pub(super) fn wakeup_fd(&self) -> BorrowedFd<'_> {
        self.wakeup_fd.as_fd()
    }

    pub(super) fn set_may_sleep(&self, may_sleep: bool) {
        self.may_sleep.store(may_sleep, Ordering::SeqCst);
    }

    /// The commands sent since the last call, and whether the thread should stop.
    pub(super) fn take_commands(&self) -> (Vec<Command>, bool) {
        let mut inbox = self.inbox.lock();
        (std::mem::take(&mut inbox.commands), inbox.stopped)
    }
}
