//! The block nested loop: makes a table of one block of a side's rows at a time, and probes it with
//! all rows of the other side.
//!
//! Threads take blocks independently. Which probe rows have matched is kept in blocks of the runtime,
//! and the thread that finishes last yields the unpaired ones. In a join on order both sides are
//! sorted, and a table skips the groups of probe rows whose zone it does not overlap.

use std::sync::Arc;

use arrow::array::RecordBatch;
use parking_lot::Mutex;
use spillring::Block;

use super::intervals::Zone;
use super::memory::Grant;
use super::plan::{Batches, Plan};
use super::probe::{Probe, unpaired};
use super::side::slices;
use super::sorted::sort;
use super::spec::{Side, Unpaired};
use super::store::{group_pages, lazily, or_error, restore};
use super::table::Table;
use crate::Result;
use crate::flat::{Columns, StoredPage};
use crate::hash::Partition;

pub(super) struct BlockLoop {
    plan: Arc<Plan>,
    /// The side that the tables are made of.
    side: Side,
    progress: Mutex<Progress>,
    groups: Vec<ProbeGroup>,
}

struct Progress {
    /// The rows that no thread has taken.
    rest: Partition,
    /// The blocks that have been taken and not finished.
    running: usize,
}

/// About a batch of probe rows.
struct ProbeGroup {
    pages: Vec<StoredPage>,
    zone: Option<Zone>,
    /// A byte for each row, once any has matched.
    marks: Mutex<Option<Block>>,
}

impl ProbeGroup {
    fn new(pages: Vec<StoredPage>, zone: Option<Zone>) -> Self {
        let marks = Mutex::default();
        Self { pages, zone, marks }
    }

    fn rows(&self) -> usize {
        self.pages.iter().map(|page| page.rows).sum()
    }

    fn prefetch(&self) {
        self.pages.iter().for_each(|page| page.block.prefetch());
    }

    fn matched(&self) -> Result<Vec<bool>> {
        Ok(match &*self.marks.lock() {
            Some(marks) => marks
                .pin_blocking()?
                .iter()
                .map(|&mark| mark != 0)
                .collect(),
            None => vec![false; self.rows()],
        })
    }

    /// Marks the matched rows among those from `first_row` on.
    fn mark(&self, plan: &Plan, first_row: usize, matched: &[bool]) -> Result<()> {
        if !matched.contains(&true) {
            return Ok(());
        }
        let mut block = self.marks.lock();
        let mut marks = match &*block {
            Some(block) => block.pin_mut_blocking()?,
            None => {
                let mut marks = plan.memory.pool().allocate_blocking(self.rows())?;
                marks.fill(0);
                marks
            }
        };
        let rows = marks[first_row..].iter_mut().zip(matched);
        rows.for_each(|(mark, &matched)| *mark |= u8::from(matched));
        *block = Some(marks.unpin());
        Ok(())
    }
}

impl BlockLoop {
    /// `rows` are of `side`, sorted if the join is on order, and not empty.
    pub fn new(plan: &Arc<Plan>, side: Side, rows: Partition, others: Partition) -> Result<Self> {
        let layout = &plan.sides[side.other()];
        let mut groups = Vec::new();
        if let Some([_, end]) = layout.bounds {
            for batch in sort(plan, side.other(), others, end)? {
                for batch in slices(batch?, plan.batch_rows, plan.memory.batch_bytes() / 2) {
                    let flat = layout.layout.flatten_batch(&batch)?;
                    let page = StoredPage::copy(plan.memory.pool(), &flat, 0..batch.num_rows())?;
                    groups.push(ProbeGroup::new(vec![page], zone(plan, side.other(), &flat)));
                }
            }
        } else {
            let grouped = group_pages(plan, others.pages.into_iter());
            groups.extend(grouped.map(|pages| ProbeGroup::new(pages, None)));
        }
        Ok(Self {
            plan: plan.clone(),
            side,
            progress: Mutex::new(Progress {
                rest: rows,
                running: 0,
            }),
            groups,
        })
    }

