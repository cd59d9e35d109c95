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
use datafusion::physical_plan::execution_plan::EmissionType;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, Distribution, ExecutionPlan, ExecutionPlanProperties,
    InputDistributionRequirements, PhysicalExpr, PlanProperties,
};

use crate::fragment::{Fragment, holds_floats, position_of};
use crate::runner::{FragmentRunner, Input};

pub(crate) type Plan = Arc<dyn ExecutionPlan>;

/// Runs its fragment on each partition of its input.
#[derive(Clone, Debug)]
pub(crate) struct FragmentExec {
    pub fragment: Fragment,
    pub input: Plan,
    pub metrics: ExecutionPlanMetricsSet,
    /// Matters only while the scheduler plans, and so does not cross the wire.
    distribution: Distribution,
    /// Present in an executor.
    runner: Option<Arc<FragmentRunner>>,
    properties: Arc<PlanProperties>,
}

impl FragmentExec {
    pub fn new(fragment: Fragment, input: Plan, schema: SchemaRef) -> Self {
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
        let partitioning = input.output_partitioning().clone();
        let properties = PlanProperties::new(
            known,
            partitioning,
            EmissionType::Final,
            input.boundedness(),
        );
        Self {
            fragment,
            input,
            metrics: ExecutionPlanMetricsSet::new(),
            distribution: Distribution::UnspecifiedDistribution,
            runner: None,
            properties: Arc::new(properties),
        }
    }

    pub fn requiring(self, distribution: Distribution) -> Self {
        Self {
            distribution,
            ..self
        }
    }

    pub fn on(self, runner: Option<Arc<FragmentRunner>>) -> Self {
        Self { runner, ..self }
    }
}

fn count_fragments(plan: &Plan) -> usize {
    let below: usize = plan.children().into_iter().map(count_fragments).sum();
    usize::from(plan.is::<FragmentExec>()) + below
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
        vec![&self.input]
    }

    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        InputDistributionRequirements::new(vec![self.distribution.clone()])
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        let rebuilt = Self::new(
            self.fragment.clone(),
            children.swap_remove(0),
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
        runner.check_room(1 + count_fragments(&self.input))?;
        let input = Input::new(self.input.clone(), partition, context);
        Ok(runner.run(self.fragment.clone(), input, self.schema(), &self.metrics))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }
}
