//! The last phase: joins the stored partitions, each on whichever thread is free.
//!
//! The smaller side of a pair of partitions becomes the table. If that does not fit, the pair is
//! divided again with another hash. If dividing cannot help, because one key has most of the rows
//! or because there is no key to hash, the pair is joined by a block nested loop.

use std::sync::Arc;

use parking_lot::Mutex;

use super::block_loop::BlockLoop;
use super::plan::{Batches, Plan};
use super::probe::{Probe, unpaired};
use super::spec::Side;
use super::store::{Partitioning, Writer, lazily, or_error, read};
use super::table::Table;
use crate::Result;
use crate::hash::Partition;

pub(super) enum Task {
    /// The left and the right rows of one partition.
    Pair {
        sides: [Partition; 2],
        is_divisible: bool,
    },
    /// The next block of a loop.
    Block(Arc<BlockLoop>),
    /// Rows that are known to have no match.
    Unmatched(Side, Partition),
}

impl Task {
    pub fn pair(sides: [Partition; 2]) -> Self {
        Self::Pair {
            sides,
            is_divisible: true,
        }
    }
}

pub(super) struct Tasks {
    plan: Arc<Plan>,
    /// The last one is next, so that a pair which was just divided is joined while it is in memory.
    stack: Mutex<Vec<Task>>,
}

impl Tasks {
    pub fn new(plan: &Arc<Plan>) -> Self {
        Self {
            plan: plan.clone(),
            stack: Mutex::default(),
        }
    }

    pub fn extend(&self, tasks: impl IntoIterator<Item = Task>) {
        self.stack.lock().extend(tasks);
    }

    pub fn is_empty(&self) -> bool {
        self.stack.lock().is_empty()
    }

    pub fn pop(&self) -> Option<Task> {
        let mut stack = self.stack.lock();
        let task = stack.pop();
        if let Some(Task::Pair { sides, .. }) = stack.last() {
            sides[self.table_side(sides)].prefetch(self.plan.memory.read_ahead_bytes());
        }
        task
    }

    /// Does the part of a task that yields nothing, and adds any tasks that follow from it.
    pub fn start(&self, task: Task) -> Result<Option<Batches>> {
        match task {
            Task::Pair {
                sides,
                is_divisible,
            } => self.start_pair(sides, is_divisible),
            Task::Block(blocks) => {
                let Some(block) = blocks.take_block() else {
                    return Ok(None);
                };
                self.extend([Task::Block(blocks.clone())]);
                Ok(Some(lazily(move || blocks.join(block))))
            }
            Task::Unmatched(side, rows) => Ok(self.unmatched(side, rows)),
        }
    }

    fn unmatched(&self, side: Side, rows: Partition) -> Option<Batches> {
        let plan = self.plan.clone();
        plan.sides[side].unpaired.includes(false).then(|| {
            let batches = read(&plan, side, rows).filter_map(move |batch| {
                batch
                    .and_then(|batch| unpaired(&plan, side, &batch, &[]))
                    .transpose()
            });
            Box::new(batches) as _
        })
    }

    fn table_bytes(&self, rows: &Partition) -> usize {
        Table::bytes(&self.plan, rows.rows, rows.bytes, None)
    }

    fn table_side(&self, sides: &[Partition; 2]) -> Side {
        let spec = &self.plan.spec;
        match spec.tested_side() {
            _ if !spec.inequalities.is_empty() => spec.build_side(),
            Some(tested) if spec.residual.is_some() || !spec.is_hashed() => tested.other(),
            _ if self.table_bytes(&sides[0]) <= self.table_bytes(&sides[1]) => Side::Left,
            _ => Side::Right,
        }
    }

    fn start_pair(&self, mut sides: [Partition; 2], is_divisible: bool) -> Result<Option<Batches>> {
        let (plan, memory, side) = (&self.plan, &self.plan.memory, self.table_side(&sides));
        if let Some(empty) = [side, side.other()]
            .into_iter()
            .find(|&at| sides[at].rows == 0)
        {
            return Ok(self.unmatched(empty.other(), std::mem::take(&mut sides[empty.other()])));
        }
        let bytes = self.table_bytes(&sides[side]);
        let grant = memory.try_grant(bytes, memory.thread_limit_bytes());
        if let Some(grant) = grant.filter(|_| plan.spec.is_hashed()) {
            let [rows, others] = [side, side.other()].map(|at| std::mem::take(&mut sides[at]));
            rows.prefetch(rows.bytes);
            let probes = read(plan, side.other(), others);
            let table = Arc::new(Table::new(plan, side, rows, grant)?);
            let held = table.clone();
            let batches = probes.flat_map(move |batch| {
                let probe = batch.and_then(|batch| Probe::new(held.clone(), batch, Vec::new()));
                or_error(probe.map(Probe::into_batches))
            });
            // A chain drops its first part when that ends, which leaves `table` the last holder.
            return Ok(Some(Box::new(
                batches.chain(lazily(|| Ok(table.release()))),
            )));
        }
        if is_divisible && plan.spec.is_hashed() {
            self.divide(sides, bytes)?;
        } else {
            let side = plan.spec.tested_side().map_or(side, Side::other);
            let [rows, others] = [side, side.other()].map(|at| std::mem::take(&mut sides[at]));
            self.extend([Task::Block(Arc::new(BlockLoop::new(
                plan, side, rows, others,
            )?))]);
        }
        Ok(None)
    }

    fn divide(&self, sides: [Partition; 2], table_bytes: usize) -> Result<()> {
        let partitioning = Partitioning::for_table(&self.plan, table_bytes);
        let totals = sides.each_ref().map(|rows| rows.rows);
        let mut parts = [Vec::new(), Vec::new()];
        for (side, rows) in [Side::Left, Side::Right].into_iter().zip(sides) {
            let mut writer = Writer::new(&self.plan, side, partitioning.clone())?;
            writer.push_partition(rows)?;
            writer.finish_into(&mut parts[side])?;
        }
        let [lefts, rights] = parts;
        self.extend(
            lefts
                .into_iter()
                .zip(rights)
                .map(|(left, right)| Task::Pair {
                    is_divisible: left.rows * 10 < totals[0] * 9 || right.rows * 10 < totals[1] * 9,
                    sides: [left, right],
                }),
        );
        Ok(())
    }
}
