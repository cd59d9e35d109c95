//! The probe phase: sends each probe row to the resident table, or stores it for its partition.
//!
//! The first partitions of the build side, as many as fit, form one resident table. A probe row of
//! another partition is stored, unless a NULL or a key filter shows that it has no match.

use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::filter_record_batch;
use parking_lot::Mutex;

use super::build::BuildSide;
use super::plan::{Batches, Plan};
use super::probe::Probe;
use super::publish::{self, KeyFilters};
use super::sorted::sort_build_side;
use super::spec::{JoinKind, Side};
use super::store::{Partitioning, Writer, unite};
use super::table::{Index, Table};
use super::tasks::Task;
use crate::Result;
use crate::flat::Columns;
use crate::hash::{Partition, Partitioner};

/// A test for existence cannot stop early from the probe side, so each probe row would walk all the
/// rows of its key. Past this many, the sides change places.
const LONGEST_TESTED_CHAIN: usize = 256;

pub(super) struct Router {
    plan: Arc<Plan>,
    table: Arc<Table>,
    partitioning: Partitioning,
    /// How many of the first partitions are in the table.
    resident: usize,
    /// The build side's rows of each partition that is not.
    build: Vec<Partition>,
    unmatchable: Partition,
    filters: KeyFilters,
    /// The writers of probe rows that no thread is using.
    writers: Mutex<Vec<Writer>>,
    /// Under `NOT IN`, whether a NULL key is dropped.
    drops_nulls: bool,
    /// Whether the output can depend on the probe side at all.
    pub needs_probe: bool,
}

impl Router {
    pub fn new(plan: &Arc<Plan>, mut build: BuildSide) -> Result<Self> {
        let (side, memory) = (plan.spec.build_side(), &plan.memory);
        let members = publish::membership(plan, &build)?;
        let filters = match &members {
            Some(members) => vec![Some(members.clone())],
            None => publish::choose(plan, &build)?,
        };
        publish::fill_and_publish(plan, &build, &filters)?;

        let summary = build.summary;
        let is_not_in = matches!(plan.spec.kind, JoinKind::NotIn(_));
        let needs_probe = match summary.rows {
            _ if is_not_in && summary.saw_null => false,
            0 => plan.sides[side.other()].unpaired.includes(false),
            _ => true,
        };
        let (fan_out, mut table) = (build.partitions.len(), Table::empty(plan, side)?);
        let mut resident = 0;
        if members.is_some() || !needs_probe {
            table.index = members.map_or(Index::Empty, Index::Members);
            build.partitions.fill_with(Partition::default);
            resident = fan_out;
        } else {
            if fan_out == 1 {
                build.partitions[0] =
                    sort_build_side(plan, std::mem::take(&mut build.partitions[0]))?;
            }
            let bytes_of = |count: usize| {
                let parts = build.partitions[..count].iter();
                let (rows, bytes) = parts.fold((0, 0), |(r, b), p| (r + p.rows, b + p.bytes));
                Table::bytes(plan, rows, bytes, summary.code_range())
            };
            // A part of the partitions must leave room for the writers of the others' probe rows,
            // and a small part saves less than it costs.
            let limit_of = |count| memory.limit_bytes() / if count == fan_out { 1 } else { 2 };
            let mut counts = (fan_out.div_ceil(4)..=fan_out).rev();
            let granted =
                |count| Some((count, memory.try_grant(bytes_of(count), limit_of(count))?));
            if let Some((count, grant)) = counts.find_map(granted) {
                let rows = unite(build.partitions[..count].iter_mut().map(std::mem::take));
                (table, resident) = (Table::new(plan, side, rows, grant)?, count);
            }
        }

        let has_long_chain = plan.spec.tested_side() == Some(side)
            && plan.spec.residual.is_some()
            && matches!(&table.index, Index::Keys(keys) if keys.has_chain_longer_than(LONGEST_TESTED_CHAIN));
        let mut router = Self {
            plan: plan.clone(),
            table: Arc::new(table),
            partitioning: build.partitioning,
            resident,
            build: build.partitions,
            unmatchable: build.unmatchable,
            filters,
            writers: Mutex::default(),
            drops_nulls: is_not_in && summary.rows > 0,
            needs_probe,
        };
        if has_long_chain {
            router.evict_table()?;
        }
        Ok(router)
    }

