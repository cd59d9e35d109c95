//! The build phase: threads drain one side's inputs into pages.
//!
//! Rows stay in one partition until their table would outgrow the join's memory. From then on they
//! are divided by the hash of their keys, and so are the pages written until then.

use std::sync::{Arc, OnceLock};

use arrow::array::RecordBatch;
use parking_lot::Mutex;

use super::codes::{CodeRange, KeyCoder};
use super::key_filter::KeyFilter;
use super::plan::Plan;
use super::spec::Side;
use super::store::{Partitioning, Writer, prepared, unite};
use super::table::Table;
use crate::Result;
use crate::flat::{Columns, FlatBatch};
use crate::hash::Partition;
use crate::workers::Inputs;

/// What is known of the rows that can match.
#[derive(Clone, Debug)]
pub(super) struct Summary {
    pub rows: usize,
    bytes: usize,
    /// The range of each key that can be packed.
    pub ranges: Vec<Option<CodeRange>>,
    /// Whether other rows were left out because of a NULL.
    pub saw_null: bool,
}

impl Summary {
    /// The range of the rows' codes, if that is known.
    pub fn code_range(&self) -> Option<CodeRange> {
        match self.ranges[..] {
            [range] => range,
            _ => None,
        }
    }

    pub fn table_bytes(&self, plan: &Plan) -> usize {
        Table::bytes(plan, self.rows, self.bytes, self.code_range())
    }

    /// The range of a bitmap that could stand for the table, and would be smaller.
    pub fn membership_range(&self, plan: &Plan) -> Option<CodeRange> {
        let spec = &plan.spec;
        let tests_probe = spec.tested_side() == Some(spec.build_side().other());
        let range = self
            .code_range()
            .filter(|_| tests_probe && spec.residual.is_none());
        range.filter(|&range| KeyFilter::bitmap_bytes(range) <= self.table_bytes(plan))
    }
}

pub(super) struct BuildSide {
    pub partitioning: Partitioning,
    pub partitions: Vec<Partition>,
    /// The rows that a NULL keeps from matching, if the join yields them.
    pub unmatchable: Partition,
    pub summary: Summary,
}

impl BuildSide {
    pub fn collect<I>(plan: &Arc<Plan>, inputs: Vec<I>) -> Result<Self>
    where
        I: Iterator<Item = Result<RecordBatch>> + Send,
    {
        let side = plan.spec.build_side();
        let fields = plan.sides[side].keys.layout.output().fields().iter();
        let ranges = fields.zip(&plan.spec.keys).map(|(field, key)| {
            let is_packed = !key.nulls_equal && KeyCoder::for_types([field.data_type()]).is_exact();
            is_packed.then_some(CodeRange::EMPTY)
        });
        let collector = Collector {
            plan,
            side,
            summary: Mutex::new(Summary {
                rows: 0,
                bytes: 0,
                ranges: ranges.collect(),
                saw_null: false,
            }),
            partitioning: OnceLock::new(),
        };
        let threads = plan.spec.threads.min(inputs.len()).max(1);
        let inputs = Inputs::new(inputs);
        let writers = inputs.drain("join", threads, |_| collector.drain(inputs.items()))?;

        let (mut partitions, mut unmatchable) = (Vec::new(), Vec::new());
        for (matchable, others) in writers {
            collector.follow(matchable)?.finish_into(&mut partitions)?;
            unmatchable.push(others);
        }
        let partitioning = collector.partitioning.into_inner();
        Ok(Self {
            partitioning: partitioning.unwrap_or_else(Partitioning::single),
            partitions,
            unmatchable: unite(unmatchable),
            summary: collector.summary.into_inner(),
        })
    }
}

struct Collector<'a> {
    plan: &'a Arc<Plan>,
    side: Side,
    summary: Mutex<Summary>,
    /// Set once the rows are too many for one table.
    partitioning: OnceLock<Partitioning>,
}

