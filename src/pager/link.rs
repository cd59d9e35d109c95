//! Starts a pager's handler thread, and sends it commands.
//!
//! Invariant: handles and handler share no lock that a handle could hold while it touches a region.

use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, mpsc};
use std::task::Wake;
use std::thread::{self, JoinHandle};
use std::{io, process};

use super::command::{Command, Reply, Shared, report_failure};
use super::handler::Handler;
use super::kernel::{Faults, Mapping};
use super::meter::Meter;
use super::room::Room;
use crate::{Error, Pool, Result};

/// The handles' end. Dropping it stops the thread.
pub(super) struct Link {
    shared: Arc<Shared>,
    commands: mpsc::Sender<Command>,
    chunk_bytes: usize,
    thread: Option<JoinHandle<()>>,
}

impl Link {
    pub(super) fn start(
        faults: Arc<Faults>,
        pool: Pool,
        chunk_bytes: usize,
        meter: Arc<Meter>,
    ) -> Result<Self> {
        let room = Room::new(pool, chunk_bytes)?;
        let shared =
            Shared::new(faults, meter).map_err(|cause| Error::system("start the pager", cause))?;
        let shared = Arc::new(shared);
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
        Ok(Err(cause)) => report_failure(&format!("the kernel refused to move a page: {cause}")),
        Err(_) => report_failure("its thread panicked"),
    }
    process::abort();
}
