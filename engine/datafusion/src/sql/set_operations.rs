//! Makes `EXCEPT ALL` and `INTERSECT ALL` count duplicates.
//!
//! DataFusion plans them as an anti join and a semi join, so one row on the right answers for all of
//! its copies on the left. Here each side numbers its copies of each row, and the number becomes one
//! more key of the join.
//!
//! This must see the plan before it is optimised, when no other join makes NULLs equal.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::common::{NullEquality, Result};
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::{
    Expr, ExprFunctionExt, Join, JoinType, LogicalPlan, LogicalPlanBuilder, col,
};

const LEFT_COPY: &str = "__left_copy";
const RIGHT_COPY: &str = "__right_copy";

pub(super) fn count_duplicates(plan: LogicalPlan) -> Result<LogicalPlan> {
    let rewritten = plan.transform_up_with_subqueries(|plan| match plan {
        LogicalPlan::Join(join) if keeps_duplicates(&join) => rewrite(join).map(Transformed::yes),
        other => Ok(Transformed::no(other)),
    });
    rewritten.data()
}

/// A view's join has been rewritten already.
fn keeps_duplicates(join: &Join) -> bool {
    matches!(join.join_type, JoinType::LeftSemi | JoinType::LeftAnti)
        && join.null_equality == NullEquality::NullEqualsNull
        && join.filter.is_none()
        && join.on.len() == join.left.schema().fields().len()
        && !matches!(*join.left, LogicalPlan::Distinct(_))
        && !join.schema.has_column_with_unqualified_name(LEFT_COPY)
}

fn rewrite(mut join: Join) -> Result<LogicalPlan> {
    let columns = join.schema.columns();
    join.left = number_copies(join.left, LEFT_COPY)?;
    join.right = number_copies(join.right, RIGHT_COPY)?;
    join.on.push((col(LEFT_COPY), col(RIGHT_COPY)));
    LogicalPlanBuilder::from(LogicalPlan::Join(join).recompute_schema()?)
        .project(columns.into_iter().map(Expr::Column))?
        .build()
}

fn number_copies(rows: Arc<LogicalPlan>, name: &str) -> Result<Arc<LogicalPlan>> {
    let columns = rows.schema().columns().into_iter().map(Expr::Column);
    let number = row_number().partition_by(columns.collect()).build()?;
    let numbered = LogicalPlanBuilder::from(rows).window([number.alias(name)])?;
    numbered.build().map(Arc::new)
}
