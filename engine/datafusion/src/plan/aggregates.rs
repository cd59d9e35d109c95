//! Replaces each of DataFusion's pairs of a partial and a final aggregate with our one operator.
//!
//! DataFusion's planner wants one input order for all the ordered calls of an aggregate: it refuses
//! calls that disagree, and reverses others. Ours sorts for each call by itself. So an ordered call
//! passes through that planner behind a stand-in that asks for no order.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, FieldRef, SchemaRef};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Result, internal_err};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, Expr, LogicalPlan, Signature,
};
use datafusion::physical_expr::aggregate::{AggregateExprBuilder, AggregateFunctionExpr};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::aggregates::{AggregateExec as HostAggregateExec, AggregateMode};
use datafusion::physical_plan::limit::{GlobalLimitExec, LocalLimitExec};
use datafusion::physical_plan::{ExecutionPlanProperties, replace_children_if_necessary};

use crate::exec::{AggregateExec, Grouping, Plan};

#[derive(Debug, PartialEq, Eq, Hash)]
struct StandIn(Arc<AggregateUDF>);

impl AggregateUDFImpl for StandIn {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn coerce_types(&self, arguments: &[DataType]) -> Result<Vec<DataType>> {
        self.0.coerce_types(arguments)
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        self.0.return_type(arguments)
    }

    fn return_field(&self, arguments: &[FieldRef]) -> Result<FieldRef> {
        self.0.return_field(arguments)
    }

    fn is_nullable(&self) -> bool {
        self.0.is_nullable()
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Beneficial
    }

    fn accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        internal_err!("the stand-in for {} was left in a plan", self.name())
    }
}

/// Wraps every ordered aggregate call of an optimised plan.
pub(super) fn hide_orders(plan: LogicalPlan) -> Result<LogicalPlan> {
    let wrap = |expression| match expression {
        Expr::AggregateFunction(mut call) if !call.params.order_by.is_empty() => {
            call.func = Arc::new(StandIn(call.func).into());
            Ok(Transformed::yes(Expr::AggregateFunction(call)))
        }
        other => Ok(Transformed::no(other)),
    };
    let rewrite = |plan| match plan {
        LogicalPlan::Aggregate(_) => plan.map_expressions(|call| {
            let name = call.name_for_alias()?;
            let wrapped = call.transform_up(wrap)?;
            match wrapped.transformed {
                true => Ok(wrapped.update_data(|call| call.unalias().alias(name))),
                false => Ok(wrapped),
            }
        }),
        other => Ok(Transformed::no(other)),
    };
    plan.transform_up_with_subqueries(rewrite).data()
}

/// The call that `call` stands for, over rows of `input`.
fn revealed(
    call: &Arc<AggregateFunctionExpr>,
    input: SchemaRef,
) -> Result<Arc<AggregateFunctionExpr>> {
    let Some(StandIn(function)) = call.fun().inner().downcast_ref() else {
        return Ok(call.clone());
    };
    let call = AggregateExprBuilder::new(function.clone(), call.expressions())
        .schema(input)
        .alias(call.name())
        .order_by(call.order_bys().to_vec())
        .with_distinct(call.is_distinct())
        .with_ignore_nulls(call.ignore_nulls());
    call.build().map(Arc::new)
}

#[derive(Debug)]
pub(super) struct PlanAggregates;

impl PhysicalOptimizerRule for PlanAggregates {
    fn name(&self) -> &str {
        "SpillringAggregates"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        let rewrite = |plan: Plan| {
            let replaced = replace(&plan, config.execution.target_partitions)?;
            Ok(
                match replaced.map_or_else(|| limited(&plan), |ours| Ok(Some(ours)))? {
                    Some(ours) => Transformed::yes(ours),
                    None => Transformed::no(plan),
                },
            )
        };
        plan.transform_up(rewrite).data()
    }
}

fn replace(plan: &Plan, threads: usize) -> Result<Option<Plan>> {
    let Some(partial) = (plan.downcast_ref::<HostAggregateExec>())
        .filter(|last| {
            matches!(
                last.mode(),
                AggregateMode::Final | AggregateMode::FinalPartitioned
            )
        })
        .and_then(|last| last.input().downcast_ref::<HostAggregateExec>())
        .filter(|first| *first.mode() == AggregateMode::Partial)
    else {
        return Ok(None);
    };
    let (input, keys) = (partial.input(), partial.group_expr());
    let estimator = HostAggregateExec::try_new(
        AggregateMode::Single,
        keys.clone(),
        partial.aggr_expr().to_vec(),
        partial.filter_expr().to_vec(),
        input.clone(),
        partial.input_schema(),
    )?;
    let calls = partial.aggr_expr().iter().zip(partial.filter_expr());
    let calls = calls.map(|(call, filter)| Ok((revealed(call, input.schema())?, filter.clone())));
    let grouping = Grouping {
        keys: keys.clone(),
        calls: calls.collect::<Result<_>>()?,
    };
    let ours = AggregateExec::try_new(input.clone(), grouping, Arc::new(estimator), threads)?;
    // DataFusion can also stream an endless input that is ordered by only some of the keys.
    let is_endless = input.boundedness().is_unbounded() && !ours.streams();
    let is_ordered = partial
        .aggr_expr()
        .iter()
        .any(|call| !call.order_bys().is_empty());
    Ok((!is_endless || is_ordered).then(|| Arc::new(ours) as Plan))
}

/// Tells an aggregate of the `LIMIT` right above it.
fn limited(plan: &Plan) -> Result<Option<Plan>> {
    let global = plan.downcast_ref::<GlobalLimitExec>();
    if global.is_none() && !plan.is::<LocalLimitExec>() {
        return Ok(None);
    }
    let aggregate = plan.children()[0].downcast_ref::<AggregateExec>();
    let Some((aggregate, fetch)) = aggregate.zip(plan.fetch()) else {
        return Ok(None);
    };
    let groups = fetch.saturating_add(global.map_or(0, GlobalLimitExec::skip));
    let aggregate = Arc::new(aggregate.with_limit(groups));
    replace_children_if_necessary(plan.clone(), vec![aggregate]).map(Some)
}
