//! Finds the bands in conditions on a difference, such as `abs(a - b) <= 3`.
//!
//! The inequalities found only follow from the condition, which must still be tested.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::ScalarFunctionExpr;
use datafusion::physical_expr::expressions::{BinaryExpr, CastExpr, Literal, lit};

use crate::exec::Expression;

/// Decimals of up to this many digits can be widened and added without overflow.
const WIDENED_DIGITS: u8 = 30;

/// Inequalities between `a` and `b` that a conjunct of the form `a - b < constant`,
/// `a - b > constant` or `abs(a - b) < constant` implies.
pub(super) fn implied(conjunct: &Expression, schema: &Schema) -> Result<Vec<Expression>> {
    let Some((value, is_upper, bound)) = bounded(conjunct) else {
        return Ok(Vec::new());
    };
    let absolute = value
        .downcast_ref::<ScalarFunctionExpr>()
        .filter(|call| call.name() == "abs");
    let Some([a, b]) = difference(absolute.map_or(value, |call| &call.args()[0])) else {
        return Ok(Vec::new());
    };
    let bounds = match (absolute.is_some(), is_upper) {
        (true, true) => vec![(a, Operator::LtEq, b), (b, Operator::LtEq, a)],
        (true, false) => Vec::new(),
        (false, true) => vec![(a, Operator::LtEq, b)],
        (false, false) => vec![(a, Operator::GtEq, b)],
    };
    let binary =
        |left, operator, right| Arc::new(BinaryExpr::new(left, operator, right)) as Expression;
    let types = [
        a.data_type(schema)?,
        b.data_type(schema)?,
        bound.data_type(),
    ];

    // The next float up covers the rounding of the difference. A NaN fails only the test of `abs`.
    if let ScalarValue::Float64(Some(bound)) = bound
        && bound.is_finite()
        && absolute.is_some()
        && types
            .iter()
            .all(|data_type| *data_type == DataType::Float64)
    {
        let shifted =
            |value: &Expression| binary(value.clone(), Operator::Plus, lit(bound.next_up()));
        let bounds = bounds.into_iter();
        return Ok(bounds
            .map(|(a, operator, b)| binary(a.clone(), operator, shifted(b)))
            .collect());
    }

    let scale = |data_type: &DataType| match *data_type {
        DataType::Decimal128(..=WIDENED_DIGITS, scale @ 0..=6) => Some(scale),
        _ => data_type.is_integer().then_some(0),
    };
    let Some(scale) = types
        .iter()
        .try_fold(0, |most, each| Some(most.max(scale(each)?)))
    else {
        return Ok(Vec::new());
    };
    let wide = DataType::Decimal128(WIDENED_DIGITS + 7, scale);
    let (zero, bound) = (ScalarValue::new_zero(&wide)?, bound.cast_to(&wide)?);
    let sum = |value: &Expression, constant: &ScalarValue| {
        let value = Arc::new(CastExpr::new(value.clone(), wide.clone(), None));
        binary(value, Operator::Plus, lit(constant.clone()))
    };
    let bounds = bounds.into_iter();
    Ok(bounds
        .map(|(a, operator, b)| binary(sum(a, &zero), operator, sum(b, &bound)))
        .collect())
}

/// The operands of a subtraction, which for integers is a call of a checked function.
fn difference(value: &Expression) -> Option<[&Expression; 2]> {
    if let Some(call) = value.downcast_ref::<ScalarFunctionExpr>() {
        return (call.name() == "checked_subtract").then(|| [&call.args()[0], &call.args()[1]]);
    }
    let binary = value.downcast_ref::<BinaryExpr>()?;
    (*binary.op() == Operator::Minus).then(|| [binary.left(), binary.right()])
}

/// The value that a conjunct compares with a constant, whether that is an upper bound, and the constant.
fn bounded(conjunct: &Expression) -> Option<(&Expression, bool, &ScalarValue)> {
    let binary = conjunct.downcast_ref::<BinaryExpr>()?;
    let is_upper = match binary.op() {
        Operator::Lt | Operator::LtEq => true,
        Operator::Gt | Operator::GtEq => false,
        _ => return None,
    };
    match binary.right().downcast_ref::<Literal>() {
        Some(bound) => Some((binary.left(), is_upper, bound.value())),
        None => Some((
            binary.right(),
            !is_upper,
            binary.left().downcast_ref::<Literal>()?.value(),
        )),
    }
}
