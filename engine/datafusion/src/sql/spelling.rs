//! Lets a statement spell a column as its file does.
//!
//! SQL folds `UserId` to `userid`, which a Parquet file does not have, and a CSV header `Unit Price`
//! is known as `unit_price`. A name that fails, and differs from exactly one column only in case and
//! spaces, is taken to mean that column. A statement that is valid as written is never changed.

use datafusion::common::{DataFusionError, Result, SchemaError};
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{Expr, Ident};

use super::build::folded;
use super::pass::{self, EachExpr};

/// Respells the column that `error` did not find, and says whether planning is worth another try.
/// `respelled` holds the names that earlier tries changed.
pub(super) fn correct(
    statement: &mut Statement,
    error: &DataFusionError,
    respelled: &mut Vec<String>,
) -> Result<bool> {
    let Some((written, meant)) = meant_column(error) else {
        return Ok(false);
    };
    // Two tables that spell a name differently would undo each other's correction.
    if respelled
        .iter()
        .any(|name| name == written || name == meant)
    {
        return Ok(false);
    }
    respelled.push(written.to_owned());
    let mut rename = EachExpr(|expr: &mut Expr| {
        let name = match expr {
            Expr::Identifier(name) => Some(name),
            Expr::CompoundIdentifier(parts) => parts.last_mut(),
            _ => None,
        };
        if let Some(name) = name.filter(|name| folded(name) == written) {
            *name = Ident::with_quote('"', meant);
        }
        Ok(())
    });
    pass::run(statement, &mut rename)?;
    Ok(true)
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
    let wanted = without_case_and_spaces(field.name());
    let mut alike = valid_fields
        .iter()
        .map(|column| column.name())
        .filter(|name| without_case_and_spaces(name) == wanted);
    let meant = alike.next().filter(|meant| *meant != field.name())?;
    alike
        .all(|name| name == meant)
        .then_some((field.name(), meant))
}

fn without_case_and_spaces(name: &str) -> String {
    let words: Vec<_> = name.split_whitespace().collect();
    words.join("_").to_lowercase()
}
