//! The second phase: threads put slices in order side by side, and the consumer gets them in turn.
//!
//! A slice is copied together, ordered like any other rows and gathered into a batch, all within a
//! core's cache. The consumer's thread takes slices too, whenever the next one is not ready.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::thread::JoinHandle;

use arrow::array::RecordBatch;
use parking_lot::{Condvar, Mutex, MutexGuard};
use spillring::{Claim, Pool, Reservation};

use super::cut::{Cutter, Slice};
use super::order::{SCRATCH_BYTES, SCRATCH_WORDS, order};
use super::run::Run;
use super::sizes::{SMALLEST_SLICE_BYTES, Sizes};
use super::spec::Spec;
use crate::Result;
use crate::flat::{Columns, Gather, Layout, Page, Positions, Table};
use crate::workers::spawn_failed;

/// Slices that may be in progress or waiting for the consumer, for each thread.
const SLICES_PER_THREAD: usize = 2;

/// The form in which a merge yields its rows.
pub(super) trait Part: Sized + Send + 'static {
    fn gather(layout: &Layout, source: &Gather, rows: Positions) -> Result<Vec<Self>>;
}

/// For the sort's output.
impl Part for RecordBatch {
    fn gather(layout: &Layout, source: &Gather, rows: Positions) -> Result<Vec<Self>> {
        let batch_rows = layout.batch_rows().min(rows.len());
        let batch = |start: usize| {
            let rows = rows.slice(start..rows.len().min(start + batch_rows));
            layout.restore(source.to_table(source.part(rows), layout.output().fields().len()))
        };
        (0..rows.len()).step_by(batch_rows).map(batch).collect()
    }
}

/// For a longer run, which still needs the keys.
impl Part for Table {
    fn gather(layout: &Layout, source: &Gather, rows: Positions) -> Result<Vec<Self>> {
        Ok(vec![
            source.to_table(source.part(rows), layout.column_count()),
        ])
    }
}

/// The parts of a slice, `None` after the last slice, or the panic that took their place.
type Outcome<P> = std::thread::Result<Result<Option<Vec<P>>>>;

struct Queue<P> {
    /// The slices begun and not yet consumed, in order. `None` while one is in progress.
    outcomes: VecDeque<Option<Outcome<P>>>,
    consumed: usize,
    /// No slice is begun once this is set.
    closed: bool,
}

struct Shared<P> {
    sort: Spec,
    /// With the number of slices cut so far.
    cutter: Mutex<(Cutter, usize)>,
    queue: Mutex<Queue<P>>,
    changed: Condvar,
    capacity: usize,
}

/// One thread's working memory.
struct Workspace {
    rows: [Table; 1],
    scratch: Vec<u64>,
}

impl Workspace {
    fn new(sort: &Spec) -> Self {
        Self {
            rows: [Table::new(sort.layout.column_count())],
            scratch: Vec::new(),
        }
    }

    fn put_in_order<P: Part>(&mut self, sort: &Spec, slice: Slice) -> Result<Vec<P>> {
        let _span = tracing::debug_span!("merge slice").entered();
        let [table] = &mut self.rows;
        table.clear();
        for piece in slice.pieces {
            table.append(&Page::new(&piece.page.block.pin_blocking()?), piece.rows);
        }
        let row_count = table.row_count();
        if self.scratch.len() < row_count * SCRATCH_WORDS {
            self.scratch.resize(row_count * SCRATCH_WORDS, 0);
        }
        let gather = Gather::new(&self.rows);
        let rows = order(&sort.keys, &gather, &mut self.scratch);
        P::gather(&sort.layout, &gather, rows)
    }
}

impl<P: Part> Shared<P> {
    /// Does the next slice if there is room for it, and otherwise waits for a change.
    fn work_or_wait(&self, queue: &mut MutexGuard<Queue<P>>, workspace: &mut Workspace) {
        if queue.closed || queue.outcomes.len() >= self.capacity {
            return self.changed.wait(queue);
        }
        queue.outcomes.push_back(None);
        let (number, outcome) = MutexGuard::unlocked(queue, || self.do_next_slice(workspace));
        queue.closed |= !matches!(outcome, Ok(Ok(Some(_))));
        let place = number - queue.consumed;
        queue.outcomes[place] = Some(outcome);
        self.changed.notify_all();
    }

    fn do_next_slice(&self, workspace: &mut Workspace) -> (usize, Outcome<P>) {
        let mut cutter = self.cutter.lock();
        let number = cutter.1;
        cutter.1 += 1;
        let work = || {
            let slice = cutter.0.next_slice();
            drop(cutter);
            slice?
                .map(|slice| workspace.put_in_order(&self.sort, slice))
                .transpose()
        };
        (number, catch_unwind(AssertUnwindSafe(work)))
    }

