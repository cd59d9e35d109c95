//! Runs DataFusion's logical optimizer on a plan whose optimisation was deferred.

use datafusion::common::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::{Optimizer, OptimizerRule};

/// The name of the rule that defers optimisation.
pub(super) const RULE: &str = "spillring_views";

/// Optimises an analysed plan with every rule but the one that defers optimisation.
pub(super) fn optimize(
    plan: LogicalPlan,
    state: &SessionState,
    observer: impl FnMut(&LogicalPlan, &dyn OptimizerRule),
) -> Result<LogicalPlan> {
    let rules = state.optimizers().iter().filter(|rule| rule.name() != RULE);
    Optimizer::with_rules(rules.cloned().collect()).optimize(plan, state, observer)
}
