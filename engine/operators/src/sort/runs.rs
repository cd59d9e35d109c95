//! The first phase: threads drain the inputs, and each turns what it gets into sorted runs.
//!
//! Rows wait for their run in unpinned pages. A thread pins them only to order and gather them,
//! under a claim, so a sort that waits for input holds no more than a page for each thread.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use arrow::array::RecordBatch;
use parking_lot::Mutex;
use spillring::{Block, Need, Pool};

use super::order::{SCRATCH_BYTES, order};
use super::sizes::{LARGEST_PAGE_BYTES, Sizes, THREAD_BYTES};
use super::{Sort, spawn_failed};
use crate::Result;
use crate::flat::{Columns, Gather, PAGE_ROWS, Page, PageWriter, StoredPage};

/// Pages whose rows are in order.
#[derive(Default)]
pub(super) struct Run {
    pub pages: Vec<StoredPage>,
}

impl Run {
    /// The merge needs the first page at once, and each later one only after the whole input.
    pub fn push(&mut self, page: StoredPage) {
        page.block.hint(if self.pages.is_empty() {
            Need::Soon
        } else {
            Need::Later
        });
        self.pages.push(page);
    }

    pub fn row_count(&self) -> usize {
        self.pages.iter().map(|page| page.rows).sum()
    }

    pub fn size_bytes(&self) -> usize {
        self.pages.iter().map(|page| page.block.len()).sum()
    }

    pub fn largest_page_bytes(&self) -> usize {
        self.pages
            .iter()
            .map(|page| page.block.len())
            .max()
            .unwrap_or(0)
    }
}

