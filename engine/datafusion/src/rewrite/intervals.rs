//! Multiplies an interval by an integer, as in `n * INTERVAL '1 day'`, which DataFusion refuses.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{AsArray, IntervalMonthDayNanoArray};
use datafusion::arrow::compute::try_binary;
use datafusion::arrow::datatypes::{
    DataType, Int64Type, IntervalMonthDayNano, IntervalMonthDayNanoType, IntervalUnit,
};
use datafusion::arrow::error::ArrowError;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, ScalarUDF, Volatility, cast, create_udf,
};
use datafusion::sql::sqlparser::ast::BinaryOperator;

const INTERVAL: DataType = DataType::Interval(IntervalUnit::MonthDayNano);

#[derive(Debug)]
pub(super) struct MultiplyIntervals;

impl ExprPlanner for MultiplyIntervals {
    fn plan_binary_op(
        &self,
        product: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        if product.op != BinaryOperator::Multiply {
            return Ok(PlannerResult::Original(product));
        }
        let multiply = |interval: Expr, factor: Expr| {
            let operands = vec![cast(interval, INTERVAL), cast(factor, DataType::Int64)];
            PlannerResult::Planned(function().call(operands))
        };
        let is_interval = |expr: &Expr| matches!(expr.get_type(schema), Ok(DataType::Interval(_)));
        let is_integer = |expr: &Expr| expr.get_type(schema).is_ok_and(|found| found.is_integer());
        Ok(match (&product.left, &product.right) {
            (left, right) if is_interval(right) && is_integer(left) => {
                multiply(product.right, product.left)
            }
            (left, right) if is_integer(right) && is_interval(left) => {
                multiply(product.left, product.right)
            }
            _ => PlannerResult::Original(product),
        })
    }
}

pub(super) fn function() -> ScalarUDF {
    static FUNCTION: LazyLock<ScalarUDF> = LazyLock::new(|| {
        create_udf(
            "multiply_interval",
            vec![INTERVAL, DataType::Int64],
            INTERVAL,
            Volatility::Immutable,
            Arc::new(invoke),
        )
    });
    FUNCTION.clone()
}

fn invoke(operands: &[ColumnarValue]) -> Result<ColumnarValue> {
    let operands = ColumnarValue::values_to_arrays(operands)?;
    let (intervals, factors) = (
        operands[0].as_primitive::<IntervalMonthDayNanoType>(),
        operands[1].as_primitive::<Int64Type>(),
    );
    let products: IntervalMonthDayNanoArray =
        try_binary(intervals, factors, |interval, factor| {
            product(interval, factor).ok_or_else(|| {
                ArrowError::ArithmeticOverflow(format!(
                    "an interval times {factor} does not fit its type"
                ))
            })
        })?;
    Ok(ColumnarValue::Array(Arc::new(products)))
}

/// Multiplies each field. Nanoseconds that overflow are an error, and do not become days.
fn product(interval: IntervalMonthDayNano, factor: i64) -> Option<IntervalMonthDayNano> {
    let times = |field: i32| i32::try_from(i64::from(field).checked_mul(factor)?).ok();
    let nanoseconds = interval.nanoseconds.checked_mul(factor)?;
    Some(IntervalMonthDayNano::new(
        times(interval.months)?,
        times(interval.days)?,
        nanoseconds,
    ))
}
