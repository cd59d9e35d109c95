//! Writes prepared rows to partitions of pages, and reads them back as batches.

use std::sync::Arc;

use arrow::array::RecordBatch;

use super::memory::{FLOOR_BYTES, Grant};
use super::plan::{Batches, Plan};
use super::side::slices;
use super::spec::Side;
use crate::Result;
use crate::flat::{Columns, PAGE_ROWS, Page, StoredPage, Table, View};
use crate::hash::{KeyHasher, Partition, Partitioner};

const SMALLEST_PAGE_BYTES: usize = 16 << 10;
const PAGE_BYTES: usize = 64 << 10;
const MOST_PARTITIONS: usize = 128;
/// A table of this size is probed from the processor's cache.
const CACHED_TABLE_BYTES: usize = 4 << 20;

/// How rows are divided. Both sides of a join are divided alike.
#[derive(Clone, Debug)]
pub(super) struct Partitioning {
    hasher: KeyHasher,
    pub fan_out: usize,
}

impl Partitioning {
    pub fn single() -> Self {
        Self {
            hasher: KeyHasher::random(),
            fan_out: 1,
        }
    }

    /// Aims to divide a table of `table_bytes` into tables that fit a thread's memory and the cache.
    pub fn for_table(plan: &Plan, table_bytes: usize) -> Self {
        let limit_bytes = plan.memory.thread_limit_bytes();
        let wanted = table_bytes / (limit_bytes / 2).min(CACHED_TABLE_BYTES) + 1;
        let affordable = (limit_bytes / 2 / SMALLEST_PAGE_BYTES).clamp(4, MOST_PARTITIONS);
        Self {
            hasher: KeyHasher::random(),
            fan_out: wanted.clamp(4, 1 << affordable.ilog2()).next_power_of_two(),
        }
    }

    /// Hashes prepared rows of `side`.
    pub fn hash(&self, plan: &Plan, side: Side, rows: &impl Columns) -> Vec<u64> {
        let keys = plan.sides[side].keys.columns.iter();
        let keys = keys.filter(|_| self.fan_out > 1).map(|&at| rows.column(at));
        let mut hashes = Vec::new();
        self.hasher.hash(keys, rows.row_count(), &mut hashes);
        hashes
    }
}

/// One thread's writer of one side's rows.
pub(super) struct Writer {
    plan: Arc<Plan>,
    side: Side,
    pub partitioning: Partitioning,
    partitioner: Partitioner,
    _grant: Grant,
}

impl Writer {
    pub fn new(plan: &Arc<Plan>, side: Side, partitioning: Partitioning) -> Result<Self> {
        let memory = &plan.memory;
        let wanted_bytes = (partitioning.fan_out.max(4) * PAGE_BYTES)
            .min(memory.thread_limit_bytes() / 2)
            .max(FLOOR_BYTES);
        let mut grant = memory.grant(wanted_bytes);
        grant.reserve(grant.bytes())?;
        let (columns, fan_out) = (plan.sides[side].layout.column_count(), partitioning.fan_out);
        Ok(Self {
            partitioner: Partitioner::new(memory.pool(), columns, fan_out, grant.bytes()),
            plan: plan.clone(),
            side,
            partitioning,
            _grant: grant,
        })
    }

    /// Adds the `selected` rows, or all.
    pub fn push(&mut self, rows: &impl Columns, selected: Option<&[u32]>) -> Result<()> {
        let hashes = self.partitioning.hash(&self.plan, self.side, rows);
        self.push_hashed(rows, &hashes, selected)
    }

    pub fn push_hashed(
        &mut self,
        rows: &impl Columns,
        hashes: &[u64],
        selected: Option<&[u32]>,
    ) -> Result<()> {
        match selected {
            Some(selected) => self.partitioner.push_selected(rows, hashes, selected),
            None => self.partitioner.push(rows, hashes),
        }
    }

    /// Adds a page of any size.
    pub fn push_page(&mut self, page: &Page) -> Result<()> {
        for start in (0..page.row_count()).step_by(PAGE_ROWS) {
            let rows = start..page.row_count().min(start + PAGE_ROWS);
            self.push(&View::of(page, 0..page.column_count(), rows), None)?;
        }
        Ok(())
    }

