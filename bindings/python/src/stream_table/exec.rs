//! The scan of a stream. It reads on a thread of its own, since Python may take any time to answer.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricBuilder, MetricsSet};
use datafusion::physical_plan::stream::{RecordBatchReceiverStream, RecordBatchStreamAdapter};
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties, StatisticsArgs,
};
use futures::{StreamExt, stream};

pub(super) type Batches = Box<dyn Iterator<Item = spillring_cli::Result<RecordBatch>>>;

/// Starts to read the columns with these indexes. It may block.
pub(super) type Open = dyn Fn(&[usize]) -> spillring_cli::Result<Batches> + Send + Sync;

pub(super) struct StreamScanExec {
    open: Arc<Open>,
    columns: Vec<usize>,
    statistics: Arc<Statistics>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl StreamScanExec {
    pub(super) fn new(
        open: Arc<Open>,
        columns: Vec<usize>,
        schema: SchemaRef,
        rows: Option<usize>,
    ) -> Self {
        let mut statistics = Statistics::new_unknown(&schema);
        // Inexact, because a collection may change after it is registered.
        statistics.num_rows = rows.map_or(Precision::Absent, Precision::Inexact);
        Self {
            open,
            columns,
            statistics: Arc::new(statistics),
            properties: Arc::new(PlanProperties::new(
                EquivalenceProperties::new(schema),
                Partitioning::UnknownPartitioning(1),
                EmissionType::Incremental,
                Boundedness::Bounded,
            )),
            metrics: ExecutionPlanMetricsSet::new(),
        }
    }
}

impl fmt::Debug for StreamScanExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "StreamScanExec: columns={}", self.columns.len())
    }
}

impl DisplayAs for StreamScanExec {
    fn fmt_as(&self, _format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl ExecutionPlan for StreamScanExec {
    fn name(&self) -> &str {
        "StreamScanExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        _visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(
        self: Arc<Self>,
        _children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn execute(&self, partition: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (open, columns) = (self.open.clone(), self.columns.clone());
        let rows = MetricBuilder::new(&self.metrics).output_rows(partition);
        let mut builder = RecordBatchReceiverStream::builder(self.schema(), 1);
        let sender = builder.tx();
        let read = move || {
            for batch in open(&columns)? {
                let batch = batch?;
                rows.add(batch.num_rows());
                if sender.blocking_send(Ok(batch)).is_err() {
                    break;
                }
            }
            Ok(())
        };
        // Nothing is read until the first poll, which comes once the query is admitted.
        let batches = stream::once(async move {
            builder.spawn_blocking(read);
            builder.build()
        });
        let batches = RecordBatchStreamAdapter::new(self.schema(), batches.flatten());
        Ok(Box::pin(batches))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn statistics_from_inputs(
        &self,
        _inputs: &[Arc<Statistics>],
        _args: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        Ok(self.statistics.clone())
    }
}
