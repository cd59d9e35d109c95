//! Reads shuffles in an executor: in bounded memory, and never twice.
//!
//! Ballista's reader decodes all that one task sent to another before it yields a row. So it is left
//! only this executor's own files, and the others are streamed here, one at a time.
//!
//! When a running stage loses an input, Ballista 55 starts it again from its first task. The next
//! stage keeps what the finished tasks of the earlier attempt had sent, and so reads those rows twice.
//! A stage that reads a shuffle therefore refuses any attempt but its first.

use std::fmt;
use std::sync::Arc;

use ballista_core::client::BallistaClient;
use ballista_core::error::BallistaError;
use ballista_core::execution_plans::{RangeShuffleReaderExec, ShuffleReaderExec};
use ballista_core::extension::SessionConfigExt;
use ballista_core::serde::scheduler::PartitionLocation;
use ballista_core::utils::GrpcClientConfig;
use datafusion::arrow::array::RecordBatch;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics, exec_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PhysicalExpr,
    PlanProperties, StatisticsArgs, StatisticsContext,
};
use futures::{Stream, StreamExt, TryStreamExt, stream};

type Plan = Arc<dyn ExecutionPlan>;

/// Where other executors reach this one.
#[derive(Clone, Debug)]
pub(crate) struct Address {
    /// `None` if the scheduler finds it out.
    pub host: Option<String>,
    pub port: u16,
}

impl Address {
    /// A wrong guess costs memory or time, but no row: either way of reading reaches any executor.
    fn holds(&self, location: &PartitionLocation) -> bool {
        let executor = &location.executor_meta;
        executor.port == self.port && self.host.as_ref() == Some(&executor.host)
    }
}

/// `plan` as the executor at `own` runs it, which differs only if it reads a shuffle.
pub(crate) fn adopt(plan: Plan, own: &Address) -> Result<Plan> {
    let reader = plan.downcast_ref::<ShuffleReaderExec>();
    if reader.is_none() && !plan.is::<RangeShuffleReaderExec>() {
        return Ok(plan);
    }
    let mut read = ShuffleReadExec {
        statistics: StatisticsContext::new().compute(plan.as_ref(), &StatisticsArgs::new())?,
        local: plan.clone(),
        remote: Vec::new(),
    };
    if let Some(reader) = reader.filter(|reader| !reader.broadcast) {
        let split = |all: &Vec<PartitionLocation>| -> (Vec<_>, Vec<_>) {
            all.iter()
                .cloned()
                .partition(|location| own.holds(location))
        };
        let (local, remote) = reader.partition.iter().map(split).unzip();
        let partitioning = plan.output_partitioning().clone();
        let local =
            ShuffleReaderExec::try_new(reader.stage_id, local, plan.schema(), partitioning)?;
        (read.local, read.remote) = (Arc::new(local), remote);
    }
    Ok(Arc::new(read))
}

/// Ballista names a task `TID job/stage.attempt/task.attempt`, and gives the attempt no other way.
fn stage_attempt(task: &str) -> Option<u32> {
    task.rsplit('/').nth(1)?.split_once('.')?.1.parse().ok()
}

/// The batches at another executor. Any failure tells the scheduler that they are lost.
async fn fetch(
    location: PartitionLocation,
    context: Arc<TaskContext>,
) -> Result<impl Stream<Item = Result<RecordBatch>>> {
    let (config, executor) = (context.session_config(), &location.executor_meta);
    let (id, partition) = (executor.id.clone(), location.partition_id.clone());
    let lost = move |cause: String| {
        BallistaError::FetchFailed(
            id.clone(),
            partition.stage_id,
            partition.partition_id,
            cause,
        )
        .into_datafusion()
    };
    let grpc = GrpcClientConfig::from(&config.ballista_config());
    let client = BallistaClient::try_new(
        &executor.host,
        executor.port,
        grpc.max_message_size,
        grpc.use_tls,
        config.ballista_override_create_grpc_client_endpoint(),
        grpc.io_retries_times,
        grpc.io_retry_wait_time_ms,
        grpc.initial_connection_window_size,
        grpc.initial_stream_window_size,
    );
    let mut client = client.await.map_err(|cause| lost(cause.to_string()))?;
    let batches = client.fetch_partition(
        &executor.id,
        &location.partition_id,
        location.file_id,
        location.layout(),
        config.ballista_shuffle_reader_remote_prefer_flight(),
    );
    let batches = batches.await.map_err(|cause| lost(cause.to_string()))?;
    Ok(batches.map_err(move |cause| lost(cause.to_string())))
}

/// It has no metrics, so an executor's list of them still matches the scheduler's plan.
#[derive(Clone, Debug)]
struct ShuffleReadExec {
    /// Ballista's reader.
    local: Plan,
    /// For each partition, what that reader is not given.
    remote: Vec<Vec<PartitionLocation>>,
    statistics: Arc<Statistics>,
}

impl DisplayAs for ShuffleReadExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for ShuffleReadExec {
    fn name(&self) -> &str {
        "SpillringShuffleReadExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.local.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.local]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self {
            local: children.swap_remove(0),
            ..Arc::unwrap_or_clone(self)
        }))
    }

    fn statistics_from_inputs(
        &self,
        _: &[Arc<Statistics>],
        _: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        Ok(Arc::new(Statistics::clone(&self.statistics).to_inexact()))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let attempt = context.task_id().and_then(|task| stage_attempt(&task));
        if attempt.is_some_and(|attempt| attempt > 0) {
            return exec_err!(
                "an executor was lost with part of a shuffle, and resuming could count rows twice: \
                 run the query again"
            );
        }
        let local = self.local.execute(partition, context.clone())?;
        let remote = stream::iter(self.remote.get(partition).cloned().unwrap_or_default());
        let remote = remote.then(move |location| fetch(location, context.clone()));
        let batches = local.chain(remote.try_flatten());
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            batches,
        )))
    }
}
