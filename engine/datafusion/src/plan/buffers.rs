//! The last physical rule: bounds whatever else could hold rows, and puts admission at the root.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::config::ConfigOptions;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::limit::LocalLimitExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::recursive_query::RecursiveQueryExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::{
    ExecutionPlan, ExecutionPlanProperties, Partitioning, replace_children_if_necessary,
};

use crate::exec::{
    self, AdmitExec, Expression, JoinExec, Plan, RecursiveExec, SIDES, SliceExec, UnionExec,
    UnnestExec,
};

#[derive(Debug)]
pub(super) struct BoundBuffers;

impl PhysicalOptimizerRule for BoundBuffers {
    fn name(&self) -> &str {
        "SpillringBuffers"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        let plan = plan.transform_up(|plan| {
            let plan = with_sliced_input(plan)?;
            Ok(Transformed::yes(replacement(&plan)?.unwrap_or(plan)))
        });
        Ok(Arc::new(AdmitExec::new(plan?.data)))
    }
}

fn replacement(plan: &Plan) -> Result<Option<Plan>> {
    if let Some(filter) = plan.downcast_ref::<FilterExec>() {
        // A filter gathers this many rows, however wide they are. With one, it passes batches on.
        return Ok(Some(Arc::new(filter.with_batch_size(1)?)));
    }
    if let Some(recursion) = plan.downcast_ref::<RecursiveQueryExec>() {
        return Ok(Some(Arc::new(RecursiveExec::replacing(recursion))));
    }
    if let Some(exchange) = plan.downcast_ref::<RepartitionExec>() {
        return Ok(without_exchange(exchange));
    }
    if let Some(merge) = plan.downcast_ref::<SortPreservingMergeExec>()
        && merge.input().output_partitioning().partition_count() == 1
    {
        let input = merge.input().clone();
        return Ok(Some(match merge.fetch() {
            Some(rows) => Arc::new(LocalLimitExec::new(input, rows)),
            None => input,
        }));
    }
    let unnest = plan.downcast_ref().and_then(UnnestExec::replacing);
    Ok(unnest.map(|unnest| Arc::new(unnest) as Plan))
}

/// A round-robin exchange only spreads work. A hash exchange is left only below a user's operator.
fn without_exchange(exchange: &RepartitionExec) -> Option<Plan> {
    let &Partitioning::RoundRobinBatch(partitions) = exchange.partitioning() else {
        return None;
    };
    let input = exchange.input().clone();
    let is_spread = input.output_partitioning().partition_count() > 1;
    let keeps_order = exchange.properties().output_ordering().is_some();
    if is_spread || keeps_order || input.boundedness().is_unbounded() {
        return Some(input);
    }
    let schema = input.schema();
    Some(Arc::new(UnionExec::new(vec![input], schema, partitions)))
}

fn with_sliced_input(plan: Plan) -> Result<Plan> {
    if let Some(join) = plan.downcast_ref::<JoinExec>() {
        let condition = &join.spec().condition;
        let inputs = SIDES.map(|side| sliced(&join.inputs()[side], condition.operands(side)));
        return replace_children_if_necessary(plan, inputs.into());
    }
    let evaluates = plan.is::<ProjectionExec>() || plan.is::<FilterExec>() || exec::is_ours(&plan);
    let ([input], true) = (&plan.children()[..], evaluates) else {
        return Ok(plan);
    };
    let mut expressions = Vec::new();
    plan.apply_expressions(&mut |expression| {
        expressions.push(expression.clone());
        Ok(TreeNodeRecursion::Continue)
    })?;
    let input = sliced(input, expressions);
    replace_children_if_necessary(plan, vec![input])
}

fn sliced(input: &Plan, expressions: Vec<Expression>) -> Plan {
    match exec::can_grow(&expressions, &input.schema()) {
        true => Arc::new(SliceExec::new(input.clone(), expressions.into())),
        false => input.clone(),
    }
}