    pub fn push_partition(&mut self, rows: Partition) -> Result<()> {
        for page in rows.into_pages(self.plan.memory.read_ahead_bytes()) {
            self.push_page(&Page::new(&page.block.pin_blocking()?))?;
        }
        Ok(())
    }

    /// Adds each partition's rows to its entry in `partitions`.
    pub fn finish_into(self, partitions: &mut Vec<Partition>) -> Result<()> {
        partitions.resize_with(self.partitioning.fan_out, Partition::default);
        let own = self.partitioner.finish()?;
        partitions
            .iter_mut()
            .zip(own)
            .for_each(|(all, own)| all.append(own));
        Ok(())
    }

    /// All the rows, as one partition.
    pub fn finish(self) -> Result<Partition> {
        Ok(unite(self.partitioner.finish()?))
    }
}

pub(super) fn unite(partitions: impl IntoIterator<Item = Partition>) -> Partition {
    let mut all = Partition::default();
    partitions.into_iter().for_each(|part| all.append(part));
    all
}

/// Groups consecutive pages into batches' worth.
pub(super) fn group_pages<I: Iterator<Item = StoredPage>>(
    plan: &Plan,
    pages: I,
) -> impl Iterator<Item = Vec<StoredPage>> + use<I> {
    let (most_rows, most_bytes) = (plan.batch_rows, plan.memory.batch_bytes() / 2);
    let mut pages = pages.peekable();
    std::iter::from_fn(move || {
        let (mut group, mut rows, mut bytes) = (Vec::new(), 0, 0);
        while let Some(page) = pages.next_if(|page| {
            rows == 0 || rows + page.rows <= most_rows && bytes + page.block.len() <= most_bytes
        }) {
            (rows, bytes) = (rows + page.rows, bytes + page.block.len());
            group.push(page);
        }
        (rows > 0).then_some(group)
    })
}

/// The rows of a group of pages: one batch, unless a page has more rows than a batch may.
pub(super) fn restore(plan: &Plan, side: Side, pages: &[StoredPage]) -> Result<Vec<RecordBatch>> {
    let layout = &plan.sides[side].layout;
    let (mut batches, mut table) = (Vec::new(), Table::new(layout.column_count()));
    for (index, page) in pages.iter().enumerate() {
        if index == 1 {
            table.reserve(pages.iter().map(|page| page.block.len()).sum());
        }
        let guard = page.block.pin_blocking()?;
        for start in (0..page.rows).step_by(plan.batch_rows) {
            if start > 0 {
                let full = std::mem::replace(&mut table, Table::new(layout.column_count()));
                batches.push(layout.restore(full)?);
            }
            table.append(
                &Page::new(&guard),
                start..page.rows.min(start + plan.batch_rows),
            );
        }
    }
    batches.push(layout.restore(table)?);
    Ok(batches)
}

/// Reads a partition once, freeing its pages as it goes.
pub(super) fn read(plan: &Arc<Plan>, side: Side, rows: Partition) -> Batches {
    let groups = group_pages(plan, rows.into_pages(plan.memory.read_ahead_bytes()));
    let plan = plan.clone();
    Box::new(groups.flat_map(move |pages| {
        or_error(restore(&plan, side, &pages).map(|batches| batches.into_iter().map(Ok)))
    }))
}

/// Prepares an input batch, a slice at a time.
pub(super) fn prepared(plan: &Arc<Plan>, side: Side, input: RecordBatch) -> Batches {
    let slices = slices(input, plan.batch_rows, 2 * plan.memory.batch_bytes());
    let plan = plan.clone();
    Box::new(slices.map(move |slice| plan.sides[side].prepare(&slice)))
}

/// The batches, or the error in their place.
pub(super) fn or_error(
    batches: Result<impl Iterator<Item = Result<RecordBatch>> + Send + 'static>,
) -> Batches {
    match batches {
        Ok(batches) => Box::new(batches),
        Err(error) => Box::new(std::iter::once(Err(error))),
    }
}

/// Batches that `start` makes only once the first of them is asked for.
pub(super) fn lazily(start: impl FnOnce() -> Result<Batches> + Send + 'static) -> Batches {
    Box::new(std::iter::once_with(start).flat_map(or_error))
}
