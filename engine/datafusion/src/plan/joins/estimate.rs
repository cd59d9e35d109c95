//! Estimates how many rows an operator yields, from the row counts and bounds in files' footers.
//!
//! Footers hold no count of distinct values. An integer or date column is taken to have as many as
//! its bounds allow, and a join to follow a foreign key: its key has no more values than on the side
//! that has fewer.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::union::UnionExec;
use datafusion::physical_plan::{StatisticsArgs, StatisticsContext};

use super::selectivity::{ColumnEstimate, column_index, number, selectivity};
use crate::exec::{Expression, Plan};

/// The size of a table that says nothing of its size.
const UNKNOWN_ROWS: f64 = 1e6;
/// The size of a row in a table that gives only its bytes.
const UNKNOWN_ROW_BYTES: f64 = 100.0;
/// Keeps the product of many tables' sizes finite.
const MOST_ROWS: f64 = 1e15;

#[derive(Clone, Debug)]
pub(super) struct Estimate {
    pub rows: f64,
    pub columns: Vec<ColumnEstimate>,
}

impl Estimate {
    pub fn new(rows: f64, columns: Vec<ColumnEstimate>) -> Self {
        let rows = rows.clamp(1.0, MOST_ROWS);
        Self { rows, columns }
    }

    /// The output of an operator other than a join.
    pub fn of(plan: &Plan, inputs: &[Self]) -> Result<Self> {
        let Some(input) = inputs.first() else {
            return Self::of_table(plan);
        };
        let (schema, mut rows) = (plan.schema(), input.rows);
        let origin = |expression: &Expression| input.column_of(expression);
        let mut known: Vec<_> = input.columns.iter().copied().map(Some).collect();
        if let Some(filter) = plan.downcast_ref::<FilterExec>() {
            rows *= selectivity(filter.predicate(), &input.columns);
            if let Some(kept) = filter.projection() {
                known = kept.iter().map(|&at| known[at]).collect();
            }
        } else if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
            known = projection
                .expr()
                .iter()
                .map(|column| origin(&column.expr))
                .collect();
        } else if let Some(aggregate) = plan.downcast_ref::<AggregateExec>() {
            known = aggregate
                .group_expr()
                .expr()
                .iter()
                .map(|(key, _)| origin(key))
                .collect();
            let groups: f64 = known
                .iter()
                .map(|key| key.map_or(rows, |key| key.domain))
                .product();
            rows = rows.min(groups);
            for key in known.iter_mut().flatten() {
                key.table_rows = key.table_rows.min(groups);
            }
        } else if plan.is::<UnionExec>() {
            rows = inputs.iter().map(|input| input.rows).sum();
        }
        let rows = plan.fetch().map_or(rows, |fetch| rows.min(fetch as f64));
        let columns = schema.fields().iter().enumerate().map(|(at, field)| {
            let known = known.get(at).copied().flatten();
            known.unwrap_or_else(|| ColumnEstimate::unknown(field.data_type(), rows.max(1.0)))
        });
        Ok(Self::new(rows, columns.collect()))
    }

    fn of_table(table: &Plan) -> Result<Self> {
        let known = StatisticsContext::new().compute(table.as_ref(), &StatisticsArgs::new())?;
        let by_size = || Some(*known.total_byte_size.get_value()? as f64 / UNKNOWN_ROW_BYTES);
        let rows = known.num_rows.get_value().map(|&rows| rows as f64);
        let rows = rows.or_else(by_size).unwrap_or(UNKNOWN_ROWS).max(1.0);
        let schema = table.schema();
        let columns = schema.fields().iter().enumerate().map(|(at, field)| {
            let mut column = ColumnEstimate::unknown(field.data_type(), rows);
            let Some(known) = known.column_statistics.get(at) else {
                return column;
            };
            let [min, max] = [&known.min_value, &known.max_value].map(|v| number(v.get_value()?));
            column.bounds = min.zip(max);
            let is_discrete =
                field.data_type().is_integer() || *field.data_type() == DataType::Date32;
            let between = column
                .bounds
                .filter(|_| is_discrete)
                .map(|(min, max)| max - min + 1.0);
            let counted = known.distinct_count.get_value().map(|&count| count as f64);
            column.domain = counted.or(between).unwrap_or(rows).clamp(1.0, rows);
            if let Some(&bytes) = known.byte_size.get_value() {
                column.value_bytes = bytes as f64 / rows;
            }
            column
        });
        Ok(Self::new(rows, columns.collect()))
    }

    /// What is known of an expression that is one of these columns.
    pub fn column_of(&self, expression: &Expression) -> Option<ColumnEstimate> {
        self.columns.get(column_index(expression)?).copied()
    }

    pub fn row_bytes(&self) -> f64 {
        self.columns.iter().map(|column| column.value_bytes).sum()
    }
}

/// The number of pairs that have equal values in each of `keys`, of inputs with these many `rows`.
pub(super) fn matching_pairs(rows: [f64; 2], keys: &[[ColumnEstimate; 2]]) -> f64 {
    let tables = |key: &[ColumnEstimate; 2]| key.map(|column| column.table_rows.to_bits());
    let mut keys = keys.to_vec();
    keys.sort_by_key(tables);
    // Keys between the same two tables are one composite key, with no more values than either has rows.
    let composites = keys.chunk_by(|a, b| tables(a) == tables(b));
    let values = composites.map(|keys| {
        let [left, right] = keys[0];
        let domains = keys
            .iter()
            .map(|[left, right]| left.domain.min(right.domain));
        let values = domains
            .product::<f64>()
            .min(left.table_rows)
            .min(right.table_rows);
        // A row finds at most one match in a table's own key, however few values it refers to.
        let unique = [(left, rows[0]), (right, rows[1])].into_iter();
        let unique = unique.filter(|(column, _)| column.may_be_unique());
        let referenced = unique.min_by(|a, b| a.0.table_rows.total_cmp(&b.0.table_rows));
        referenced.map_or(values, |(column, rows)| {
            values.max(rows.min(column.table_rows))
        })
    });
    rows[0] * rows[1] / values.product::<f64>()
}
