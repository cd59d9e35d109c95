//! Hands back to DataFusion a user's window functions, and windows that would sort an endless stream.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::logical_expr::{WindowFrame, WindowFrameBound, WindowFrameUnits};
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec, create_window_expr};
use datafusion::physical_plan::{ExecutionPlanProperties, InputOrderMode};
use datafusion::physical_planner::is_window_frame_bound_valid;

use crate::exec::{FallbackExec, Plan, WindowCall, WindowSpec, frame};

/// `input` with a column for each call of `spec`.
pub(super) fn plan(input: Plan, spec: WindowSpec) -> Result<Plan> {
    let schema = input.schema();
    let expressions = spec.calls.iter().map(|call| {
        create_window_expr(
            &call.function,
            call.field.name().clone(),
            &call.arguments,
            &spec.partition_by,
            &spec.order_by,
            Arc::new(host_frame(call, &spec, &schema)?),
            schema.clone(),
            call.ignore_nulls,
            call.distinct,
            call.filter.clone(),
        )
    });
    let expressions = expressions.collect::<Result<Vec<_>>>()?;
    // It reads the one ordered stream of our sort, so that it breaks ties as our calls do.
    let repartition = input.boundedness().is_unbounded();
    let window: Plan = if expressions.iter().all(|e| e.uses_bounded_memory()) {
        let mode = InputOrderMode::Sorted;
        Arc::new(BoundedWindowAggExec::try_new(
            expressions,
            input,
            mode,
            repartition,
        )?)
    } else {
        Arc::new(WindowAggExec::try_new(expressions, input, repartition)?)
    };
    let names = spec
        .calls
        .iter()
        .map(|call| call.function.name().to_owned());
    Ok(Arc::new(FallbackExec::new(window, names.collect())))
}

/// The call's frame with offsets in the key's type. Refuses what DataFusion would get wrong.
fn host_frame(call: &WindowCall, spec: &WindowSpec, schema: &Schema) -> Result<WindowFrame> {
    let (name, mut converted) = (call.function.name(), call.frame.clone());
    if call.has_added_clauses() {
        return plan_err!(
            "{name} runs on DataFusion's window operator here, which has no EXCLUDE, no frame offsets \
             from columns and no ORDER BY inside a call"
        );
    }
    if let (WindowFrameUnits::Range, Some(key)) = (frame::units(&call.frame), spec.order_by.first())
    {
        let key = match key.expr.data_type(schema)? {
            DataType::Dictionary(_, values) => *values,
            other => other,
        };
        for bound in [&mut converted.start_bound, &mut converted.end_bound] {
            let (WindowFrameBound::Preceding(offset) | WindowFrameBound::Following(offset)) = bound
            else {
                continue;
            };
            match in_type_of(&key, offset).filter(|_| call.frame.units == WindowFrameUnits::Range) {
                Some(typed) => *offset = typed,
                None => {
                    return plan_err!(
                        "{name} runs on DataFusion's window operator, which cannot apply the RANGE \
                         offset {offset} to a key of type {key}: cast the key to a type that holds \
                         the offset"
                    );
                }
            }
        }
    }
    if !is_window_frame_bound_valid(&converted) {
        let (start, end) = (converted.start_bound, converted.end_bound);
        return plan_err!(
            "Invalid window frame: start bound ({start}) cannot be larger than end bound ({end}) \
             for {name}, which runs on DataFusion's window operator"
        );
    }
    Ok(converted)
}

fn in_type_of(key: &DataType, offset: &ScalarValue) -> Option<ScalarValue> {
    match offset {
        ScalarValue::IntervalMonthDayNano(Some(i))
            if i.months < 0 || i.days < 0 || i.nanoseconds < 0 =>
        {
            None
        }
        _ if !key.is_numeric() || offset.is_null() => Some(offset.clone()),
        _ => offset.cast_to(key).ok().filter(|typed| {
            key.is_floating()
                || typed
                    .cast_to(&offset.data_type())
                    .is_ok_and(|back| back == *offset)
        }),
    }
}
