//! Chooses the operators that run piecewise.

use std::sync::Arc;

use datafusion::common::stats::Precision;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_expr::expressions::lit;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::execution_plan::CardinalityEffect;
use datafusion::physical_plan::joins::{
    HashJoinExec, HashJoinExecBuilder, NestedLoopJoinExec, PartitionMode,
};
use datafusion::physical_plan::{ExecutionPlanProperties, StatisticsArgs, StatisticsContext};

use super::pieces::Size;
use super::{PiecewiseExec, join};
use crate::host::Plan;
use crate::host::memory::FLOOR_BYTES;

/// Takes every hash join whose build side is not sure to be small. It runs before sorts and
/// repartitions are placed, because a piecewise join keeps no order and shares no table.
#[derive(Debug)]
pub(in crate::host) struct PiecewiseJoins {
    pub limit_bytes: usize,
}

impl PhysicalOptimizerRule for PiecewiseJoins {
    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        let small_bytes = (self.limit_bytes / 128).max(FLOOR_BYTES / 4);
        plan.transform_up(|node| {
            if let Some(join) = node.downcast_ref::<NestedLoopJoinExec>()
                && !node.boundedness().is_unbounded()
            {
                let join = PiecewiseExec::new(on_constant_key(join)?);
                return Ok(Transformed::yes(Arc::new(join)));
            }
            let Some(join) = node.downcast_ref::<HashJoinExec>() else {
                return Ok(Transformed::no(node));
            };
            if node.boundedness().is_unbounded()
                || most_table_bytes(join.left()).is_some_and(|bytes| bytes <= small_bytes)
            {
                return Ok(Transformed::no(node));
            }
            let mode = if config.execution.target_partitions > 1 && !join.null_aware {
                PartitionMode::Partitioned
            } else {
                PartitionMode::CollectLeft
            };
            let join = join.builder().with_partition_mode(mode).build_exec()?;
            Ok(Transformed::yes(Arc::new(PiecewiseExec::new(join))))
        })
        .data()
    }

    fn name(&self) -> &str {
        "spillring_piecewise_joins"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// The same join as a hash join in which all rows have one key, and which therefore runs a chunk at
/// a time. DataFusion's nested-loop join repeats and loses rows once it spills.
fn on_constant_key(join: &NestedLoopJoinExec) -> Result<Plan> {
    let (left, right) = (Arc::clone(join.left()), Arc::clone(join.right()));
    HashJoinExecBuilder::new(left, right, vec![(lit(0), lit(0))], *join.join_type())
        .with_filter(join.filter().cloned())
        .with_projection_ref(join.projection().clone())
        .with_partition_mode(PartitionMode::CollectLeft)
        .build_exec()
}

/// The size of a hash table of the source that `plan` only filters and projects.
fn most_table_bytes(plan: &Plan) -> Option<usize> {
    match (&plan.children()[..], plan.cardinality_effect()) {
        ([], _) => {
            let source = StatisticsContext::new()
                .compute(plan.as_ref(), &StatisticsArgs::new())
                .ok()?;
            let Precision::Exact(rows) = source.num_rows else {
                return None;
            };
            let bytes = *source.total_byte_size.get_value()?;
            Some(join::table_bytes(Size { rows, bytes }))
        }
        ([input], CardinalityEffect::Equal | CardinalityEffect::LowerEqual) => {
            most_table_bytes(input)
        }
        _ => None,
    }
}
