//! Replaces DataFusion's union, whose branches all run at once, with ours, whose branches take turns.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::union::UnionExec as HostUnionExec;

use crate::exec::{Plan, UnionExec};

/// It runs before any rule has relied on the partitions and the orders of a union.
#[derive(Debug)]
pub(super) struct PlanUnions;

impl PhysicalOptimizerRule for PlanUnions {
    fn name(&self) -> &str {
        "SpillringUnions"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        // An endless branch would never give the next its turn.
        let replace = |plan: Plan| match plan.downcast_ref::<HostUnionExec>() {
            Some(union) if !plan.boundedness().is_unbounded() => {
                let ours = UnionExec::new(union.inputs().clone(), plan.schema(), 1);
                Ok(Transformed::yes(Arc::new(ours) as Plan))
            }
            _ => Ok(Transformed::no(plan)),
        };
        plan.transform_up(replace).data()
    }
}
