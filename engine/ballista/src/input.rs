//! The input of a fragment, as a table that the executor's own planner can scan.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics};
use datafusion::datasource::provider_as_source;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, TableType};
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning,
    PhysicalExpr, PlanProperties, StatisticsArgs, StatisticsContext,
};
use futures::{Stream, StreamExt, TryStreamExt, stream};

use crate::fragment::positional;

type Plan = Arc<dyn ExecutionPlan>;

/// Partitions of a stage's plan, read one after another in the context of Ballista's task.
#[derive(Clone, Debug)]
pub(crate) struct Input {
    plan: Plan,
    partitions: Range<usize>,
    task: Arc<TaskContext>,
    schema: SchemaRef,
}

impl Input {
    /// Its columns are named by position, counted from `first_column`.
    pub fn new(plan: &Plan, partition: usize, first_column: usize, task: Arc<TaskContext>) -> Self {
        // That operator would open all its partitions at once, each with buffers of its own.
        let (plan, partitions) = match plan.downcast_ref::<CoalescePartitionsExec>() {
            Some(gather) if plan.fetch().is_none() => {
                let input = gather.input();
                (input, 0..input.output_partitioning().partition_count())
            }
            _ => (plan, partition..partition + 1),
        };
        Self {
            schema: Arc::new(positional(&plan.schema(), first_column)),
            plan: plan.clone(),
            partitions,
            task,
        }
    }

    pub fn into_scan(self) -> Result<LogicalPlan> {
        LogicalPlanBuilder::scan("input", provider_as_source(Arc::new(self)), None)?.build()
    }
}

#[async_trait]
impl TableProvider for Input {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Plan> {
        let all = || (0..self.schema.fields().len()).collect();
        let columns = projection.cloned().unwrap_or_else(all);
        let properties = PlanProperties::new(
            EquivalenceProperties::new(Arc::new(self.schema.project(&columns)?)),
            Partitioning::UnknownPartitioning(1),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        Ok(Arc::new(InputExec {
            input: self.clone(),
            columns,
            properties: Arc::new(properties),
        }))
    }
}

#[derive(Debug)]
struct InputExec {
    input: Input,
    columns: Vec<usize>,
    properties: Arc<PlanProperties>,
}

impl DisplayAs for InputExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for InputExec {
    fn name(&self) -> &str {
        "SpillringInputExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Plan>) -> Result<Plan> {
        Ok(self)
    }

    /// A join chooses its build side by these. They may count other tasks' rows too.
    fn statistics_from_inputs(
        &self,
        _: &[Arc<Statistics>],
        _: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        let plan = self.input.plan.as_ref();
        let known = StatisticsContext::new().compute(plan, &StatisticsArgs::new())?;
        Ok(Arc::new(Statistics {
            num_rows: known.num_rows.to_inexact(),
            ..Statistics::new_unknown(&self.schema())
        }))
    }

    fn execute(&self, _: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (input, columns) = (self.input.clone(), self.columns.clone());
        let opened = stream::iter(input.partitions)
            .map(move |partition| input.plan.execute(partition, input.task.clone()));
        let batches = opened
            .try_flatten()
            .map(move |batch| Ok(batch?.project(&columns)?));
        Ok(relabelled(batches, self.schema()))
    }
}

/// The same columns under the names of `schema`.
pub(crate) fn relabelled(
    batches: impl Stream<Item = Result<RecordBatch>> + Send + 'static,
    schema: SchemaRef,
) -> SendableRecordBatchStream {
    let declared = schema.clone();
    let relabel = move |batch: Result<RecordBatch>| {
        let (_, columns, rows) = batch?.into_parts();
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        Ok(RecordBatch::try_new_with_options(
            schema.clone(),
            columns,
            &options,
        )?)
    };
    Box::pin(RecordBatchStreamAdapter::new(
        declared,
        batches.map(relabel),
    ))
}
