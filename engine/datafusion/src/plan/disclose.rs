//! Passes logical window calls through whatever physical planner the context has.
//!
//! DataFusion's physical window expression hides its `FILTER`, `DISTINCT` and `IGNORE NULLS`. So
//! each logical call is wrapped in a stand-in function that holds them, with the filter as one more
//! argument. The planner lowers the arguments and keys, and [`read`] puts the call back together.

use std::sync::Arc;

use datafusion::arrow::datatypes::FieldRef;
use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::expr::{NullTreatment, WindowFunction, WindowFunctionParams};
use datafusion::logical_expr::function::{PartitionEvaluatorArgs, WindowUDFFieldArgs};
use datafusion::logical_expr::{
    Expr, LogicalPlan, PartitionEvaluator, Signature, TypeSignature, Volatility, WindowFrame,
    WindowFunctionDefinition, WindowUDF, WindowUDFImpl,
};
use datafusion::physical_plan::WindowExpr;
use datafusion::physical_plan::windows::{StandardWindowExpr, WindowUDFExpr};
use datafusion::physical_planner::is_window_frame_bound_valid;

use crate::exec::WindowCall;

#[derive(Debug, PartialEq, Eq, Hash)]
struct StandIn {
    function: WindowFunctionDefinition,
    field: FieldRef,
    frame: WindowFrame,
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
        window.window_expr = calls.map(|(call, field)| wrap(call, field)).collect();
        Ok(Transformed::yes(LogicalPlan::Window(window)))
    });
    Ok(rewritten?.data)
}

fn wrap(call: Expr, field: &FieldRef) -> Expr {
    let WindowFunction { fun, params } = match call {
        Expr::Alias(alias) => return wrap(*alias.expr, field),
        Expr::WindowFunction(function) => *function,
        other => return other,
    };
    let stand_in = StandIn {
        function: fun,
        field: field.clone(),
        frame: params.window_frame.clone(),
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
        args: params.args.into_iter().chain(filter).collect(),
        window_frame: frame.unwrap_or_else(|| WindowFrame::new(None)),
        filter: None,
        ..params
    };
    let fun = Arc::new(WindowUDF::from(stand_in)).into();
    Expr::from(WindowFunction { fun, params }).alias(field.name())
}

/// The call that `expression` stands for, if it is a stand-in.
pub(super) fn read(expression: &dyn WindowExpr) -> Option<WindowCall> {
    let standard = expression.as_any().downcast_ref::<StandardWindowExpr>()?;
    let function = standard.get_standard_func_expr().as_any();
    let function = function.downcast_ref::<WindowUDFExpr>()?;
    let stand_in = function.fun().inner().downcast_ref::<StandIn>()?;
    let mut arguments = function.args().to_vec();
    let filter = arguments.pop_if(|_| stand_in.filtered);
    Some(WindowCall {
        field: stand_in.field.clone(),
        function: stand_in.function.clone(),
        arguments,
        filter,
        frame: stand_in.frame.clone(),
        distinct: stand_in.distinct,
        ignore_nulls: stand_in.ignore_nulls,
    })
}
