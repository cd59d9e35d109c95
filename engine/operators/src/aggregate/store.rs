//! Keeps rows in pages, for the aggregates that need all of a group's values at once.

use arrow::array::RecordBatch;

use super::budget::Budget;
use super::preaggregate::Radix;
use super::rows::Rows;
use crate::Result;
use crate::flat::{Columns, Layout, PAGE_ROWS, Page, StoredPage, View};
use crate::hash::{Partition, Partitioner, WorkingMemory};

/// One thread's rows, partitioned by their first columns.
pub(super) struct RowStore {
    budget: Budget,
    radix: Radix,
    key_count: usize,
    partitioner: Partitioner,
    hashes: Vec<u64>,
    memory: WorkingMemory,
    /// The most that the partitioner's buffer has held.
    buffer_bytes: usize,
}

impl RowStore {
    pub fn new(budget: &Budget, radix: &Radix, key_count: usize, column_count: usize) -> Self {
        Self {
            budget: budget.clone(),
            radix: radix.clone(),
            key_count,
            partitioner: budget.partitioner(column_count, radix.fan_out),
            hashes: Vec::new(),
            memory: budget.memory(),
            buffer_bytes: 0,
        }
    }

    /// A store of one partition.
    pub fn unpartitioned(budget: &Budget, layout: &Layout) -> Self {
        Self::new(budget, &Radix::new(1), 0, layout.column_count())
    }

    pub fn piece_bytes(&self) -> usize {
        self.budget.piece_bytes()
    }

    pub fn push(&mut self, rows: &impl Columns) -> Result<()> {
        let most_bytes = self.budget.buffer_bytes(self.radix.fan_out);
        if self.buffer_bytes > most_bytes {
            self.partitioner.release()?;
        }
        let needed_bytes = self.partitioner.held_bytes() + rows.size_bytes(0..rows.row_count());
        self.buffer_bytes = self.buffer_bytes.max(needed_bytes).min(most_bytes);
        self.budget.note_held(self.buffer_bytes);
        self.memory.resize(self.buffer_bytes)?;
        self.partitioner.set_buffer_bytes(most_bytes);
        let keys = rows.columns().take(self.key_count);
        (self.radix.hasher).hash(keys, rows.row_count(), &mut self.hashes);
        self.partitioner.push(rows, &self.hashes)
    }

    pub fn push_arrays(&mut self, layout: &Layout, rows: &Rows) -> Result<()> {
        rows.for_each_piece(PAGE_ROWS, self.piece_bytes(), &mut |piece| {
            self.push(&layout.flatten_arrays(&piece.columns, piece.len)?)
        })
    }

    pub fn finish(self) -> Result<Vec<Partition>> {
        self.partitioner.finish()
    }
}

/// The rows of a partition as batches. Each page is freed once it is read.
pub(super) fn batches(
    layout: &Layout,
    rows: Partition,
    read_ahead_bytes: usize,
) -> impl Iterator<Item = Result<RecordBatch>> + Send {
    let restore = |stored: StoredPage| {
        let pinned = stored.block.pin_blocking()?;
        let (page, step) = (Page::new(&pinned), layout.batch_rows().min(PAGE_ROWS));
        let starts = (0..stored.rows).step_by(step);
        let pieces = starts.map(|first| first..stored.rows.min(first + step));
        let pieces = pieces.map(|rows| View::of(&page, 0..page.column_count(), rows));
        Ok(pieces.map(|rows| layout.restore_copy(&rows)).collect())
    };
    let pages = rows.into_pages(read_ahead_bytes).map(restore);
    pages.flat_map(|batches: Result<Vec<_>>| batches.unwrap_or_else(|error| vec![Err(error)]))
}
