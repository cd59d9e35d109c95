//! Keeps a projection that is applied twice from being applied once.
//!
//! DataFusion drops a projection whose expressions equal those of the projection below it. That is
//! wrong if they redefine a column that they read, as in `select x + 1 as x from (select x + 1 as x
//! ...)`. So each such expression gets an inner alias that no other has. It changes no name, and
//! DataFusion removes it when it merges the two projections.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::{Expr, LogicalPlan, Projection};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

const MARK: &str = "__redefined";

/// It must run directly before DataFusion's `optimize_projections`.
#[derive(Debug)]
pub(super) struct MarkRedefinedColumns;

impl OptimizerRule for MarkRedefinedColumns {
    fn name(&self) -> &str {
        "spillring_mark_redefined_columns"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::TopDown)
    }

    fn rewrite(
        &self,
        mut plan: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        let LogicalPlan::Projection(upper) = &mut plan else {
            return Ok(Transformed::no(plan));
        };
        let LogicalPlan::Projection(lower) = upper.input.as_ref() else {
            return Ok(Transformed::no(plan));
        };
        let unmarked = unmarked_redefinitions(lower);
        if unmarked.is_empty() {
            return Ok(Transformed::no(plan));
        }
        let mut lower = lower.clone();
        for index in unmarked {
            if let Expr::Alias(alias) = &mut lower.expr[index] {
                let value = std::mem::take(&mut *alias.expr);
                *alias.expr = value.alias(config.alias_generator().next(MARK));
            }
        }
        upper.input = Arc::new(LogicalPlan::Projection(lower));
        Ok(Transformed::yes(plan))
    }
}

/// The positions of the expressions that give a new value to a column which the projection reads.
fn unmarked_redefinitions(projection: &Projection) -> Vec<usize> {
    let read: HashSet<_> = projection.expr.iter().flat_map(Expr::column_refs).collect();
    let outputs = projection.expr.iter().zip(projection.schema.columns());
    let redefinitions = outputs.enumerate().filter(|(_, (expr, output))| {
        let Expr::Alias(alias) = expr else {
            return false;
        };
        match &*alias.expr {
            Expr::Alias(inner) if inner.name.starts_with(MARK) => false,
            Expr::Column(column) if column == output => false,
            _ => read.contains(output),
        }
    });
    redefinitions.map(|(index, _)| index).collect()
}
