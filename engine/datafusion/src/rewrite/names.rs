//! Rewrites a node's expressions without changing the names of its columns.

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Expr, LogicalPlan};

/// Applies `rewrite` to each expression of `node`, and keeps the names of the node's columns.
pub(super) fn map_keeping_names(
    node: LogicalPlan,
    mut rewrite: impl FnMut(Expr) -> Result<Transformed<Expr>>,
) -> Result<Transformed<LogicalPlan>> {
    if matches!(node, LogicalPlan::Sort(_) | LogicalPlan::Values(_)) {
        return node.map_expressions(rewrite);
    }
    let names = NamePreserver::new(&node);
    let mut rewrite = |expr: Expr| {
        let name = names.save(&expr);
        Ok(rewrite(expr)?.update_data(|expr| name.restore(expr)))
    };
    node.map_expressions(|expr| match expr {
        Expr::GroupingSet(_) => expr.map_children(&mut rewrite),
        _ => rewrite(expr),
    })
}
