//! The scheduler's planner: makes fragments of a plan's operators, and divides their inputs among tasks.

use std::sync::Arc;

use async_trait::async_trait;
use ballista_core::extension::SessionConfigExt;
use ballista_core::utils::default_session_builder;
use ballista_scheduler::config::SchedulerConfig;
use datafusion::catalog::Session;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{JoinType, Result};
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{LogicalPlan, UserDefinedLogicalNode};
use datafusion::physical_expr::{PhysicalExpr, create_physical_exprs};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::{
    Distribution, ExecutionPlanProperties, InputDistributionRequirements, StatisticsArgs,
    StatisticsContext, replace_children_if_necessary,
};
use datafusion::physical_planner::{DefaultPhysicalPlanner, ExtensionPlanner, PhysicalPlanner};

use crate::codec::Codec;
use crate::exec::{FragmentExec, Plan};
use crate::fragment::Fragment;
use crate::node::{Node, into_fragments};
use crate::settings;

/// Makes a scheduler plan for executors that have had [`configure_executor`].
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
        let plan = plan.clone().transform_up_with_subqueries(into_fragments)?;
        let planner = DefaultPhysicalPlanner::with_extension_planners(vec![Arc::new(Self)]);
        let physical = planner.create_physical_plan(&plan.data, session).await?;
        physical.transform_up(store_broadcast).data()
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
        let plan = |broadcast| {
            let schema = node.schema.inner().clone();
            FragmentExec::new(node.fragment.clone(), inputs.to_vec(), broadcast, schema)
        };
        let Some(spread_by) = &node.spread_by else {
            return Ok(Some(Arc::new(plan(None))));
        };
        let keys = spread_by.iter().zip(&node.inputs).map(|(keys, input)| {
            create_physical_exprs(keys, input.schema(), session.execution_props(), planning)
        });
        let keys = keys.collect::<Result<_>>()?;
        let broadcast_bytes = session
            .config()
            .ballista_config()
            .broadcast_join_threshold_bytes();
        let (distribution, broadcast) = distribute(&node.fragment, keys, inputs, broadcast_bytes);
        Ok(Some(Arc::new(plan(broadcast).requiring(distribution))))
    }
}

/// How a fragment's inputs are divided among tasks, and the input that every task reads whole.
fn distribute(
    fragment: &Fragment,
    keys: Vec<Vec<Arc<dyn PhysicalExpr>>>,
    inputs: &[Plan],
    broadcast_bytes: usize,
) -> (InputDistributionRequirements, Option<usize>) {
    let has_keys = !keys[0].is_empty();
    let candidates = replicable_inputs(fragment).iter();
    let smallest = candidates.map(|&input| (input, size_bytes(&inputs[input])));
    let smallest = smallest.min_by_key(|(_, bytes)| *bytes);
    if let Some((input, _)) = smallest.filter(|(_, bytes)| !has_keys || *bytes < broadcast_bytes) {
        let mut each = vec![Distribution::UnspecifiedDistribution; 2];
        each[input] = Distribution::SinglePartition;
        return (InputDistributionRequirements::new(each), Some(input));
    }
    let each = keys.into_iter().map(|keys| match has_keys {
        true => Distribution::KeyPartitioned(keys),
        false => Distribution::SinglePartition,
    });
    match has_keys && inputs.len() > 1 {
        true => (
            InputDistributionRequirements::co_partitioned(each.collect()),
            None,
        ),
        false => (InputDistributionRequirements::new(each.collect()), None),
    }
}

/// Ends a stage below an input that several tasks read whole. If each of them computed it, a `LIMIT` or
/// `random()` in it would give them different rows.
fn store_broadcast(plan: Plan) -> Result<Transformed<Plan>> {
    let broadcast = plan
        .downcast_ref::<FragmentExec>()
        .and_then(|exec| exec.broadcast);
    let Some(index) = broadcast.filter(|_| plan.output_partitioning().partition_count() > 1) else {
        return Ok(Transformed::no(plan));
    };
    let mut inputs: Vec<_> = plan.children().into_iter().cloned().collect();
    if !inputs[index].is::<CoalescePartitionsExec>() || inputs[index].fetch().is_some() {
        inputs[index] = Arc::new(CoalescePartitionsExec::new(inputs[index].clone()));
    }
    replace_children_if_necessary(plan, inputs).map(Transformed::yes)
}

/// The inputs of a join whose rows it never yields by themselves, so that every task may have them all.
fn replicable_inputs(fragment: &Fragment) -> &'static [usize] {
    use JoinType::*;
    match fragment {
        Fragment::Join { kind, .. } => match kind {
            Inner => &[1, 0],
            Left | LeftSemi | LeftAnti | LeftMark => &[1],
            Right | RightSemi | RightAnti | RightMark => &[0],
            Full => &[],
        },
        _ => &[],
    }
}

/// An estimate, which is as large as possible if nothing is known.
fn size_bytes(plan: &Plan) -> usize {
    let known = StatisticsContext::new().compute(plan.as_ref(), &StatisticsArgs::new());
    let bytes = known
        .ok()
        .and_then(|known| known.total_byte_size.get_value().copied());
    bytes.unwrap_or(usize::MAX)
}
