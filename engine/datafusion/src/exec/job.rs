//! Runs blocking operators behind DataFusion's streams.
//!
//! A job is one thread that drives a stack of our operators, such as two windows on one sort.
//! - It never occupies a Tokio worker, so any number of jobs make progress on one worker.
//! - DataFusion's operators below it are polled by the thread that consumes their batches. An
//!   operator of ours below those runs on that thread too, so a pipeline of scan, filter, join and
//!   aggregate hands no batch from one thread to another.
//! - Dropping its stream ends every wait of the job: for memory, for input and for the consumer.
//! - Its memory and disk are back with the runtime before its stream ends or fails.

use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Result, exec_datafusion_err, exec_err};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::execution_plan::CardinalityEffect;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    ExecutionPlan, ExecutionPlanProperties, StatisticsArgs, StatisticsContext,
};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use spillring::Pool;
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot, watch};

use super::convert::{Batches, derive_context};
use super::lease::{Demand, Lease, Leases, PoolKey};
use super::shared::{Shared, SharedPoolKey, SharedStates};
use super::{
    AggregateExec, JoinExec, Plan, RecursiveExec, RejoinExec, SortExec, TotalsExec, UnionExec,
    WindowExec, from_host, to_host,
};
use crate::pieces::value_bytes_of;

/// With room for only one, a job would often wait for its consumer to be given a core.
const QUEUED_BATCHES: usize = 2;
/// Operators aim at batches of about a quarter of this.
const LARGE_BATCH_BYTES: usize = 4 << 20;
/// A writer holds a value, its encoding, the compressed page and the column's statistics.
const COPIES_IN_TRANSIT: usize = 4;
/// A whole plan may run on a job's thread.
const STACK_BYTES: usize = 16 << 20;

thread_local! {
    /// While [`Job::pull`] polls a stream on this thread: the consumer of that job.
    static PULLED_FOR: RefCell<Option<watch::Receiver<()>>> = const { RefCell::new(None) };
}

/// The output of an operator.
pub(super) struct Rows {
    pub(super) batches: Batches,
    /// How many there are, if that is known before they are read.
    pub(super) count: Option<u64>,
}

/// When an operator holds memory, compared with its input. See [`schedule`](super::schedule).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Timing {
    /// From its start.
    Eager,
    /// From its input's first batch.
    Streaming,
    /// From its input's first batch, and its input has ended before it yields a batch.
    Blocking,
}

/// An operator of ours, as the job that runs it sees it.
pub(super) trait Stage: Send + Sync {
    /// One that is not eager reads through [`Job::open`] or [`awaiting_first`].
    fn timing(&self) -> Timing {
        Timing::Eager
    }

    /// The memory that it needs itself to make `partition`.
    fn demands(&self, _partition: usize) -> Vec<Demand> {
        Vec::new()
    }

    /// The memory that all of its partitions use together, through [`Job::share`].
    fn shared_pool_key(&self) -> Option<&SharedPoolKey> {
        None
    }

    /// The input that it reads in order, on its own thread.
    fn streamed_input(&self) -> Option<&Plan> {
        None
    }

    /// Starts to make `partition`, with only these of its columns. May block.
    fn open(&self, job: &Job, partition: usize, columns: &[usize]) -> Result<Rows>;
}

pub(super) fn as_stage(plan: &Plan) -> Option<&dyn Stage> {
    fn of<S: Stage + ExecutionPlan>(plan: &Plan) -> Option<&dyn Stage> {
        plan.downcast_ref::<S>().map(|stage| stage as _)
    }
    let kinds = [
        of::<SortExec>,
        of::<WindowExec>,
        of::<TotalsExec>,
        of::<RejoinExec>,
        of::<AggregateExec>,
        of::<JoinExec>,
        of::<UnionExec>,
        of::<RecursiveExec>,
    ];
    kinds.iter().find_map(|kind| kind(plan))
}

/// Waits for the first batch of the first input, if the operator's pool is shared: the operators
/// below may use the pool until then.
pub(super) fn awaiting_first(mut inputs: Vec<Batches>, lease: &Lease) -> Vec<Batches> {
    if lease.is_shared && !inputs.is_empty() {
        let first = peeked(inputs.remove(0));
        inputs.insert(0, first);
    }
    inputs
}

fn peeked(batches: Batches) -> Batches {
    let mut batches = batches.peekable();
    batches.peek();
    Box::new(batches)
}

/// The demands of `top` and of the stages that run on its thread, from the top down.
pub(super) fn stacked_demands(top: &dyn Stage, partition: usize) -> Vec<Demand> {
    let stack = std::iter::successors(Some(top), |stage| stage.streamed_input().and_then(as_stage));
    stack.flat_map(|stage| stage.demands(partition)).collect()
}

