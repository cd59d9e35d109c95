//! Passes logical window calls through whatever physical planner the context has.
//!
//! DataFusion's physical window expression hides its `FILTER`, `DISTINCT` and `IGNORE NULLS`. So
//! each logical call is wrapped in a stand-in function that holds them, with the filter and the
//! expressions of its [`Clause`]s as further arguments. The planner lowers the arguments and keys, and [`read`] puts the call back together.

use std::sync::Arc;

use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::FieldRef;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result, ScalarValue, plan_err};
use datafusion::logical_expr::expr::{NullTreatment, WindowFunction, WindowFunctionParams};
use datafusion::logical_expr::function::{PartitionEvaluatorArgs, WindowUDFFieldArgs};
use datafusion::logical_expr::{
    Expr, LogicalPlan, PartitionEvaluator, Signature, TypeSignature, Volatility, WindowFrame,
    WindowFrameBound, WindowFrameUnits, WindowFunctionDefinition, WindowUDF, WindowUDFImpl,
};
use datafusion::physical_expr::PhysicalSortExpr;
use datafusion::physical_plan::WindowExpr;
use datafusion::physical_plan::windows::{StandardWindowExpr, WindowUDFExpr};
use datafusion::physical_planner::is_window_frame_bound_valid;
use spillring_operators::window::Exclusion;

use super::frames;
use crate::exec::WindowCall;
use crate::window_clause::Clause;

/// What a call's [`Clause`]s say, apart from their expressions.
#[derive(Debug, Default, PartialEq, Eq, Hash)]
struct Clauses {
    exclusion: Exclusion,
    /// Whether the offset of the frame's start, and of its end, is an expression.
    has_offset: [bool; 2],
    order: Vec<SortOptions>,
}

