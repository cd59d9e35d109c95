//! Puts every join of bounded inputs on spillring's operator.
//!
//! The rule walks the plan from the leaves up, with an [`estimate`] of each operator's output.
//! Adjacent inner joins are taken apart and put together again in a better [`order`]. Each join's
//! [`condition`] decides between hashing, sorting and a nested loop, and the estimates choose its
//! build side. A later rule connects joins to scans by [`runtime_filters`].

mod band;
mod condition;
mod estimate;
mod order;
mod runtime_filters;
mod selectivity;
mod single;
mod stock;

use datafusion::common::Result;
use datafusion::common::tree_node::TreeNode;
use datafusion::config::ConfigOptions;
use datafusion::physical_expr::expressions::{CastExpr, Column};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::replace_children_if_necessary;
use spillring_operators::join::{JoinColumn, Side};

use crate::exec::{Expression, Plan};
use condition::substitute;
use estimate::Estimate;
use order::JoinGraph;
pub(crate) use runtime_filters::PlanRuntimeFilters;
use single::Estimated;
use stock::StockJoin;

/// Runs before any rule that relies on the order or the partitioning of DataFusion's joins.
#[derive(Debug)]
pub(crate) struct PlanJoins;

impl PhysicalOptimizerRule for PlanJoins {
    fn name(&self) -> &str {
        "SpillringJoins"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        match plan.exists(|node| Ok(StockJoin::of(node)?.is_some()))? {
            true => Ok(rewrite(&plan, config)?.plan),
            false => Ok(plan),
        }
    }
}

fn rewrite(plan: &Plan, config: &ConfigOptions) -> Result<Estimated> {
    let Some(join) = StockJoin::of(plan)? else {
        let children = plan
            .children()
            .into_iter()
            .map(|child| rewrite(child, config));
        let children = children.map(|child| child.map(|child| (child.plan, child.estimate)));
        let (children, estimates): (Vec<_>, Vec<_>) = children.collect::<Result<_>>()?;
        return Ok(Estimated {
            estimate: Estimate::of(plan, &estimates)?,
            plan: replace_children_if_necessary(plan.clone(), children)?,
        });
    };
    if join.can_move() && config.optimizer.join_reordering {
        let mut graph = JoinGraph::default();
        let output = flatten(plan, &mut graph, config)?;
        return graph.plan(&output, &plan.schema(), config);
    }
    let inputs = [
        rewrite(&join.inputs[0], config)?,
        rewrite(&join.inputs[1], config)?,
    ];
    single::plan(
        join.kind,
        inputs,
        join.conjuncts,
        join.columns,
        plan.schema(),
        config,
    )
}

/// Adds the inner joins at the top of `plan` to `graph`, and what they join as its relations.
/// Returns the plan's columns as expressions over the graph's.
fn flatten(plan: &Plan, graph: &mut JoinGraph, config: &ConfigOptions) -> Result<Vec<Expression>> {
    if !is_inner_join(plan)? {
        return Ok(graph.add_relation(rewrite(plan, config)?));
    }
    let mut below = Vec::new();
    for child in plan.children() {
        below.push(flatten(child, graph, config)?);
    }
    if let Some(join) = StockJoin::of(plan)? {
        let paired = below.concat();
        for conjunct in &join.conjuncts {
            graph.add_conjunct(substitute(conjunct, |at| paired[at].clone())?);
        }
        let source = |column: &JoinColumn| match *column {
            JoinColumn::Of(Side::Left, at) => Some(below[0][at].clone()),
            JoinColumn::Of(Side::Right, at) => Some(below[1][at].clone()),
            _ => None,
        };
        return Ok(join.columns.iter().filter_map(source).collect());
    }
    let projected = plan
        .downcast_ref::<ProjectionExec>()
        .into_iter()
        .flat_map(ProjectionExec::expr);
    projected
        .map(|column| substitute(&column.expr, |at| below[0][at].clone()))
        .collect()
}

/// Whether `plan` is an inner join that may be reordered, below projections that compute next to nothing.
fn is_inner_join(plan: &Plan) -> Result<bool> {
    fn is_plain(expression: &Expression) -> bool {
        let cast = expression.downcast_ref::<CastExpr>();
        cast.map_or(expression, CastExpr::expr).is::<Column>()
    }
    match plan.downcast_ref::<ProjectionExec>() {
        Some(projection)
            if projection
                .expr()
                .iter()
                .all(|column| is_plain(&column.expr)) =>
        {
            is_inner_join(projection.input())
        }
        _ => Ok(StockJoin::of(plan)?.is_some_and(|join| join.can_move())),
    }
}
