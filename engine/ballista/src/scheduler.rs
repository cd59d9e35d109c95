//! The scheduler's planner: makes a fragment of each window and sort.

use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use ballista_core::utils::default_session_builder;
use ballista_scheduler::config::SchedulerConfig;
use datafusion::catalog::Session;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchemaRef, Result};
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{
    Expr, ExprSchemable, Extension, LogicalPlan, SortExpr, UserDefinedLogicalNode,
    UserDefinedLogicalNodeCore,
};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{PhysicalSortExpr, create_physical_exprs};
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::{Distribution, ExecutionPlan};
use datafusion::physical_planner::{DefaultPhysicalPlanner, ExtensionPlanner, PhysicalPlanner};

use crate::codec::Codec;
use crate::exec::{FragmentExec, Plan};
use crate::fragment::{Fragment, by_position, column_at, holds_floats};
use crate::settings;

/// Each task keeps this many rows at most for an `ORDER BY` with a `LIMIT` that stays DataFusion's.
const TOP_K_ROWS: usize = 1000;

/// Makes a scheduler plan windows and sorts for executors that have had [`configure_executor`].
///
/// A session builder and a physical codec that `config` already has are kept. The sessions' query
/// planner is replaced, and Ballista's adaptive planner is switched off.
///
/// [`configure_executor`]: crate::configure_executor
pub fn configure_scheduler(config: &mut SchedulerConfig) {
    let inner = config.override_session_builder.take();
    let inner = inner.unwrap_or_else(|| Arc::new(default_session_builder));
    config.override_session_builder = Some(Arc::new(move |session| {
        let state = spillring_datafusion::install_dialect(inner(settings::required(session))?);
        let id = state.session_id().to_owned();
        let builder = SessionStateBuilder::new_from_existing(state).with_session_id(id);
        Ok(builder.with_query_planner(Arc::new(Planner)).build())
    }));
    config
        .override_config_producer
        .get_or_insert_with(|| Arc::new(settings::session_config));
    Codec::install(&mut config.override_physical_codec, None);
}

#[derive(Debug)]
struct Planner;

#[async_trait]
impl QueryPlanner for Planner {
    async fn create_physical_plan(
        &self,
        plan: &LogicalPlan,
        session: &dyn Session,
    ) -> Result<Plan> {
        let plan = plan.clone().transform_up_with_subqueries(|plan| {
            Ok(match Node::of(&plan)? {
                Some(node) => Transformed::yes(LogicalPlan::Extension(Extension {
                    node: Arc::new(node),
                })),
                None => Transformed::no(plan),
            })
        })?;
        let planner = DefaultPhysicalPlanner::with_extension_planners(vec![Arc::new(Self)]);
        let physical = planner.create_physical_plan(&plan.data, session).await?;
        Ok(physical.transform_up(|plan| Ok(adopt_sort(plan)))?.data)
    }
}

#[async_trait]
impl ExtensionPlanner for Planner {
    async fn plan_extension(
        &self,
        _: &dyn PhysicalPlanner,
        node: &dyn UserDefinedLogicalNode,
        _: &[&LogicalPlan],
        inputs: &[Plan],
        session: &dyn Session,
        planning: &PhysicalPlanningContext,
    ) -> Result<Option<Plan>> {
        let Some(node) = node.as_any().downcast_ref::<Node>() else {
            return Ok(None);
        };
        let (schema, props) = (node.input.schema(), session.execution_props());
        let keys = create_physical_exprs(&node.spread_by, schema, props, planning)?;
        let distribution = if keys.is_empty() {
            Distribution::SinglePartition
        } else {
            Distribution::KeyPartitioned(keys)
        };
        let exec = FragmentExec::new(
            node.fragment.clone(),
            inputs[0].clone(),
            node.schema.inner().clone(),
        );
        Ok(Some(Arc::new(exec.requiring(distribution))))
    }
}

/// Makes a fragment of a sort that DataFusion has added, as for a merge join, if ours gives its order.
fn adopt_sort(plan: Plan) -> Transformed<Plan> {
    let Some(sort) = plan
        .downcast_ref::<SortExec>()
        .filter(|sort| sort.fetch().is_none())
    else {
        return Transformed::no(plan);
    };
    let schema = sort.schema();
    let key = |key: &PhysicalSortExpr| {
        let index = key.expr.downcast_ref::<Column>()?.index();
        let sorted = column_at(index).sort(!key.options.descending, key.options.nulls_first);
        (!holds_floats(schema.field(index).data_type())).then_some(sorted)
    };
    let Some(keys) = sort.expr().iter().map(key).collect() else {
        return Transformed::no(plan);
    };
    let fragment = Fragment::Sort { keys, fetch: None };
    Transformed::yes(Arc::new(FragmentExec::new(
        fragment,
        sort.input().clone(),
        schema,
    )))
}

/// A fragment in the logical plan. It is made after the last logical rewrite.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Node {
    fragment: Fragment,
    /// Rows that differ in these may go to different tasks.
    spread_by: Vec<Expr>,
    input: Arc<LogicalPlan>,
    schema: DFSchemaRef,
}

impl Node {
    fn of(plan: &LogicalPlan) -> Result<Option<Self>> {
        let is_hashable = |key: &Expr, input: &LogicalPlan| {
            key.get_type(input.schema())
                .is_ok_and(|data_type| !holds_floats(&data_type))
        };
        let (fragment, spread_by, input) = match plan {
            LogicalPlan::Window(window) => {
                let (input, calls) = (&window.input, &window.window_expr);
                let mut keys = calls.first().map(partition_keys).unwrap_or_default();
                keys.retain(|key| {
                    is_hashable(key, input)
                        && calls.iter().all(|call| partition_keys(call).contains(key))
                });
                let calls = calls.iter().map(|call| by_position(call, input.schema()));
                (
                    Fragment::Window {
                        calls: calls.collect::<Result<_>>()?,
                    },
                    keys,
                    input,
                )
            }
            LogicalPlan::Sort(sort) => {
                let input = &sort.input;
                let is_small = sort.fetch.is_some_and(|rows| rows <= TOP_K_ROWS);
                if is_small && sort.expr.iter().all(|key| is_hashable(&key.expr, input)) {
                    return Ok(None);
                }
                let key =
                    |key: &SortExpr| Ok(key.with_expr(by_position(&key.expr, input.schema())?));
                let keys = sort.expr.iter().map(key).collect::<Result<_>>()?;
                (
                    Fragment::Sort {
                        keys,
                        fetch: sort.fetch,
                    },
                    Vec::new(),
                    input,
                )
            }
            _ => return Ok(None),
        };
        let (input, schema) = (input.clone(), plan.schema().clone());
        Ok(Some(Self {
            fragment,
            spread_by,
            input,
            schema,
        }))
    }
}

fn partition_keys(call: &Expr) -> Vec<Expr> {
    match call {
        Expr::Alias(alias) => partition_keys(&alias.expr),
        Expr::WindowFunction(call) => call.params.partition_by.clone(),
        _ => Vec::new(),
    }
}

impl PartialOrd for Node {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        (self == other).then_some(Ordering::Equal)
    }
}

impl UserDefinedLogicalNodeCore for Node {
    fn name(&self) -> &str {
        "SpillringFragment"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "SpillringFragment: {}", self.fragment)
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, mut inputs: Vec<LogicalPlan>) -> Result<Self> {
        Ok(Self {
            input: Arc::new(inputs.swap_remove(0)),
            ..self.clone()
        })
    }
}
