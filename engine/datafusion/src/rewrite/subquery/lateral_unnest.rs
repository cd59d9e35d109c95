//! Plans `FROM t, unnest(t.list)` without a join.
//!
//! DataFusion plans the right side as projections, filters and an `Unnest` over one empty row, with
//! references to `t`. Running those same steps over the rows of `t` gives the join's result in one
//! streaming pass.

use std::sync::Arc;

use datafusion::common::alias::AliasGenerator;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, DFSchema, NullHandling, Result};
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, Join, JoinType, LogicalPlan, LogicalPlanBuilder, ident, lit};

/// `None` if the join is not of this kind.
pub(super) fn without_join(join: &Join, names: &AliasGenerator) -> Result<Option<LogicalPlan>> {
    let Some(steps) = steps(&join.right) else {
        return Ok(None);
    };
    let equalities = join.on.iter().map(|(a, b)| a.clone().eq(b.clone()));
    let condition = conjunction(equalities.chain(join.filter.clone()));
    let condition = condition.filter(|condition| *condition != lit(true));
    let keeps_empty = match join.join_type {
        JoinType::Inner => false,
        JoinType::Left if condition.is_none() && only_unnests(&steps) => true,
        _ => return Ok(None),
    };

    // The left columns travel under names that no step can have.
    let left = join.left.schema();
    let carried = Vec::from_iter(left.iter().map(|_| names.next("__left")));
    let renamed = left.columns().into_iter().zip(&carried);
    let renamed = renamed.map(|(column, name)| Expr::Column(column).alias(name));
    let mut plan = LogicalPlanBuilder::from(Arc::clone(&join.left)).project(renamed)?;
    for step in steps {
        plan = match step {
            LogicalPlan::Projection(projection) => {
                let mut columns = Vec::from_iter(carried.iter().map(ident));
                for (value, name) in projection.expr.iter().zip(projection.schema.columns()) {
                    let value = bind(value.clone().unalias(), left, &carried)?;
                    columns.push(named(value, name));
                }
                plan.project(columns)?
            }
            LogicalPlan::Filter(filter) => {
                plan.filter(bind(filter.predicate.clone(), left, &carried)?)?
            }
            LogicalPlan::SubqueryAlias(alias) => plan.alias(alias.alias.clone())?,
            LogicalPlan::Unnest(unnest) => {
                let mut options = unnest.options.clone();
                if keeps_empty {
                    options.null_handling = NullHandling::PreserveAndExpandEmpty;
                }
                plan.unnest_columns_with_options(unnest.exec_columns.clone(), options)?
            }
            _ => plan,
        };
    }
    let columns = plan
        .schema()
        .columns()
        .into_iter()
        .zip(join.schema.columns());
    let columns = columns.map(|(column, name)| named(Expr::Column(column), name));
    let plan = plan.project(Vec::from_iter(columns))?;
    match condition {
        Some(condition) => plan.filter(condition)?.build().map(Some),
        None => plan.build().map(Some),
    }
}

/// DataFusion cannot push the extraction of a struct's field through a column that is its own alias.
fn named(value: Expr, name: Column) -> Expr {
    match value.try_as_col() == Some(&name) {
        true => value,
        false => value.alias_qualified(name.relation, name.name),
    }
}

/// The nodes of a lateral subquery that unnests values of one row, from the bottom up.
fn steps(mut node: &LogicalPlan) -> Option<Vec<&LogicalPlan>> {
    let mut steps = Vec::new();
    while !matches!(node, LogicalPlan::EmptyRelation(empty) if empty.produce_one_row) {
        steps.push(node);
        node = match node {
            LogicalPlan::Subquery(subquery) => &subquery.subquery,
            LogicalPlan::SubqueryAlias(alias) => &alias.input,
            LogicalPlan::Unnest(unnest) => &unnest.input,
            LogicalPlan::Projection(projection) if !projection.expr.iter().any(has_subquery) => {
                &projection.input
            }
            LogicalPlan::Filter(filter) if !has_subquery(&filter.predicate) => &filter.input,
            _ => return None,
        };
    }
    let is_lateral = steps.iter().any(|s| matches!(s, LogicalPlan::Subquery(_)));
    let unnests = steps.iter().any(|s| matches!(s, LogicalPlan::Unnest(_)));
    steps.reverse();
    (is_lateral && unnests).then_some(steps)
}

fn has_subquery(expr: &Expr) -> bool {
    let is_subquery = |expr: &Expr| {
        use Expr::{Exists, InSubquery, ScalarSubquery, SetComparison};
        Ok(matches!(
            expr,
            ScalarSubquery(_) | InSubquery(_) | SetComparison(_) | Exists(_)
        ))
    };
    expr.exists(is_subquery).unwrap_or(true)
}

/// Whether the steps drop no row, and their result is just the elements of lists. A row of NULLs for
/// an empty list is then what a left join gives.
fn only_unnests(steps: &[&LogicalPlan]) -> bool {
    let mut has_unnested = false;
    steps.iter().all(|step| match step {
        LogicalPlan::Filter(_) => false,
        LogicalPlan::Unnest(unnest) => {
            let lists = unnest.list_type_columns.iter();
            let is_flat = lists.filter(|(_, list)| list.depth == 1).count();
            !std::mem::replace(&mut has_unnested, true) && is_flat == unnest.schema.fields().len()
        }
        LogicalPlan::Projection(projection) if has_unnested => {
            let mut values = projection.expr.iter();
            values.all(|value| value.clone().unalias().try_as_col().is_some())
        }
        _ => true,
    })
}

/// Replaces references to the columns of `left` with the columns that carry them.
fn bind(expr: Expr, left: &DFSchema, carried: &[String]) -> Result<Expr> {
    let bound = expr.transform_up(|expr| match &expr {
        Expr::OuterReferenceColumn(_, column)
            if let Some(index) = left.maybe_index_of_column(column) =>
        {
            Ok(Transformed::yes(ident(&carried[index])))
        }
        _ => Ok(Transformed::no(expr)),
    });
    bound.data()
}
