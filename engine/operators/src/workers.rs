//! Drains an operator's inputs on several threads.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use arrow::array::RecordBatch;
use parking_lot::Mutex;

use crate::{Error, Result};

/// A host's whole plan may run on a thread that pulls an input.
pub(crate) const STACK_BYTES: usize = 16 << 20;
/// A position has the input's index above this many bits, and the row's number in them.
const ROW_BITS: u32 = 44;

pub(crate) fn spawn_failed(error: std::io::Error) -> Error {
    Error::External(format!("cannot start a thread for an operator: {error}").into())
}

/// Inputs that several threads pull from.
pub(crate) struct Inputs<I> {
    /// Each with the position of its next row. `None` once it is drained.
    inputs: Vec<Mutex<Option<(u64, I)>>>,
    started: AtomicUsize,
    stopped: AtomicBool,
}

impl<T, I: Iterator<Item = Result<T>> + Send> Inputs<I> {
    pub fn new(inputs: Vec<I>) -> Self {
        let numbered = |(index, input): (u64, I)| Mutex::new(Some((index << ROW_BITS, input)));
        Self {
            inputs: (0..).zip(inputs).map(numbered).collect(),
            started: AtomicUsize::new(0),
            stopped: AtomicBool::new(false),
        }
    }

    /// Ends every thread's batches early.
    pub fn stop(&self) {
        self.stopped.store(true, Relaxed);
    }

    /// Calls `work` on `threads` threads, the caller's among them, with each thread's index. If
    /// one call fails, the inputs stop.
    pub fn drain<R: Send>(
        &self,
        name: &str,
        threads: usize,
        work: impl Fn(usize) -> Result<R> + Sync,
    ) -> Result<Vec<R>> {
        let guarded = &|index| {
            let outcome = catch_unwind(AssertUnwindSafe(|| work(index)));
            if !matches!(outcome, Ok(Ok(_))) {
                self.stop();
            }
            outcome.unwrap_or_else(|panic| resume_unwind(panic))
        };
        std::thread::scope(|scope| {
            let spawn = |index| {
                let thread = std::thread::Builder::new().name(format!("spillring-{name}"));
                let thread = thread.stack_size(STACK_BYTES);
                thread.spawn_scoped(scope, move || guarded(index))
            };
            let helpers: Vec<_> = (1..threads).map(spawn).collect();
            let mut results = vec![guarded(0)];
            results.extend(helpers.into_iter().map(|helper| {
                let helper = helper.map_err(spawn_failed)?;
                helper.join().unwrap_or_else(|panic| resume_unwind(panic))
            }));
            results.into_iter().collect()
        })
    }

    /// One thread's items. It takes inputs that nobody has started, so that few are open at once,
    /// and then helps with the others.
    pub fn items(&self) -> impl Iterator<Item = Result<T>> {
        self.numbered(|_| 0).map(|item| Ok(item?.1))
    }

    fn numbered(&self, rows: fn(&T) -> usize) -> impl Iterator<Item = Result<(u64, T)>> {
        let unstarted = std::iter::from_fn(|| self.inputs.get(self.started.fetch_add(1, Relaxed)));
        let pull = move |input: &Mutex<Option<(u64, I)>>| {
            let mut input = input.lock();
            let (position, items) = input.as_mut().filter(|_| !self.stopped.load(Relaxed))?;
            let item = items.next().map(|item| Ok((*position, item?)));
            match &item {
                Some(Ok((_, item))) => *position += rows(item) as u64,
                _ => *input = None,
            }
            item
        };
        let inputs = unstarted.chain(&self.inputs);
        inputs.flat_map(move |input| std::iter::from_fn(move || pull(input)))
    }
}

impl<I: Iterator<Item = Result<RecordBatch>> + Send> Inputs<I> {
    /// [`items`](Self::items), each with the position of its first row. Positions ascend within
    /// an input, and from one input to the next.
    pub fn batches(&self) -> impl Iterator<Item = Result<(u64, RecordBatch)>> {
        self.numbered(RecordBatch::num_rows)
    }
}
