//! Runs fragments in an executor, all on its one runtime.

use std::num::NonZero;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use ballista_core::registry::BallistaFunctionRegistry;
use ballista_executor::executor_process::ExecutorProcessConfig;
use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::common::{Result, resources_err};
use datafusion::datasource::provider_as_source;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::logical_expr::LogicalPlanBuilder;
use datafusion::physical_plan::metrics::{BaselineMetrics, MetricBuilder};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use datafusion::prelude::{SessionConfig, SessionContext};
use futures::{Stream, StreamExt, TryStreamExt, stream};
use spillring::Runtime;

use crate::codec::Codec;
use crate::exec::{FragmentExec, Plan};
use crate::fragment::positional;
use crate::settings;

/// More than the minimums of a usual fragment: a sort, and a window with a few calls.
const FRAGMENT_BYTES: usize = 4 << 20;

/// Puts all the task slots of an executor on `runtime`. Set `config.vcores` first.
///
/// Functions, a physical codec and a runtime producer that `config` already has are kept, though DataFusion's
/// memory pool and spill files become the runtime's.
pub fn configure_executor(config: &mut ExecutorProcessConfig, runtime: &Runtime) -> Result<()> {
    // A slot is one thread.
    let context = SessionContext::new_with_config(SessionConfig::new().with_target_partitions(1));
    spillring_datafusion::install(&context, runtime)?;

    let (ours, inner) = (
        context.runtime_env(),
        config.override_runtime_producer.take(),
    );
    config.override_runtime_producer = Some(Arc::new(move |session| {
        let Some(inner) = &inner else {
            return Ok(ours.clone());
        };
        let mut env = RuntimeEnv::clone(&*inner(session)?);
        env.memory_pool = ours.memory_pool.clone();
        env.disk_manager = ours.disk_manager.clone();
        Ok(Arc::new(env))
    }));
    // With any other value, Ballista replaces the memory pool.
    config.memory_pool_size = Some(0);
    config
        .override_config_producer
        .get_or_insert_with(|| Arc::new(settings::session_config));

    let mut functions = BallistaFunctionRegistry::from(&context.state());
    let theirs = config.override_function_registry.take().unwrap_or_default();
    functions
        .scalar_functions
        .extend(theirs.scalar_functions.clone());
    functions
        .aggregate_functions
        .extend(theirs.aggregate_functions.clone());
    functions
        .window_functions
        .extend(theirs.window_functions.clone());
    functions
        .higher_order_functions
        .extend(theirs.higher_order_functions.clone());
    config.override_function_registry = Some(Arc::new(functions));

    let cores = || std::thread::available_parallelism().map_or(1, NonZero::get);
    let host = Host {
        runtime: runtime.clone(),
        state: context.state(),
        slots: NonZero::new(config.vcores).map_or_else(cores, NonZero::get),
        reported_bytes: AtomicU64::new(0),
    };
    Codec::install(&mut config.override_physical_codec, Some(Arc::new(host)));
    Ok(())
}

/// What an executor lends to its fragments.
#[derive(Debug)]
pub(crate) struct Host {
    runtime: Runtime,
    state: SessionState,
    slots: usize,
    /// The runtime's writes that some task's metrics already hold.
    reported_bytes: AtomicU64,
}

impl Host {
    pub fn run(
        self: &Arc<Self>,
        exec: FragmentExec,
        partition: usize,
        task: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        self.check_room(&exec)?;
        let baseline = BaselineMetrics::new(&exec.metrics, partition);
        let spilled_bytes = MetricBuilder::new(&exec.metrics).spilled_bytes(partition);
        let (host, schema) = (self.clone(), exec.schema());
        let opened = {
            let host = host.clone();
            async move { host.open(exec, partition, task).await }
        };
        let batches = stream::once(opened).try_flatten().inspect_ok(move |batch| {
            baseline.record_output(batch.num_rows());
            spilled_bytes.add(host.newly_written_bytes());
        });
        Ok(relabelled(batches, schema))
    }

    async fn open(
        &self,
        exec: FragmentExec,
        partition: usize,
        task: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let mut state = self.state.clone();
        let (ours, asked) = (
            state.config_mut().options_mut(),
            task.session_config().options(),
        );
        ours.execution.time_zone = asked.execution.time_zone.clone();
        ours.execution.batch_size = asked.execution.batch_size;

        let schema = Arc::new(positional(&exec.input.schema()));
        let input = Input {
            plan: exec.input,
            partition,
            task,
            schema: schema.clone(),
        };
        let table = provider_as_source(Arc::new(StreamingTable::try_new(
            schema,
            vec![Arc::new(input)],
        )?));
        let plan = exec
            .fragment
            .over(LogicalPlanBuilder::scan("input", table, None)?)?
            .build()?;
        execute_stream(state.create_physical_plan(&plan).await?, state.task_ctx())
    }

    /// The fragments of one task are admitted one by one, so every slot must have room for all of them.
    fn check_room(&self, exec: &FragmentExec) -> Result<()> {
        fn count(plan: &Plan) -> usize {
            usize::from(plan.is::<FragmentExec>())
                + plan.children().into_iter().map(count).sum::<usize>()
        }
        let (fragments, slots) = (1 + count(&exec.input), self.slots);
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
struct Input {
    plan: Plan,
    partition: usize,
    task: Arc<TaskContext>,
    schema: SchemaRef,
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
