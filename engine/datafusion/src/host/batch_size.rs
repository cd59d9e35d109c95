//! DataFusion's filters, repartitions and joins gather a fixed number of rows into a batch, and
//! reserve nothing for it. That number must therefore follow the width of the query's rows.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::filter::FilterExec;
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

/// A filter takes its batch size when it is planned, the other operators when they run.
#[derive(Debug)]
pub(super) struct FilterBatchSize {
    pub limit_bytes: usize,
}

impl PhysicalOptimizerRule for FilterBatchSize {
    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        plan.transform_up(|node| {
            if let Some(filter) = node.downcast_ref::<FilterExec>()
                && let rows = rows(&node, self.limit_bytes)
                && rows < filter.batch_size()
            {
                return Ok(Transformed::yes(Arc::new(filter.with_batch_size(rows)?)));
            }
            Ok(Transformed::no(node))
        })
        .data()
    }

    fn name(&self) -> &str {
        "spillring_filter_batch_size"
    }

    fn schema_check(&self) -> bool {
        true
    }
}
