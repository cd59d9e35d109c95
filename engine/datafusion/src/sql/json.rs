//! Reads `->`, `->>`, `json_extract` and `json_extract_string` as calls of the JSON functions.
//!
//! sqlparser's generic dialect binds the arrows more loosely than comparisons, so it would read
//! `j ->> 'a' = 'x'` as `j ->> ('a' = 'x')`. In PostgreSQL they bind like `||`. Each arrow is
//! therefore parsed as `|| MARKER ||`, and the marker is then found in the tree.

use datafusion::common::{Result, plan_datafusion_err, plan_err};
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, UnaryOperator, Value,
};
use datafusion::sql::sqlparser::dialect::Dialect;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::build::{self, name_of, take};
use super::pass::Pass;

/// Gives a value as JSON text.
const AS_JSON: &str = "json_get_json";
/// Gives a string without its quotes, and any other value as JSON text.
const AS_TEXT: &str = "json_as_text";
/// A marker is this and the name of a function, as a quoted identifier.
const MARKER: &str = "\0";

pub(super) fn mark_arrows(dialect: &dyn Dialect, tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    let mut marked = Vec::with_capacity(tokens.len());
    for token in tokens {
        let function = match token.token {
            Token::Arrow if !dialect.supports_lambda_functions() => AS_JSON,
            Token::LongArrow => AS_TEXT,
            _ => {
                marked.push(token);
                continue;
            }
        };
        let marker = Token::make_word(&format!("{MARKER}{function}"), Some('"'));
        let three = [Token::StringConcat, marker, Token::StringConcat];
        marked.extend(three.map(|part| TokenWithSpan::new(part, token.span)));
    }
    marked
}

pub(super) struct Extract;

impl Pass for Extract {
    fn leave_expr(&mut self, whole: &mut Expr) -> Result<()> {
        match whole {
            Expr::BinaryOp {
                left,
                op: BinaryOperator::StringConcat,
                right: key,
            } => {
                if let Expr::BinaryOp {
                    left: json, right, ..
                } = left.as_mut()
                    && let Expr::Identifier(marker) = right.as_ref()
                    && let Some(function) = marker.value.strip_prefix(MARKER)
                {
                    *whole = call(function, take(json), take(key))?;
                }
            }
            Expr::Function(function) => {
                let ours = match name_of(function).as_str() {
                    "json_extract" => AS_JSON,
                    "json_extract_string" => AS_TEXT,
                    _ => return Ok(()),
                };
                if let FunctionArguments::List(list) = &mut function.args
                    && let [json, key] = list.args.as_mut_slice()
                    && let FunctionArg::Unnamed(FunctionArgExpr::Expr(json)) = json
                    && let FunctionArg::Unnamed(FunctionArgExpr::Expr(key)) = key
                {
                    *whole = call(ours, take(json), take(key))?;
                }
            }
            _ => {}
        }
        Ok(())
    }
}

fn call(function: &str, json: Expr, key: Expr) -> Result<Expr> {
    let keys = match &key {
        Expr::Value(constant)
            if let Value::SingleQuotedString(path) = &constant.value
                && (path == "$" || path.starts_with("$.") || path.starts_with("$[")) =>
        {
            keys_of(&path[1..]).ok_or_else(|| {
                plan_datafusion_err!(
                    "the JSON path '{path}' is not supported: it may have steps such as .name, \
                     .\"a name\" and [0]"
                )
            })?
        }
        Expr::UnaryOp {
            op: UnaryOperator::Minus,
            ..
        } => return plan_err!("a negative index into a JSON array is not supported"),
        _ => vec![key],
    };
    build::call(&format!("{function}()"), [json].into_iter().chain(keys))
}

/// The keys and indexes of a path such as `.a[0]."b c"`.
fn keys_of(mut path: &str) -> Option<Vec<Expr>> {
    let mut keys = Vec::new();
    while !path.is_empty() {
        let (key, rest) = if let Some(rest) = path.strip_prefix('[') {
            let (index, rest) = rest.split_once(']')?;
            let index = index.parse::<u32>().ok()?;
            (Value::Number(index.to_string(), false), rest)
        } else if let Some(rest) = path.strip_prefix(".\"") {
            let (name, rest) = rest.split_once('"')?;
            (Value::SingleQuotedString(name.to_owned()), rest)
        } else {
            let rest = path.strip_prefix('.')?;
            let (name, rest) = rest.split_at(rest.find(['.', '[']).unwrap_or(rest.len()));
            if matches!(name, "" | "*" | "**") {
                return None;
            }
            (Value::SingleQuotedString(name.to_owned()), rest)
        };
        keys.push(Expr::value(key));
        path = rest;
    }
    Some(keys)
}
