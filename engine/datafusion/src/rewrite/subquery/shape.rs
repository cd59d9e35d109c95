//! Tells which correlated subqueries are simple.
//!
//! In a simple subquery, the outer columns are only in filters that can move to its top, and so into
//! a join's condition. Moving one past a window, a limit or an aggregate would change the result.

use datafusion::common::{Column, DFSchema};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{
    Distinct, Expr, FetchType, JoinType, LogicalPlan, Operator, SkipType,
};

pub(super) fn outer_columns(plan: &LogicalPlan) -> Vec<Column> {
    let references = plan.all_out_ref_exprs().into_iter();
    let columns = references.filter_map(|reference| match reference {
        Expr::OuterReferenceColumn(_, column) => Some(column),
        _ => None,
    });
    columns.collect()
}

pub(super) fn is_correlated(plan: &LogicalPlan) -> bool {
    !plan.all_out_ref_exprs().is_empty()
}

/// Whether `subquery` is simple, and refers to no query but the one whose columns are `outer`.
pub(super) fn is_simple(subquery: &LogicalPlan, outer: &DFSchema) -> bool {
    refers_only_to(subquery, outer) && filters_can_rise(subquery, Aggregates::Forbidden)
}

/// Like [`is_simple`], but equalities may pass one aggregate, whose keys they then become.
pub(super) fn is_simple_aggregate(subquery: &LogicalPlan, outer: &DFSchema) -> bool {
    refers_only_to(subquery, outer) && filters_can_rise(subquery, Aggregates::OneAllowed)
}

/// The part of an `EXISTS` subquery that decides whether it has a row.
pub(super) fn without_limit(subquery: &LogicalPlan) -> &LogicalPlan {
    match subquery {
        LogicalPlan::Limit(limit)
            if matches!(limit.get_skip_type(), Ok(SkipType::Literal(0)))
                && matches!(limit.get_fetch_type(), Ok(FetchType::Literal(Some(1..)))) =>
        {
            &limit.input
        }
        other => other,
    }
}

fn refers_only_to(subquery: &LogicalPlan, outer: &DFSchema) -> bool {
    let columns = outer_columns(subquery);
    columns.iter().all(|column| outer.has_column(column))
}

#[derive(Clone, Copy, PartialEq)]
enum Aggregates {
    Forbidden,
    OneAllowed,
    OnePassed,
}

fn filters_can_rise(plan: &LogicalPlan, aggregates: Aggregates) -> bool {
    match plan {
        _ if !is_correlated(plan) => true,
        LogicalPlan::Filter(filter) => {
            let mut conjuncts = split_conjunction(&filter.predicate).into_iter();
            (aggregates != Aggregates::OnePassed
                || conjuncts.all(|conjunct| !conjunct.contains_outer() || is_key(conjunct)))
                && filters_can_rise(&filter.input, aggregates)
        }
        _ if plan.contains_outer_reference() => false,
        LogicalPlan::Projection(projection) => filters_can_rise(&projection.input, aggregates),
        LogicalPlan::SubqueryAlias(alias) => filters_can_rise(&alias.input, aggregates),
        LogicalPlan::Distinct(Distinct::All(input)) if aggregates == Aggregates::Forbidden => {
            filters_can_rise(input, aggregates)
        }
        LogicalPlan::Aggregate(aggregate) if aggregates == Aggregates::OneAllowed => {
            filters_can_rise(&aggregate.input, Aggregates::OnePassed)
        }
        LogicalPlan::Join(join) => {
            use JoinType::*;
            matches!(
                join.join_type,
                Inner | Left | LeftSemi | LeftAnti | LeftMark
            ) && !is_correlated(&join.right)
                && filters_can_rise(&join.left, aggregates)
        }
        _ => false,
    }
}

/// Whether `conjunct` equates one column of the subquery with a value of the outer query.
fn is_key(conjunct: &Expr) -> bool {
    let equates =
        |inner: &Expr, outer: &Expr| inner.try_as_col().is_some() && !outer.any_column_refs();
    matches!(conjunct, Expr::BinaryExpr(binary) if binary.op == Operator::Eq
        && (equates(&binary.left, &binary.right) || equates(&binary.right, &binary.left)))
}
