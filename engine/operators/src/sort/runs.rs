//! The first phase: threads drain the inputs, and each turns what it gets into sorted runs.
//!
//! Rows wait for their run in unpinned pages. A thread pins them only to order and gather them,
//! under a claim, so a sort that waits for input holds no more than a page for each thread.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use arrow::array::RecordBatch;
use parking_lot::Mutex;
use spillring::Pool;

use super::cutoff::Cutoff;
use super::order::SCRATCH_BYTES;
use super::run::{PageSorter, Run};
use super::sizes::{FRAME_BYTES, LARGEST_PAGE_BYTES, Sizes, THREAD_BYTES};
use super::spec::Spec;
use super::sweep::Sweep;
use super::waiting::Waiting;
use crate::Result;
use crate::flat::{Columns, Page, PageWriter};
use crate::workers::{STACK_BYTES, spawn_failed};

pub(super) fn build<I>(
    sort: &Spec,
    pool: &Pool,
    inputs: Vec<I>,
    cutoff: Option<Cutoff>,
) -> Result<Vec<Run>>
where
    I: Iterator<Item = Result<RecordBatch>> + Send,
{
    // The pool's minimum covers one thread, and the claim the others.
    let wanted = Sizes::of(pool).threads(sort.threads);
    let claim = pool.claim((wanted - 1) * THREAD_BYTES);
    let shared = Shared {
        sort,
        pool,
        cutoff: cutoff.as_ref(),
        threads: 1 + claim.bytes() / THREAD_BYTES,
        inputs: inputs
            .into_iter()
            .map(|input| Mutex::new(Some(input)))
            .collect(),
        next_input: AtomicUsize::new(0),
        failed: AtomicBool::new(false),
        dropped_rows: AtomicUsize::new(0),
        seen_rows: AtomicUsize::new(0),
        seen_bytes: AtomicUsize::new(0),
        runs: Mutex::default(),
        sweep: OnceLock::new(),
    };
    std::thread::scope(|scope| {
        let spawn = |_| {
            let thread = std::thread::Builder::new().name("spillring-sort".into());
            thread
                .stack_size(STACK_BYTES)
                .spawn_scoped(scope, || shared.work(|| ()))
        };
        // A small input stays on one thread, where its ties keep their order from run to run.
        let mut helpers: Vec<_> = (1..shared.threads.min(shared.inputs.len()))
            .map(spawn)
            .collect();
        let mut result =
            shared.work(|| helpers.extend((helpers.len() + 1..shared.threads).map(spawn)));
        for helper in helpers {
            let joined = helper.map_err(spawn_failed)?.join();
            result = result.and(joined.unwrap_or_else(|panic| resume_unwind(panic)));
        }
        result
    })?;
    let mut runs = shared.runs.into_inner();
    runs.extend(
        shared
            .sweep
            .into_inner()
            .into_iter()
            .flat_map(Sweep::into_runs),
    );
    Ok(runs)
}

struct Shared<'a, I> {
    sort: &'a Spec,
    pool: &'a Pool,
    cutoff: Option<&'a Cutoff<'a>>,
    threads: usize,
    /// `None` once drained.
    inputs: Vec<Mutex<Option<I>>>,
    next_input: AtomicUsize,
    failed: AtomicBool,
    /// Those that the cutoff has dropped, which count nowhere else.
    dropped_rows: AtomicUsize,
    seen_rows: AtomicUsize,
    /// With the scratch words that ordering them takes.
    seen_bytes: AtomicUsize,
    runs: Mutex<Vec<Run>>,
    /// Takes all further rows once the threads' own runs have proved too short.
    sweep: OnceLock<Sweep<'a>>,
}

