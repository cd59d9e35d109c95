//! Gives `unnest` in `FROM` PostgreSQL's column names, and its `WITH ORDINALITY`.
//!
//! In `FROM t, unnest(t.list) AS x` the column is named `x`, and without an alias it is named `unnest`.

use datafusion::common::Result;
use datafusion::sql::sqlparser::ast::{Expr, Ident, TableAlias, TableAliasColumnDef, TableFactor};

use super::build;
use super::pass::{self, EachExpr, Pass};

pub(super) struct NameColumns;

impl Pass for NameColumns {
    fn leave_table(&mut self, table: &mut TableFactor) -> Result<()> {
        let TableFactor::UNNEST {
            alias,
            array_exprs: lists,
            with_ordinality,
            ..
        } = table
        else {
            return Ok(());
        };
        let is_lateral = reads_columns(lists)?;
        if is_lateral {
            pass::run_on(lists, &mut EachExpr(array_as_call))?;
        }
        // The column of a constant list keeps the name that DataFusion gives it.
        if !*with_ordinality && (lists.len() > 1 || !is_lateral) {
            return Ok(());
        }
        let alias = alias.get_or_insert_with(|| TableAlias {
            explicit: true,
            name: Ident::new("unnest"),
            columns: Vec::new(),
            at: None,
        });
        let column = |name| TableAliasColumnDef {
            name,
            data_type: None,
        };
        if alias.columns.is_empty() && lists.len() == 1 {
            alias.columns.push(column(alias.name.clone()));
        }
        if std::mem::take(with_ordinality) {
            if alias.columns.len() == lists.len() {
                alias.columns.push(column(Ident::new("ordinality")));
            }
            // Several lists are unnested side by side, so one more list can count their rows.
            let lengths = lists.iter().map(|list| format!("array_length({list})"));
            let lengths = Vec::from_iter(lengths).join(", ");
            let end = format!("CAST(greatest({lengths}, 0) AS BIGINT) + 1");
            lists.push(build::expr(&format!("range(1, {end})"))?);
        }
        Ok(())
    }
}

/// DataFusion does not look for the columns of earlier tables inside `[a, b]`, but does in a call.
fn array_as_call(expr: &mut Expr) -> Result<()> {
    if let Expr::Array(array) = expr {
        *expr = build::call("make_array()", std::mem::take(&mut array.elem))?;
    }
    Ok(())
}

fn reads_columns(lists: &mut Vec<Expr>) -> Result<bool> {
    let mut is_found = false;
    let mut search = EachExpr(|expr: &mut Expr| {
        is_found |= matches!(expr, Expr::Identifier(_) | Expr::CompoundIdentifier(_));
        Ok(())
    });
    pass::run_on(lists, &mut search)?;
    Ok(is_found)
}