    fn probe_side(&self) -> Side {
        self.table.side.other()
    }

    /// Whether the table should make room now. Rows that have matched cannot be told from the others
    /// once they are stored, so a table with marks stays.
    pub fn should_evict_table(&self) -> bool {
        self.table.page().row_count() > 0
            && self.table.marks.is_none()
            && self.plan.memory.is_overdrawn()
    }

    /// Stores the table's rows, so that all further probe rows are stored too.
    pub fn evict_table(&mut self) -> Result<()> {
        let (plan, side) = (&self.plan, self.table.side);
        let table = std::mem::replace(&mut self.table, Arc::new(Table::empty(plan, side)?));
        let mut writer = Writer::new(plan, side, self.partitioning.clone())?;
        writer.push_page(&table.page())?;
        self.resident = 0;
        writer.finish_into(&mut self.build)
    }

    /// Stores some rows of a prepared batch now, and returns the output of the others.
    pub fn route(&self, mut batch: RecordBatch) -> Result<Option<Batches>> {
        let layout = &self.plan.sides[self.probe_side()];
        if self.drops_nulls
            && let Some(matchable) = layout.matchable(&batch)
        {
            batch = keep(&batch, matchable.into_inner())?;
        }
        if self.resident < self.partitioning.fan_out && batch.num_rows() > 0 {
            let stored = self.store(&batch)?;
            if self.resident == 0 && !layout.unpaired.includes(false) {
                return Ok(None);
            }
            batch = keep(&batch, !&stored)?;
        }
        if batch.num_rows() == 0 {
            return Ok(None);
        }
        let probe = Probe::new(self.table.clone(), batch, Vec::new())?;
        Ok(Some(probe.into_batches()))
    }

    /// Stores the rows that may match in a partition which is not resident, and says which those are.
    fn store(&self, batch: &RecordBatch) -> Result<BooleanBuffer> {
        let (plan, side, count) = (&self.plan, self.probe_side(), batch.num_rows());
        let layout = &plan.sides[side];
        let rows = layout.layout.flatten_batch(batch)?;
        let mut wanted = match layout.matchable(batch) {
            Some(matchable) => matchable.iter().collect(),
            None => vec![true; count],
        };
        for (filter, &column) in self.filters.iter().zip(&layout.keys.columns) {
            if let Some(filter) = filter {
                filter.reject_absent(rows.column(column), &mut wanted);
            }
        }
        let (hashes, fan_out) = (
            self.partitioning.hash(plan, side, &rows),
            self.partitioning.fan_out,
        );
        let stored = BooleanBuffer::collect_bool(count, |row| {
            wanted[row] & (Partitioner::partition_of(hashes[row], fan_out) >= self.resident)
        });
        let is_partial = stored.count_set_bits() < count;
        let selected: Option<Vec<_>> = is_partial.then(|| stored.set_indices_u32().collect());

        let idle = self.writers.lock().pop();
        let mut writer =
            idle.map_or_else(|| Writer::new(plan, side, self.partitioning.clone()), Ok)?;
        writer.push_hashed(&rows, &hashes, selected.as_deref())?;
        self.writers.lock().push(writer);
        Ok(stored)
    }

    /// Ends the phase. Returns the tasks that are left, and the table's own output.
    pub fn finish(self) -> Result<(Vec<Task>, Batches)> {
        let (side, mut probe) = (self.table.side, Vec::new());
        probe.resize_with(self.build.len(), Partition::default);
        for writer in self.writers.into_inner() {
            writer.finish_into(&mut probe)?;
        }
        let pairs = self.build.into_iter().zip(probe).skip(self.resident);
        let tasks = pairs.map(|(build, probe)| match side {
            Side::Left => Task::pair([build, probe]),
            Side::Right => Task::pair([probe, build]),
        });
        let tasks = tasks.chain([Task::Unmatched(side, self.unmatchable)]);
        Ok((tasks.collect(), self.table.release()))
    }

    pub fn stored_partitions(&self) -> usize {
        self.partitioning.fan_out - self.resident
    }
}

fn keep(batch: &RecordBatch, rows: BooleanBuffer) -> Result<RecordBatch> {
    Ok(filter_record_batch(batch, &BooleanArray::new(rows, None))?)
}
