//! One operation in a device: adjacent requests merged, or a piece of a large one.
//!
//! A back end performs [`Op::step`] and reports to [`Op::advance`] until that says it is done, so
//! short transfers, retries and the buffered fallback are handled once for all of them.
//!
//! The spans of an op stay valid until it is handed back to its queue, or the queue is abandoned.
#![allow(unsafe_code)]

use std::borrow::Cow;
use std::io;
use std::num::NonZeroU64;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::Duration;

use rustix::fs::Advice;
use rustix::io::Errno;

use crate::Direction;
use crate::in_flight::Span;
use crate::open_file::OpenFile;
use crate::queue::occupancy::Receipt;

/// How many times in a row a step may be told to try again before that counts as its failure.
const MAX_RETRIES: u32 = 1_000;

/// The `sync_file_range` flags that write a range out and wait for it.
pub(crate) const FLUSH_FLAGS: u32 = libc::SYNC_FILE_RANGE_WAIT_BEFORE
    | libc::SYNC_FILE_RANGE_WRITE
    | libc::SYNC_FILE_RANGE_WAIT_AFTER;

/// What an op needs of the kernel next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    /// Move the remaining spans.
    Transfer,
    /// Clean the pages that a buffered write dirtied, so that they can be evicted.
    Flush,
    /// Drop the pages of a buffered transfer from the page cache.
    Evict,
}

/// Whether an op has another step to perform.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Progress {
    Again,
    Done,
}

/// Why an op stopped early. Unlike an `io::Error`, it can be copied to each merged request.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Failure {
    Os(Errno),
    NoProgress,
}

impl Failure {
    pub(crate) fn to_error(self, direction: Direction) -> io::Error {
        match (self, direction) {
            (Self::Os(errno), _) => errno.into(),
            (Self::NoProgress, Direction::Read) => io::ErrorKind::UnexpectedEof.into(),
            (Self::NoProgress, Direction::Write) => io::ErrorKind::WriteZero.into(),
        }
    }
}

pub(crate) struct Op {
    pub(crate) file: Arc<OpenFile>,
    pub(crate) direction: Direction,
    pub(crate) receipt: Receipt,
    offset: u64,
    /// The spans, or what is left of them, that have yet to move.
    spans: Vec<Span>,
    moved: usize,
    step: Step,
    retries: u32,
    failure: Option<Failure>,
    /// Whether the file was direct when the transfer was last issued.
    direct: bool,
}

impl Op {
    pub(crate) fn new(
        file: Arc<OpenFile>,
        direction: Direction,
        offset: u64,
        spans: Vec<Span>,
        receipt: Receipt,
    ) -> Self {
        let direct = file.is_direct();
        Self {
            file,
            direction,
            receipt,
            offset,
            spans,
            moved: 0,
            step: Step::Transfer,
            retries: 0,
            failure: None,
            direct,
        }
    }

    pub(crate) fn step(&self) -> Step {
        self.step
    }

    /// Where the remaining spans belong in the file.
    pub(crate) fn position(&self) -> u64 {
        self.offset + self.moved as u64
    }

    pub(crate) fn spans(&self) -> &[Span] {
        &self.spans
    }

    pub(crate) fn remaining_bytes(&self) -> usize {
        self.spans.iter().map(|span| span.len()).sum()
    }

    /// The offset and length of the whole pages that the transfer touched.
    pub(crate) fn pages(&self) -> (u64, u64) {
        let page = rustix::param::page_size() as u64;
        let start = self.offset - self.offset % page;
        (start, self.position().next_multiple_of(page) - start)
    }

    /// The failure that befell the op's first `bytes`, if any did.
    pub(crate) fn failure_within(&self, bytes: usize) -> Option<Failure> {
        // A buffered write that fails part of the way is never flushed.
        let is_unflushed = !self.direct && self.direction == Direction::Write;
        self.failure.filter(|_| is_unflushed || bytes > self.moved)
    }

