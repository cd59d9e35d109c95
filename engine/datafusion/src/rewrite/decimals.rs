//! Adds, subtracts and multiplies 128-bit decimals whose values fit in 64 bits, as nearly all do.
//!
//! The product of two such values cannot overflow, and takes one instruction. Arrow's kernels test
//! each step of a 128-bit multiplication for overflow, so they get only the batches with larger values.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Decimal128Array};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::kernels::numeric;
use datafusion::arrow::datatypes::{DECIMAL128_MAX_SCALE, DataType, Decimal128Type};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{ColumnarValue, Operator};
use datafusion::physical_expr_common::datum::apply;

/// Gives the values and the errors of DataFusion's own `operator`, whose result has the type `to`.
pub(super) fn evaluate(
    operator: Operator,
    left: &ColumnarValue,
    right: &ColumnarValue,
    to: &DataType,
) -> Result<ColumnarValue> {
    if let Some(result) = in_64_bits(operator, left, right, to) {
        return Ok(result.into());
    }
    let kernel = match operator {
        Operator::Plus => numeric::add,
        Operator::Minus => numeric::sub,
        _ => numeric::mul,
    };
    apply(left, right, kernel)
}

fn in_64_bits(
    operator: Operator,
    left: &ColumnarValue,
    right: &ColumnarValue,
    to: &DataType,
) -> Option<ArrayRef> {
    let scales = [scale(&left.data_type())?, scale(&right.data_type())?];
    let to_scale = scale(to)?;
    let (values, nulls) = if operator == Operator::Multiply {
        (scales[0] + scales[1] == to_scale).then_some(())?;
        combine(left, right, |a, b| i128::from(a) * i128::from(b))?
    } else {
        let factor = |scale: i32| 10_i64.checked_pow((to_scale - scale).try_into().ok()?);
        let sign = if operator == Operator::Minus { -1 } else { 1 };
        let (of_left, of_right) = (factor(scales[0])?, sign * factor(scales[1])?);
        combine(left, right, |a, b| {
            i128::from(a) * i128::from(of_left) + i128::from(b) * i128::from(of_right)
        })?
    };
    let result = Decimal128Array::new(values.into(), nulls);
    Some(Arc::new(result.with_data_type(to.clone())))
}

fn scale(data_type: &DataType) -> Option<i32> {
    match *data_type {
        DataType::Decimal128(_, scale @ 0..=DECIMAL128_MAX_SCALE) => Some(scale.into()),
        _ => None,
    }
}

/// `None` if any operand needs more than 64 bits, or if both are constants.
fn combine(
    left: &ColumnarValue,
    right: &ColumnarValue,
    operate: impl Fn(i64, i64) -> i128,
) -> Option<(Vec<i128>, Option<NullBuffer>)> {
    use ColumnarValue::{Array, Scalar};
    match (left, right) {
        (Array(left), Array(right)) => {
            let nulls = NullBuffer::union(left.nulls(), right.nulls());
            let pairs = values(left).zip(values(right));
            Some((narrowed(pairs, operate)?, nulls))
        }
        (Array(left), &Scalar(ScalarValue::Decimal128(Some(right), ..))) => {
            let pairs = values(left).map(|left| (left, right));
            Some((narrowed(pairs, operate)?, left.nulls().cloned()))
        }
        (&Scalar(ScalarValue::Decimal128(Some(left), ..)), Array(right)) => {
            let pairs = values(right).map(|right| (left, right));
            Some((narrowed(pairs, operate)?, right.nulls().cloned()))
        }
        _ => None,
    }
}

fn values(array: &ArrayRef) -> impl Iterator<Item = i128> {
    let array = array.as_primitive::<Decimal128Type>();
    array.values().iter().copied()
}

/// The loop has no branch: it computes every row, and only then looks whether all fitted.
fn narrowed(
    pairs: impl Iterator<Item = (i128, i128)>,
    operate: impl Fn(i64, i64) -> i128,
) -> Option<Vec<i128>> {
    let lost_bits = |value: i128| (value >> 64) as i64 ^ (value as i64 >> 63);
    let mut lost = 0;
    let results = pairs.map(|(a, b)| {
        lost |= lost_bits(a) | lost_bits(b);
        operate(a as i64, b as i64)
    });
    let results = results.collect();
    (lost == 0).then_some(results)
}
