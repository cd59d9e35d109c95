//! The line between a pager's handles and its handler thread.
//!
//! Invariant: they share no lock that a handle could hold while it touches a region.

use std::ops::Range;
use std::os::fd::OwnedFd;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, OnceLock, mpsc};
use std::task::Wake;
use std::thread::{self, JoinHandle};
use std::{io, process};

use futures::channel::oneshot;
use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};
use rustix::io::Errno;

use super::handler::Handler;
use super::kernel::{Access, Faults, Mapping};
use super::room::Room;
use crate::{Error, Pool, Result};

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
    pub(super) failure: OnceLock<Error>,
    bell: OwnedFd,
}

impl Shared {
    /// Sleeps until there is a fault, or a wake since the last sleep.
    pub(super) fn sleep(&self) -> io::Result<()> {
        let mut sources = [
            PollFd::new(&*self.faults, PollFlags::IN),
            PollFd::new(&self.bell, PollFlags::IN),
        ];
        match poll(&mut sources, None) {
            Ok(_) if !sources[1].revents().is_empty() => {
                rustix::io::read(&self.bell, &mut [0; 8])?;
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
        // It fails only if the counter is full, and then the bell is ringing anyway.
        let _ = rustix::io::write(&self.bell, &1_u64.to_ne_bytes());
    }
}

/// The handles' end. Dropping it stops the thread.
pub(super) struct Link {
    shared: Arc<Shared>,
    commands: mpsc::Sender<Command>,
    chunk_bytes: usize,
    thread: Option<JoinHandle<()>>,
}

impl Link {
    pub(super) fn start(faults: Arc<Faults>, pool: Pool, chunk_bytes: usize) -> Result<Self> {
        let room = Room::new(pool, chunk_bytes)?;
        let bell = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)
            .map_err(|cause| Error::system("start the pager", cause))?;
        let shared = Arc::new(Shared {
            faults,
            failure: OnceLock::new(),
            bell,
        });
        let (commands, inbox) = mpsc::channel();
        let handler = Handler::new(Arc::clone(&shared), inbox, room);
        let thread = thread::Builder::new()
            .name("spillring-pager".into())
            .spawn(|| serve(handler))
            .map_err(|cause| Error::system("start the pager", cause))?;
        Ok(Self {
            shared,
            commands,
            chunk_bytes,
            thread: Some(thread),
        })
    }

    pub(super) fn chunk_bytes(&self) -> usize {
        self.chunk_bytes
    }

    #[inline]
    pub(super) fn status(&self) -> Result<()> {
        self.shared.failure.get().cloned().map_or(Ok(()), Err)
    }

    pub(super) fn map(&self, bytes: usize) -> io::Result<Mapping> {
        if self.shared.faults.is_inherited() {
            return Err(io::Error::other("the pager belongs to the parent process"));
        }
        Mapping::new(&self.shared.faults, bytes)
    }

    /// Does nothing in a forked child, where no handler runs.
    pub(super) fn send(&self, command: Command) {
        if !self.shared.faults.is_inherited() && self.commands.send(command).is_ok() {
            self.shared.wake_by_ref();
        }
    }

    /// Sends a command and waits for its answer.
    pub(super) fn call(&self, command: impl FnOnce(Reply) -> Command) -> Result<()> {
        let (reply, answer) = mpsc::sync_channel(1);
        self.send(command(reply));
        answer.recv().unwrap_or_else(|_| {
            Err(Error::Config(
                "a pager cannot be used after fork: start one in the child".into(),
            ))
        })
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.send(Command::Stop);
        match self.thread.take() {
            Some(thread) if !self.shared.faults.is_inherited() => drop(thread.join()),
            thread => std::mem::forget(thread),
        }
    }
}

/// Without a handler every fault would wait for ever, so its failure ends the process.
fn serve(handler: Handler) {
    match panic::catch_unwind(AssertUnwindSafe(|| handler.run())) {
        Ok(Ok(())) => return,
        Ok(Err(cause)) => complain(&format!("the kernel refused to move a page: {cause}")),
        Err(_) => complain("its thread panicked"),
    }
    process::abort();
}

/// Writes to standard error without its lock, which a faulting thread may hold.
pub(super) fn complain(message: &str) {
    let line = format!("spillring: the pager failed: {message}\n");
    let _ = rustix::io::write(io::stderr(), line.as_bytes());
}
