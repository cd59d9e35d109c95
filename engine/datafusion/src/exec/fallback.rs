//! Marks a window that is left to DataFusion, whose operator keeps whole partitions on the heap.

use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::metrics::{
    ExecutionPlanMetricsSet, MetricBuilder, MetricType, MetricsSet,
};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    ChildStats, DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties, StatisticsArgs,
};
use futures::TryStreamExt;

use super::{Expression, Plan, listed};

/// Passes on the batches of DataFusion's window operator, with a warning and a count of frames.
#[derive(Debug)]
pub(crate) struct FallbackExec {
    input: Plan,
    functions: Vec<String>,
    metrics: ExecutionPlanMetricsSet,
}

impl FallbackExec {
    /// `functions` names each call that `input` computes.
    pub(crate) fn new(input: Plan, functions: Vec<String>) -> Self {
        Self {
            input,
            functions,
            metrics: ExecutionPlanMetricsSet::new(),
        }
    }

    fn warning(&self) -> String {
        let functions = listed(&self.functions);
        format!("{functions} runs on DataFusion's window operator, whose memory is not bounded")
    }
}

impl DisplayAs for FallbackExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        if format != DisplayFormatType::TreeRender {
            write!(f, "{}: ", self.name())?;
        }
        write!(f, "warning={}", self.warning())
    }
}

impl ExecutionPlan for FallbackExec {
    fn name(&self) -> &str {
        "SpillringFallbackExec"
    }

    pass_through!();

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        let functions = self.functions.clone();
        Ok(Arc::new(Self::new(children.swap_remove(0), functions)))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        if partition == 0 {
            tracing::warn!(target: "spillring::window", "{}", self.warning());
        }
        let metric = MetricBuilder::new(&self.metrics).with_type(MetricType::Summary);
        let frames = metric.counter("fallback_frames", partition);
        let calls = self.functions.len();
        let batches = self.input.execute(partition, context)?;
        let counted = batches.inspect_ok(move |batch| frames.add(batch.num_rows() * calls));
        let schema = self.schema();
        Ok(Box::pin(RecordBatchStreamAdapter::new(schema, counted)))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }
}
