//! Defers the optimisation of a query until it is known which views can answer it.
//!
//! Views are matched on the analysed plan, before `now()` is folded and filters are pushed down.
//! Matching must also check that files are unchanged, which is asynchronous and must happen just
//! before the query runs. Only the physical planner allows that. So the first optimizer rule wraps the
//! plan in an opaque leaf, and the planner unwraps it, substitutes views and optimises it.

use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::display::{PlanType, ToStringifiedPlan};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchemaRef, Result};
use datafusion::datasource::source_as_provider;
use datafusion::execution::SessionState;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::{
    Explain, Expr, Extension, LogicalPlan, UserDefinedLogicalNodeCore, WriteOp,
};
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};
use datafusion::physical_plan::ExecutionPlan;

use super::named;
use super::optimize::{RULE, optimize};
use super::registry::Registry;
use super::rewrite::{self, Purpose};
use super::scan::ViewRows;
use super::settings::Settings;
use super::source::scans;
use super::subplan::has_subquery;

const SMALL_VIEW_ROWS: usize = 1 << 16;

/// An analysed plan, as a leaf that no optimizer rule looks into.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct DeferredPlan(LogicalPlan);

impl PartialOrd for DeferredPlan {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        self.0.partial_cmp(&other.0)
    }
}

impl UserDefinedLogicalNodeCore for DeferredPlan {
    fn name(&self) -> &str {
        "SpillringViews"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        Vec::new()
    }

    fn schema(&self) -> &DFSchemaRef {
        self.0.schema()
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "SpillringViews: optimised when it is run\n{}", self.0)
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, _: Vec<LogicalPlan>) -> Result<Self> {
        Ok(self.clone())
    }
}

fn deferred_plan(plan: &LogicalPlan) -> Option<&LogicalPlan> {
    let LogicalPlan::Extension(extension) = plan else {
        return None;
    };
    let deferred = extension.node.as_any().downcast_ref::<DeferredPlan>()?;
    Some(&deferred.0)
}

#[derive(Debug)]
pub(super) struct DeferOptimization(pub Arc<Registry>);

impl OptimizerRule for DeferOptimization {
    fn name(&self) -> &str {
        RULE
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        let is_automatic = Settings::of(&config.options()).automatic_views;
        if !self.0.is_in_use(is_automatic) || deferred_plan(&plan).is_some() {
            return Ok(Transformed::no(plan));
        }
        // A plan that was optimised on its own may have become part of this one.
        let plan = plan.transform_up_with_subqueries(|node| {
            Ok(deferred_plan(&node)
                .cloned()
                .map_or(Transformed::no(node), Transformed::yes))
        })?;
        let only_reads = match &plan.data {
            LogicalPlan::Dml(statement) => matches!(statement.op, WriteOp::Insert(_)),
            LogicalPlan::Ddl(_) | LogicalPlan::Statement(_) => false,
            _ => true,
        };
        // A PREPARE has no start time. It is not deferred, because its placeholders must stay
        // visible, and its plan passes through this rule again on EXECUTE.
        let is_to_run = config.query_execution_start_time().is_some();
        if !(only_reads && is_to_run && self.0.may_match(&plan.data, is_automatic)) {
            return Ok(plan);
        }
        let node = Arc::new(DeferredPlan(plan.data));
        Ok(Transformed::yes(LogicalPlan::Extension(Extension { node })))
    }
}

/// Whether `plan` is a chain of operators over one small view, so that planning is most of its cost.
fn is_trivial(plan: &LogicalPlan) -> bool {
    let is_complex = |node: &LogicalPlan| {
        Ok(node.inputs().len() > 1 || has_subquery(node) || matches!(node, LogicalPlan::Unnest(_)))
    };
    let [scan] = &scans(plan)[..] else {
        return false;
    };
    let table = source_as_provider(&scan.source).ok();
    let rows = table.and_then(|table| Some(table.downcast_ref::<ViewRows>()?.lease.pages.rows));
    rows.is_some_and(|rows| rows <= SMALL_VIEW_ROWS) && matches!(plan.exists(is_complex), Ok(false))
}

/// The session with one partition and one optimizer pass, for a plan too small to need more.
fn single_threaded(state: &SessionState) -> SessionState {
    let mut state = state.clone();
    let options = state.config_mut().options_mut();
    options.execution.target_partitions = 1;
    options.optimizer.max_passes = options.optimizer.max_passes.min(1);
    state
}

#[derive(Debug)]
pub(super) struct Planner {
    pub inner: Arc<dyn QueryPlanner + Send + Sync>,
    pub registry: Arc<Registry>,
}

impl Planner {
    /// Plans `plan`, or its explanation.
    async fn finish(
        &self,
        plan: LogicalPlan,
        explain: Option<&Explain>,
        state: &SessionState,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let plan = match explain.cloned() {
            None => optimize(plan, state, |_, _| {})?,
            Some(mut explain) => {
                let steps = &mut explain.stringified_plans;
                steps.retain(|step| {
                    !matches!(step.plan_type, PlanType::OptimizedLogicalPlan { .. })
                });
                explain.plan = Arc::new(optimize(plan, state, |plan, rule| {
                    let optimizer_name = rule.name().to_owned();
                    steps.push(
                        plan.to_stringified(PlanType::OptimizedLogicalPlan { optimizer_name }),
                    );
                })?);
                LogicalPlan::Explain(explain)
            }
        };
        self.inner.create_physical_plan(&plan, state).await
    }
}

#[async_trait]
impl QueryPlanner for Planner {
    async fn create_physical_plan(
        &self,
        plan: &LogicalPlan,
        session: &dyn Session,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let (query, explain, purpose) = match plan {
            LogicalPlan::Explain(explain) => (&*explain.plan, Some(explain), Purpose::Explain),
            _ => (plan, None, Purpose::Run),
        };
        let Some(query) = deferred_plan(query) else {
            return self.inner.create_physical_plan(plan, session).await;
        };
        let state = named::state_of(session)?;
        let query = named::expand(query.clone(), state).await?;
        // Views are only an optimisation. If using them fails, the query runs as it was written.
        let with_views = async {
            match rewrite::with_views(&query, &self.registry, state, purpose).await? {
                Some(rewritten) if is_trivial(&rewritten) => self
                    .finish(rewritten, explain, &single_threaded(state))
                    .await
                    .map(Some),
                Some(rewritten) => self.finish(rewritten, explain, state).await.map(Some),
                None => Ok(None),
            }
        };
        match with_views.await {
            Ok(Some(physical)) => return Ok(physical),
            Ok(None) => {}
            Err(cause) => tracing::debug!(%cause, "a query does without its views"),
        }
        self.finish(query, explain, state).await
    }
}
