//! The hidden columns that let an average be rolled up: a sum and a count of its non-NULL values.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{DFSchema, Result};
use datafusion::functions_aggregate::average::avg_udaf;
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::functions_aggregate::sum::sum_udaf;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{Aggregate, AggregateUDF, Expr, ExprSchemable, cast};

/// How the names of the columns that [`with_parts_of_averages`] adds begin.
pub(super) const PART: &str = "__part_";

/// `function(value)`, with the `FILTER` and the other modifiers of `call`.
pub(super) fn with_function(
    call: &AggregateFunction,
    function: Arc<AggregateUDF>,
    value: Expr,
) -> Expr {
    let mut call = call.clone();
    (call.func, call.params.args) = (function, vec![value]);
    Expr::AggregateFunction(call)
}

/// Adds a hidden sum and count for each `sum` and `avg`. The visible columns may not be enough for
/// an average: `count(*)` counts NULL values too, and a sum of integers can overflow.
pub(super) fn with_parts_of_averages(aggregate: &Aggregate) -> Result<Aggregate> {
    let mut calls = aggregate.aggr_expr.clone();
    for call in &aggregate.aggr_expr {
        for part in parts_of_average(call.clone().unalias(), aggregate.input.schema())? {
            if calls.iter().all(|call| call.clone().unalias() != part) {
                calls.push(part.alias(format!("{PART}{}", calls.len())));
            }
        }
    }
    Aggregate::try_new(aggregate.input.clone(), aggregate.group_expr.clone(), calls)
}

fn parts_of_average(call: Expr, schema: &DFSchema) -> Result<Vec<Expr>> {
    let Expr::AggregateFunction(call) = call else {
        return Ok(Vec::new());
    };
    let is_plain = !call.params.distinct && call.params.order_by.is_empty();
    let ([value], true) = (
        &call.params.args[..],
        is_plain && [sum_udaf(), avg_udaf()].contains(&call.func),
    ) else {
        return Ok(Vec::new());
    };
    let kind = value.get_type(schema)?;
    let uncast = match value {
        Expr::Cast(cast) if !kind.is_decimal() && cast.expr.get_type(schema)?.is_integer() => {
            &cast.expr
        }
        other => other,
    };
    let averaged = match kind {
        kind if kind.is_integer() => cast(uncast.clone(), DataType::Float64),
        DataType::Float64 | DataType::Decimal128(..) => value.clone(),
        _ => return Ok(Vec::new()),
    };
    Ok(vec![
        with_function(&call, sum_udaf(), averaged),
        with_function(&call, count_udaf(), uncast.clone()),
    ])
}
