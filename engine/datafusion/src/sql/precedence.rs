//! Makes `IS [NOT] DISTINCT FROM` bind more tightly than `NOT`, `AND` and `OR`.
//!
//! sqlparser takes all that follows as the right operand, so it reads `a IS DISTINCT FROM b AND c`
//! as `a IS DISTINCT FROM (b AND c)`. Written brackets are nodes of the tree, so an operator whose
//! right operand binds more loosely than itself was misread. Tree rotations, from the leaves up,
//! move each such operator down to the operand that was written next to it.

use datafusion::common::Result;
use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, UnaryOperator};

use super::build::take;
use super::pass::Pass;

pub(super) struct Reassociate;

impl Pass for Reassociate {
    fn leave_expr(&mut self, mut expr: &mut Expr) -> Result<()> {
        while let Some((level, right)) = right_operand(expr)
            && let Some((inner_level, leftmost)) = left_operand(right)
            && inner_level <= level
        {
            let leftmost = take(leftmost);
            let outer = std::mem::replace(right, leftmost);
            let inner = std::mem::replace(expr, outer);
            let (_, slot) = left_operand(expr).expect("it had a left operand just now");
            *slot = inner;
            expr = slot;
        }
        Ok(())
    }
}

/// The levels of precedence that can be misread, from the loosest.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Level {
    Or,
    And,
    Not,
    Is,
}

fn level_of(op: &BinaryOperator) -> Option<Level> {
    match op {
        BinaryOperator::Or => Some(Level::Or),
        BinaryOperator::And => Some(Level::And),
        _ => None,
    }
}

fn right_operand(expr: &mut Expr) -> Option<(Level, &mut Expr)> {
    match expr {
        Expr::BinaryOp { op, right, .. } => Some((level_of(op)?, right)),
        Expr::UnaryOp {
            op: UnaryOperator::Not,
            expr,
        } => Some((Level::Not, expr)),
        Expr::IsDistinctFrom(_, right) | Expr::IsNotDistinctFrom(_, right) => {
            Some((Level::Is, right))
        }
        _ => None,
    }
}

fn left_operand(expr: &mut Expr) -> Option<(Level, &mut Expr)> {
    match expr {
        Expr::BinaryOp { left, op, .. } => Some((level_of(op)?, left)),
        Expr::IsDistinctFrom(left, _)
        | Expr::IsNotDistinctFrom(left, _)
        | Expr::IsNull(left)
        | Expr::IsNotNull(left)
        | Expr::IsTrue(left)
        | Expr::IsNotTrue(left)
        | Expr::IsFalse(left)
        | Expr::IsNotFalse(left)
        | Expr::IsUnknown(left)
        | Expr::IsNotUnknown(left) => Some((Level::Is, left)),
        _ => None,
    }
}
