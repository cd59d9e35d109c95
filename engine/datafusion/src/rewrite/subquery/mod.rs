//! Turns into joins the subqueries that DataFusion would answer wrongly or refuse.
//!
//! DataFusion is right about `EXISTS` and `IN` in a filter, and about a scalar aggregate, if their
//! correlation is [simple](shape). Those are left to it. Each of the others is [decorrelated](decorrelate)
//! and joined to the input of its node. [`membership`] adds the NULL rules of `IN`, `ANY` and `ALL`.

mod decorrelate;
mod joins;
mod lateral_unnest;
mod membership;
mod shape;

use std::sync::Arc;

use datafusion::common::alias::AliasGenerator;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{
    Distinct, Expr, Filter, Join, JoinType, LogicalPlan, LogicalPlanBuilder, Operator, Subquery,
};
use datafusion::optimizer::AnalyzerRule;

use self::decorrelate::decorrelate;
use self::joins::Joins;
use self::membership::Membership;
use super::names::map_keeping_names;
use super::size::check_size;

#[derive(Debug)]
pub(super) struct PlanSubqueries;

impl AnalyzerRule for PlanSubqueries {
    fn name(&self) -> &str {
        "spillring_subqueries"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let names = AliasGenerator::new();
        let rewritten = plan.transform_up_with_subqueries(|node| {
            let rewritten = match node {
                LogicalPlan::Filter(filter) => rewrite_filter(filter, &names)?,
                LogicalPlan::Join(join) if let Some(plan) = rewrite_lateral(&join, &names)? => {
                    Transformed::yes(plan)
                }
                LogicalPlan::Projection(_)
                | LogicalPlan::Aggregate(_)
                | LogicalPlan::Window(_)
                | LogicalPlan::Sort(_)
                | LogicalPlan::Distinct(Distinct::On(_))
                | LogicalPlan::Join(_) => rewrite_values(node, &names)?,
                _ => Transformed::no(node),
            };
            if rewritten.transformed {
                check_size(&rewritten.data)?;
            }
            Ok(rewritten)
        });
        rewritten.data()
    }
}

fn rewrite_filter(filter: Filter, names: &AliasGenerator) -> Result<Transformed<LogicalPlan>> {
    let schema = filter.input.schema().clone();
    if is_left_to_datafusion(&filter.predicate, &schema)? {
        return Ok(Transformed::no(LogicalPlan::Filter(filter)));
    }
    let (mut first, mut ours) = (Vec::new(), Vec::new());
    for conjunct in split_conjunction_owned(filter.predicate) {
        match is_left_to_datafusion(&conjunct, &schema)? {
            true => first.push(conjunct),
            false => ours.push(conjunct),
        }
    }
    let mut joins = Joins::new(filtered(Arc::unwrap_or_clone(filter.input), first)?, names);
    let mut last = Vec::new();
    for conjunct in ours {
        match Membership::of(&conjunct) {
            Some(test) if !test.needles.iter().any(has_subquery) => {
                last.extend(test.filter(&mut joins)?)
            }
            _ => last.push(
                conjunct
                    .transform_up(|expr| evaluate(expr, &mut joins))?
                    .data,
            ),
        }
    }
    with_columns(filtered(joins.into_plan(), last)?, &schema).map(Transformed::yes)
}

/// DataFusion gives FALSE for an `IN` that is NULL, which matters except under `AND` and `OR`.
fn is_left_to_datafusion(predicate: &Expr, outer: &DFSchema) -> Result<bool> {
    let mut is_right = true;
    let mut pending = vec![predicate];
    while is_right && let Some(expr) = pending.pop() {
        match expr {
            Expr::BinaryExpr(binary) if matches!(binary.op, Operator::And | Operator::Or) => {
                pending.extend([&*binary.left, &*binary.right])
            }
            Expr::InSubquery(test) if !test.negated => {
                is_right = Membership::of(expr).is_some_and(|test| test.needles.len() == 1)
                    && !has_subquery(&test.expr)
                    && !test.expr.contains_outer()
                    && shape::is_simple(&test.subquery.subquery, outer)
            }
            _ => {
                is_right = !expr.exists(|expr| {
                    Ok(match expr {
                        Expr::InSubquery(_) | Expr::SetComparison(_) => true,
                        Expr::Exists(test) => {
                            !shape::is_simple(shape::without_limit(&test.subquery.subquery), outer)
                        }
                        Expr::ScalarSubquery(scalar) => is_hard_scalar(scalar, outer),
                        _ => false,
                    })
                })?
            }
        }
    }
    Ok(is_right)
}

/// DataFusion refuses a correlated subquery that may give several rows, and says why.
fn is_hard_scalar(scalar: &Subquery, outer: &DFSchema) -> bool {
    is_correlated_scalar(scalar) && !shape::is_simple_aggregate(&scalar.subquery, outer)
}

fn is_correlated_scalar(scalar: &Subquery) -> bool {
    shape::is_correlated(&scalar.subquery) && scalar.subquery.max_rows().is_some_and(|n| n <= 1)
}

fn has_subquery(expr: &Expr) -> bool {
    let is_subquery = |expr: &Expr| match expr {
        Expr::ScalarSubquery(scalar) => Ok(shape::is_correlated(&scalar.subquery)),
        _ => Ok(is_test(expr)),
    };
    expr.exists(is_subquery).unwrap_or(true)
}

