//! Refuses logical plans that would take too long to optimise.
//!
//! A plan holds a copy of a view for each use, so views that read views can grow exponentially. So
//! can a filter, because pushing it down replaces each column with the expression that computes it.

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result, plan_err};
use datafusion::logical_expr::{Expr, LogicalPlan};

/// The longest chain of queries that read one another, through subqueries, `WITH` or views.
pub(crate) const QUERY_DEPTH: usize = 256;

/// A query is seldom more than two projections: its select list and its column aliases.
const PROJECTION_DEPTH: usize = 3 * QUERY_DEPTH;

const OPERATORS: usize = 20_000;

/// The most terms that a filter may gain on its way down.
const FILTER_GROWTH: u64 = 30_000;

pub(crate) fn check_size(plan: &LogicalPlan) -> Result<()> {
    let (mut operators, mut has_filter) = (0, false);
    let mut pending = vec![(plan, 0)];
    while let Some((node, mut depth)) = pending.pop() {
        depth += usize::from(matches!(node, LogicalPlan::Projection(_)));
        has_filter |= matches!(node, LogicalPlan::Filter(_));
        operators += 1;
        node.apply_subqueries(|subquery| {
            subquery.apply_with_subqueries(|_| {
                operators += 1;
                check_operators(operators).map(|()| TreeNodeRecursion::Continue)
            })
        })?;
        check_operators(operators)?;
        if depth > PROJECTION_DEPTH {
            return plan_err!(
                "the statement and its views pass the limit of {QUERY_DEPTH} queries that read one \
                 another: store a step with CREATE TABLE"
            );
        }
        pending.extend(node.inputs().into_iter().map(|input| (input, depth)));
    }
    if has_filter {
        check_filters(plan)
    } else {
        Ok(())
    }
}

fn check_operators(operators: usize) -> Result<()> {
    if operators > OPERATORS {
        return plan_err!(
            "with its views and subqueries written out, the statement passes the limit of \
             {OPERATORS} operators: store a step with CREATE TABLE"
        );
    }
    Ok(())
}

/// Computes, from the leaves up, how many terms each column has when written in table columns.
fn check_filters(plan: &LogicalPlan) -> Result<()> {
    let mut nodes = Vec::new();
    plan.apply(|node| {
        nodes.push(node);
        Ok(TreeNodeRecursion::Continue)
    })?;
    let mut outputs: Vec<Vec<u64>> = Vec::new();
    for node in nodes.into_iter().rev() {
        let inputs = outputs.split_off(outputs.len().saturating_sub(node.inputs().len()));
        let mut terms: Vec<u64> = inputs.into_iter().rev().flatten().collect();
        match node {
            LogicalPlan::Projection(projection) => {
                let count = |expr| count_terms(expr, projection.input.schema(), &terms);
                terms = projection.expr.iter().map(count).collect();
            }
            LogicalPlan::Filter(filter) => {
                let count = |terms| count_terms(&filter.predicate, filter.input.schema(), terms);
                if count(&terms) - count(&[]) > FILTER_GROWTH {
                    return plan_err!(
                        "a filter passes the limit of {FILTER_GROWTH} terms when its columns are \
                         written out: store a step with CREATE TABLE"
                    );
                }
            }
            // A filter stops at these.
            LogicalPlan::Limit(_) => terms.clear(),
            _ => {}
        }
        terms.resize(node.schema().fields().len(), 1);
        outputs.push(terms);
    }
    Ok(())
}

fn count_terms(expr: &Expr, schema: &DFSchema, column_terms: &[u64]) -> u64 {
    let mut terms = 0u64;
    let _ = expr.apply(|expr| {
        terms = terms.saturating_add(match expr {
            Expr::Column(column) => {
                let index = schema.maybe_index_of_column(column);
                index.and_then(|i| column_terms.get(i)).map_or(1, |n| *n)
            }
            Expr::Alias(_) => 0,
            _ => 1,
        });
        Ok(TreeNodeRecursion::Continue)
    });
    terms
}
