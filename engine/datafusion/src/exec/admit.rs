//! Admits the minimums of all of a query's operators at once.
//!
//! Operators that were admitted one by one could each hold memory while they wait for another's.
//! So the root of the plan asks for everything, and passes the pools down in the `TaskContext`.

use std::fmt;
use std::sync::{Arc, Weak};

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    ChildStats, DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties,
    PlanProperties, StatisticsArgs,
};
use futures::{TryStreamExt, stream};
use parking_lot::Mutex;
use spillring::{Pool, Reservation, Runtime, Share};
use tokio::sync::{OnceCell, watch};

use super::job::Running;
use super::lease::{Admitted, Assignment, Leases, PoolKey, Runs, runtime_of};
use super::shared::{Rendezvous, SharedStates};
use super::{AggregateExec, Expression, JoinExec, Plan, schedule, to_host};
use crate::host;

/// What one thread of an aggregation or a join holds beside its tables: batches on their way, and
/// freed buffers that the allocator keeps.
const THREAD_BYTES: usize = 4 << 20;
/// The slack above the limit covers this many threads.
const UNRESERVED_THREADS: usize = 2;

/// The share that covers the other threads, if there are any.
fn thread_share(plan: &Plan) -> Option<Share> {
    let (mut threads, mut stack) = (0, vec![plan]);
    while let Some(plan) = stack.pop() {
        if plan.is::<AggregateExec>() || plan.is::<JoinExec>() {
            threads = threads.max(plan.properties().partitioning.partition_count());
        }
        stack.extend(plan.children());
    }
    let bytes = threads.saturating_sub(UNRESERVED_THREADS) * THREAD_BYTES;
    (bytes > 0).then(|| Share::named("threads").at_least(bytes).at_most(0))
}

/// The slack above the limit is the whole process's. So a query that is one of three or more leaves
/// room for its own unreserved threads.
fn leave_room_for_threads(leases: &Leases, runtime: &Runtime) {
    let mut pools = Vec::from_iter(leases.downgrade().iter().filter_map(Weak::upgrade));
    // Operators that take turns have the same pool.
    pools.sort_by_key(Arc::as_ptr);
    pools.dedup_by_key(|pool| Arc::as_ptr(pool));
    let share_bytes: usize = pools.iter().map(|pool| pool.share_bytes()).sum();
    if share_bytes <= runtime.limit_bytes() / 3 {
        for pool in pools {
            let part = pool.share_bytes() as f64 / share_bytes.max(1) as f64;
            pool.leave_room((part * (UNRESERVED_THREADS * THREAD_BYTES) as f64) as usize);
        }
    }
}

/// The memory that `plan` should be promised.
pub(crate) fn minimum_bytes(plan: &Plan, runtime: &Runtime) -> usize {
    let joins = JoinExec::demands_in(plan).share(runtime.limit_bytes());
    let optional = host::shares(plan, runtime).into_iter().chain(joins);
    let optional = optional.chain(thread_share(plan));
    let optional_bytes: usize = optional.map(|share| share.minimum_bytes()).sum();
    schedule::assign(plan).minimum_bytes() + optional_bytes
}

/// Adds a share whose minimum is cut to what is left, so that it never gets a query refused. What
/// its owner uses beyond that is a debt. The minimum that a refusal names is therefore enough.
fn add_optional(assignment: &mut Assignment, share: Share, runtime: &Runtime) -> PoolKey {
    let left_bytes = (runtime.admissible_bytes()).saturating_sub(assignment.minimum_bytes());
    let (pool_key, minimum_bytes) = (PoolKey::new(), share.minimum_bytes().min(left_bytes));
    assignment.add((pool_key, share.at_least(minimum_bytes)), Runs::Once);
    pool_key
}

/// One run of a query. Dropping it, after its last stream, stops whatever still works for it.
#[derive(Debug)]
struct Admission {
    context: Arc<TaskContext>,
    pools: Vec<Weak<Pool>>,
    _threads: Option<Reservation>,
    _running: watch::Sender<()>,
}

impl Drop for Admission {
    fn drop(&mut self) {
        let pools = self.pools.iter().filter_map(Weak::upgrade);
        pools.for_each(|pool| pool.cancel());
    }
}

/// The root of a plan: holds the query back until all of its minimums are admitted.
#[derive(Debug)]
pub(crate) struct AdmitExec {
    input: Plan,
    starting: Mutex<Rendezvous<OnceCell<Admission>>>,
}

impl AdmitExec {
    pub(crate) fn new(input: Plan) -> Self {
        let starting = Mutex::default();
        Self { input, starting }
    }
}

/// Waits for the plan's memory, and makes the context in which its operators find it.
async fn admit(plan: &Plan, context: &TaskContext) -> Result<Admission> {
    let runtime = runtime_of(context)?;
    let mut assignment = schedule::assign(plan);
    let joins = JoinExec::demands_in(plan);
    let join_share = joins.share(runtime.limit_bytes());
    let join_key = join_share.map(|share| add_optional(&mut assignment, share, &runtime));
    let optional = host::shares(plan, &runtime);
    let pool_keys = optional.map(|share| add_optional(&mut assignment, share, &runtime));
    let thread_key = thread_share(plan).map(|share| add_optional(&mut assignment, share, &runtime));
    let mut leases = Leases::admit(&runtime, assignment).await?;
    leave_room_for_threads(&leases, &runtime);
    let threads = match thread_key.map(|pool_key| leases.release(pool_key)) {
        Some(pool) => Some(pool.reserve(pool.minimum_bytes()).await),
        None => None,
    };
    let threads = threads.transpose().map_err(|error| to_host(error.into()))?;
    let pools = pool_keys.map(|pool_key| leases.release(pool_key));
    let context = host::enter(context, plan, &runtime, pools)?;
    let pools = leases.downgrade();
    let mut config = context.session_config().clone();
    if let Some(pool_key) = join_key {
        config.set_extension(Arc::new(joins.admitted(leases.hand_over(pool_key))));
    }
    let config = config.with_extension(Arc::new(Admitted(Mutex::new(leases))));
    let config = config.with_extension(Arc::new(SharedStates::default()));
    let (running, watched) = watch::channel(());
    let config = config.with_extension(Arc::new(Running(watched)));
    Ok(Admission {
        context: Arc::new(context.with_session_config(config)),
        pools,
        _threads: threads,
        _running: running,
    })
}

impl DisplayAs for AdmitExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        match format {
            DisplayFormatType::TreeRender => Ok(()),
            _ => f.write_str(self.name()),
        }
    }
}

impl ExecutionPlan for AdmitExec {
    fn name(&self) -> &str {
        "SpillringAdmitExec"
    }

    pass_through!();

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self::new(children.swap_remove(0))))
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        vec![true]
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let input = self.input.clone();
        let partitions = input.output_partitioning().partition_count();
        let run = self.starting.lock().join(partition, partitions);
        let opened = async move {
            let admitted = run.get_or_try_init(|| admit(&input, &context));
            let batches = input.execute(partition, admitted.await?.context.clone())?;
            // The run lasts until the last batch or the first error, and no longer.
            let state = (batches, run);
            Result::<_>::Ok(stream::try_unfold(state, |(mut batches, run)| async {
                let batch = batches.try_next().await?;
                Result::<_>::Ok(batch.map(|batch| (batch, (batches, run))))
            }))
        };
        let batches = stream::once(opened).try_flatten();
        let schema = self.schema();
        Ok(Box::pin(RecordBatchStreamAdapter::new(schema, batches)))
    }
}