    /// Takes the kernel's answer to the current step.
    pub(crate) fn advance(&mut self, answer: Result<usize, Errno>) -> Progress {
        if matches!(answer, Err(Errno::INTR | Errno::AGAIN | Errno::BUSY))
            && self.retries < MAX_RETRIES
        {
            self.retries += 1;
            return Progress::Again;
        }
        self.retries = 0;
        match (self.step, answer) {
            (Step::Transfer, Ok(0)) => self.fail(Failure::NoProgress),
            (Step::Transfer, Ok(bytes)) => self.consume(bytes),
            (Step::Transfer, Err(Errno::INVAL)) if self.direct && self.file.stop_direct_io() => {
                self.direct = false;
                Progress::Again
            }
            (Step::Transfer, Err(errno)) => self.fail(Failure::Os(errno)),
            // Write-back is where a buffered write learns that it failed.
            (Step::Flush, Err(errno @ (Errno::IO | Errno::NOSPC | Errno::DQUOT))) => {
                self.moved = 0;
                self.fail(Failure::Os(errno))
            }
            (Step::Flush, _) => self.go_on_to(Step::Evict),
            (Step::Evict, _) => Progress::Done,
        }
    }

    /// Performs the current step with a blocking system call.
    pub(crate) fn perform(&self) -> Result<usize, Errno> {
        let (fd, (offset, len)) = (self.file.fd(), self.pages());
        match self.step {
            Step::Transfer => self.transfer_at(self.position(), usize::MAX),
            Step::Flush => {
                // SAFETY: the call takes no pointer.
                let answer = unsafe {
                    libc::sync_file_range(fd.as_raw_fd(), offset as _, len as _, FLUSH_FLAGS)
                };
                checked(answer as isize)
            }
            Step::Evict => {
                rustix::fs::fadvise(fd, offset, NonZeroU64::new(len), Advice::DontNeed).map(|()| 0)
            }
        }
    }

    /// Moves up to `limit` of the remaining bytes to or from `position`, with a blocking system call.
    pub(crate) fn transfer_at(&self, position: u64, mut limit: usize) -> Result<usize, Errno> {
        let mut spans = Cow::Borrowed(self.spans());
        if limit < self.remaining_bytes() {
            for span in spans.to_mut() {
                *span = span.take(limit);
                limit -= span.len();
            }
        }
        let call = match self.direction {
            Direction::Read => libc::preadv,
            Direction::Write => libc::pwritev,
        };
        let fd = self.file.fd().as_raw_fd();
        // SAFETY: spans are laid out as iovecs and are valid while the op is out of its queue;
        // those of a read came from an exclusive borrow.
        checked(unsafe { call(fd, spans.as_ptr().cast(), spans.len() as _, position as _) })
    }

    /// Performs every step with blocking system calls.
    pub(crate) fn run_blocking(&mut self) {
        while self.advance(self.perform()) == Progress::Again {
            if self.retries > 8 {
                std::thread::sleep(Duration::from_millis(1));
            }
        }
    }

    fn consume(&mut self, mut bytes: usize) -> Progress {
        self.moved += bytes;
        self.spans.retain_mut(|span| {
            let taken = bytes.min(span.len());
            bytes -= taken;
            *span = span.skip(taken);
            span.len() > 0
        });
        match self.direction {
            _ if !self.spans.is_empty() => Progress::Again,
            _ if self.direct => Progress::Done,
            Direction::Read => self.go_on_to(Step::Evict),
            Direction::Write => self.go_on_to(Step::Flush),
        }
    }

    fn go_on_to(&mut self, step: Step) -> Progress {
        self.step = step;
        Progress::Again
    }

    fn fail(&mut self, failure: Failure) -> Progress {
        self.failure = Some(failure);
        Progress::Done
    }
}

fn checked(answer: isize) -> Result<usize, Errno> {
    usize::try_from(answer).map_err(|_| errno_of(&io::Error::last_os_error()))
}

pub(crate) fn errno_of(error: &io::Error) -> Errno {
    Errno::from_io_error(error).unwrap_or(Errno::IO)
}
