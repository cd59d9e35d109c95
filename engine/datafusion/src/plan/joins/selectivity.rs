//! What is known of a column's values, and the part of the rows that a predicate on it keeps.
//!
//! Values are taken to be spread evenly between a column's bounds, and predicates to be independent.

use std::collections::BTreeMap;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{
    BinaryExpr, CastExpr, Column, InListExpr, IsNotNullExpr, IsNullExpr, LikeExpr, Literal, NotExpr,
};
use datafusion::physical_expr::split_conjunction;

use crate::exec::Expression;

/// The part of the rows that a predicate keeps if nothing is known of it.
pub(super) const UNKNOWN_SELECTIVITY: f64 = 1.0 / 3.0;
/// A column without bounds that is compared with constants is taken to have this many values.
const CATEGORIES: f64 = 25.0;
const PATTERN_SELECTIVITY: f64 = 0.1;

#[derive(Clone, Copy, Debug)]
pub(super) struct ColumnEstimate {
    /// The rows of the table that the column comes from, before any filter.
    pub table_rows: f64,
    /// The most distinct values that it can have in that table.
    pub domain: f64,
    pub bounds: Option<(f64, f64)>,
    pub value_bytes: f64,
}

impl ColumnEstimate {
    pub fn unknown(data_type: &DataType, table_rows: f64) -> Self {
        Self {
            table_rows,
            domain: table_rows,
            bounds: None,
            value_bytes: data_type.primitive_width().unwrap_or(24) as f64,
        }
    }

    /// Whether it may be its table's key.
    pub fn may_be_unique(&self) -> bool {
        self.domain >= 0.9 * self.table_rows
    }

    fn equality_selectivity(&self) -> f64 {
        1.0 / self
            .bounds
            .map_or(self.domain.min(CATEGORIES), |_| self.domain)
            .max(1.0)
    }
}

/// A number or a point in time, as a float.
pub(super) fn number(value: &ScalarValue) -> Option<f64> {
    let value = match value.data_type() {
        temporal if temporal.is_temporal() => value.cast_to(&DataType::Int64).ok()?,
        numeric if numeric.is_numeric() => value.clone(),
        _ => return None,
    };
    match value.cast_to(&DataType::Float64) {
        Ok(ScalarValue::Float64(number)) => number.filter(|number| number.is_finite()),
        _ => None,
    }
}

/// The index of the column that `expression` is, or casts to a number.
pub(super) fn column_index(expression: &Expression) -> Option<usize> {
    match expression.downcast_ref::<CastExpr>() {
        Some(cast) => column_index(cast.expr()).filter(|_| cast.cast_type().is_numeric()),
        None => Some(expression.downcast_ref::<Column>()?.index()),
    }
}

pub(super) fn selectivity(predicate: &Expression, columns: &[ColumnEstimate]) -> f64 {
    // Two bounds on one column are not independent.
    let (mut kept, mut ranges) = (1.0, BTreeMap::new());
    for conjunct in split_conjunction(predicate) {
        match as_range(conjunct, columns) {
            Some((column, from, to)) => {
                let range = ranges.entry(column).or_insert((0.0, 1.0));
                *range = (from.max(range.0), to.min(range.1));
            }
            None => kept *= of_conjunct(conjunct, columns),
        }
    }
    let ranges = ranges.into_iter();
    ranges.fold(kept, |kept, (column, (from, to))| {
        kept * (to - from).max(1.0 / columns[column].domain.max(1.0))
    })
}

/// The column that a conjunct bounds, and the part of the column's range that it keeps.
fn as_range(conjunct: &Expression, columns: &[ColumnEstimate]) -> Option<(usize, f64, f64)> {
    let binary = conjunct.downcast_ref::<BinaryExpr>()?;
    let column = column_index(binary.left())?;
    let (min, max) = columns.get(column)?.bounds.filter(|(min, max)| min < max)?;
    let bound = number(binary.right().downcast_ref::<Literal>()?.value())?;
    let at = ((bound - min) / (max - min)).clamp(0.0, 1.0);
    match binary.op() {
        Operator::Lt | Operator::LtEq => Some((column, 0.0, at)),
        Operator::Gt | Operator::GtEq => Some((column, at, 1.0)),
        _ => None,
    }
}

fn of_conjunct(conjunct: &Expression, columns: &[ColumnEstimate]) -> f64 {
    let equality = |value: &Expression| {
        let column = column_index(value).and_then(|at| columns.get(at));
        column.map_or(1.0 / CATEGORIES, ColumnEstimate::equality_selectivity)
    };
    let unless = |negated: bool, kept: f64| if negated { (1.0 - kept).max(0.1) } else { kept };
    if let Some(binary) = conjunct.downcast_ref::<BinaryExpr>() {
        let (left, right) = (binary.left(), binary.right());
        return match binary.op() {
            Operator::Or => (selectivity(left, columns) + selectivity(right, columns)).min(1.0),
            Operator::Eq | Operator::IsNotDistinctFrom => equality(left),
            Operator::NotEq | Operator::IsDistinctFrom => unless(true, equality(left)),
            _ => UNKNOWN_SELECTIVITY,
        };
    }
    if let Some(list) = conjunct.downcast_ref::<InListExpr>() {
        let kept = equality(list.expr()) * list.list().len() as f64;
        return unless(list.negated(), kept.min(0.9));
    }
    if let Some(like) = conjunct.downcast_ref::<LikeExpr>() {
        return unless(like.negated(), PATTERN_SELECTIVITY);
    }
    match conjunct.downcast_ref::<NotExpr>() {
        Some(not) => unless(true, selectivity(not.arg(), columns)),
        None if conjunct.is::<IsNotNullExpr>() => 0.9,
        None if conjunct.is::<IsNullExpr>() => 0.1,
        None => UNKNOWN_SELECTIVITY,
    }
}
