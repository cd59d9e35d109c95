//! Runs fragments in an executor: plans each one on the executor's runtime, over one partition of
//! its input.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::common::{Result, resources_err};
use datafusion::datasource::provider_as_source;
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::logical_expr::LogicalPlanBuilder;
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricBuilder};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use futures::{Stream, StreamExt, TryStreamExt, stream};
use spillring::Runtime;

use crate::fragment::{Fragment, positional};

/// More than the minimums of a usual fragment: a sort, and a window with a few calls.
const FRAGMENT_BYTES: usize = 4 << 20;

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

    /// The rows of `fragment` over `input`, under the column names of `schema`.
    pub fn run(
        self: &Arc<Self>,
        fragment: Fragment,
        input: Input,
        schema: SchemaRef,
        metrics: &ExecutionPlanMetricsSet,
    ) -> SendableRecordBatchStream {
        let baseline = BaselineMetrics::new(metrics, input.partition);
        let spilled_bytes = MetricBuilder::new(metrics).spilled_bytes(input.partition);
        let runner = self.clone();
        let opened = {
            let runner = runner.clone();
            async move { runner.open(fragment, input).await }
        };
        let batches = stream::once(opened).try_flatten().inspect_ok(move |batch| {
            baseline.record_output(batch.num_rows());
            spilled_bytes.add(runner.newly_written_bytes());
        });
        relabelled(batches, schema)
    }

    async fn open(&self, fragment: Fragment, input: Input) -> Result<SendableRecordBatchStream> {
        let mut state = self.state.clone();
        let (ours, asked) = (
            state.config_mut().options_mut(),
            input.task.session_config().options(),
        );
        ours.execution.time_zone = asked.execution.time_zone.clone();
        ours.execution.batch_size = asked.execution.batch_size;

        let table = StreamingTable::try_new(input.schema.clone(), vec![Arc::new(input)])?;
        let scan = LogicalPlanBuilder::scan("input", provider_as_source(Arc::new(table)), None)?;
        let plan = fragment.over(scan)?.build()?;
        execute_stream(state.create_physical_plan(&plan).await?, state.task_ctx())
    }

    /// The `fragments` of one task are admitted one by one, so every slot must have room for all
    /// of them.
    pub fn check_room(&self, fragments: usize) -> Result<()> {
        let slots = self.slots;
        let needed_bytes = fragments * slots * FRAGMENT_BYTES;
        if needed_bytes <= self.runtime.admissible_bytes() {
            return Ok(());
        }
        resources_err!(
            "{slots} task slots with {fragments} windows and sorts each need {} MiB: \
             raise the executor's memory limit, or give it fewer slots",
            needed_bytes >> 20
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

/// One partition of a fragment's input, read in the context of Ballista's task.
#[derive(Debug)]
pub(crate) struct Input {
    plan: Arc<dyn ExecutionPlan>,
    partition: usize,
    task: Arc<TaskContext>,
    schema: SchemaRef,
}

impl Input {
    pub fn new(plan: Arc<dyn ExecutionPlan>, partition: usize, task: Arc<TaskContext>) -> Self {
        Self {
            schema: Arc::new(positional(&plan.schema())),
            plan,
            partition,
            task,
        }
    }
}

impl PartitionStream for Input {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let opened = self.plan.execute(self.partition, self.task.clone());
        relabelled(stream::iter([opened]).try_flatten(), self.schema.clone())
    }
}

/// The same columns under the names of `schema`.
fn relabelled(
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
