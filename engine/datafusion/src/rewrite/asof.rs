//! The logical form of an as-of join: a left join with `asof_match(comparison)` in its condition.
//!
//! DataFusion's optimiser treats it as any left join. That is right, except that it must stay a left
//! join: a filter that is pushed into the right input would change which row is the nearest.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{Result, not_impl_err};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{
    ColumnarValue, Expr, LogicalPlan, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility,
};
use datafusion::optimizer::eliminate_outer_join::EliminateOuterJoin;
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};

const NAME: &str = "asof_match";

pub(crate) fn function() -> Arc<ScalarUDF> {
    let signature = Signature::exact(vec![DataType::Boolean], Volatility::Immutable);
    Arc::new(AsOfMatch(signature).into())
}

/// The comparison in `conjunct`, if that is the match condition of an as-of join.
pub(crate) fn match_condition(conjunct: &Arc<dyn PhysicalExpr>) -> Option<Arc<dyn PhysicalExpr>> {
    let call = conjunct.downcast_ref::<ScalarFunctionExpr>()?;
    (call.name() == NAME).then(|| call.args()[0].clone())
}

/// Marks a comparison. The planner takes it out, so it is never evaluated.
#[derive(Debug, PartialEq, Eq, Hash)]
struct AsOfMatch(Signature);

impl ScalarUDFImpl for AsOfMatch {
    fn name(&self) -> &str {
        NAME
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Boolean)
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        not_impl_err!("an ASOF JOIN needs inputs that end, and a MATCH_CONDITION that reads both")
    }
}

/// DataFusion's rule that makes outer joins inner, kept away from as-of joins.
#[derive(Debug)]
pub(super) struct EliminateOtherOuterJoins;

impl OptimizerRule for EliminateOtherOuterJoins {
    fn name(&self) -> &str {
        EliminateOuterJoin.name()
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        EliminateOuterJoin.apply_order()
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        match &plan {
            LogicalPlan::Filter(filter) if is_as_of(&filter.input) => Ok(Transformed::no(plan)),
            _ => EliminateOuterJoin.rewrite(plan, config),
        }
    }
}

/// Whether `plan` is an as-of join below any projections, which is as far as that rule looks.
fn is_as_of(plan: &LogicalPlan) -> bool {
    let is_match = |e: &Expr| matches!(e, Expr::ScalarFunction(call) if call.name() == NAME);
    match plan {
        LogicalPlan::Projection(projection) => is_as_of(&projection.input),
        LogicalPlan::Join(join) => join.filter.iter().flat_map(split_conjunction).any(is_match),
        _ => false,
    }
}