impl<I: Iterator<Item = Result<RecordBatch>>> Shared<'_, I> {
    /// Calls `on_large` after each batch once the input has proved large.
    fn work(&self, on_large: impl FnMut()) -> Result<()> {
        let outcome = catch_unwind(AssertUnwindSafe(|| self.drain_inputs(on_large)));
        self.failed
            .fetch_or(!matches!(outcome, Ok(Ok(()))), Relaxed);
        outcome.unwrap_or_else(|panic| resume_unwind(panic))
    }

    /// Takes inputs that nobody has started, so that few are open at once, then helps with the rest.
    fn drain_inputs(&self, mut on_large: impl FnMut()) -> Result<()> {
        let _pending_page = self.pool.reserve_blocking(LARGEST_PAGE_BYTES)?;
        let layout = &self.sort.layout;
        let mut writer = PageWriter::new(self.pool, layout.column_count(), LARGEST_PAGE_BYTES);
        let mut waiting = Waiting::default();
        let unstarted =
            std::iter::from_fn(|| self.inputs.get(self.next_input.fetch_add(1, Relaxed)));
        let is_large = || {
            self.seen_bytes.load(Relaxed) + self.dropped_rows.load(Relaxed) * SCRATCH_BYTES
                > THREAD_BYTES
        };
        for input in unstarted.chain(self.inputs.iter().filter(|_| is_large())) {
            while let Some(batch) = self.pull(input).transpose()? {
                let batch = self.cut_off(batch)?;
                layout.flatten(&batch, &mut |rows| {
                    self.take_in(rows, &mut writer, &mut waiting)
                })?;
                if is_large() {
                    on_large();
                }
            }
        }
        writer
            .flush()?
            .into_iter()
            .for_each(|page| waiting.push(page));
        self.make_runs(&mut waiting, 0)
    }

    fn cut_off(&self, batch: RecordBatch) -> Result<RecordBatch> {
        let Some(cutoff) = self.cutoff else {
            return Ok(batch);
        };
        self.sort.layout.check(&batch)?;
        let (rows, kept) = (batch.num_rows(), cutoff.filter(batch)?);
        self.dropped_rows.fetch_add(rows - kept.num_rows(), Relaxed);
        Ok(kept)
    }

    fn take_in(
        &self,
        rows: &impl Columns,
        writer: &mut PageWriter,
        waiting: &mut Waiting,
    ) -> Result<()> {
        let (count, bytes) = (rows.row_count(), rows.size_bytes(0..rows.row_count()));
        self.seen_rows.fetch_add(count, Relaxed);
        self.seen_bytes
            .fetch_add(bytes + count * SCRATCH_BYTES, Relaxed);
        let (run_bytes, page_bytes) = self.run_and_page_bytes();
        match self.sweep.get() {
            Some(sweep) if bytes >= LARGEST_PAGE_BYTES / 2 => sweep.add(self.pool, rows)?,
            sweep => {
                // A sweep divides each page, so it needs large ones.
                writer.set_page_bytes(sweep.map_or(page_bytes, |_| LARGEST_PAGE_BYTES));
                writer.append(rows, |page| waiting.push(page))?;
            }
        }
        self.make_runs(waiting, run_bytes)
    }

    fn pull(&self, input: &Mutex<Option<I>>) -> Option<Result<RecordBatch>> {
        let mut input = input.lock();
        if self.failed.load(Relaxed) {
            return None;
        }
        let batch = input.as_mut()?.next();
        if !matches!(batch, Some(Ok(_))) {
            *input = None;
        }
        batch
    }

    /// Threads on their own are seldom all full at once, but a sweep always is, so it plans on less.
    fn thread_sizes(&self) -> Sizes {
        let sizes = Sizes::of(self.pool);
        self.sweep.get().map_or(sizes, |_| sizes.with_slack())
    }

    /// How much one thread sorts at a time, and the size of the pages that it makes.
    fn run_and_page_bytes(&self) -> (usize, usize) {
        let sizes = Sizes::of(self.pool);
        let (rows, bytes) = (self.seen_rows.load(Relaxed), self.seen_bytes.load(Relaxed));
        // Without an estimate that still holds, suppose that a quarter has been seen.
        let total_rows = self
            .sort
            .expected_rows
            .filter(|&total| total >= rows && self.cutoff.is_none())
            .unwrap_or(rows * 4);
        let total_bytes = total_rows.saturating_mul(bytes / rows.max(1));
        let run_bytes = self.thread_sizes().run_bytes(self.threads, total_bytes);
        let swept_bytes = |sweep: &Sweep| sweep.run_bytes().unwrap_or(self.threads * run_bytes);
        let merged_bytes = self.sweep.get().map_or(run_bytes, swept_bytes);
        (
            run_bytes,
            sizes.page_bytes(total_bytes / merged_bytes.max(1), total_bytes),
        )
    }

    /// Sorts until at most `kept_bytes` of rows are left for each thread.
    fn make_runs(&self, waiting: &mut Waiting, kept_bytes: usize) -> Result<()> {
        let exceeds = |bytes, limit| bytes > limit && !self.failed.load(Relaxed);
        while self.sweep.get().is_none() && exceeds(waiting.bytes(), kept_bytes) {
            let number = self.runs.lock().len();
            let run = self.make_run(waiting, number)?;
            if kept_bytes > 0 && Sweep::pays(self.sort, self.run_and_page_bytes().1) {
                let sweep = Sweep::new(&self.sort.keys[0], &run)?;
                self.sweep.get_or_init(|| sweep);
            }
            self.runs.lock().push(run);
        }
        let Some(sweep) = self.sweep.get() else {
            return Ok(());
        };
        while let Some(page) = waiting.pop() {
            sweep.add(self.pool, &Page::new(&page.block.pin_blocking()?))?;
        }
        while exceeds(sweep.held_bytes(), self.threads * kept_bytes)
            && let Some(mut turn) = sweep.next_turn(self.run_and_page_bytes().0)
        {
            let number = turn.run_number();
            let part = self.make_run(&mut turn.waiting, number)?;
            sweep.end_turn(turn, part);
        }
        Ok(())
    }

    /// Makes a run of as many waiting pages as can be pinned.
    fn make_run(&self, waiting: &mut Waiting, number: usize) -> Result<Run> {
        let _span = tracing::debug_span!("sort run").entered();
        let (run_bytes, page_bytes) = self.run_and_page_bytes();
        let claim = self.pool.claim(waiting.bytes().min(run_bytes));
        // A row that is larger than a page makes an output page of its own size.
        let output_bytes = waiting.largest_page_bytes().max(page_bytes);
        let own_bytes = (THREAD_BYTES - LARGEST_PAGE_BYTES)
            .saturating_sub(output_bytes.next_multiple_of(FRAME_BYTES));
        let pages = waiting.take((claim.bytes() + own_bytes) / FRAME_BYTES * FRAME_BYTES);
        let sorter = PageSorter {
            sort: self.sort,
            pool: self.pool,
            page_bytes,
            output_bytes: self.thread_sizes().output_bytes(self.threads),
            stagger: number,
        };
        sorter.sort(pages.into_pages())
    }
}
