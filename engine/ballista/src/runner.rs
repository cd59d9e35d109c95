//! Runs fragments in an executor: plans each one on the executor's runtime, over one partition of
//! its input.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{Result, resources_err};
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::execute_stream;
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricBuilder};
use futures::{TryStreamExt, stream};
use spillring::Runtime;

use crate::input::relabelled;

/// The runtime and the planner that all the task slots of an executor share.
#[derive(Debug)]
pub(crate) struct FragmentRunner {
    runtime: Runtime,
    state: SessionState,
    slots: usize,
    /// The runtime's writes that some task's metrics already hold.
    reported_bytes: AtomicU64,
}

impl FragmentRunner {
    pub fn new(runtime: Runtime, state: SessionState, slots: usize) -> Self {
        Self {
            runtime,
            state,
            slots,
            reported_bytes: AtomicU64::new(0),
        }
    }

    /// The rows of a fragment's `plan`, under the column names of `schema`.
    pub fn run(
        self: &Arc<Self>,
        plan: LogicalPlan,
        task: &TaskContext,
        schema: SchemaRef,
        metrics: &ExecutionPlanMetricsSet,
        partition: usize,
    ) -> SendableRecordBatchStream {
        let mut state = self.state.clone();
        let (ours, asked) = (
            state.config_mut().options_mut(),
            task.session_config().options(),
        );
        ours.execution.time_zone = asked.execution.time_zone.clone();
        ours.execution.batch_size = asked.execution.batch_size;
        let opened = async move {
            execute_stream(state.create_physical_plan(&plan).await?, state.task_ctx())
        };

        let baseline = BaselineMetrics::new(metrics, partition);
        let spilled_bytes = MetricBuilder::new(metrics).spilled_bytes(partition);
        let runner = self.clone();
        let batches = stream::once(opened).try_flatten().inspect_ok(move |batch| {
            baseline.record_output(batch.num_rows());
            spilled_bytes.add(runner.newly_written_bytes());
        });
        relabelled(batches, schema)
    }

    /// The fragments of one task are admitted one by one, so every slot must have room for the sum of
    /// their minimums.
    pub fn check_room(&self, task_bytes: usize) -> Result<()> {
        let slots = self.slots;
        if slots * task_bytes <= self.runtime.admissible_bytes() {
            return Ok(());
        }
        resources_err!(
            "the operators of this stage need {} MiB in {slots} task slots: \
             raise the executor's memory limit, or give it fewer slots",
            (slots * task_bytes) >> 20
        )
    }

    /// The runtime does not tell tasks apart, so each write counts for the next task that asks.
    fn newly_written_bytes(&self) -> usize {
        let written: u64 = self
            .runtime
            .stats()
            .tiers
            .iter()
            .map(|tier| tier.bytes_written)
            .sum();
        written.saturating_sub(self.reported_bytes.fetch_max(written, Ordering::Relaxed)) as usize
    }
}
