//! Carries `RANGE` frames through DataFusion's type coercion unharmed.
//!
//! Coercion reads an offset's text in the key's type: it rounds 1.5 for integers, and turns what
//! does not fit into `UNBOUNDED`. It leaves alone an offset that has a type, so we give it one.
//!
//! Coercion also refuses `RANGE` over many types of key, even as the default frame. Those frames
//! become `GROUPS`. Without offsets that means the same. With offsets, which for such keys are
//! intervals, it means nothing else, and [`crate::exec::frame::units`] reads it as `RANGE` again.

use datafusion::arrow::datatypes::{DataType, IntervalUnit, i256};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result, ScalarValue, plan_datafusion_err, plan_err};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::expr::WindowFunctionParams;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{
    Expr, ExprSchemable, LogicalPlan, Window, WindowFrame, WindowFrameBound, WindowFrameUnits,
};
use datafusion::optimizer::AnalyzerRule;

use crate::window_clause::Clause;

#[derive(Debug)]
pub(super) struct KeepFrames;

impl AnalyzerRule for KeepFrames {
    fn name(&self) -> &str {
        "spillring_frames"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let rewritten = plan.transform_up_with_subqueries(|plan| {
            let plan = merge_with_input(plan)?;
            let LogicalPlan::Window(window) = &plan else {
                return Ok(Transformed::no(plan));
            };
            let (schema, names) = (window.input.schema().clone(), NamePreserver::new(&plan));
            plan.map_expressions(|call| {
                let name = names.save(&call);
                let call = call.transform_down(|mut expr| {
                    if let Expr::WindowFunction(function) = &mut expr {
                        keep_frame(&mut function.params, &schema)?;
                    }
                    Ok(Transformed::yes(expr))
                });
                Ok(call?.update_data(|call| name.restore(call)))
            })
        });
        Ok(rewritten?.data)
    }
}

/// DataFusion gives a call that carries a [`Clause`] a node of its own, since its keys look different.
/// One operator for all calls with the same real keys needs less memory, and buffers each row once.
fn merge_with_input(plan: LogicalPlan) -> Result<LogicalPlan> {
    let LogicalPlan::Window(upper) = &plan else {
        return Ok(plan);
    };
    let LogicalPlan::Window(lower) = upper.input.as_ref() else {
        return Ok(plan);
    };
    let keys = |call: &Expr| match call.clone().unalias() {
        Expr::WindowFunction(call) => {
            let (clauses, order_by): (Vec<_>, Vec<_>) = (call.params.order_by.into_iter())
                .partition(|key| Clause::read(&key.expr).is_some());
            Some(((call.params.partition_by, order_by), !clauses.is_empty()))
        }
        _ => None,
    };
    let calls = [lower.window_expr.as_slice(), &upper.window_expr].concat();
    let keys: Vec<_> = calls
        .iter()
        .map(keys)
        .collect::<Option<_>>()
        .unwrap_or_default();
    let is_independent = calls
        .iter()
        .flat_map(Expr::column_refs)
        .all(|column| lower.input.schema().has_column(column));
    if is_independent
        && keys.iter().any(|(_, has_clauses)| *has_clauses)
        && keys.iter().all(|(own, _)| *own == keys[0].0)
    {
        return Window::try_new(calls, lower.input.clone()).map(LogicalPlan::Window);
    }
    Ok(plan)
}

fn keep_frame(call: &mut WindowFunctionParams, schema: &DFSchema) -> Result<()> {
    let frame = &call.window_frame;
    let (WindowFrameUnits::Range, Some(key)) = (frame.units, call.order_by.first()) else {
        return Ok(());
    };
    let key = key_type(&key.expr, schema)?;
    let typed = |bound: &WindowFrameBound| {
        Result::<_>::Ok(match bound {
            WindowFrameBound::Preceding(text) => WindowFrameBound::Preceding(offset(text, &key)?),
            WindowFrameBound::CurrentRow => WindowFrameBound::CurrentRow,
            WindowFrameBound::Following(text) => WindowFrameBound::Following(offset(text, &key)?),
        })
    };
    let units = match key {
        DataType::Date32 | DataType::Date64 | DataType::Timestamp(..) => WindowFrameUnits::Range,
        _ if key.is_numeric() || key.is_null() => WindowFrameUnits::Range,
        _ => WindowFrameUnits::Groups,
    };
    let (start, end) = (typed(&frame.start_bound)?, typed(&frame.end_bound)?);
    call.window_frame = WindowFrame::new_bounds(units, start, end);
    Ok(())
}

/// The type of the values of an `ORDER BY` key.
pub(super) fn key_type(key: &Expr, schema: &DFSchema) -> Result<DataType> {
    let mut key = key.get_type(schema)?;
    while let DataType::Dictionary(_, values) = key {
        key = *values;
    }
    Ok(key)
}

/// The distance between keys of type `key` that the query wrote.
pub(super) fn offset(written: &ScalarValue, key: &DataType) -> Result<ScalarValue> {
    if written.is_null() {
        return Ok(written.clone());
    }
    let text = written.try_as_str().flatten().map(str::trim);
    let interval = DataType::Interval(IntervalUnit::MonthDayNano);
    let is_date = matches!(key, DataType::Date32 | DataType::Date64);
    match text {
        Some(text) if key.is_numeric() || key.is_null() => number(text, key),
        None if key.is_numeric() || key.is_null() => Ok(written.clone()),
        Some(days) if is_date && days.parse::<i32>().is_ok() => {
            ScalarValue::try_from_string(format!("{days} days"), &interval)
        }
        Some(bare) if key.is_temporal() && bare.parse::<f64>().is_ok() => plan_err!(
            "the RANGE offset {bare} has no unit, and the ORDER BY key is a {key}: \
             write it like INTERVAL '{bare} seconds'"
        ),
        _ if key.is_temporal() => written.cast_to(&interval),
        _ => plan_err!(
            "RANGE with an offset needs an ORDER BY key that is a number, a date or a time, \
             not {key}: use ROWS or GROUPS"
        ),
    }
}

/// Exactly the number written, unless it is for floats or has an exponent or over 76 digits.
fn number(text: &str, key: &DataType) -> Result<ScalarValue> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let digits = format!("{whole}{fraction}");
    let exact = match i256::from_string(&digits) {
        _ if key.is_floating() => None,
        _ if text.parse::<i64>().is_ok() => Some(ScalarValue::Int64(text.parse().ok())),
        Some(value) if digits.len() <= 76 => Some(ScalarValue::Decimal256(
            Some(value),
            76,
            fraction.len() as i8,
        )),
        _ => None,
    };
    let nearest = || text.parse::<f64>().ok().map(ScalarValue::from);
    exact.or_else(nearest).ok_or_else(|| {
        plan_datafusion_err!("the RANGE offset '{text}' must be a number, as its key is a {key}")
    })
}
