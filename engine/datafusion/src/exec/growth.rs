//! Predicts how many bytes expressions will make from each row, before they are evaluated.
//!
//! Most functions make about as much as they are given. A few multiply it, such as `repeat` and
//! `range`, and so does a long constant that is copied into every row.

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Int64Type, Schema};
use datafusion::common::tree_node::TreeNode;
use datafusion::physical_expr::ScalarFunctionExpr;
use datafusion::physical_expr::expressions::{Column, Literal};
use datafusion::physical_plan::ColumnarValue;

use super::Expression;
use crate::pieces::{PIECE_BYTES, add_row_bytes, cut_by_bytes};

/// A batch may grow by this many computed values of varying length, or this many bytes of constants
/// in each row, without being cut.
const HARMLESS_VALUES: usize = 16;
const HARMLESS_CONSTANT_BYTES: usize = 256;
/// A replacement up to this long cannot make a text much longer.
const HARMLESS_REPLACEMENT_BYTES: usize = 16;
/// The guess at a series of dates or times.
const SERIES_BYTES: usize = 16 << 10;

/// How a function's result can be far larger than its arguments.
#[derive(Clone, Copy)]
enum Growth {
    /// The first argument, as many times as the second says.
    Repeated,
    /// As many characters or elements as the second argument says.
    Padded,
    /// The numbers between two bounds.
    Series,
    /// The argument at this position, once for each part of the first.
    Replaced(usize),
}

fn growth(expression: &Expression) -> Option<Growth> {
    let function = expression.downcast_ref::<ScalarFunctionExpr>()?;
    let replaced = |at: usize| {
        let is_short = |bytes| bytes <= HARMLESS_REPLACEMENT_BYTES;
        (!literal_bytes(function.args().get(at)?).is_some_and(is_short))
            .then_some(Growth::Replaced(at))
    };
    match function.name() {
        "repeat" | "array_repeat" => Some(Growth::Repeated),
        "lpad" | "rpad" | "array_resize" => Some(Growth::Padded),
        "range" | "generate_series" => Some(Growth::Series),
        "replace" | "regexp_replace" | "array_replace_n" | "array_replace_all" => replaced(2),
        "array_to_string" => replaced(1),
        _ => None,
    }
}

fn literal_bytes(expression: &Expression) -> Option<usize> {
    let value = expression.downcast_ref::<Literal>()?.value();
    Some(value.size().saturating_sub(size_of_val(value)))
}

/// The size of the expression's values, if they all have the same.
fn fixed_bytes(expression: &Expression, schema: &Schema) -> Option<usize> {
    match expression.data_type(schema).ok()? {
        DataType::Boolean | DataType::Null => Some(1),
        other => other.primitive_width(),
    }
}

/// Whether evaluating `expressions` may take many times the memory of their input.
pub(crate) fn can_grow(expressions: &[Expression], schema: &Schema) -> bool {
    let (mut values, mut constant_bytes) = (0, 0_usize);
    let mut stack: Vec<_> = expressions.iter().map(|root| (root, true)).collect();
    while let Some((expression, is_copied)) = stack.pop() {
        if growth(expression).is_some() {
            return true;
        }
        let (children, varies) = (
            expression.children(),
            fixed_bytes(expression, schema).is_none(),
        );
        if varies && !children.is_empty() {
            values += 1;
        } else if varies && is_copied && !expression.is::<Column>() {
            // The size of a scalar subquery's value is not known yet.
            let bytes = literal_bytes(expression).unwrap_or(usize::MAX);
            constant_bytes = constant_bytes.saturating_add(bytes);
        }
        stack.extend(children.into_iter().map(|child| (child, varies)));
    }
    values > HARMLESS_VALUES || constant_bytes > HARMLESS_CONSTANT_BYTES
}

/// Slices of `batch`, from each of which `expressions` make a bounded number of bytes.
pub(super) fn slices(
    expressions: &[Expression],
    batch: RecordBatch,
) -> impl Iterator<Item = RecordBatch> + use<> {
    let ranges = cut_by_bytes(made_bytes(expressions, &batch));
    ranges.map(move |rows| batch.slice(rows.start, rows.len()))
}

