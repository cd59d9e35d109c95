//! Plans queries on spillring's operators.
//!
//! A query passes through these steps, around DataFusion's own:
//! 1. [`frames`], before type coercion, keeps frames from being refused or changed by it.
//! 2. [`disclose`] makes the logical facts of each window call visible in the physical plan.
//! 3. [`joins`], the first physical rule, orders the joins and chooses a method for each.
//! 4. [`windows`] chooses an operator and an order for each window, and [`late`] the columns to sort.
//! 5. [`unions`] and [`aggregates`] replace DataFusion's before it places any exchange.
//! 6. [`sorts`] replaces its sorts, once it has decided where they go.
//! 7. [`buffers`], the last, replaces whatever else holds rows, and puts admission at the root.
//!
//! They wrap or extend what the context already has, so a host's own planner and rules still apply.

mod aggregates;
mod buffers;
mod defaults;
mod disclose;
mod fallback;
mod frames;
mod joins;
mod late;
mod order;
mod rescan;
mod sorts;
mod unions;
mod windows;

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::context::QueryPlanner;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::AnalyzerRule;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::aggregate_statistics::AggregateStatistics;
use spillring::Runtime;

use crate::exec::{self, Plan};
use crate::scan::without_file_statistics;

/// The budget that one partition of a query is allowed for: a scan's pages, the batches on their
/// way, and a useful share for each operator that they pass through.
const PARTITION_BYTES: usize = 8 << 20;

/// The analyzer rule that keeps `RANGE` frames from being rounded or refused by type coercion.
///
/// [`install`](crate::install) and [`install_dialect`](crate::install_dialect) add it. It must come
/// before DataFusion's own analyzer rules.
pub fn frame_rule() -> Arc<dyn AnalyzerRule + Send + Sync> {
    Arc::new(frames::KeepFrames)
}

pub(crate) fn install(state: SessionState, runtime: &Runtime) -> SessionStateBuilder {
    let planner = Planner {
        inner: state.query_planner().clone(),
        runtime: runtime.clone(),
    };
    let mut rules = state.physical_optimizers().to_vec();
    // An aggregate that statistics can answer is still DataFusion's to answer.
    let statistics = AggregateStatistics::new();
    let answered = rules
        .iter()
        .position(|rule| rule.name() == statistics.name());
    let after = answered.map_or(0, |index| index + 1);
    rules.insert(after, Arc::new(aggregates::PlanAggregates));
    rules.insert(after, Arc::new(unions::PlanUnions));
    rules.insert(0, Arc::new(windows::PlanWindows(runtime.clone())));
    rules.insert(0, Arc::new(joins::PlanJoins));
    rules.push(Arc::new(joins::PlanRuntimeFilters));
    rules.push(Arc::new(sorts::PlanSorts));
    rules.push(Arc::new(buffers::BoundBuffers));

    let session_id = state.session_id().to_owned();
    let mut builder = SessionStateBuilder::new_from_existing(state)
        .with_session_id(session_id)
        .with_query_planner(Arc::new(planner))
        .with_physical_optimizer_rules(rules);
    let functions = builder.scalar_functions().get_or_insert_default();
    functions.push(Arc::new(exec::canonical_udf()));
    let config = builder.config().get_or_insert_default();
    config.set_extension(Arc::new(runtime.clone()));
    builder
}

/// Plans with as many partitions as the budget can feed.
#[derive(Debug)]
struct Planner {
    inner: Arc<dyn QueryPlanner + Send + Sync>,
    runtime: Runtime,
}

#[async_trait]
impl QueryPlanner for Planner {
    async fn create_physical_plan(
        &self,
        plan: &LogicalPlan,
        session: &dyn Session,
    ) -> Result<Plan> {
        let plan = aggregates::hide_orders(disclose::windows(plan.clone())?)?;
        let plan = without_file_statistics(plan, session)?;
        let Some(state) = session.as_any().downcast_ref::<SessionState>() else {
            return self.inner.create_physical_plan(&plan, session).await;
        };
        let mut state = state.clone();
        let optimizer = &mut state.config_mut().options_mut().optimizer;
        // Only a user's window function is left to DataFusion, which would put an exchange below it.
        optimizer.repartition_windows = false;
        // Our joins are made from DataFusion's hash, nested-loop and cross joins.
        optimizer.prefer_hash_join = true;
        optimizer.enable_piecewise_merge_join = false;
        let affordable = (self.runtime.limit_bytes() / PARTITION_BYTES).max(1);
        let mut partitions = state.config().target_partitions().min(affordable);
        loop {
            state.config_mut().options_mut().execution.target_partitions = partitions;
            let physical = self.inner.create_physical_plan(&plan, &state).await;
            let physical = physical.map_err(without_rule_name)?;
            let minimum_bytes = exec::minimum_bytes(&physical, &self.runtime);
            if partitions <= 1 || minimum_bytes <= self.runtime.admissible_bytes() {
                return Ok(physical);
            }
            partitions /= 2;
        }
    }
}

/// A wrong call is the query's fault, so its error need not name the rule that met it.
fn without_rule_name(error: DataFusionError) -> DataFusionError {
    match error {
        DataFusionError::Context(rule, error) if rule.starts_with("Spillring") => *error,
        error => error,
    }
}
