//! One thread's hash aggregation, with radix partitioning once its table is full.
//!
//! The table grows while the share allows. When it is full its groups move to partitions as
//! states, and it starts again. If it had merged few rows, lookups were not worth their cost: the
//! next rows go to the partitions as they are, and the table is tried again later.

use std::sync::Arc;

use super::budget::{Budget, LARGEST_PIECE_BYTES};
use super::rows::Rows;
use super::table::{GroupTable, TablePlan};
use crate::Result;
use crate::flat::{Columns, PAGE_ROWS, Page, View};
use crate::hash::{KeyHasher, KeyTable, Partition, Partitioner, WorkingMemory};

/// After a table that merged little, this many times its rows bypass the next one.
const BYPASS_FACTOR: usize = 16;

/// Everything that is stored about the groups of one hash partition.
#[derive(Default)]
pub(super) struct Bucket {
    states: Partition,
    /// Rows of the first kind that bypassed the table.
    rows: Partition,
}

impl Bucket {
    pub fn bytes(&self) -> usize {
        self.states.bytes + self.rows.bytes
    }

    pub fn append(&mut self, other: Self) {
        self.states.append(other.states);
        self.rows.append(other.rows);
    }

    pub fn prefetch(&self, bytes: usize) {
        self.states.prefetch(bytes / 2);
        self.rows.prefetch(bytes / 2);
    }
}

/// How keys are divided. Threads whose buckets will be merged must agree on it.
#[derive(Clone)]
pub(super) struct Radix {
    pub hasher: KeyHasher,
    pub fan_out: usize,
}

impl Radix {
    pub fn new(fan_out: usize) -> Self {
        let hasher = KeyHasher::random();
        Self { hasher, fan_out }
    }
}

/// The partitions of an aggregator whose table has been full.
struct Overflow {
    states: Partitioner,
    rows: Partitioner,
}

pub(super) struct Aggregator {
    plan: Arc<TablePlan>,
    budget: Budget,
    radix: Radix,
    table: GroupTable,
    /// How many rows the table has taken since it was empty.
    table_rows: usize,
    overflow: Option<Overflow>,
    /// How many more rows go straight to the partitions.
    bypass_rows: usize,
    hashes: Vec<u64>,
    memory: WorkingMemory,
    /// The most that the table's allocations have held.
    table_bytes: usize,
}

impl Aggregator {
    pub fn new(plan: &Arc<TablePlan>, budget: &Budget, radix: &Radix) -> Self {
        Self {
            plan: plan.clone(),
            budget: budget.clone(),
            radix: radix.clone(),
            table: GroupTable::new(plan),
            table_rows: 0,
            overflow: None,
            bypass_rows: 0,
            hashes: Vec::new(),
            memory: budget.memory(),
            table_bytes: 0,
        }
    }

    pub fn table(&self) -> &GroupTable {
        &self.table
    }

    pub fn table_mut(&mut self) -> &mut GroupTable {
        &mut self.table
    }

    /// Whether the table holds everything that was added.
    pub fn is_complete(&self) -> bool {
        self.overflow.is_none()
    }

    /// Starts again on other groups, with the table's memory. It must be complete.
    pub fn restart(&mut self, radix: Radix) {
        self.table.clear();
        (self.radix, self.table_rows) = (radix, 0);
    }

    /// How many rows may be looked up at once, if all of them may be new groups.
    fn step_rows(&self) -> usize {
        let group_bytes = self.plan.group_bytes() + KeyTable::KEY_OVERHEAD_BYTES;
        (self.budget.table_bytes() / 4 / group_bytes).clamp(1, PAGE_ROWS)
    }

    /// Adds rows of one kind, which have the keys and then that kind's columns.
    pub fn push(&mut self, feed: usize, rows: &Rows) -> Result<()> {
        let plan = self.plan.clone();
        let (most_rows, most_bytes) = match plan.key_count() {
            0 => (usize::MAX, LARGEST_PIECE_BYTES),
            _ => (self.step_rows(), self.budget.piece_bytes()),
        };
        rows.for_each_piece(most_rows, most_bytes, &mut |piece| {
            let (keys, arguments) = piece.columns.split_at(plan.key_count());
            let keys = plan.keys.flatten_arrays(keys, piece.len)?;
            if feed == 0 && self.bypass_rows > 0 {
                let arguments = plan.arguments.flatten_arrays(arguments, piece.len)?;
                return self.bypass(&View {
                    columns: keys.columns().chain(arguments.columns()).collect(),
                    rows: piece.len,
                });
            }
            self.table.look_up(&keys, &self.radix.hasher);
            self.table.update(feed, arguments)?;
            self.make_room(piece.len, feed == 0)
        })
    }

    /// Adds groups that a table has exported: keys, and then states.
    pub fn push_states(&mut self, states: &View) -> Result<()> {
        let step = self.step_rows();
        for first in (0..states.rows).step_by(step) {
            let rows = first..states.rows.min(first + step);
            let piece = View::of(states, 0..states.column_count(), rows);
            self.table.look_up(&piece, &self.radix.hasher);
            self.table.merge(&piece);
            self.make_room(piece.rows, false)?;
        }
        Ok(())
    }

    /// Adds what other aggregators have stored, and frees it page by page.
    pub fn absorb(&mut self, bucket: Bucket) -> Result<()> {
        self.absorb_pages(bucket.states, Self::push_states)?;
        self.absorb_pages(bucket.rows, |this, rows| {
            if this.bypass_rows > 0 {
                return this.bypass(rows);
            }
            let columns = this.plan.key_count()..rows.column_count();
            let arguments = View::of(rows, columns, 0..rows.rows);
            let arguments = this.plan.arguments.restore_copy(&arguments)?;
            this.table.look_up(rows, &this.radix.hasher);
            this.table.update(0, arguments.columns())?;
            this.make_room(rows.rows, true)
        })
    }

