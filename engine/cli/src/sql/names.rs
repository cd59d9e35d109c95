//! Lets a statement spell a column as its file does.
//!
//! SQL folds `UserId` to `userid`, which a Parquet file does not have, and a CSV header `Unit Price`
//! is known as `unit_price`. A name that fails, and differs from exactly one column only in case and
//! spaces, is taken to mean that column. A statement that is valid as written is never changed.

use std::ops::ControlFlow;

use datafusion::common::SchemaError;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::parser::{CopyToSource, Statement};
use datafusion::sql::sqlparser::ast::{Expr, Ident, VisitMut, visit_expressions_mut};

use crate::input::plain_name;

pub(super) async fn plan_forgivingly(state: &SessionState, sql: &str) -> Result<LogicalPlan> {
    let mut statement = state.sql_to_statement(sql, &state.config_options().sql_parser.dialect)?;
    let mut mended: Vec<String> = Vec::new();
    loop {
        let error = match state.statement_to_plan(statement.clone()).await {
            Ok(plan) => return Ok(plan),
            Err(error) => error,
        };
        match meant_column(&error) {
            // Two tables that spell a name differently would undo each other's mend.
            Some((written, meant))
                if !mended.iter().any(|name| name == written || name == meant) =>
            {
                rename(&mut statement, written, meant);
                mended.push(written.to_owned());
            }
            _ => return Err(error),
        }
    }
}

fn meant_column(error: &DataFusionError) -> Option<(&str, &str)> {
    let DataFusionError::SchemaError(cause, _) = error.find_root() else {
        return None;
    };
    let SchemaError::FieldNotFound {
        field,
        valid_fields,
    } = &**cause
    else {
        return None;
    };
    let wanted = plain_name(field.name());
    let mut alike = valid_fields
        .iter()
        .map(|column| column.name())
        .filter(|name| plain_name(name) == wanted);
    let meant = alike.next().filter(|meant| *meant != field.name())?;
    alike
        .all(|name| name == meant)
        .then_some((field.name(), meant))
}

fn rename(statement: &mut Statement, written: &str, meant: &str) {
    match statement {
        Statement::Statement(inner) => rename_in(inner, written, meant),
        Statement::Explain(explain) => rename(&mut explain.statement, written, meant),
        Statement::CopyTo(copy) => {
            if let CopyToSource::Query(query) = &mut copy.source {
                rename_in(query, written, meant);
            }
        }
        _ => {}
    }
}

fn rename_in(tree: &mut impl VisitMut, written: &str, meant: &str) {
    let _ = visit_expressions_mut(tree, |expression| {
        let name = match expression {
            Expr::Identifier(name) => Some(name),
            Expr::CompoundIdentifier(parts) => parts.last_mut(),
            _ => None,
        };
        let is_it = |name: &&mut Ident| match name.quote_style {
            Some(_) => name.value == written,
            None => name.value.to_ascii_lowercase() == written,
        };
        if let Some(name) = name.filter(is_it) {
            *name = Ident::with_quote('"', meant);
        }
        ControlFlow::<()>::Continue(())
    });
}