pub(super) fn build<I>(sort: &Sort, pool: &Pool, inputs: Vec<I>) -> Result<Vec<Run>>
where
    I: Iterator<Item = Result<RecordBatch>> + Send,
{
    // The pool's minimum covers one thread, and the claim the others.
    let wanted = Sizes {
        share_bytes: pool.share_bytes(),
    }
    .threads(sort.threads);
    let claim = pool.claim((wanted - 1) * THREAD_BYTES);
    let shared = Shared {
        sort,
        pool,
        threads: 1 + claim.bytes() / THREAD_BYTES,
        inputs: inputs
            .into_iter()
            .map(|input| Mutex::new(Some(input)))
            .collect(),
        next_input: AtomicUsize::new(0),
        failed: AtomicBool::new(false),
        seen_rows: AtomicUsize::new(0),
        seen_bytes: AtomicUsize::new(0),
        runs: Mutex::default(),
    };
    std::thread::scope(|scope| {
        let spawn = |_| {
            let thread = std::thread::Builder::new().name("spillring-sort".into());
            thread
                .stack_size(INPUT_STACK_BYTES)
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
    Ok(shared.runs.into_inner())
}

/// A pinned block counts as its length rounded up to this.
const FRAME_BYTES: usize = 4096;
/// A host's whole plan may run on a thread that pulls an input.
const INPUT_STACK_BYTES: usize = 16 << 20;

struct Shared<'a, I> {
    sort: &'a Sort,
    pool: &'a Pool,
    threads: usize,
    /// `None` once drained.
    inputs: Vec<Mutex<Option<I>>>,
    next_input: AtomicUsize,
    failed: AtomicBool,
    seen_rows: AtomicUsize,
    /// With the scratch words that ordering them takes.
    seen_bytes: AtomicUsize,
    runs: Mutex<Vec<Run>>,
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
        let is_large = || self.seen_bytes.load(Relaxed) > THREAD_BYTES;
        for input in unstarted.chain(self.inputs.iter().filter(|_| is_large())) {
            while let Some(batch) = self.pull(input).transpose()? {
                layout.flatten(&batch, &mut |flat| {
                    let rows = flat.row_count();
                    self.seen_rows.fetch_add(rows, Relaxed);
                    self.seen_bytes
                        .fetch_add(flat.size_bytes(0..rows) + rows * SCRATCH_BYTES, Relaxed);
                    let (run_bytes, page_bytes) = self.run_and_page_bytes();
                    writer.set_page_bytes(page_bytes);
                    writer.append(flat, |page| waiting.push(page))?;
                    while waiting.bytes >= run_bytes {
                        self.make_run(&mut waiting)?;
                    }
                    Ok(())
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
        while !waiting.pages.is_empty() && !self.failed.load(Relaxed) {
            self.make_run(&mut waiting)?;
        }
        Ok(())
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

    fn run_and_page_bytes(&self) -> (usize, usize) {
        let sizes = Sizes {
            share_bytes: self.pool.share_bytes(),
        };
        let (rows, bytes) = (self.seen_rows.load(Relaxed), self.seen_bytes.load(Relaxed));
        // Without an estimate that still holds, suppose that a quarter has been seen.
        let total_rows = self
            .sort
            .expected_rows
            .filter(|&total| total >= rows)
            .unwrap_or(rows * 4);
        let total_bytes = total_rows.saturating_mul(bytes / rows.max(1));
        let run_bytes = sizes.run_bytes(self.threads, total_bytes);
        (run_bytes, sizes.page_bytes(total_bytes / run_bytes))
    }

    /// Makes a run of as many waiting pages as can be pinned.
    fn make_run(&self, waiting: &mut Waiting) -> Result<()> {
        let _span = tracing::debug_span!("sort run").entered();
        let (run_bytes, page_bytes) = self.run_and_page_bytes();
        let claim = self.pool.claim(waiting.bytes.min(run_bytes));
        // A row that is larger than a page makes an output page of its own size.
        let sizes = waiting.pages.iter().map(|page| page.block.len());
        let output_bytes = sizes
            .fold(page_bytes, usize::max)
            .next_multiple_of(FRAME_BYTES);
        let own_bytes = (THREAD_BYTES - LARGEST_PAGE_BYTES).saturating_sub(output_bytes);
        let pages = waiting.take((claim.bytes() + own_bytes) / FRAME_BYTES * FRAME_BYTES);
        let mut run = Run::default();
        if !self.sort_pages(&pages, page_bytes, &mut run)? {
            pages.into_iter().for_each(|page| run.push(page));
        }
        self.runs.lock().push(run);
        Ok(())
    }

    /// Writes the rows of `pages` to `run` in order. Writes nothing, and returns false, if they
    /// already are in order.
    fn sort_pages(&self, pages: &[StoredPage], page_bytes: usize, run: &mut Run) -> Result<bool> {
        let blocks: Vec<_> = pages.iter().map(|page| &page.block).collect();
        let guards = Block::pin_all_blocking(&blocks)?;
        let sources: Vec<_> = guards.iter().map(|guard| Page::new(guard)).collect();
        let gather = Gather::new(&sources);

        let row_count: usize = gather.row_counts().iter().sum();
        let mut scratch = self.pool.allocate_blocking(row_count * SCRATCH_BYTES)?;
        let mut rest = order(
            &self.sort.keys,
            &gather,
            bytemuck::cast_slice_mut(&mut scratch),
        );
        if rest.iter().is_sorted() {
            return Ok(false);
        }

        let capacity_bytes =
            StoredPage::capacity_bytes(page_bytes, self.sort.layout.column_count());
        // First pages differ in length, or all runs would need their next page at the same moment.
        let mut sixteenths = 1 + self.runs.lock().len() * 7 % 16;
        let mut parts = Vec::new();
        while rest.len() > 0 {
            let most = rest.slice(0..rest.len().min(PAGE_ROWS * sixteenths / 16));
            let count = gather.count_within(most, capacity_bytes * sixteenths / 16);
            parts.push(rest.slice(0..count));
            rest = rest.slice(count..rest.len());
            sixteenths = 16;
        }

        // The more pages are written at once, the faster. A row may be as large as an input page.
        let largest_bytes = blocks
            .iter()
            .map(|block| block.len())
            .fold(page_bytes, usize::max);
        let spare_bytes = Sizes {
            share_bytes: self.pool.share_bytes(),
        }
        .output_bytes(self.threads);
        let claim = self
            .pool
            .claim(spare_bytes.min(parts.len() * largest_bytes));
        let at_once = 1 + claim.bytes() / largest_bytes.next_multiple_of(FRAME_BYTES);
        for wave in parts.chunks(parts.len().div_ceil(parts.len().div_ceil(at_once))) {
            gather
                .to_pages(self.pool, wave)?
                .into_iter()
                .for_each(|page| run.push(page));
        }
        Ok(true)
    }
}

/// Unsorted pages, and the memory that it takes to sort them.
#[derive(Default)]
struct Waiting {
    pages: VecDeque<StoredPage>,
    bytes: usize,
}

impl Waiting {
    fn cost_bytes(page: &StoredPage) -> usize {
        page.block.len().next_multiple_of(FRAME_BYTES) + page.rows * SCRATCH_BYTES
    }

    fn push(&mut self, page: StoredPage) {
        page.block.hint(Need::Soon);
        self.bytes += Self::cost_bytes(&page);
        self.pages.push_back(page);
    }

    /// The oldest pages that fit in `limit_bytes`, but at least one.
    fn take(&mut self, limit_bytes: usize) -> Vec<StoredPage> {
        let (mut taken, mut bytes) = (Vec::new(), 0);
        while let Some(page) = self
            .pages
            .pop_front_if(|page| taken.is_empty() || bytes + Self::cost_bytes(page) <= limit_bytes)
        {
            bytes += Self::cost_bytes(&page);
            taken.push(page);
        }
        self.bytes -= bytes;
        taken
    }
}