/// Takes the clauses out of the call's keys, and puts constant offsets back into its frame. Also
/// returns their expressions: the other offsets, and then the call's own `ORDER BY`.
fn take_clauses(
    call: &mut WindowFunctionParams,
    schema: &DFSchema,
) -> Result<(Clauses, Vec<Expr>)> {
    let carriers: Vec<_> = call
        .order_by
        .extract_if(.., |key| Clause::read(&key.expr).is_some())
        .collect();
    let (mut clauses, mut offsets, mut order) = (Clauses::default(), [None, None], Vec::new());
    let frame = &call.window_frame;
    let (mut units, mut bounds) = (
        frame.units,
        [frame.start_bound.clone(), frame.end_bound.clone()],
    );
    for key in &carriers {
        let (side, bound, offset): (_, fn(_) -> _, _) = match Clause::read(&key.expr) {
            Some((Clause::Preceding(side), Some(offset))) => {
                (side, WindowFrameBound::Preceding, offset)
            }
            Some((Clause::Following(side), Some(offset))) => {
                (side, WindowFrameBound::Following, offset)
            }
            other => {
                match other {
                    Some((Clause::Exclude(exclusion), _)) => clauses.exclusion = exclusion,
                    Some((Clause::OrderBy, Some(by))) => {
                        clauses
                            .order
                            .push(SortOptions::new(!key.asc, key.nulls_first));
                        order.push(by.clone());
                    }
                    Some((Clause::Range, _)) => units = WindowFrameUnits::Range,
                    _ => return plan_err!("{} lacks its expression", key.expr),
                }
                continue;
            }
        };
        let offset = offset.clone().unalias();
        offsets[side] = Some(offset.clone()).filter(|offset| offset.as_literal().is_none());
        bounds[side] = bound(match (offset.as_literal(), call.order_by.first()) {
            (None, _) => ScalarValue::UInt64(Some(0)),
            (Some(null), _) if null.is_null() => {
                return plan_err!("a frame's offset must not be NULL");
            }
            (Some(text), Some(key)) if text.try_as_str().is_some() => {
                frames::offset(text, &frames::key_type(&key.expr, schema)?)?
            }
            (Some(constant), _) => constant.clone(),
        });
    }
    if !carriers.is_empty() {
        let [start, end] = bounds;
        call.window_frame = WindowFrame::new_bounds(units, start, end);
    }
    clauses.has_offset = offsets.each_ref().map(Option::is_some);
    Ok((
        clauses,
        offsets.into_iter().flatten().chain(order).collect(),
    ))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct StandIn {
    function: WindowFunctionDefinition,
    field: FieldRef,
    frame: WindowFrame,
    clauses: Clauses,
    filtered: bool,
    distinct: bool,
    ignore_nulls: bool,
    signature: Signature,
}

/// Planning makes an evaluator, but no stand-in is left in a plan that runs.
#[derive(Debug)]
struct NeverEvaluated;

impl PartitionEvaluator for NeverEvaluated {}

impl WindowUDFImpl for StandIn {
    fn name(&self) -> &str {
        self.function.name()
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn partition_evaluator(
        &self,
        _: PartitionEvaluatorArgs,
    ) -> Result<Box<dyn PartitionEvaluator>> {
        Ok(Box::new(NeverEvaluated))
    }

    fn field(&self, _: WindowUDFFieldArgs) -> Result<FieldRef> {
        Ok(self.field.clone())
    }
}

/// Wraps every window call of an optimised plan.
pub(super) fn windows(plan: LogicalPlan) -> Result<LogicalPlan> {
    let rewritten = plan.transform_up_with_subqueries(|plan| {
        let LogicalPlan::Window(mut window) = plan else {
            return Ok(Transformed::no(plan));
        };
        let fields = &window.schema.fields()[window.input.schema().fields().len()..];
        let calls = window.window_expr.drain(..).zip(fields);
        window.window_expr = calls
            .map(|(call, field)| wrap(call, field, window.input.schema()))
            .collect::<Result<_>>()?;
        Ok(Transformed::yes(LogicalPlan::Window(window)))
    });
    Ok(rewritten?.data)
}

fn wrap(call: Expr, field: &FieldRef, schema: &DFSchema) -> Result<Expr> {
    let WindowFunction { fun, mut params } = match call {
        Expr::Alias(alias) => return wrap(*alias.expr, field, schema),
        Expr::WindowFunction(function) => *function,
        other => return Ok(other),
    };
    let (clauses, operands) = take_clauses(&mut params, schema)?;
    let stand_in = StandIn {
        function: fun,
        field: field.clone(),
        frame: params.window_frame.clone(),
        clauses,
        filtered: params.filter.is_some(),
        distinct: params.distinct,
        ignore_nulls: params.null_treatment == Some(NullTreatment::IgnoreNulls),
        signature: Signature::one_of(
            vec![TypeSignature::Nullary, TypeSignature::VariadicAny],
            Volatility::Immutable,
        ),
    };
    let filter = params.filter.map(|filter| *filter);
    // The planner refuses some frames that are valid, such as 1 PRECEDING to 2 PRECEDING.
    let frame = Some(params.window_frame).filter(is_window_frame_bound_valid);
    let params = WindowFunctionParams {
        args: params
            .args
            .into_iter()
            .chain(operands)
            .chain(filter)
            .collect(),
        window_frame: frame.unwrap_or_else(|| WindowFrame::new(None)),
        filter: None,
        ..params
    };
    let fun = Arc::new(WindowUDF::from(stand_in)).into();
    Ok(Expr::from(WindowFunction { fun, params }).alias(field.name()))
}

/// The call that `expression` stands for, if it is a stand-in.
pub(super) fn read(expression: &dyn WindowExpr) -> Option<WindowCall> {
    let standard = expression.as_any().downcast_ref::<StandardWindowExpr>()?;
    let function = standard.get_standard_func_expr().as_any();
    let function = function.downcast_ref::<WindowUDFExpr>()?;
    let stand_in = function.fun().inner().downcast_ref::<StandIn>()?;
    let mut arguments = function.args().to_vec();
    let filter = arguments.pop_if(|_| stand_in.filtered);
    let Clauses {
        exclusion,
        has_offset,
        order,
    } = &stand_in.clauses;
    let keys = arguments
        .split_off(arguments.len() - order.len())
        .into_iter()
        .zip(order);
    let [end, start] =
        [has_offset[1], has_offset[0]].map(|has_offset| arguments.pop_if(|_| has_offset));
    Some(WindowCall {
        exclusion: *exclusion,
        offsets: [start, end],
        order_by: keys
            .map(|(key, &options)| PhysicalSortExpr::new(key, options))
            .collect(),
        field: stand_in.field.clone(),
        function: stand_in.function.clone(),
        arguments,
        filter,
        frame: stand_in.frame.clone(),
        distinct: stand_in.distinct,
        ignore_nulls: stand_in.ignore_nulls,
    })
}
