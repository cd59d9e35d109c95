//! Plans one join: its method, its build side and its threads.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::Result;
use datafusion::config::ConfigOptions;
use datafusion::physical_plan::ExecutionPlanProperties;
use spillring_operators::join::{JoinColumn, JoinKind, Side};

use super::condition::analyze;
use super::estimate::{Estimate, matching_pairs};
use super::selectivity::{ColumnEstimate, UNKNOWN_SELECTIVITY, selectivity};
use crate::exec::{Expression, JoinCondition, JoinExec, JoinSpec, Plan, SIDES};

/// What a table's index takes for each row, roughly.
const INDEX_ROW_BYTES: f64 = 16.0;
/// Inputs of no more than a batch gain nothing from a second thread.
const SERIAL_ROWS: f64 = 8192.0;
/// An anti join is taken to keep at least this part of its rows.
const FEWEST_UNMATCHED: f64 = 0.2;

pub(super) struct Estimated {
    pub plan: Plan,
    pub estimate: Estimate,
}

/// `conjuncts` read the left columns and then the right ones.
pub(super) fn plan(
    kind: JoinKind,
    inputs: [Estimated; 2],
    conjuncts: Vec<Expression>,
    columns: Vec<JoinColumn>,
    schema: SchemaRef,
    config: &ConfigOptions,
) -> Result<Estimated> {
    let condition = analyze(kind, conjuncts, inputs.each_ref().map(|input| &input.plan))?;
    let estimates = inputs.each_ref().map(|input| &input.estimate);
    let rows = output_rows(kind, &condition, estimates);
    let known = columns.iter().map(|column| match *column {
        JoinColumn::Of(side, at) => estimates[side].columns[at],
        _ => ColumnEstimate::unknown(&DataType::UInt8, rows),
    });
    let estimate = Estimate::new(rows, known.collect());

    let table_bytes = estimates.map(|input| input.rows * (input.row_bytes() + INDEX_ROW_BYTES));
    let smaller_side = match table_bytes[0] < table_bytes[1] || !config.optimizer.join_reordering {
        true => Side::Left,
        false => Side::Right,
    };
    let is_small = |input: &Estimated| {
        input.estimate.rows <= SERIAL_ROWS
            && input.plan.output_partitioning().partition_count() == 1
    };
    let partitions = match inputs.iter().all(is_small) {
        true => 1,
        false => config.execution.target_partitions.max(1),
    };
    let spec = JoinSpec {
        kind,
        condition,
        columns,
        schema,
        smaller_side,
        input_rows: estimates.map(|input| input.rows as usize),
        table_bytes: table_bytes.map(|bytes| bytes as usize),
        output_rows: estimate.rows as usize,
        output_bytes: (estimate.rows * estimate.row_bytes()) as usize,
    };
    let plan = Arc::new(JoinExec::try_new(
        inputs.map(|input| input.plan),
        spec,
        partitions,
    )?);
    Ok(Estimated { plan, estimate })
}

fn output_rows(kind: JoinKind, condition: &JoinCondition, inputs: [&Estimate; 2]) -> f64 {
    let rows = inputs.map(|input| input.rows);
    let keys = condition.keys.iter().map(|key| {
        SIDES.map(|side| {
            let known = inputs[side].column_of(&key.operands[side]);
            known.unwrap_or_else(|| ColumnEstimate::unknown(&DataType::Int64, rows[side]))
        })
    });
    let paired = inputs.map(|input| input.columns.as_slice()).concat();
    let pairs = matching_pairs(rows, &keys.collect::<Vec<_>>())
        * UNKNOWN_SELECTIVITY.powi(condition.inequalities.len() as i32)
        * condition
            .filter
            .as_ref()
            .map_or(1.0, |filter| selectivity(filter, &paired));
    match kind {
        JoinKind::Outer(side) => pairs.max(rows[side]),
        JoinKind::Full => pairs.max(rows[0]).max(rows[1]),
        JoinKind::Semi(side) => pairs.min(rows[side]),
        JoinKind::Anti(side) | JoinKind::NotIn(side) => {
            (rows[side] - pairs).max(rows[side] * FEWEST_UNMATCHED)
        }
        JoinKind::Mark(side) | JoinKind::AsOf(side) => rows[side],
        _ => pairs,
    }
}
