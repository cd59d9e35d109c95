//! Tells apart the columns of a select list that hold subqueries.
//!
//! DataFusion names every `EXISTS` alike, and every `IN`, and then refuses the repeated name.

use datafusion::common::{DataFusionError, Result};
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{Expr, Ident, Select, SelectItem};

use super::pass::{self, EachExpr, Pass};

/// If `error` is about a repeated name, names such columns after their SQL. Says whether planning is
/// worth another try.
pub(super) fn correct(statement: &mut Statement, error: &DataFusionError) -> Result<bool> {
    let mut pass = NameSubqueries { has_changed: false };
    if error.message().contains("require unique expression names") {
        pass::run(statement, &mut pass)?;
    }
    Ok(pass.has_changed)
}

struct NameSubqueries {
    has_changed: bool,
}

impl Pass for NameSubqueries {
    fn leave_select(&mut self, select: &mut Select) -> Result<()> {
        for item in &mut select.projection {
            if let SelectItem::UnnamedExpr(expr) = item
                && has_subquery(expr)?
            {
                let (alias, expr) = (Ident::with_quote('"', expr.to_string()), expr.clone());
                *item = SelectItem::ExprWithAlias { expr, alias };
                self.has_changed = true;
            }
        }
        Ok(())
    }
}

fn has_subquery(expr: &mut Expr) -> Result<bool> {
    let mut is_found = false;
    let mut find = EachExpr(|expr: &mut Expr| {
        is_found |= matches!(
            expr,
            Expr::Exists { .. } | Expr::InSubquery { .. } | Expr::Subquery(_)
        );
        Ok(())
    });
    pass::run_on(expr, &mut find)?;
    Ok(is_found)
}