/// Closes when its query has ended or is dropped: an extension of the query's `TaskContext`.
pub(super) struct Running(pub(super) watch::Receiver<()>);

/// Where operators of ours run when a job reads a stream that they feed.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Nested {
    Inline,
    OwnThread,
}

#[derive(Clone)]
pub(super) struct Job {
    context: Arc<TaskContext>,
    leases: Leases,
    tokio: Handle,
    /// Closes when the job's stream is dropped.
    consumer: watch::Receiver<()>,
}

impl Job {
    pub(super) fn context(&self) -> &TaskContext {
        &self.context
    }

    pub(super) fn pool(&self, pool_key: PoolKey) -> &Pool {
        &self.lease(pool_key).pool
    }

    pub(super) fn lease(&self, pool_key: PoolKey) -> &Lease {
        self.leases.get(pool_key)
    }

    /// A job for one of several executions of `plan`, whose shared states must not mix.
    pub(super) fn apart(&self, plan: &Plan) -> Self {
        let shares = |plan: &Plan| Ok(as_stage(plan).and_then(Stage::shared_pool_key).is_some());
        let mut job = self.clone();
        if plan.exists(shares).unwrap_or(true) {
            let config = self.context.session_config().clone();
            let config = config.with_extension(Arc::new(SharedStates::default()));
            job.context = Arc::new(derive_context(
                &job.context,
                config,
                job.context.runtime_env(),
            ));
        }
        job
    }

    /// Frees the shared states in `plan`, all of whose streams have been dropped.
    pub(super) fn forget(&self, plan: &Plan) {
        let states = self
            .context
            .session_config()
            .get_extension::<SharedStates>();
        if let Some((states, pool_key)) =
            states.zip(as_stage(plan).and_then(Stage::shared_pool_key))
        {
            states.forget(pool_key);
        }
        plan.children()
            .into_iter()
            .for_each(|child| self.forget(child));
    }

