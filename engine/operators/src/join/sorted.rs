//! Sorts the rows of a join on order, with the external sort.

use std::sync::Arc;

use arrow::compute::SortOptions;

use super::intervals::end_at_successors;
use super::plan::{Batches, Plan};
use super::spec::{JoinKind, Side};
use super::store::{Partitioning, Writer, read};
use crate::hash::Partition;
use crate::{Result, Sort, SortKey};

/// The rows of `side` in the order of a prepared column.
pub(super) fn sort(
    plan: &Arc<Plan>,
    side: Side,
    rows: Partition,
    column: usize,
) -> Result<Batches> {
    let key = SortKey::new(column, SortOptions::default());
    let sort = Sort::new(plan.sides[side].layout.input().clone(), vec![key])?
        .with_threads(plan.spec.threads)
        .with_expected_rows(rows.rows);
    Ok(Box::new(
        sort.run(plan.memory.pool(), vec![read(plan, side, rows)])?,
    ))
}

/// The build side in the order that its tables need.
pub(super) fn sort_build_side(plan: &Arc<Plan>, rows: Partition) -> Result<Partition> {
    let side = plan.spec.build_side();
    let layout = &plan.sides[side];
    let Some(bounds) = layout.bounds else {
        return Ok(rows);
    };
    let mut writer = Writer::new(plan, side, Partitioning::single())?;
    let mut batches = sort(plan, side, rows, bounds[0])?;
    let mut following = batches.next().transpose()?;
    while let Some(mut batch) = following {
        following = batches.next().transpose()?;
        if let JoinKind::AsOf(_) = plan.spec.kind {
            batch = end_at_successors(batch, following.as_ref(), bounds)?;
        }
        writer.push(&layout.layout.flatten_batch(&batch)?, None)?;
    }
    writer.finish()
}
