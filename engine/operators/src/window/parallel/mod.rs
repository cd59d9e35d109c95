//! Morsel-driven evaluation of a window on several threads.
//!
//! The caller's thread reads the input, cuts it into [`morsels`] and takes the results in order. The
//! [`workers`] each evaluate one morsel at a time, as a single thread would evaluate the whole input.
//! The memory for all this is claimed beyond the pool's minimum, so a small share means fewer threads.

mod morsels;
mod workers;

use arrow::array::RecordBatch;
use spillring::{Claim, Pool};

use self::morsels::{Morsels, only_columns};
use self::workers::{Next, Workers};
use super::buffer::Workspace;
use super::plan::WindowPlan;
use super::serial::ResultColumns;
use crate::Result;
use crate::flat::flat_bytes;
use crate::hash::WorkingMemory;

/// A morsel is cut when it has this many pages of input, if the share allows.
const MORSEL_PAGES: usize = 64;
/// Smaller morsels are not worth a thread.
const FEWEST_MORSEL_PAGES: usize = 16;
/// A morsel grows to this many pages while its frames are too wide for a cut.
const MOST_MORSEL_PAGES: usize = 1024;

pub(super) struct Parallel {
    morsels: Morsels,
    workers: Workers,
    /// For each input column, whether the calls read it, and whether it is held for any reason.
    columns: Vec<(bool, bool)>,
    /// The bytes at which a cut is tried, and at which the pending rows are sent on without one.
    morsel_bytes: usize,
    most_morsel_bytes: usize,
    pending_bytes: usize,
    /// The size of a row of the last batch, in the columns that the calls read.
    row_bytes: usize,
    has_input: bool,
    lag_bytes: usize,
    /// Covers the queues.
    memory: WorkingMemory,
    /// Raises the pool's minimum for each worker but the first.
    _claim: Claim,
}

impl Parallel {
    /// `None` if the window cannot use two threads, or its share is too small for them.
    pub fn new(plan: &WindowPlan, pool: &Pool) -> Option<Self> {
        let space = Workspace {
            pool: pool.clone(),
            page_bytes: plan.page_bytes,
        };
        let morsels = Morsels::new(plan, &space)?;
        // A quarter for the workers, a quarter for the queues, and the rest for the kept columns.
        let quarter_bytes = pool.share_bytes().saturating_sub(pool.minimum_bytes()) / 4;
        let queued = |threads| Workers::most_morsels(threads) + 1;
        let fits = |&threads: &usize| {
            (threads - 1) * plan.minimum_bytes() <= quarter_bytes
                && queued(threads) * FEWEST_MORSEL_PAGES * plan.page_bytes <= quarter_bytes
        };
        let wanted = (2..=plan.threads).take_while(fits).last()?;
        let claim = pool.claim((wanted - 1) * plan.minimum_bytes());
        let threads =
            Some(1 + claim.bytes() / plan.minimum_bytes()).filter(|&threads| threads > 1)?;
        let most_morsel_bytes =
            (quarter_bytes / queued(threads)).min(MOST_MORSEL_PAGES * plan.page_bytes);
        let morsel_bytes = most_morsel_bytes.min(MORSEL_PAGES * plan.page_bytes);
        let column = |index| {
            (
                plan.reads(index),
                plan.reads(index) || plan.kept_columns.contains(&index),
            )
        };
        Some(Self {
            most_morsel_bytes: if morsels.can_overlap() {
                most_morsel_bytes
            } else {
                morsel_bytes
            },
            morsels,
            workers: Workers::new(plan, pool, threads, most_morsel_bytes),
            columns: (0..plan.input.fields().len()).map(column).collect(),
            morsel_bytes,
            pending_bytes: 0,
            row_bytes: 0,
            has_input: true,
            lag_bytes: 2 * queued(threads) * morsel_bytes,
            memory: WorkingMemory::new(pool, 0),
            _claim: claim,
        })
    }

    /// About how much of the input has been read, at most, while its results have not been given out.
    pub fn lag_bytes(&self) -> usize {
        self.lag_bytes
    }

    pub fn tree_frames(&self) -> u64 {
        self.workers.tree_frames
    }

    /// Reads `input` until it is known to be longer than a morsel. Returns all of it if it is not.
    pub fn start(
        &mut self,
        input: &mut dyn FnMut() -> Result<Option<RecordBatch>>,
    ) -> Result<Option<Vec<RecordBatch>>> {
        while !self.workers.have_started() {
            match input()? {
                Some(batch) => self.feed(batch)?,
                None => return Ok(Some(self.morsels.finish().batches)),
            }
        }
        Ok(None)
    }

    pub fn next(
        &mut self,
        input: &mut dyn FnMut() -> Result<Option<RecordBatch>>,
    ) -> Result<Option<ResultColumns>> {
        loop {
            match self.workers.next(self.has_input)? {
                Next::Deliver(results) => return Ok(Some(results)),
                Next::End => return Ok(None),
                Next::Feed => match input()? {
                    Some(batch) => self.feed(batch)?,
                    None => {
                        self.has_input = false;
                        self.workers.send(self.morsels.finish())?;
                    }
                },
            }
        }
    }

    fn feed(&mut self, batch: RecordBatch) -> Result<()> {
        let rows = batch.num_rows();
        if rows == 0 {
            return Ok(());
        }
        // Each row will also have results.
        let (mut read_bytes, mut held_bytes) = (0, rows * size_of::<u64>());
        for (column, &(is_read, _)) in batch
            .columns()
            .iter()
            .zip(&self.columns)
            .filter(|(_, column)| column.1)
        {
            let bytes = flat_bytes(column);
            (read_bytes, held_bytes) = (
                read_bytes + if is_read { bytes } else { 0 },
                held_bytes + bytes,
            );
        }
        self.morsels
            .push(only_columns(&batch, |index| self.columns[index].0)?);
        (self.row_bytes, self.pending_bytes) =
            (read_bytes.div_ceil(rows), self.pending_bytes + held_bytes);
        if self.pending_bytes < self.morsel_bytes {
            return Ok(());
        }

        let pending_rows = self.morsels.pending_rows();
        match self.morsels.cut()? {
            Some(part) => self.workers.send(part)?,
            None if self.pending_bytes >= self.most_morsel_bytes => {
                self.workers.send(self.morsels.flush())?
            }
            None => {}
        }
        self.pending_bytes = self.pending_bytes / pending_rows * self.morsels.pending_rows();
        let input_bytes =
            (self.workers.input_rows() + self.morsels.pending_rows()) * self.row_bytes;
        self.memory
            .resize(input_bytes + self.workers.output_bytes())
    }
}
