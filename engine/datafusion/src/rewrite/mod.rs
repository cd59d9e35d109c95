//! Corrects logical plans where DataFusion's results differ from PostgreSQL's.
//!
//! The rules need no runtime, and their plans hold only DataFusion's own nodes, so they can be sent
//! to another process that has the same functions.

mod arithmetic;
pub(crate) mod asof;
mod decimals;
mod intervals;
mod names;
mod operand_types;
mod partition_filters;
mod projections;
mod size;
mod subquery;
mod timestamps;

use std::sync::Arc;

use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::ScalarUDF;
use datafusion::optimizer::optimize_projections::OptimizeProjections;
use datafusion::optimizer::{AnalyzerRule, OptimizerRule};

use self::arithmetic::CheckArithmetic;
pub(crate) use self::size::{QUERY_DEPTH, check_size};
pub(crate) use self::timestamps::is_beyond_nanoseconds;

pub(crate) fn is_installed(state: &SessionState) -> bool {
    let mut rules = state.analyzer().rules.iter();
    rules.any(|rule| rule.name() == subquery::PlanSubqueries.name())
}

/// Adds the rules and functions to a builder that was made from an existing state.
pub(crate) fn install(mut builder: SessionStateBuilder) -> SessionStateBuilder {
    // Both run before type coercion, which then covers what they add.
    let analyzers = &mut builder.analyzer().get_or_insert_default().rules;
    analyzers.insert(0, Arc::new(subquery::PlanSubqueries));
    analyzers.insert(0, Arc::new(operand_types::ChooseOperandTypes));

    let optimizers = &mut builder.optimizer().get_or_insert_default().rules;
    let is_replaced = |rule: &&mut Arc<dyn OptimizerRule + Send + Sync>| {
        rule.name() == asof::EliminateOtherOuterJoins.name()
    };
    for rule in optimizers.iter_mut().filter(is_replaced) {
        *rule = Arc::new(asof::EliminateOtherOuterJoins);
    }
    for index in (0..optimizers.len()).rev() {
        if optimizers[index].name() == OptimizeProjections::new().name() {
            optimizers.insert(index, Arc::new(projections::MarkRedefinedColumns));
        }
    }
    optimizers.insert(0, Arc::new(CheckArithmetic::OfConstants));
    optimizers.push(Arc::new(CheckArithmetic::Everywhere));
    optimizers.push(Arc::new(partition_filters::MatchEncodedFolders));

    let functions = builder.scalar_functions().get_or_insert_default();
    functions.extend(arithmetic::functions());
    functions.push(crate::window_clause::function());
    functions.push(asof::function());
    functions.push(Arc::new(intervals::function()));
    // A host's own function of one of these names is registered later, and so stays.
    functions.splice(0..0, json_functions());
    let functions = builder.aggregate_functions().get_or_insert_default();
    functions.splice(..0, crate::aggregates::added());
    let planners = builder.expr_planners().get_or_insert_default();
    planners.push(Arc::new(intervals::MultiplyIntervals));
    builder
}

/// Those that return plain types. `json_get` returns a union, which cannot be sorted or stored.
fn json_functions() -> [Arc<ScalarUDF>; 10] {
    use datafusion_functions_json::udfs::*;
    [
        json_as_text_udf(),
        json_contains_udf(),
        json_get_array_udf(),
        json_get_bool_udf(),
        json_get_float_udf(),
        json_get_int_udf(),
        json_get_json_udf(),
        json_get_str_udf(),
        json_length_udf(),
        json_object_keys_udf(),
    ]
}
