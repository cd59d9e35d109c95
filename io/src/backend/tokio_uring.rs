//! The same queues served through the `tokio-uring` crate, on a runtime and thread of its own.
//!
//! That runtime waits for the kernel when it is dropped, so it must go before `Reactor` does.
#![allow(unsafe_code)]

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::io;
use std::rc::Rc;
use std::thread::JoinHandle;
use std::time::Duration;

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::task::JoinSet;
use tokio_uring::Runtime;
use tokio_uring::buf::{IoBuf, IoBufMut};

use super::priority::TimeSlices;
use super::reactor::Reactor;
use super::reactor_handle::Command;
use super::uring::{ENTRIES, KERNEL_WORKERS, open_ring};
use crate::Direction;
use crate::in_flight::Span;
use crate::op::{Op, Progress, Step, errno_of};
use crate::open_file::{FileId, OpenFile};

/// The crate submits when its thread parks and ignores a failure to, so park again this often.
const RESUBMIT: Duration = Duration::from_millis(50);
/// Its ring is out of reach, so only the depth can cap the kernel's workers.
pub(super) const MAX_DEPTH: usize = 2 * KERNEL_WORKERS as usize;

type Files = HashMap<FileId, Rc<tokio_uring::fs::File>>;

pub(super) fn start(reactor: Reactor, slices: TimeSlices) -> io::Result<JoinHandle<()>> {
    let open = || open_ring().and_then(|_| Runtime::new(tokio_uring::builder().entries(ENTRIES)));
    reactor.spawn(slices, open, |runtime, reactor| {
        // Declared after `reactor`, so dropped before it, in a panic too.
        let runtime = { runtime };
        if let Err(error) = runtime.block_on(serve(&reactor)) {
            tracing::error!(%error, "the tokio-uring runtime failed, and the IO scheduler has stopped");
        }
    })
}

async fn serve(reactor: &Reactor) -> io::Result<()> {
    #[allow(
        deprecated,
        reason = "sound on an owned descriptor, and its successor needs the newest tokio"
    )]
    let wakeup_fd = AsyncFd::with_interest(
        reactor.wakeup_fd().try_clone_to_owned()?,
        Interest::READABLE,
    )?;
    let (mut files, mut tasks, mut fresh) = (Files::new(), JoinSet::new(), Vec::new());
    loop {
        let round = reactor.collect(&mut fresh);
        for command in round.commands {
            if let Command::Close(id) = command {
                files.remove(&id);
            }
        }
        for op in fresh.drain(..) {
            tasks.spawn_local(perform(handle_for(&op.file, &mut files), op));
        }
        if round.stopped && tasks.is_empty() {
            return Ok(());
        }
        let timeout = round
            .timeout
            .into_iter()
            .chain((!tasks.is_empty()).then_some(RESUBMIT))
            .min();
        let mut done = tokio::select! {
            biased;
            Some(done) = tasks.join_next() => Some(done),
            // Readiness is edge-triggered, so the eventfd need never be read.
            ready = wakeup_fd.readable() => { ready?.clear_ready(); None }
            () = tokio::time::sleep(timeout.unwrap_or_default()), if timeout.is_some() => None,
        };
        reactor.mark_awake();
        while let Some(joined) = done {
            reactor.complete(joined??);
            done = tasks.try_join_next();
        }
    }
}

/// The crate's own handle on a file, which needs a descriptor to own.
fn handle_for(file: &OpenFile, files: &mut Files) -> io::Result<Rc<tokio_uring::fs::File>> {
    Ok(Rc::clone(match files.entry(file.id()) {
        Entry::Occupied(known) => known.into_mut(),
        Entry::Vacant(unknown) => unknown.insert(Rc::new(tokio_uring::fs::File::from_std(
            file.fd().try_clone_to_owned()?.into(),
        ))),
    }))
}

async fn perform(handle: io::Result<Rc<tokio_uring::fs::File>>, mut op: Op) -> io::Result<Op> {
    while let (Ok(file), Step::Transfer) = (&handle, op.step()) {
        let spans = op.spans().iter().copied();
        let answer = match op.direction {
            Direction::Read => {
                file.readv_at(spans.map(Window::to_fill).collect(), op.position())
                    .await
                    .0
            }
            Direction::Write => {
                file.writev_at(spans.map(Window::filled).collect(), op.position())
                    .await
                    .0
            }
        };
        if op.advance(answer.map_err(|error| errno_of(&error))) == Progress::Done {
            return Ok(op);
        }
    }
    // The crate has no calls for the page cache, and none at all without a descriptor.
    let finish = move || {
        op.run_blocking();
        op
    };
    Ok(tokio::task::spawn_blocking(finish).await?)
}

/// A span as the crate's kind of buffer: it writes out the filled part and reads into the rest.
struct Window {
    span: Span,
    filled: usize,
}

impl Window {
    fn to_fill(span: Span) -> Self {
        Self { span, filled: 0 }
    }

    fn filled(span: Span) -> Self {
        Self {
            span,
            filled: span.len(),
        }
    }
}

// SAFETY: the span's bytes are initialised and stay in place until its op is handed back, which
// is after the operation has completed or the runtime has been dropped.
unsafe impl IoBuf for Window {
    fn stable_ptr(&self) -> *const u8 {
        self.span.start()
    }

    fn bytes_init(&self) -> usize {
        self.filled
    }

    fn bytes_total(&self) -> usize {
        self.span.len()
    }
}

// SAFETY: as above, and only the spans of reads, which came from exclusive borrows, are filled.
unsafe impl IoBufMut for Window {
    fn stable_mut_ptr(&mut self) -> *mut u8 {
        self.span.start()
    }

    unsafe fn set_init(&mut self, filled: usize) {
        self.filled = self.filled.max(filled);
    }
}