    fn help(&self) {
        let mut workspace = Workspace::new(&self.sort);
        let mut queue = self.queue.lock();
        while !queue.closed {
            self.work_or_wait(&mut queue, &mut workspace);
        }
    }
}

/// The heap memory of a merge, and the claim that leaves room beside it for a pin on each thread.
type Memory = (Reservation, Claim);

/// The rows of several runs, in order.
pub(super) struct Merge<P: Part> {
    shared: Arc<Shared<P>>,
    helpers: Vec<JoinHandle<()>>,
    workspace: Workspace,
    ready: std::vec::IntoIter<P>,
    _memory: Memory,
}

impl<P: Part> Merge<P> {
    pub fn start(sort: &Spec, pool: &Pool, sizes: Sizes, runs: Vec<Run>) -> Result<Self> {
        let (threads, slice_bytes, memory) = reserve(sort, pool, sizes, &runs)?;
        let cutter = Cutter::new(sort.keys.clone(), runs, slice_bytes, sizes.prefetch_bytes());
        let shared = Shared {
            sort: sort.clone(),
            cutter: Mutex::new((cutter, 0)),
            queue: Mutex::new(Queue {
                outcomes: VecDeque::new(),
                consumed: 0,
                closed: false,
            }),
            changed: Condvar::new(),
            capacity: threads * SLICES_PER_THREAD,
        };
        let mut merge = Self {
            shared: Arc::new(shared),
            helpers: Vec::new(),
            workspace: Workspace::new(sort),
            ready: Vec::new().into_iter(),
            _memory: memory,
        };
        for _ in 1..threads {
            let shared = Arc::clone(&merge.shared);
            let thread = std::thread::Builder::new().name("spillring-merge".into());
            merge
                .helpers
                .push(thread.spawn(move || shared.help()).map_err(spawn_failed)?);
        }
        Ok(merge)
    }

    /// Must not be called again after `None` or an error.
    pub fn next_part(&mut self) -> Result<Option<P>> {
        if let Some(part) = self.ready.next() {
            return Ok(Some(part));
        }
        let mut queue = self.shared.queue.lock();
        let outcome = loop {
            match queue
                .outcomes
                .pop_front_if(|outcome| outcome.is_some())
                .flatten()
            {
                Some(outcome) => break outcome,
                None if queue.closed && queue.outcomes.is_empty() => return Ok(None),
                None => self.shared.work_or_wait(&mut queue, &mut self.workspace),
            }
        };
        queue.consumed += 1;
        drop(queue);
        self.shared.changed.notify_all();
        let parts = outcome.unwrap_or_else(|panic| resume_unwind(panic))?;
        self.ready = parts.unwrap_or_default().into_iter();
        Ok(self.ready.next())
    }

    /// Ends the merge after the slices that it has begun.
    pub fn stop(&self) {
        self.shared.queue.lock().closed = true;
        self.shared.changed.notify_all();
    }

    /// The rows that a merge has not yielded, once it has yielded its last part.
    pub fn into_rest(self, pool: &Pool) -> Result<Vec<Run>> {
        let shared = Arc::clone(&self.shared);
        drop(self);
        shared.cutter.lock().0.take_rest(pool)
    }
}

impl<P: Part> Drop for Merge<P> {
    fn drop(&mut self) {
        self.stop();
        for helper in self.helpers.drain(..) {
            // A helper's panic has been passed on in its slice's outcome.
            let _ = helper.join();
        }
    }
}

/// Chooses the number of threads and the size of a slice, and reserves their memory.
fn reserve(sort: &Spec, pool: &Pool, sizes: Sizes, runs: &[Run]) -> Result<(usize, usize, Memory)> {
    let largest_page_bytes = runs.iter().map(Run::largest_page_bytes).max().unwrap_or(0);
    let largest_row_bytes = largest_page_bytes + SCRATCH_BYTES;
    let total_bytes: usize = runs.iter().map(Run::size_bytes).sum();

    let threads = sizes
        .threads(sort.threads)
        .min(1 + total_bytes / sizes.slice_bytes(1));
    let slice_bytes = sizes.slice_bytes(threads).max(largest_row_bytes);
    // Each thread has a slice in its workspace and a page pinned, and its slices are typically
    // half as large without their scratch words.
    let thread_bytes = |slice_bytes: usize| slice_bytes + SLICES_PER_THREAD * slice_bytes / 2;
    let wanted_bytes = threads * thread_bytes(slice_bytes);
    let pins = pool.claim(wanted_bytes + threads * largest_page_bytes);
    if pins.bytes() >= wanted_bytes + threads * largest_page_bytes {
        return Ok((
            threads,
            slice_bytes,
            (pool.reserve_blocking(wanted_bytes)?, pins),
        ));
    }
    let slice_bytes = SMALLEST_SLICE_BYTES.max(largest_row_bytes);
    Ok((
        1,
        slice_bytes,
        (pool.reserve_blocking(thread_bytes(slice_bytes))?, pins),
    ))
}