fn is_test(expr: &Expr) -> bool {
    matches!(
        expr,
        Expr::InSubquery(_) | Expr::SetComparison(_) | Expr::Exists(_)
    )
}

/// Replaces a subquery with an expression of the columns that it adds to `joins`.
fn evaluate(expr: Expr, joins: &mut Joins) -> Result<Transformed<Expr>> {
    match &expr {
        Expr::ScalarSubquery(scalar) if is_correlated_scalar(scalar) => {
            let mut subquery = joins.decorrelate(&scalar.subquery)?;
            joins.join(subquery.rows, JoinType::Left, subquery.conditions)?;
            Ok(Transformed::yes(joins.resolve(subquery.values.remove(0))?))
        }
        _ if is_test(&expr)
            && let Some(test) = Membership::of(&expr) =>
        {
            test.value(joins).map(Transformed::yes)
        }
        _ => Ok(Transformed::no(expr)),
    }
}

/// Evaluates each subquery of `node` on the input that has its outer columns.
fn rewrite_values(node: LogicalPlan, names: &AliasGenerator) -> Result<Transformed<LogicalPlan>> {
    let is_projection = matches!(node, LogicalPlan::Projection(_));
    let is_ours = |expr: &Expr, input: &DFSchema| match expr {
        Expr::ScalarSubquery(scalar) if is_projection => is_hard_scalar(scalar, input),
        Expr::ScalarSubquery(scalar) => is_correlated_scalar(scalar),
        _ => is_test(expr),
    };
    let found = node.apply_expressions(|expr| {
        Ok(match has_subquery(expr) {
            true => TreeNodeRecursion::Stop,
            false => TreeNodeRecursion::Continue,
        })
    })?;
    if found != TreeNodeRecursion::Stop {
        return Ok(Transformed::no(node));
    }
    let schema = node.schema().clone();
    let inputs = node.inputs().into_iter().cloned();
    let mut inputs: Vec<_> = inputs.map(|input| Joins::new(input, names)).collect();
    let is_join = inputs.len() > 1;
    let node = map_keeping_names(node, |expr| {
        expr.transform_up(|expr| {
            let mut inputs = inputs.iter_mut();
            let input = inputs.find(|input| {
                is_ours(&expr, input.schema()) && (!is_join || reads_only(&expr, input.schema()))
            });
            match input {
                Some(input) => evaluate(expr, input),
                None => Ok(Transformed::no(expr)),
            }
        })
    })?;
    if !node.transformed {
        return Ok(node);
    }
    let mut inputs = inputs.into_iter().map(Joins::into_plan);
    let node = node.data;
    let node = node.map_children(|old| Ok(Transformed::yes(inputs.next().unwrap_or(old))))?;
    with_columns(node.data.recompute_schema()?, &schema).map(Transformed::yes)
}

fn reads_only(expr: &Expr, schema: &DFSchema) -> bool {
    let subquery = match expr {
        Expr::ScalarSubquery(subquery) => subquery,
        Expr::InSubquery(test) => &test.subquery,
        Expr::SetComparison(test) => &test.subquery,
        Expr::Exists(test) => &test.subquery,
        _ => return false,
    };
    let outer = shape::outer_columns(&subquery.subquery);
    (expr.column_refs().into_iter().chain(&outer)).all(|column| schema.has_column(column))
}

fn rewrite_lateral(join: &Join, names: &AliasGenerator) -> Result<Option<LogicalPlan>> {
    if let Some(plan) = lateral_unnest::without_join(join, names)? {
        return Ok(Some(plan));
    }
    let right = match join.right.as_ref() {
        LogicalPlan::SubqueryAlias(alias) => alias.input.as_ref(),
        other => other,
    };
    let LogicalPlan::Subquery(Subquery { subquery, .. }) = right else {
        return Ok(None);
    };
    if !matches!(join.join_type, JoinType::Inner | JoinType::Left)
        || shape::is_simple_aggregate(subquery, join.left.schema())
    {
        return Ok(None);
    }
    let subquery = decorrelate(subquery, &join.left, names)?;
    let named = subquery.values.into_iter().zip(join.right.schema().iter());
    let named =
        named.map(|(value, (table, field))| value.alias_qualified(table.cloned(), field.name()));
    let right = LogicalPlanBuilder::from(subquery.rows).project(named.chain(subquery.keys))?;
    let equalities = join.on.iter().map(|(a, b)| a.clone().eq(b.clone()));
    let on = subquery
        .conditions
        .into_iter()
        .chain(equalities)
        .chain(join.filter.clone());
    let joined =
        LogicalPlanBuilder::from(join.left.clone()).join_on(right.build()?, join.join_type, on)?;
    with_columns(joined.build()?, &join.schema).map(Some)
}

fn filtered(input: LogicalPlan, conjuncts: Vec<Expr>) -> Result<LogicalPlan> {
    match conjunction(conjuncts) {
        Some(predicate) => Filter::try_new(predicate, Arc::new(input)).map(LogicalPlan::Filter),
        None => Ok(input),
    }
}

/// `plan` without the columns that the joins have added to `schema`.
fn with_columns(plan: LogicalPlan, schema: &DFSchema) -> Result<LogicalPlan> {
    if plan.schema().fields().len() == schema.fields().len() {
        return Ok(plan);
    }
    let columns = schema.columns().into_iter().map(Expr::Column);
    LogicalPlanBuilder::from(plan).project(columns)?.build()
}
