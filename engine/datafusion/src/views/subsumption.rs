//! Predicate subsumption: whether a view's filters keep every row that a query's filters keep.
//!
//! Each of the view's conjuncts must follow from one of the query's. It does if the two are equal, or
//! if they compare one expression with constants and the query's range lies within the view's.

use std::cmp::Ordering;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};

use super::normal_form::ExprSet;

/// The filters of `query` that are still to be applied to rows that passed those of `view`.
/// `None` unless the view has provably kept every row that the query wants.
pub(super) fn residual<'a>(query: &'a ExprSet, view: &ExprSet) -> Option<Vec<&'a Expr>> {
    let follows = |needed| query.0.iter().any(|given| implies(given, needed));
    let left = query.0.iter().filter(|filter| !view.0.contains(filter));
    view.0.iter().all(follows).then(|| left.collect())
}

fn implies(given: &Expr, needed: &Expr) -> bool {
    if given == needed {
        return true;
    }
    let Some((subject, cases)) = alternatives(given) else {
        return false;
    };
    if let Expr::IsNotNull(tested) = needed {
        return **tested == *subject;
    }
    alternatives(needed).is_some_and(|(other, allowed)| {
        let is_allowed = |case: &Bound| allowed.iter().any(|bound| case.is_within(bound));
        other == subject && cases.iter().all(is_allowed)
    })
}

/// A comparison with a constant.
struct Bound(Operator, ScalarValue);

impl Bound {
    fn is_within(&self, other: &Self) -> bool {
        use Operator::{Eq, Gt, GtEq, Lt, LtEq, NotEq};
        use Ordering::{Equal, Greater, Less};
        let order = self.1.partial_cmp(&other.1);
        let order = order.filter(|_| self.1.data_type() == other.1.data_type());
        matches!(
            (self.0, other.0, order),
            (Eq | Gt | GtEq, Gt | GtEq | NotEq, Some(Greater))
                | (Eq | Lt | LtEq, Lt | LtEq | NotEq, Some(Less))
                | (Eq, Eq | GtEq | LtEq, Some(Equal))
                | (Gt, Gt | GtEq | NotEq, Some(Equal))
                | (Lt, Lt | LtEq | NotEq, Some(Equal))
                | (GtEq, GtEq, Some(Equal))
                | (LtEq, LtEq, Some(Equal))
        )
    }
}

/// Reads `filter` as an expression that must satisfy at least one of a list of bounds.
fn alternatives(filter: &Expr) -> Option<(&Expr, Vec<Bound>)> {
    use Operator::{Eq, Gt, GtEq, Lt, LtEq, NotEq};
    match filter {
        Expr::BinaryExpr(BinaryExpr { left, op, right })
            if matches!(op, Eq | NotEq | Lt | LtEq | Gt | GtEq) =>
        {
            match constant(right) {
                Some(value) => Some((left, vec![Bound(*op, value)])),
                None => Some((right, vec![Bound(op.swap()?, constant(left)?)])),
            }
        }
        Expr::InList(test) if !test.negated => {
            // DataFusion searches a long list by the values' bits, so 0.0 would not match -0.0.
            let constant = |item| constant(item).filter(|value| !value.data_type().is_floating());
            let bounds = test
                .list
                .iter()
                .map(|item| Some(Bound(Eq, constant(item)?)));
            Some((&test.expr, bounds.collect::<Option<_>>()?))
        }
        _ => None,
    }
}

/// The value of a literal, unless comparisons may disagree on its order, as for NaN and -0.0.
fn constant(expr: &Expr) -> Option<ScalarValue> {
    let value = match expr {
        Expr::Literal(value, _) => value.clone(),
        Expr::Cast(cast) => constant(&cast.expr)?.cast_to(cast.field.data_type()).ok()?,
        _ => return None,
    };
    let is_plain = match value.data_type() {
        _ if value.is_null() => false,
        kind if kind.is_floating() => matches!(
            value.cast_to(&DataType::Float64),
            Ok(ScalarValue::Float64(Some(x))) if !x.is_nan() && (x != 0.0 || x.is_sign_positive())
        ),
        DataType::Date32 | DataType::Timestamp(..) | DataType::Boolean => true,
        kind => kind.is_numeric() || kind.is_string(),
    };
    is_plain.then_some(value)
}