impl Collector<'_> {
    /// Returns the writer of the rows that can match, and the other rows.
    fn drain(
        &self,
        batches: impl Iterator<Item = Result<RecordBatch>>,
    ) -> Result<(Writer, Partition)> {
        let (plan, layout) = (self.plan, &self.plan.sides[self.side]);
        let new_writer = || Writer::new(plan, self.side, Partitioning::single());
        // The first writer is made late, so that it holds nothing while an input builds its tables.
        let (mut writer, mut unmatchable) = (None, None);
        for input in batches {
            for batch in prepared(plan, self.side, input?) {
                let batch = batch?;
                let (rows, matchable) = (
                    layout.layout.flatten_batch(&batch)?,
                    layout.matchable(&batch),
                );
                let selected = matchable
                    .as_ref()
                    .map(|valid| valid.inner().set_indices_u32());
                let selected: Option<Vec<_>> = selected.map(Iterator::collect);
                self.summarize(&rows, selected.as_deref());
                let current = self.follow(writer.take().map_or_else(new_writer, Ok)?)?;
                writer.insert(current).push(&rows, selected.as_deref())?;

                if let Some(valid) = matchable.filter(|_| layout.unpaired.includes(false)) {
                    let others: Vec<_> = (!valid.inner()).set_indices_u32().collect();
                    let current = unmatchable.take().map_or_else(new_writer, Ok)?;
                    unmatchable.insert(current).push(&rows, Some(&others))?;
                }
            }
        }
        let unmatchable = unmatchable.map(Writer::finish).transpose()?;
        Ok((
            writer.map_or_else(new_writer, Ok)?,
            unmatchable.unwrap_or_default(),
        ))
    }

    /// Counts the rows, and decides to partition if they have become too many.
    fn summarize(&self, rows: &FlatBatch, selected: Option<&[u32]>) {
        let (plan, count) = (self.plan, rows.row_count());
        let mut ranges = self.summary.lock().ranges.clone();
        let mut codes = Vec::new();
        for (range, &key) in ranges.iter_mut().zip(&plan.sides[self.side].keys.columns) {
            let Some(range) = range else { continue };
            KeyCoder::Packed.encode(&[rows.column(key)], count, &mut codes);
            *range = match selected {
                Some(rows) => CodeRange::of(rows.iter().map(|&row| codes[row as usize])),
                None => CodeRange::of(codes.iter().copied()),
            };
        }

        let kept = selected.map_or(count, <[u32]>::len);
        let mut summary = self.summary.lock();
        summary.rows += kept;
        summary.bytes += rows.size_bytes(0..count) * kept / count;
        summary.saw_null |= kept < count;
        for (all, own) in summary.ranges.iter_mut().zip(ranges) {
            *all = all.zip(own).map(|(all, own)| all.union(own));
        }
        let table_bytes = summary.table_bytes(plan);
        let membership = summary.membership_range(plan);
        let needed_bytes = membership.map_or(table_bytes, KeyFilter::bitmap_bytes);
        if plan.spec.is_hashed() && needed_bytes > plan.memory.limit_bytes() {
            // An estimate that has been passed says nothing, and one that has not may be too low.
            let expected = plan.spec.expected_rows[self.side].filter(|&rows| rows > summary.rows);
            let growth = expected.map_or(16, |rows| (rows / summary.rows.max(1)).max(4));
            let total_bytes =
                Table::bytes(plan, summary.rows, summary.bytes, None).saturating_mul(growth);
            self.partitioning
                .get_or_init(|| Partitioning::for_table(plan, total_bytes));
        }
    }

    /// The writer, or if partitioning has begun without it, a new one with its rows.
    fn follow(&self, writer: Writer) -> Result<Writer> {
        let is_behind = writer.partitioning.fan_out == 1;
        let Some(partitioning) = self.partitioning.get().filter(|_| is_behind) else {
            return Ok(writer);
        };
        let rows = writer.finish()?;
        let mut writer = Writer::new(self.plan, self.side, partitioning.clone())?;
        writer.push_partition(rows)?;
        Ok(writer)
    }
}
