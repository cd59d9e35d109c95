//! Plans `ASOF JOIN ... MATCH_CONDITION (...)`, which DataFusion's planner refuses.
//!
//! In the syntax tree it becomes two joins: a left join with the `ON` or `USING` clause, and a semi
//! join with a placeholder table, whose condition is the match condition. DataFusion resolves the
//! names in both. [`combine`] then makes them one join, in the form of [`crate::rewrite::asof`].

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::utils::{
    conjunction, find_valid_equijoin_key_pair, split_conjunction,
};
use datafusion::logical_expr::{Expr, Join, JoinType, LogicalPlan, Operator, lit};
use datafusion::sql::sqlparser::ast::{
    self, JoinConstraint, JoinOperator, Select, TableFactor, TableWithJoins,
};

use super::build;
use super::pass::Pass;
use crate::rewrite::asof;

/// The one column of the placeholder table.
const PLACEHOLDER: &str = "__match_condition";

pub(super) struct Split;

impl Pass for Split {
    fn leave_select(&mut self, select: &mut Select) -> Result<()> {
        select.from.iter_mut().try_for_each(split)
    }

    fn leave_table(&mut self, table: &mut TableFactor) -> Result<()> {
        match table {
            TableFactor::NestedJoin {
                table_with_joins, ..
            } => split(table_with_joins),
            _ => Ok(()),
        }
    }
}

fn split(from: &mut TableWithJoins) -> Result<()> {
    for mut join in std::mem::take(&mut from.joins) {
        let JoinOperator::AsOf {
            match_condition,
            constraint,
        } = join.join_operator
        else {
            from.joins.push(join);
            continue;
        };
        join.join_operator = JoinOperator::Left(match constraint {
            JoinConstraint::None => JoinConstraint::On(build::expr("true")?),
            given => given,
        });
        let placeholder = ast::Join {
            relation: TableFactor::Derived {
                lateral: false,
                subquery: build::query(&format!("SELECT 1 AS {PLACEHOLDER}"))?,
                alias: None,
                sample: None,
            },
            global: false,
            join_operator: JoinOperator::LeftSemi(JoinConstraint::On(match_condition)),
        };
        from.joins.extend([join, placeholder]);
    }
    Ok(())
}

/// Makes one as-of join of each pair of joins that [`Split`] wrote.
pub(super) fn combine(plan: LogicalPlan) -> Result<LogicalPlan> {
    let combined = plan.transform_up_with_subqueries(|plan| {
        if let LogicalPlan::Join(semi) = &plan
            && semi.join_type == JoinType::LeftSemi
            && (semi.right.schema()).has_column_with_unqualified_name(PLACEHOLDER)
            && let (LogicalPlan::Join(join), Some(condition)) = (&*semi.left, &semi.filter)
        {
            return as_of(join.clone(), condition).map(Transformed::yes);
        }
        Ok(Transformed::no(plan))
    });
    combined.data()
}

fn as_of(mut join: Join, condition: &Expr) -> Result<LogicalPlan> {
    use Operator::{Eq, Gt, GtEq, IsNotDistinctFrom, Lt, LtEq};
    let inputs = [&join.left, &join.right];
    if !compares(condition, &[Lt, LtEq, Gt, GtEq], inputs)? {
        return plan_err!(
            "MATCH_CONDITION must compare a value of one input with a value of the other \
             by <, <=, > or >=, and `{condition}` does not"
        );
    }
    for key in join.filter.iter().flat_map(split_conjunction) {
        if *key != lit(true) && !compares(key, &[Eq, IsNotDistinctFrom], inputs)? {
            return plan_err!(
                "the ON clause of an ASOF JOIN takes only equalities between its inputs, \
                 and `{key}` is not one: filter an input in a subquery, or the result with WHERE"
            );
        }
    }
    let nearest = asof::function().call(vec![condition.clone()]);
    join.filter = conjunction(join.filter.into_iter().chain([nearest]));
    Ok(LogicalPlan::Join(join))
}

/// Whether `condition` applies one of `operators` to a value of each input.
fn compares(
    condition: &Expr,
    operators: &[Operator],
    [left, right]: [&Arc<LogicalPlan>; 2],
) -> Result<bool> {
    let Expr::BinaryExpr(binary) = condition else {
        return Ok(false);
    };
    let (a, b) = (&binary.left, &binary.right);
    let operands = find_valid_equijoin_key_pair(a, b, left.schema(), right.schema())?;
    Ok(operands.is_some() && operators.contains(&binary.op) && !condition.is_volatile())
}
