//! Runs a sequence of jobs on several threads, and yields their results in order.
//!
//! The caller's thread makes the jobs, which is the serial part of reading a file. Only a few run
//! ahead of the caller, so memory does not depend on how slowly it takes the results.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::{self, JoinHandle};

use crate::{Error, Result};

/// The memory that the jobs of one thread are meant to hold.
const BYTES_PER_THREAD: usize = 1 << 20;

pub(super) struct Job<T> {
    /// An estimate of the memory that the job and its result hold.
    bytes: usize,
    work: Box<dyn FnOnce() -> Result<T> + Send>,
}

impl<T: 'static> Job<T> {
    pub(super) fn new(bytes: usize, work: impl FnOnce() -> Result<T> + Send + 'static) -> Self {
        Self {
            bytes,
            work: Box::new(work),
        }
    }

    pub(super) fn map<U: 'static>(self, then: impl FnOnce(T) -> U + Send + 'static) -> Job<U> {
        Job::new(self.bytes, move || (self.work)().map(then))
    }
}

pub(super) type Jobs<T> = Box<dyn Iterator<Item = Result<Job<T>>> + Send>;

/// The threads that some readers share. A reader that finds them all busy works on its own.
#[derive(Clone, Debug)]
pub(super) struct Workers {
    threads: usize,
    /// Jobs that were started, and whose results have not been taken.
    started: Arc<AtomicUsize>,
}

/// One job's place in [`Workers::started`].
struct Slot(Arc<AtomicUsize>);

impl Drop for Slot {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Workers {
    pub(super) fn new(threads: usize) -> Self {
        Self {
            threads,
            started: Arc::default(),
        }
    }

    /// The results of `jobs`, up to and including the first error.
    pub(super) fn run<T>(&self, jobs: Jobs<T>) -> Results<T> {
        Results {
            jobs: Some(jobs),
            workers: self.clone(),
            running: VecDeque::new(),
            failure: None,
            is_first: true,
        }
    }

    fn take_slot(&self) -> Option<Slot> {
        let before = self.started.fetch_add(1, Ordering::Relaxed);
        let slot = Slot(self.started.clone());
        // A reader that is paused keeps its slots, so there are enough for two readers.
        (self.threads > 1 && before < 2 * self.threads).then_some(slot)
    }
}

pub(super) struct Results<T> {
    /// `None` once they have ended or failed.
    jobs: Option<Jobs<T>>,
    workers: Workers,
    running: VecDeque<Running<T>>,
    /// Why no more jobs could be made. It follows the results of those that are running.
    failure: Option<Error>,
    is_first: bool,
}

struct Running<T> {
    thread: JoinHandle<Result<T>>,
    bytes: usize,
    _slot: Slot,
}

impl<T: Send + 'static> Results<T> {
    /// The memory of the jobs that run ahead.
    pub(super) fn held_bytes(&self) -> usize {
        self.running.iter().map(|job| job.bytes).sum()
    }

    fn next_job(&mut self) -> Option<Job<T>> {
        match self.jobs.as_mut()?.next() {
            Some(Ok(job)) => return Some(job),
            Some(Err(error)) => self.failure = Some(error),
            None => {}
        }
        self.jobs = None;
        None
    }

    fn start_jobs(&mut self) {
        let threads = self.workers.threads;
        while self.running.len() <= threads
            && self.held_bytes() <= threads * BYTES_PER_THREAD
            && let Some(slot) = self.workers.take_slot()
            && let Some(Job { bytes, work }) = self.next_job()
        {
            // Starting a thread takes about a hundredth of the time of a job.
            match thread::Builder::new().name("parse".to_owned()).spawn(work) {
                Ok(thread) => self.running.push_back(Running {
                    thread,
                    bytes,
                    _slot: slot,
                }),
                Err(cause) => {
                    self.failure = Some(Error::Failed(format!("cannot start a thread: {cause}")));
                    self.jobs = None;
                }
            }
        }
    }
}

impl<T: Send + 'static> Iterator for Results<T> {
    type Item = Result<T>;

    fn next(&mut self) -> Option<Result<T>> {
        // A small table, or a query with a small LIMIT, needs no more than the first job.
        if !std::mem::take(&mut self.is_first) {
            self.start_jobs();
        }
        let result = match self.running.pop_front() {
            Some(job) => {
                (job.thread.join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            }
            None => match self.next_job() {
                Some(job) => (job.work)(),
                None => Err(self.failure.take()?),
            },
        };
        if result.is_err() {
            (self.jobs, self.failure) = (None, None);
            self.running.clear();
        }
        Some(result)
    }
}

/// The items of `open(0)`, then those of `open(1)`, and so on, each opened when its turn comes.
pub(super) fn chain<T: Send + 'static>(
    count: usize,
    mut open: impl FnMut(usize) -> Result<Jobs<T>> + Send + 'static,
) -> Jobs<T> {
    Box::new((0..count).flat_map(move |index| {
        open(index).unwrap_or_else(|error| Box::new(std::iter::once(Err(error))))
    }))
}
