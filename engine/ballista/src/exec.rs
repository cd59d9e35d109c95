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

use crate::executor::Host;
use crate::fragment::{Fragment, holds_floats, position_of};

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
    host: Option<Arc<Host>>,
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
            host: None,
            properties: Arc::new(properties),
        }
    }

    pub fn requiring(self, distribution: Distribution) -> Self {
        Self {
            distribution,
            ..self
        }
    }

    pub fn on(self, host: Option<Arc<Host>>) -> Self {
        Self { host, ..self }
    }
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
                .on(self.host.clone()),
        ))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        match &self.host {
            Some(host) => host.run(self.clone(), partition, context),
            None => exec_err!(
                "only an executor that spillring has configured can run {}",
                self.fragment
            ),
        }
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }
}
