//! DataFusion's sources and a user's operators put a fixed number of rows in a batch, and
//! reserve nothing for it. That number must therefore follow the width of the query's rows.

use datafusion::physical_plan::{StatisticsArgs, StatisticsContext};

use super::Plan;

/// The size of batch that suits a memory limit.
pub(super) fn bytes(limit_bytes: usize) -> usize {
    (limit_bytes / 32).clamp(128 << 10, 1 << 20)
}

/// How many rows of the plan's widest source fill a batch.
pub(super) fn rows(plan: &Plan, limit_bytes: usize) -> usize {
    let children = plan.children().into_iter();
    let below = children.map(|child| rows(child, limit_bytes)).min();
    below
        .or_else(|| bytes(limit_bytes).checked_div(row_bytes(plan)?))
        .map_or(usize::MAX, |rows| rows.max(1))
}

fn row_bytes(source: &Plan) -> Option<usize> {
    let statistics = StatisticsContext::new()
        .compute(source.as_ref(), &StatisticsArgs::new())
        .ok()?;
    statistics
        .total_byte_size
        .get_value()?
        .checked_div(*statistics.num_rows.get_value()?)
}
