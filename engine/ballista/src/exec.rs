//! The node that stands for a fragment in a stage's plan.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, exec_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::SortExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{EquivalenceProperties, PhysicalSortExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, Distribution, ExecutionPlan, ExecutionPlanProperties,
    InputDistributionRequirements, Partitioning, PhysicalExpr, PlanProperties,
};

use crate::fragment::{Fragment, holds_floats, position_of};
use crate::input::Input;
use crate::runner::FragmentRunner;

pub(crate) type Plan = Arc<dyn ExecutionPlan>;

/// Runs its fragment on each partition of its inputs.
#[derive(Clone, Debug)]
pub(crate) struct FragmentExec {
    pub fragment: Fragment,
    pub schema: SchemaRef,
    /// The input that has one partition, which every task reads.
    pub broadcast: Option<usize>,
    inputs: Vec<Plan>,
    metrics: ExecutionPlanMetricsSet,
    /// Matters only while the scheduler plans, and so does not cross the wire.
    distribution: InputDistributionRequirements,
    /// Present in an executor.
    runner: Option<Arc<FragmentRunner>>,
    properties: Arc<PlanProperties>,
}

impl FragmentExec {
    pub fn new(
        fragment: Fragment,
        inputs: Vec<Plan>,
        broadcast: Option<usize>,
        schema: SchemaRef,
    ) -> Self {
        let mut known = EquivalenceProperties::new(schema.clone());
        if let Fragment::Sort { keys, .. } = &fragment {
            let declared = |key: &SortExpr| {
                let index = position_of(&key.expr)?;
                let field = schema
                    .fields()
                    .get(index)
                    .filter(|f| !holds_floats(f.data_type()))?;
                let column = Arc::new(Column::new(field.name(), index));
                Some(PhysicalSortExpr::new(
                    column,
                    SortOptions::new(!key.asc, key.nulls_first),
                ))
            };
            known.add_ordering(keys.iter().map_while(declared));
        }
        let divided = inputs[usize::from(broadcast == Some(0))].output_partitioning();
        let partitioning = match fragment {
            Fragment::Window { .. } | Fragment::Sort { .. } => divided.clone(),
            _ => Partitioning::UnknownPartitioning(divided.partition_count()),
        };
        let any = vec![Distribution::UnspecifiedDistribution; inputs.len()];
        let properties = PlanProperties::new(
            known,
            partitioning,
            EmissionType::Final,
            Boundedness::Bounded,
        );
        Self {
            fragment,
            schema,
            broadcast,
            inputs,
            metrics: ExecutionPlanMetricsSet::new(),
            distribution: InputDistributionRequirements::new(any),
            runner: None,
            properties: Arc::new(properties),
        }
    }

    pub fn requiring(self, distribution: InputDistributionRequirements) -> Self {
        Self {
            distribution,
            ..self
        }
    }

    pub fn on(self, runner: Option<Arc<FragmentRunner>>) -> Self {
        Self { runner, ..self }
    }
}

/// The sum of the minimums of the fragments in `plan`.
fn minimum_bytes(plan: &dyn ExecutionPlan) -> usize {
    let own = plan.downcast_ref::<FragmentExec>();
    let below = plan.children().into_iter();
    let below: usize = below.map(|child| minimum_bytes(child.as_ref())).sum();
    own.map_or(0, |exec| exec.fragment.minimum_bytes()) + below
}

impl DisplayAs for FragmentExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: {}", self.name(), self.fragment)
    }
}

impl ExecutionPlan for FragmentExec {
    fn name(&self) -> &str {
        "SpillringFragmentExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        self.inputs.iter().collect()
    }

    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        self.distribution.clone()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        let rebuilt = Self::new(
            self.fragment.clone(),
            children,
            self.broadcast,
            self.schema(),
        );
        Ok(Arc::new(
            rebuilt
                .requiring(self.distribution.clone())
                .on(self.runner.clone()),
        ))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let Some(runner) = &self.runner else {
            return exec_err!(
                "only an executor that spillring has configured can run {}",
                self.fragment
            );
        };
        runner.check_room(minimum_bytes(self))?;
        let (mut inputs, mut first_column) = (Vec::new(), 0);
        for (index, plan) in self.inputs.iter().enumerate() {
            let partition = if self.broadcast == Some(index) {
                0
            } else {
                partition
            };
            inputs.push(Input::new(plan, partition, first_column, context.clone()).into_scan()?);
            first_column += plan.schema().fields().len();
        }
        let plan = self.fragment.over(&inputs)?;
        Ok(runner.run(plan, &context, self.schema(), &self.metrics, partition))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }
}
