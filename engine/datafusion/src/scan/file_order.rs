//! Keeps the rows of a plain scan, filter or projection in the order of their files.
//!
//! SQL promises no order without `ORDER BY`, but whoever converts or filters a file expects its
//! order to survive. Such a plan gets a scan of one partition, and no exchange.

use std::sync::Arc;

use datafusion::config::ConfigOptions;
use datafusion::datasource::sink::DataSinkExec;
use datafusion::error::Result;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::output_requirements::OutputRequirementExec;
use datafusion::physical_plan::analyze::AnalyzeExec;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::limit::{GlobalLimitExec, LocalLimitExec};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::unnest::UnnestExec;
use datafusion::physical_plan::{
    ExecutionPlanProperties, Partitioning, replace_children_if_necessary,
};

use crate::exec::Plan;

/// Runs once DataFusion has placed its exchanges.
#[derive(Debug)]
pub(super) struct KeepFileOrder;

impl PhysicalOptimizerRule for KeepFileOrder {
    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        Ok(in_order(&plan, config)?.unwrap_or(plan))
    }

    fn name(&self) -> &str {
        "spillring_keep_file_order"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// `None` if the plan is more than a chain of steps that each keep the order of one partition.
fn in_order(plan: &Plan, config: &ConfigOptions) -> Result<Option<Plan>> {
    let is_single = |plan: &Plan| plan.output_partitioning().partition_count() == 1;
    let is_exchange = plan.is::<CoalescePartitionsExec>()
        || plan.is::<RepartitionExec>()
            && matches!(plan.output_partitioning(), Partitioning::RoundRobinBatch(_));
    let keeps_order = plan.is::<FilterExec>()
        || plan.is::<ProjectionExec>()
        || plan.is::<UnnestExec>()
        || plan.is::<GlobalLimitExec>()
        || plan.is::<LocalLimitExec>()
        || plan.is::<DataSinkExec>()
        || plan.is::<AnalyzeExec>()
        || plan.is::<OutputRequirementExec>();
    let input = match plan.children()[..] {
        [] if is_single(plan) => return Ok(Some(Arc::clone(plan))),
        [] => return Ok(plan.repartitioned(1, config)?.filter(is_single)),
        [input] if is_exchange || keeps_order => in_order(input, config)?,
        _ => None,
    };
    let above = |input| match (is_exchange, plan.fetch()) {
        (true, None) => Ok(input),
        (true, fetch) => Ok(Arc::new(GlobalLimitExec::new(input, 0, fetch)) as Plan),
        (false, _) => replace_children_if_necessary(Arc::clone(plan), vec![input]),
    };
    input.map(above).transpose()
}
