//! The commands that a pager's handles send to its handler thread, and the state that both see.

use std::io;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::sync::{Arc, OnceLock, mpsc};
use std::task::Wake;

use futures::channel::oneshot;
use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};
use rustix::io::Errno;

use super::kernel::{Access, Faults, Mapping};
use super::meter::Meter;
use crate::{Error, Result};

pub(super) type Reply = mpsc::SyncSender<Result<()>>;

/// What a handle asks of the handler. Ranges are of addresses.
pub(super) enum Command {
    Open(Arc<Mapping>),
    Close(usize, Reply),
    Prefetch(Range<usize>),
    Hold(Range<usize>, Access, Reply),
    Unhold(Range<usize>),
    PageOut(usize, oneshot::Sender<usize>),
    Stop,
}

/// What both ends see. As a [`Wake`], it ends the handler's sleep.
pub(super) struct Shared {
    pub(super) faults: Arc<Faults>,
    pub(super) meter: Arc<Meter>,
    pub(super) failure: OnceLock<Error>,
    wakeup_fd: OwnedFd,
}

impl Shared {
    pub(super) fn new(faults: Arc<Faults>, meter: Arc<Meter>) -> io::Result<Self> {
        Ok(Self {
            faults,
            meter,
            failure: OnceLock::new(),
            wakeup_fd: eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
        })
    }

    /// Sleeps until there is a fault, or a wake since the last sleep.
    pub(super) fn sleep(&self) -> io::Result<()> {
        let mut sources = [
            PollFd::new(&*self.faults, PollFlags::IN),
            PollFd::new(&self.wakeup_fd, PollFlags::IN),
        ];
        match poll(&mut sources, None) {
            Ok(_) if !sources[1].revents().is_empty() => {
                rustix::io::read(&self.wakeup_fd, &mut [0; 8])?;
            }
            Ok(_) | Err(Errno::INTR) => {}
            Err(cause) => return Err(cause.into()),
        }
        Ok(())
    }
}

impl Wake for Shared {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        // It fails only if the counter is full, and then the thread is woken anyway.
        let _ = rustix::io::write(&self.wakeup_fd, &1_u64.to_ne_bytes());
    }
}

/// Writes to standard error without its lock, which a faulting thread may hold.
pub(super) fn report_failure(message: &str) {
    let line = format!("spillring: the pager failed: {message}\n");
    let _ = rustix::io::write(io::stderr(), line.as_bytes());
}
