//! Moves a filter into the scan below it.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_expr::expressions::{Column, LambdaExpr};
use datafusion::physical_expr::{conjunction, split_conjunction};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::filter::{FilterExec, FilterExecBuilder};
use datafusion::physical_plan::projection::{EmbeddedProjection, ProjectionExec};
use datafusion::physical_plan::{ExecutionPlan, replace_children_if_necessary};

use super::exec::ParquetScanExec;
use super::predicate::is_infallible;
use crate::exec::{Expression, Plan, can_grow};

/// Runs after joins have been ordered by the tables' own statistics, and before exchanges are placed.
#[derive(Debug)]
pub(super) struct PushFiltersIntoScans;

impl PhysicalOptimizerRule for PushFiltersIntoScans {
    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        plan.transform_up(|node| {
            let pushed = node.downcast_ref().map(push).transpose()?.flatten();
            Ok(pushed.map_or(Transformed::no(node), Transformed::yes))
        })
        .data()
    }

    fn name(&self) -> &str {
        "spillring_push_filters_into_scans"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// The scan with the conjuncts that it can take, below a filter of the others if there are any.
///
/// A projection stands between the two where DataFusion has taken a common subexpression or a
/// struct's member out of the filter. Conjuncts on the columns that it only passes on still move.
fn push(filter: &FilterExec) -> Result<Option<Plan>> {
    let projection = filter.input().downcast_ref::<ProjectionExec>();
    let source = projection.map_or(filter.input(), ProjectionExec::input);
    let scan = source.downcast_ref::<ParquetScanExec>();
    let Some(scan) = scan.filter(|_| filter.fetch().is_none()) else {
        return Ok(None);
    };
    let (mut pushed, mut kept) = (Vec::new(), Vec::new());
    for conjunct in split_conjunction(filter.predicate()) {
        // A function may be costly enough to need threads of its own. It must not overtake a conjunct
        // that guards it, and a lambda names its variables by their places among the columns.
        let can_move = is_infallible(conjunct)
            || scan.filters_in_parallel()
                && kept.is_empty()
                && !is_volatile(conjunct)
                && !can_grow(std::slice::from_ref(conjunct), &filter.input().schema())
                && !conjunct.exists(|part| Ok(part.is::<LambdaExpr>()))?;
        match can_move.then(|| below(projection, conjunct)).flatten() {
            Some(moved) => pushed.push(moved),
            None => kept.push(Arc::clone(conjunct)),
        }
    }
    if pushed.is_empty() {
        return Ok(None);
    }
    let Some(scan) = scan.with_filter(pushed)? else {
        return Ok(None);
    };
    let input: Plan = match projection {
        Some(_) => replace_children_if_necessary(filter.input().clone(), vec![Arc::new(scan)])?,
        None if kept.is_empty() => {
            let columns = filter.projection().as_deref().map(<[usize]>::to_vec);
            return Ok(Some(Arc::new(scan.with_projection(columns)?)));
        }
        None => Arc::new(scan),
    };
    let rest = FilterExecBuilder::from(filter).with_predicate(conjunction(kept));
    Ok(Some(Arc::new(rest.with_input(input).build()?)))
}

/// The conjunct over the input of `projection`, unless it reads a column that is computed there.
fn below(projection: Option<&ProjectionExec>, conjunct: &Expression) -> Option<Expression> {
    let Some(projection) = projection else {
        return Some(Arc::clone(conjunct));
    };
    let mut is_computed = false;
    let moved = Arc::clone(conjunct).transform_up(|part| {
        let Some(column) = part.downcast_ref::<Column>() else {
            return Ok(Transformed::no(part));
        };
        let source = &projection.expr()[column.index()].expr;
        is_computed |= !source.is::<Column>();
        Ok(Transformed::yes(Arc::clone(source)))
    });
    moved.data().ok().filter(|_| !is_computed)
}