/// For each row, the bytes of all that `expressions` compute from it, intermediate values included.
fn made_bytes(expressions: &[Expression], batch: &RecordBatch) -> Vec<usize> {
    let mut made = vec![0; batch.num_rows()];
    for expression in expressions.iter().filter(|root| !root.is::<Column>()) {
        let sizes = result_bytes(expression, batch, &mut made);
        if expression.children().is_empty() {
            add(&mut made, &sizes);
        }
    }
    made
}

/// The size of each row's value. Adds the sizes of computed values to `made`.
fn result_bytes(expression: &Expression, batch: &RecordBatch, made: &mut [usize]) -> Vec<usize> {
    let (rows, children) = (batch.num_rows(), expression.children());
    let fixed = fixed_bytes(expression, batch.schema_ref());
    let mut sizes = vec![fixed.unwrap_or(0); rows];
    if children.is_empty() {
        match fixed.is_none().then(|| expression.evaluate(batch)) {
            Some(Ok(ColumnarValue::Array(array))) => add_row_bytes(&array, &mut sizes),
            Some(Ok(ColumnarValue::Scalar(value))) => sizes.fill(value.size()),
            _ => {}
        }
        return sizes;
    }
    let mut first = Vec::new();
    for (index, child) in children.iter().enumerate() {
        let given = result_bytes(child, batch, made);
        match growth(expression) {
            _ if fixed.is_some() => {}
            Some(Growth::Replaced(at)) if at == index => add(&mut sizes, &product(&first, &given)),
            _ => add(&mut sizes, &given),
        }
        if index == 0 {
            first = given;
        }
    }
    let count = |index: usize| counts(children.get(index)?, batch);
    let times = |counts: Vec<i64>| {
        counts
            .into_iter()
            .map(|n| n.max(0) as usize)
            .collect::<Vec<_>>()
    };
    let grown = match growth(expression) {
        None | Some(Growth::Replaced(_)) => Some(sizes),
        Some(Growth::Repeated) => count(1).map(|n| product(&first, &times(n))),
        Some(Growth::Padded) => count(1).map(|n| {
            add(
                &mut sizes,
                &product(&times(n), &vec![size_of::<i64>(); rows]),
            );
            sizes
        }),
        Some(Growth::Series) => series_bytes(&children, batch),
    };
    let sizes = grown.unwrap_or_else(|| vec![PIECE_BYTES; rows]);
    add(made, &sizes);
    sizes
}

/// The values of an integer argument. `None` if computing them fails, or may itself take much.
fn counts(expression: &Expression, batch: &RecordBatch) -> Option<Vec<i64>> {
    if expression.exists(|part| Ok(growth(part).is_some())).ok()? {
        return None;
    }
    let values = expression
        .evaluate(batch)
        .ok()?
        .into_array(batch.num_rows());
    let values = cast(&values.ok()?, &DataType::Int64).ok()?;
    let values = values.as_primitive::<Int64Type>().iter();
    Some(values.map(Option::unwrap_or_default).collect())
}

fn series_bytes(arguments: &[&Expression], batch: &RecordBatch) -> Option<Vec<usize>> {
    let rows = batch.num_rows();
    if !arguments
        .first()?
        .data_type(batch.schema_ref())
        .ok()?
        .is_integer()
    {
        return Some(vec![SERIES_BYTES; rows]);
    }
    let given = |index: usize, default| match arguments.get(index) {
        Some(argument) => counts(argument, batch),
        None => Some(vec![default; rows]),
    };
    let (starts, ends, steps) = (given(0, 0)?, given(1, 0)?, given(2, 1)?);
    let length = |row: usize| starts[row].abs_diff(ends[row]) / steps[row].unsigned_abs().max(1);
    let bytes = |row| (length(row) as usize).saturating_mul(size_of::<i64>());
    Some((0..rows).map(bytes).collect())
}

fn add(totals: &mut [usize], sizes: &[usize]) {
    for (total, &size) in totals.iter_mut().zip(sizes) {
        *total = total.saturating_add(size);
    }
}

fn product(left: &[usize], right: &[usize]) -> Vec<usize> {
    let pairs = left.iter().zip(right);
    pairs.map(|(a, &b)| a.saturating_mul(b)).collect()
}