    /// The state that an operator's partitions share. The first of them to ask calls `start`, and
    /// the others wait for that call, so no partition ever waits for another to be polled.
    pub(super) fn share<T: Send + Sync + 'static>(
        &self,
        pool_key: &SharedPoolKey,
        partition: usize,
        partitions: usize,
        start: impl FnOnce(&Lease) -> Result<T>,
    ) -> Result<Arc<Shared<T>>> {
        pool_key.state(&self.context, partition, partitions, start)
    }

    /// [`pull`](Self::pull) for every partition of `plan`, on behalf of a shared state: the batches
    /// outlive this job, and are cancelled only with the whole query.
    pub(super) fn pull_all(&self, plan: &Plan, columns: &[usize]) -> Vec<Batches> {
        let query = self.context.session_config().get_extension::<Running>();
        let consumer = query.as_ref().map_or(&self.consumer, |query| &query.0);
        let partitions = 0..plan.output_partitioning().partition_count();
        let pull = |partition| self.poll(plan, partition, columns, consumer, Nested::Inline);
        partitions.map(pull).collect()
    }

    /// Reads some columns of `partition`, and waits for the first batch. If `plan` itself is ours it
    /// runs on the calling thread. Operators of ours further down get threads of their own.
    pub(super) fn open(&self, plan: &Plan, partition: usize, columns: &[usize]) -> Result<Rows> {
        let Rows { batches, count } = match as_stage(plan) {
            Some(stage) => stage.open(self, partition, columns)?,
            None => Rows {
                batches: self.poll(plan, partition, columns, &self.consumer, Nested::OwnThread),
                count: exact_rows(plan),
            },
        };
        let batches = peeked(batches);
        Ok(Rows { batches, count })
    }

    /// Reads some columns of `partition` through its stream, which is open only from the first
    /// batch to the last: an open scan costs megabytes. All of its work is done by the thread that
    /// asks for a batch.
    pub(super) fn pull(&self, plan: &Plan, partition: usize, columns: &[usize]) -> Batches {
        self.poll(plan, partition, columns, &self.consumer, Nested::Inline)
    }

    fn poll(
        &self,
        plan: &Plan,
        partition: usize,
        columns: &[usize],
        consumer: &watch::Receiver<()>,
        nested: Nested,
    ) -> Batches {
        let (plan, context) = (plan.clone(), self.context.clone());
        let opened = stream::once(async move { plan.execute(partition, context) });
        let mut batches = opened.try_flatten().boxed();
        let (tokio, mut consumer) = (self.tokio.clone(), consumer.clone());
        let pulled = std::iter::from_fn(move || {
            // Tokio's own `block_on` cannot be nested, and the stream may pull in its turn.
            let _entered = tokio.enter();
            let outer = PULLED_FOR.replace((nested == Nested::Inline).then(|| consumer.clone()));
            let batch = pollster::block_on(async {
                tokio::select! {
                    biased;
                    _ = consumer.changed() => Some(exec_err!("the query was cancelled")),
                    batch = batches.next() => batch,
                }
            });
            PULLED_FOR.set(outer);
            batch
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
        let job = |consumer| Job {
            context,
            leases,
            tokio: Handle::current(),
            consumer,
        };
        let Some(consumer) = PULLED_FOR.with_borrow(Clone::clone) else {
            let (alive, consumer) = watch::channel(());
            return spawn(stage, job(consumer), alive, partition, columns);
        };
        let job = job(consumer);
        let batches = stage.open(&job, partition, &columns)?.batches;
        let batches = batches.map(move |batch| {
            let _leases = &job;
            batch.map_err(to_host)
        });
        Ok(stream::iter(batches).boxed())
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

/// Starts a thread for `job`, and returns the batches that it makes.
fn spawn(
    stage: impl Stage + 'static,
    job: Job,
    alive: watch::Sender<()>,
    partition: usize,
    columns: Vec<usize>,
) -> Result<BoxStream<'static, Result<RecordBatch>>> {
    let (sender, receiver) = mpsc::channel(QUEUED_BATCHES);
    let output = Consumer {
        receiver,
        leases: job.leases.clone(),
        pause: None,
        _alive: alive,
    };
    let thread = std::thread::Builder::new().name("spillring-job".into());
    thread.stack_size(STACK_BYTES).spawn(move || {
        let work = AssertUnwindSafe(|| feed(stage, job, partition, &columns, &sender));
        let outcome = catch_unwind(work).unwrap_or_else(|panic| Err(describe(panic)));
        if let Err(error) = outcome {
            // With the consumer gone there is nobody to tell.
            let _ = sender.blocking_send(Err(error));
        }
    })?;
    let batches = stream::try_unfold(output, |mut output| async {
        output.pause = None;
        let Some(Delivery { batch, pause }) = output.receiver.recv().await.transpose()? else {
            return Ok(None);
        };
        output.pause = pause;
        Ok(Some((batch, output)))
    });
    Ok(batches.boxed())
}

fn feed(
    stage: impl Stage,
    job: Job,
    partition: usize,
    columns: &[usize],
    sender: &mpsc::Sender<Result<Delivery>>,
) -> Result<()> {
    for batch in stage.open(&job, partition, columns)?.batches {
        let batch = batch.map_err(to_host)?;
        let batch_bytes = value_bytes_of(&batch);
        let is_large = batch_bytes > LARGE_BATCH_BYTES;
        let room = is_large.then(|| make_room_for_copies(batch_bytes, &job.context));
        let (pause, resumed) = room.as_ref().map(|_| oneshot::channel()).unzip();
        if sender.blocking_send(Ok(Delivery { batch, pause })).is_err() {
            break;
        }
        // The wait ends when the consumer drops the other end.
        let _ = resumed.map(oneshot::Receiver::blocking_recv);
    }
    Ok(())
}

/// A batch is large only if one of its rows is, and whoever reads it makes copies that nobody has
/// reserved. This evicts blocks for them. Half of the room stays reserved, or prefetches would fill
/// it. The operator's other threads may need the rest for the next such row.
fn make_room_for_copies(batch_bytes: usize, context: &TaskContext) -> MemoryReservation {
    let room = MemoryConsumer::new("large rows").register(context.memory_pool());
    let mut copies = (1..=COPIES_IN_TRANSIT).rev();
    let copies = copies.find(|copies| room.try_grow(copies * batch_bytes).is_ok());
    room.resize(copies.unwrap_or(0) / 2 * batch_bytes);
    room
}

fn describe(panic: Box<dyn std::any::Any + Send>) -> datafusion::error::DataFusionError {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    let text = text.or_else(|| panic.downcast_ref::<&str>().copied());
    exec_datafusion_err!("an operator panicked: {}", text.unwrap_or("no message"))
}

/// A batch on its way to the consumer.
struct Delivery {
    batch: RecordBatch,
    /// A large batch pauses its job until the consumer asks for the next one. Otherwise the job
    /// would fill the room that was made for the batch's copies.
    pause: Option<oneshot::Sender<()>>,
}

/// The consumer's end of a job.
struct Consumer {
    receiver: mpsc::Receiver<Result<Delivery>>,
    leases: Leases,
    /// That of the last batch.
    pause: Option<oneshot::Sender<()>>,
    _alive: watch::Sender<()>,
}

impl Drop for Consumer {
    fn drop(&mut self) {
        self.leases.cancel();
    }
}
