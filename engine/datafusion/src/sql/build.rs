//! Makes and reads the pieces of syntax that several passes need.

use datafusion::common::Result;
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, CastKind, DataType, Expr, Function, FunctionArg, FunctionArguments, Ident,
    Query, Value,
};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;

/// Parses a query that a pass has written.
pub(super) fn query(sql: &str) -> Result<Box<Query>> {
    Ok(Parser::new(&GenericDialect)
        .try_with_sql(sql)?
        .parse_query()?)
}

/// Parses an expression that a pass has written.
pub(super) fn expr(sql: &str) -> Result<Expr> {
    Ok(Parser::new(&GenericDialect)
        .try_with_sql(sql)?
        .parse_expr()?)
}

/// Parses a function call that a pass has written, and gives it further arguments.
pub(super) fn call(sql: &str, arguments: impl IntoIterator<Item = Expr>) -> Result<Expr> {
    let mut call = expr(sql)?;
    if let Expr::Function(Function {
        args: FunctionArguments::List(list),
        ..
    }) = &mut call
    {
        list.args.extend(
            arguments
                .into_iter()
                .map(|argument| FunctionArg::Unnamed(argument.into())),
        );
    }
    Ok(call)
}

/// Moves an expression out of the tree, and leaves NULL in its place.
pub(super) fn take(expr: &mut Expr) -> Expr {
    std::mem::replace(expr, Expr::value(Value::Null))
}

pub(super) fn binary(left: Expr, op: BinaryOperator, right: Expr) -> Expr {
    Expr::BinaryOp {
        left: Box::new(left),
        op,
        right: Box::new(right),
    }
}

pub(super) fn cast(expr: Expr, data_type: DataType) -> Expr {
    Expr::Cast {
        kind: CastKind::Cast,
        expr: Box::new(expr),
        data_type,
        array: false,
        format: None,
    }
}

/// The name that an identifier stands for: lower case, unless it is quoted.
pub(super) fn folded(name: &Ident) -> String {
    match name.quote_style {
        Some(_) => name.value.clone(),
        None => name.value.to_ascii_lowercase(),
    }
}

pub(super) fn name_of(function: &Function) -> String {
    match function.name.0.as_slice() {
        [part] if let Some(name) = part.as_ident() => folded(name),
        _ => function.name.to_string(),
    }
}