    /// As many of the remaining rows as a thread has memory for, but at least a page.
    pub fn take_block(&self) -> Option<(Partition, Grant)> {
        let (plan, mut progress) = (&self.plan, self.progress.lock());
        let mut block = Partition::default();
        block.push(progress.rest.pages.pop_front()?);
        let grant = plan.memory.grant(plan.memory.thread_limit_bytes());
        while let Some(page) = progress.rest.pages.pop_front_if(|page| {
            let (rows, bytes) = (block.rows + page.rows, block.bytes + page.block.len());
            Table::bytes(plan, rows, bytes, None) <= grant.bytes()
        }) {
            block.push(page);
        }
        progress.running += 1;
        Some((block, grant))
    }

    /// The output of a block that was taken from this loop.
    pub fn join(self: Arc<Self>, (rows, grant): (Partition, Grant)) -> Result<Batches> {
        let table = Arc::new(Table::new(&self.plan, self.side, rows, grant)?);
        let own = zone(&self.plan, self.side, &table.page());
        let overlaps = |group: &ProbeGroup| {
            let zones = own.as_ref().zip(group.zone.as_ref());
            zones.is_none_or(|(own, other)| own.overlaps(other))
        };
        let groups = (0..self.groups.len()).filter(|&at| overlaps(&self.groups[at]));
        let (this, held) = (self.clone(), table.clone());
        let pairs = self.visit(groups.collect(), move |group, first_row, batch, matched| {
            let probe = Probe::new(held.clone(), batch, matched.to_vec())?;
            Ok(this.clone().pairs(probe, group, first_row))
        });
        let own_rows = lazily(|| Ok(table.release()));
        Ok(Box::new(
            pairs
                .chain(own_rows)
                .chain(lazily(|| Ok(self.finish_block()))),
        ))
    }

    fn pairs(self: Arc<Self>, probe: Probe, group: usize, first_row: usize) -> Batches {
        let mut probe = Some(probe);
        Box::new(std::iter::from_fn(move || {
            if let Some(pairs) = probe.as_mut()?.next_pairs().transpose() {
                return Some(pairs);
            }
            let (_, _, matched) = probe.take()?.finish();
            self.groups[group]
                .mark(&self.plan, first_row, &matched)
                .err()
                .map(Err)
        }))
    }

    /// After the last block, the probe rows that the join yields by themselves.
    fn finish_block(self: Arc<Self>) -> Batches {
        let (plan, side) = (self.plan.clone(), self.side.other());
        let mut progress = self.progress.lock();
        progress.running -= 1;
        let is_last = progress.running == 0 && progress.rest.pages.is_empty();
        let is_due = is_last && plan.sides[side].unpaired != Unpaired::None;
        let groups = (0..self.groups.len()).filter(|_| is_due).collect();
        self.visit(groups, move |_, _, batch, matched| {
            Ok(Box::new(
                unpaired(&plan, side, &batch, matched)?.into_iter().map(Ok),
            ))
        })
    }

    /// Chains what `output` makes of each batch of these groups. It is given the group, the batch's
    /// first row in it, the batch, and its marks if the join keeps any.
    fn visit<F>(self: &Arc<Self>, groups: Vec<usize>, output: F) -> Batches
    where
        F: Fn(usize, usize, RecordBatch, &[bool]) -> Result<Batches> + Clone + Send + 'static,
    {
        let (this, side) = (self.clone(), self.side.other());
        let is_marked = self.plan.sides[side].unpaired != Unpaired::None;
        Box::new((0..groups.len()).flat_map(move |at| {
            let (index, output) = (groups[at], output.clone());
            let group = &this.groups[index];
            groups[at + 1..]
                .iter()
                .take(2)
                .for_each(|&next| this.groups[next].prefetch());
            let read = || {
                let matched = if is_marked {
                    group.matched()?
                } else {
                    Vec::new()
                };
                let mut end = 0;
                let batches = restore(&this.plan, side, &group.pages)?.into_iter();
                Ok(batches.flat_map(move |batch| {
                    let start = end;
                    end += batch.num_rows();
                    or_error(output(
                        index,
                        start,
                        batch,
                        matched.get(start..end).unwrap_or_default(),
                    ))
                }))
            };
            or_error(read())
        }))
    }
}

fn zone(plan: &Plan, side: Side, rows: &impl Columns) -> Option<Zone> {
    let bounds = plan.sides[side].bounds_of(rows)?;
    let intervals = (0..rows.row_count()).map(|row| bounds.map(|bound| bound.value(row)));
    Some(Zone::of(intervals))
}
