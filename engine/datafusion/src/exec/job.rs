//! Runs blocking operators behind DataFusion's streams.
//!
//! A job is one thread that drives a stack of our operators, such as two windows on one sort.
//! - It never occupies a Tokio worker, so any number of jobs make progress on one worker.
//! - DataFusion's operators below it are polled by the thread that consumes their batches.
//! - Dropping its stream ends every wait of the job: for memory, for input and for the consumer.
//! - Its memory and disk are back with the runtime before its stream ends or fails.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::stats::Precision;
use datafusion::common::{Result, exec_datafusion_err, exec_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::execution_plan::CardinalityEffect;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{StatisticsArgs, StatisticsContext};
use futures::{StreamExt, TryStreamExt, stream};
use spillring::Pool;
use tokio::runtime::Handle;
use tokio::sync::{mpsc, watch};

use super::admit::{Demand, Leases, Seat};
use super::{Plan, SortExec, TotalsExec, WindowExec, from_host, to_host};

/// With room for only one, a job would often wait for its consumer to be given a core.
const QUEUED_BATCHES: usize = 2;

pub(super) type Batches = Box<dyn Iterator<Item = spillring_operators::Result<RecordBatch>> + Send>;

/// The output of an operator.
pub(super) struct Rows {
    pub(super) batches: Batches,
    /// How many there are, if that is known before they are read.
    pub(super) count: Option<u64>,
}

/// An operator of ours, as the job that runs it sees it.
pub(super) trait Stage: Send + Sync {
    /// The memory that it needs itself to make `partition`.
    fn demands(&self, partition: usize) -> Vec<Demand>;

    /// The input that it reads in order, on its own thread.
    fn streamed_input(&self) -> Option<&Plan> {
        None
    }

    /// Starts to make `partition`, with only these of its columns. May block.
    fn open(&self, job: &Job, partition: usize, columns: &[usize]) -> Result<Rows>;
}

pub(super) fn as_stage(plan: &Plan) -> Option<&dyn Stage> {
    let sort = || plan.downcast_ref::<SortExec>().map(|sort| sort as _);
    let window = || plan.downcast_ref::<WindowExec>().map(|window| window as _);
    let totals = || plan.downcast_ref::<TotalsExec>().map(|totals| totals as _);
    sort().or_else(window).or_else(totals)
}

/// The demands of `top` and of the stages that run on its thread, from the top down.
pub(super) fn stacked_demands(top: &dyn Stage, partition: usize) -> Vec<Demand> {
    let stack = std::iter::successors(Some(top), |stage| stage.streamed_input().and_then(as_stage));
    stack.flat_map(|stage| stage.demands(partition)).collect()
}

pub(super) struct Job {
    context: Arc<TaskContext>,
    leases: Leases,
    tokio: Handle,
    /// Closes when the job's stream is dropped.
    consumer: watch::Receiver<()>,
}

impl Job {
    pub(super) fn pool(&self, seat: Seat) -> &Pool {
        self.leases.pool(seat)
    }

    /// Reads some columns of `partition`. An operator of ours runs on the calling thread.
    pub(super) fn open(&self, plan: &Plan, partition: usize, columns: &[usize]) -> Result<Rows> {
        if let Some(stage) = as_stage(plan) {
            return stage.open(self, partition, columns);
        }
        let batches = self.pull(plan, partition, columns);
        let count = exact_rows(plan);
        Ok(Rows { batches, count })
    }

    /// Reads some columns of `partition` through its stream, which is open only from the first
    /// batch to the last: an open scan costs megabytes.
    pub(super) fn pull(&self, plan: &Plan, partition: usize, columns: &[usize]) -> Batches {
        let (plan, context) = (plan.clone(), self.context.clone());
        let opened = stream::once(async move { plan.execute(partition, context) });
        let mut batches = opened.try_flatten().boxed();
        let (tokio, mut consumer) = (self.tokio.clone(), self.consumer.clone());
        let pulled = std::iter::from_fn(move || {
            tokio.block_on(async {
                tokio::select! {
                    biased;
                    _ = consumer.changed() => Some(exec_err!("the query was cancelled")),
                    batch = batches.next() => batch,
                }
            })
        });
        let columns = columns.to_vec();
        let project =
            move |batch: Result<RecordBatch>| Ok(batch.map_err(from_host)?.project(&columns)?);
        Box::new(pulled.fuse().map(project))
    }
}

/// The rows of a table that `plan` passes on whole. Statistics of anything more are too often
/// called exact when they are not.
fn exact_rows(plan: &Plan) -> Option<u64> {
    match (plan.children().as_slice(), plan.cardinality_effect()) {
        _ if plan.fetch().is_some() => None,
        ([input], CardinalityEffect::Equal) => exact_rows(input),
        ([], _) => {
            let known = StatisticsContext::new().compute(plan.as_ref(), &StatisticsArgs::new());
            match known.ok()?.num_rows {
                Precision::Exact(rows) => Some(rows as u64),
                _ => None,
            }
        }
        _ => None,
    }
}

/// The stream of `partition`. Its job starts when it is first polled.
pub(super) fn execute(
    stage: impl Stage + 'static,
    schema: SchemaRef,
    partition: usize,
    context: Arc<TaskContext>,
) -> SendableRecordBatchStream {
    let columns: Vec<_> = (0..schema.fields().len()).collect();
    let batch_rows = context.session_config().batch_size();
    let started = async move {
        let leases = Leases::take(&context, stacked_demands(&stage, partition)).await?;
        let (alive, consumer) = watch::channel(());
        let (sender, receiver) = mpsc::channel(QUEUED_BATCHES);
        let output = Consumer {
            receiver,
            leases: leases.clone(),
            _alive: alive,
        };
        let job = Job {
            context,
            leases,
            tokio: Handle::current(),
            consumer,
        };
        let thread = std::thread::Builder::new()
            .name("spillring-job".into())
            .stack_size(16 << 20);
        thread.spawn(move || {
            let work = AssertUnwindSafe(|| feed(stage, job, partition, &columns, &sender));
            let outcome = catch_unwind(work).unwrap_or_else(|panic| Err(describe(panic)));
            if let Err(error) = outcome {
                // With the consumer gone there is nobody to tell.
                let _ = sender.blocking_send(Err(error));
            }
        })?;
        Result::<_>::Ok(stream::try_unfold(output, |mut output| async {
            let batch = output.receiver.recv().await.transpose()?;
            Result::<_>::Ok(batch.map(|batch| (batch, output)))
        }))
    };
    // Our batches are cut by bytes, and the operators above count on a limit in rows.
    let cut =
        move |batch: RecordBatch| {
            let (rows, starts) = (batch.num_rows(), (0..batch.num_rows()).step_by(batch_rows));
            stream::iter(starts.map(move |start| {
                Result::<_>::Ok(batch.slice(start, batch_rows.min(rows - start)))
            }))
        };
    let batches = stream::once(started)
        .try_flatten()
        .map_ok(cut)
        .try_flatten();
    Box::pin(RecordBatchStreamAdapter::new(schema, batches))
}

fn feed(
    stage: impl Stage,
    job: Job,
    partition: usize,
    columns: &[usize],
    sender: &mpsc::Sender<Result<RecordBatch>>,
) -> Result<()> {
    for batch in stage.open(&job, partition, columns)?.batches {
        if sender.blocking_send(Ok(batch.map_err(to_host)?)).is_err() {
            break;
        }
    }
    Ok(())
}

fn describe(panic: Box<dyn std::any::Any + Send>) -> datafusion::error::DataFusionError {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    let text = text.or_else(|| panic.downcast_ref::<&str>().copied());
    exec_datafusion_err!("an operator panicked: {}", text.unwrap_or("no message"))
}

/// The consumer's end of a job.
struct Consumer {
    receiver: mpsc::Receiver<Result<RecordBatch>>,
    leases: Leases,
    _alive: watch::Sender<()>,
}

impl Drop for Consumer {
    fn drop(&mut self) {
        self.leases.cancel();
    }
}
