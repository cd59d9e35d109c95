//! The node that stands in a plan for the stock operator that it runs.

use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Statistics, internal_err};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{Distribution, OrderingRequirements, PhysicalExpr};
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::physical_plan::metrics::{
    BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet, RecordOutput, SpillMetrics,
};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    ChildStats, ChildrenPropertiesMode, DisplayAs, DisplayFormatType, ExecutionPlan,
    InputDistributionRequirements, Partitioning, PlanProperties, ReplaceChildrenOptions,
    StatisticsArgs,
};
use futures::TryStreamExt;

use super::join::Join;
use super::pieces::Input;
use super::workspace::Workspace;
use crate::host::Plan;

#[derive(Debug)]
pub(in crate::host) struct PiecewiseExec {
    /// A hash join or a final aggregate. Its inputs are ours.
    operator: Plan,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl PiecewiseExec {
    pub(super) fn new(operator: Plan) -> Self {
        let mut properties = PlanProperties::clone(operator.properties());
        if operator.is::<HashJoinExec>() {
            let mut equivalences = properties.eq_properties.clone();
            equivalences.clear_orderings();
            properties.set_eq_properties(equivalences);
        }
        if is_lone_join(&operator) {
            properties.partitioning = Partitioning::UnknownPartitioning(1);
        }
        Self {
            operator,
            properties: Arc::new(properties),
            metrics: ExecutionPlanMetricsSet::new(),
        }
    }
}

/// Whether it is a join that is not partitioned by key, and so runs in one partition.
fn is_lone_join(operator: &Plan) -> bool {
    let join = operator.downcast_ref::<HashJoinExec>();
    join.is_some_and(|join| join.mode == PartitionMode::CollectLeft)
}

pub(super) fn with_inputs(operator: &Plan, inputs: Vec<Plan>) -> Result<Plan> {
    let options = ReplaceChildrenOptions::new(ChildrenPropertiesMode::Recompute);
    Arc::clone(operator).replace_children(inputs, options)
}

impl ExecutionPlan for PiecewiseExec {
    fn name(&self) -> &str {
        "PiecewiseExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        self.operator.children()
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self::new(with_inputs(&self.operator, children)?)))
    }

    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        if is_lone_join(&self.operator) {
            return InputDistributionRequirements::new(vec![Distribution::SinglePartition; 2]);
        }
        self.operator.input_distribution_requirements()
    }

    fn required_input_ordering(&self) -> Vec<Option<OrderingRequirements>> {
        self.operator.required_input_ordering()
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.operator.apply_expressions(visit)
    }

    fn try_swapping_with_projection(&self, projection: &ProjectionExec) -> Result<Option<Plan>> {
        let narrowed = self.operator.try_swapping_with_projection(projection)?;
        let Some(narrowed) = narrowed else {
            return Ok(None);
        };
        // The join may have taken over only a part of the projection.
        if narrowed.is::<ProjectionExec>() {
            let join = Self::new(Arc::clone(narrowed.children()[0]));
            return with_inputs(&narrowed, vec![Arc::new(join)]).map(Some);
        }
        Ok(Some(Arc::new(Self::new(narrowed))))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let input = |plan: &Plan| {
            plan.execute(partition, Arc::clone(&context))
                .map(Input::from)
        };
        let spills = SpillMetrics::new(&self.metrics, partition);
        let workspace = Workspace::new(self.operator.name(), Arc::clone(&context), spills);
        let batches = if let Some(join) = self.operator.downcast_ref::<HashJoinExec>() {
            Join::new(join, workspace)?.run(input(join.left())?, input(join.right())?)
        } else {
            return internal_err!("{} cannot run piecewise", self.operator.name());
        };
        let metrics = BaselineMetrics::new(&self.metrics, partition);
        let batches = batches.map_ok(move |batch| batch.record_output(&metrics));
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            batches,
        )))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        self.operator.child_stats_requests(partition)
    }

    fn statistics_from_inputs(
        &self,
        inputs: &[Arc<Statistics>],
        args: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        self.operator.statistics_from_inputs(inputs, args)
    }
}

impl DisplayAs for PiecewiseExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        match format {
            DisplayFormatType::TreeRender => writeln!(f, "operator={}", self.operator.name())?,
            _ => write!(f, "{} of ", self.name())?,
        }
        self.operator.fmt_as(format, f)
    }
}