    fn absorb_pages(
        &mut self,
        pages: Partition,
        add: impl Fn(&mut Self, &View) -> Result<()>,
    ) -> Result<()> {
        for stored in pages.into_pages(self.budget.read_ahead_bytes()) {
            let pinned = stored.block.pin_blocking()?;
            let page = Page::new(&pinned);
            let step = self.step_rows().min(self.plan.arguments.batch_rows());
            for first in (0..stored.rows).step_by(step) {
                let rows = first..stored.rows.min(first + step);
                add(self, &View::of(&page, 0..page.column_count(), rows))?;
            }
        }
        Ok(())
    }

    /// `may_bypass` says whether rows of the kind that was added can be stored as they are.
    fn make_room(&mut self, added_rows: usize, may_bypass: bool) -> Result<()> {
        self.table_rows += added_rows;
        // Slots double at once, so that is paid for, or refused, a step ahead.
        let growth_bytes = match self.plan.key_count() {
            0 => 0,
            _ => self.table.growth_bytes(added_rows),
        };
        let bytes = self.table.size_bytes() + growth_bytes;
        self.table_bytes = self.table_bytes.max(bytes);
        self.budget.note_held(self.table_bytes);
        let wanted_bytes = self.wanted_bytes();
        if bytes <= self.budget.table_bytes() && self.memory.try_resize(wanted_bytes)? {
            return Ok(());
        }
        // One group must fit, or splitting would never end.
        if self.table.len() <= 1 {
            return self.memory.resize(wanted_bytes);
        }
        let (merged_little, rows) = (self.table_rows * 2 < self.table.len() * 3, self.table_rows);
        self.store_groups()?;
        if merged_little && may_bypass {
            self.bypass_rows = rows.saturating_mul(BYPASS_FACTOR);
            return self.free_table();
        }
        // The table is about to fill again, and new memory would cost a page fault for each page.
        let is_affordable = self.table.size_bytes() <= self.budget.table_bytes() / 2
            && self.table_bytes <= self.budget.table_bytes() / 2 * 3;
        match is_affordable && self.memory.try_resize(self.wanted_bytes())? {
            true => Ok(()),
            false => self.free_table(),
        }
    }

    /// A column that grows is copied, and for a moment is there twice.
    fn wanted_bytes(&self) -> usize {
        let overflow = self.overflow.as_ref().filter(|_| self.bypass_rows > 0);
        let buffer_bytes = overflow.map_or(0, |_| self.budget.buffer_bytes(self.radix.fan_out));
        self.table_bytes / 4 * 5 + buffer_bytes
    }

    /// Frees the memory for other work, unless that is little.
    pub fn evict_if_large(&mut self) -> Result<()> {
        if self.table_bytes > self.budget.piece_bytes() || self.bypass_rows > 0 {
            self.evict_table()?;
            self.budget.note_held(0);
        }
        Ok(())
    }

    fn evict_table(&mut self) -> Result<()> {
        self.store_groups()?;
        self.free_table()
    }

    /// Moves the table's groups to the partitions, and leaves it empty.
    fn store_groups(&mut self) -> Result<()> {
        let (keys, Radix { hasher, fan_out }) = (self.plan.key_count(), &self.radix);
        let partitioner = |columns| self.budget.partitioner(keys + columns, *fan_out);
        let overflow = self.overflow.get_or_insert_with(|| Overflow {
            states: partitioner(self.plan.states.len()),
            rows: partitioner(self.plan.arguments.column_count()),
        });
        overflow.rows.release()?;

        let buffer_bytes = self.budget.buffer_bytes(*fan_out);
        overflow.states.set_buffer_bytes(buffer_bytes);
        let held_bytes = self.table_bytes + buffer_bytes.min(self.table_bytes);
        self.memory.resize(held_bytes)?;
        let mut next = 0;
        while next < self.table.len() {
            let groups = self.table.piece(next, self.budget.piece_bytes());
            next = groups.end;
            let states = self.table.export(groups);
            hasher.hash(states.columns().take(keys), states.rows, &mut self.hashes);
            overflow.states.push(&states, &self.hashes)?;
        }
        self.table.clear();
        (self.table_rows, self.bypass_rows) = (0, 0);
        overflow.states.release()
    }

    fn free_table(&mut self) -> Result<()> {
        (self.table, self.table_bytes) = (GroupTable::new(&self.plan), 0);
        self.memory.resize(0)
    }

    fn bypass(&mut self, rows: &View) -> Result<()> {
        self.memory.resize(self.wanted_bytes())?;
        let keys = rows.columns().take(self.plan.key_count());
        self.radix.hasher.hash(keys, rows.rows, &mut self.hashes);
        let overflow = self.overflow.as_mut().expect("the table has been full");
        let buffer_bytes = self.budget.buffer_bytes(self.radix.fan_out);
        overflow.rows.set_buffer_bytes(buffer_bytes);
        overflow.rows.push(rows, &self.hashes)?;
        self.bypass_rows = self.bypass_rows.saturating_sub(rows.rows);
        if self.bypass_rows == 0 {
            overflow.rows.release()?;
        }
        Ok(())
    }

    /// One bucket for each partition, with all that was added.
    pub fn into_buckets(mut self) -> Result<Vec<Bucket>> {
        self.evict_table()?;
        let Overflow { states, rows } = self.overflow.expect("the table was evicted");
        let both = states.finish()?.into_iter().zip(rows.finish()?);
        Ok(both.map(|(states, rows)| Bucket { states, rows }).collect())
    }
}
