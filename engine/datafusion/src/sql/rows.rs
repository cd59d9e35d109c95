//! Makes `=`, `<>` and `IN` compare rows such as `(a, b)` column by column.
//!
//! DataFusion compares them as structs, in which one NULL equals another, and refuses a subquery of
//! several columns. Such a subquery is packed into one struct here, and unpacked again by
//! [`crate::rewrite`].

use datafusion::common::{Result, plan_err};
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, Query, SelectItem, SetExpr, TableFactor, UnaryOperator,
};

use super::build::{self, binary, take};
use super::pass::Pass;

/// A longer list of constant rows is joined, and not searched for each row.
const SEARCHED_ROWS: usize = 16;

pub(super) struct CompareByColumn;

impl Pass for CompareByColumn {
    fn leave_expr(&mut self, whole: &mut Expr) -> Result<()> {
        match whole {
            Expr::BinaryOp {
                left,
                op: op @ (BinaryOperator::Eq | BinaryOperator::NotEq),
                right,
            } if let (Some(left), Some(right)) = (row(left), row(right)) => {
                *whole = not_if(*op == BinaryOperator::NotEq, equals_any(left, &[right])?);
            }
            Expr::InList {
                expr,
                list,
                negated,
            } if let Some(left) = row(expr)
                && let Some(rows) = list.iter().map(row).collect::<Option<Vec<_>>>()
                && !rows.is_empty() =>
            {
                let is_constant = |expr: &Expr| matches!(expr, Expr::Value(_));
                if rows.len() <= SEARCHED_ROWS || !rows.iter().copied().flatten().all(is_constant) {
                    *whole = not_if(*negated, equals_any(left, &rows)?);
                    return Ok(());
                }
                let rows: Vec<_> = list.iter().map(Expr::to_string).collect();
                *whole = Expr::InSubquery {
                    expr: Box::new(take(expr)),
                    subquery: build::query(&format!("VALUES {}", rows.join(", ")))?,
                    negated: *negated,
                };
                self.leave_expr(whole)?;
            }
            Expr::InSubquery { expr, subquery, .. } => {
                let Expr::Tuple(values) = expr.as_mut() else {
                    return Ok(());
                };
                if !has_one_column(subquery) {
                    pack(subquery, values.len())?;
                }
                **expr = Expr::Struct {
                    values: std::mem::take(values),
                    fields: Vec::new(),
                };
            }
            _ => {}
        }
        Ok(())
    }
}

fn row(expr: &Expr) -> Option<&[Expr]> {
    match expr {
        Expr::Tuple(values) if !values.is_empty() => Some(values),
        _ => None,
    }
}

/// The disjunction is a balanced tree, so a long list does not make it deep.
fn equals_any(left: &[Expr], rows: &[&[Expr]]) -> Result<Expr> {
    let [right] = rows else {
        let (first, second) = rows.split_at(rows.len() / 2);
        let (first, second) = (equals_any(left, first)?, equals_any(left, second)?);
        return Ok(binary(first, BinaryOperator::Or, second));
    };
    if left.len() != right.len() {
        let (left, right) = (left.len(), right.len());
        return plan_err!("a row of {left} values is compared with a row of {right}");
    }
    let pairs = left.iter().zip(*right);
    let equalities = pairs.map(|(a, b)| binary(a.clone(), BinaryOperator::Eq, b.clone()));
    let all = equalities.reduce(|all, next| binary(all, BinaryOperator::And, next));
    Ok(all.expect("a row has a value"))
}

fn not_if(negated: bool, expr: Expr) -> Expr {
    let expr = Expr::Nested(Box::new(expr));
    if !negated {
        return expr;
    }
    Expr::UnaryOp {
        op: UnaryOperator::Not,
        expr: Box::new(expr),
    }
}

fn has_one_column(query: &Query) -> bool {
    query.body.as_select().is_some_and(|select| {
        matches!(
            select.projection.as_slice(),
            [SelectItem::UnnamedExpr(_) | SelectItem::ExprWithAlias { .. }]
        )
    })
}

fn pack(query: &mut Box<Query>, columns: usize) -> Result<()> {
    let names: Vec<_> = (0..columns).map(|index| format!("c{index}")).collect();
    let names = names.join(", ");
    let mut packed = build::query(&format!(
        "SELECT struct({names}) FROM (SELECT 1) AS __row({names})"
    ))?;
    if let SetExpr::Select(select) = packed.body.as_mut()
        && let TableFactor::Derived { subquery, .. } = &mut select.from[0].relation
    {
        std::mem::swap(subquery, query);
    }
    *query = packed;
    Ok(())
}
