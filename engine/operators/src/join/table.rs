//! A table: rows of one side, pinned in one page, with an index and a mark for each that has matched.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrow::array::RecordBatch;
use arrow::buffer::BooleanBuffer;
use spillring::ReadGuard;

use super::bits::AtomicBits;
use super::codes::CodeRange;
use super::index::{IntervalIndex, KeyIndex};
use super::key_filter::KeyFilter;
use super::memory::Grant;
use super::pairs::{count_within, gather};
use super::plan::{Batches, Plan};
use super::spec::{Side, Unpaired};
use crate::Result;
use crate::flat::{Columns, Page, StoredPage};
use crate::hash::Partition;

pub(super) enum Index {
    /// The table has no rows.
    Empty,
    Keys(KeyIndex),
    Intervals(IntervalIndex),
    /// Every row is a candidate: a nested loop.
    All,
    /// An exact bitmap of the keys stands for the rows, where only a match's existence matters.
    Members(Arc<KeyFilter>),
}

pub(super) struct Table {
    pub plan: Arc<Plan>,
    pub side: Side,
    pub index: Index,
    /// Present if the join yields rows of this side by themselves.
    pub marks: Option<AtomicBits>,
    /// The probes that have begun and not finished. One that is abandoned leaves the marks incomplete.
    pub open_probes: AtomicUsize,
    page: ReadGuard,
    _grant: Grant,
}

impl Table {
    /// The memory for a table of `rows` rows in pages of `bytes`, whose codes lie within `range`.
    pub fn bytes(plan: &Plan, rows: usize, bytes: usize, range: Option<CodeRange>) -> usize {
        let index_bytes = match plan.spec.inequalities.len() {
            1.. => IntervalIndex::bytes(rows),
            0 if plan.spec.is_hashed() => KeyIndex::bytes(rows, range),
            0 => rows,
        };
        bytes + index_bytes + rows / 8
    }

    /// In a join on order, the rows are sorted by start.
    pub fn new(plan: &Arc<Plan>, side: Side, rows: Partition, mut grant: Grant) -> Result<Self> {
        let _span = tracing::debug_span!("join table").entered();
        let (pool, layout, count) = (plan.memory.pool(), &plan.sides[side], rows.rows);
        let merged = StoredPage::merge(pool, layout.layout.column_count(), rows.pages.into())?;
        let guard = merged.block.pin_blocking()?;
        let page = Page::new(&guard);
        let index = match layout.bounds_of(&page) {
            _ if count == 0 => Index::Empty,
            Some([_, ends]) => Index::Intervals(IntervalIndex::new(pool, ends, count)?),
            None if plan.spec.is_hashed() => {
                Index::Keys(KeyIndex::new(pool, &plan.coder, &layout.keys.view(&page))?)
            }
            None => Index::All,
        };
        let is_marked = layout.unpaired != Unpaired::None;
        grant.reserve(if is_marked { count / 8 } else { 0 })?;
        Ok(Self {
            plan: plan.clone(),
            side,
            index,
            marks: is_marked.then(|| AtomicBits::new(count)),
            open_probes: AtomicUsize::new(0),
            page: guard,
            _grant: grant,
        })
    }

    pub fn empty(plan: &Arc<Plan>, side: Side) -> Result<Self> {
        Self::new(plan, side, Partition::default(), plan.memory.grant(0))
    }

    pub fn page(&self) -> Page<'_> {
        Page::new(&self.page)
    }

    /// Lets go of a table. Its last holder gets the rows that the marks select.
    pub fn release(self: Arc<Self>) -> Batches {
        let is_complete = |table: &Self| table.open_probes.load(Relaxed) == 0;
        let Some(table) = Arc::into_inner(self).filter(is_complete) else {
            return Box::new(std::iter::empty());
        };
        let mut next_row = 0;
        Box::new(std::iter::from_fn(move || {
            table.unpaired_from(&mut next_row).transpose()
        }))
    }

    fn unpaired_from(&self, next_row: &mut usize) -> Result<Option<RecordBatch>> {
        let Some(marks) = &self.marks else {
            return Ok(None);
        };
        let (plan, page) = (&self.plan, self.page());
        let layout = &plan.sides[self.side];
        let wanted =
            (*next_row..page.row_count()).filter(|&row| layout.unpaired.includes(marks.get(row)));
        let mut rows: Vec<_> = wanted.take(plan.batch_rows).map(|row| row as u32).collect();
        if rows.is_empty() {
            return Ok(None);
        }
        let source = (layout.output.view(&page), rows.as_slice());
        rows.truncate(count_within(&[source], plan.memory.batch_bytes()));
        *next_row = rows[rows.len() - 1] as usize + 1;
        let matched = BooleanBuffer::collect_bool(rows.len(), |at| marks.get(rows[at] as usize));
        let columns = gather(&layout.output, &page, &rows)?;
        plan.unpaired(self.side, columns, matched).map(Some)
    }
}
