//! Admits the minimums of all of a query's operators at once.
//!
//! Operators that were admitted one by one could each hold memory while they wait for another's.
//! So the root of the plan asks for everything, and passes the pools down in the `TaskContext`.

use std::fmt;
use std::sync::{Arc, Weak};

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::recursive_query::RecursiveQueryExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    ChildStats, DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties,
    PlanProperties, StatisticsArgs,
};
use futures::{TryStreamExt, stream};
use parking_lot::Mutex;
use spillring::{Pool, Runtime};
use tokio::sync::{OnceCell, watch};

use super::job::{Running, as_stage};
use super::lease::{Admitted, Demand, Leases, Runs, Seat, runtime_of};
use super::shared::{Rendezvous, SharedSeat, SharedStates};
use super::{Expression, Plan};
use crate::host;

fn demands(plan: &Plan, runs: Runs, all: &mut Vec<(Demand, Runs)>) {
    if let Some(stage) = as_stage(plan) {
        let partitions = 0..plan.output_partitioning().partition_count();
        let own = partitions.flat_map(|partition| stage.demands(partition));
        let shared = stage.shared_seat().map(SharedSeat::demand);
        all.extend(own.chain(shared).map(|demand| (demand, runs)));
    }
    let repeats = plan.is::<RecursiveQueryExec>();
    for child in plan.children() {
        demands(child, if repeats { Runs::Repeatedly } else { runs }, all);
    }
}

/// The least memory that `plan` can run in.
pub(crate) fn minimum_bytes(plan: &Plan, runtime: &Runtime) -> usize {
    let mut all = Vec::new();
    demands(plan, Runs::Once, &mut all);
    let shares = all.into_iter().map(|((_, share), _)| share);
    let shares = shares.chain(host::shares(plan, runtime));
    shares.map(|share| share.minimum_bytes()).sum()
}

/// One run of a query. Dropping it, after its last stream, stops whatever still works for it.
#[derive(Debug)]
struct Admission {
    context: Arc<TaskContext>,
    pools: Vec<Weak<Pool>>,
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
    let mut all = Vec::new();
    demands(plan, Runs::Once, &mut all);
    let hosts = host::shares(plan, &runtime).map(|share| (Seat::new(), share));
    all.extend(hosts.iter().map(|demand| (demand.clone(), Runs::Once)));
    let mut leases = Leases::admit(&runtime, all).await?;
    let pools = hosts.map(|(seat, _)| leases.release(seat));
    let context = host::enter(context, plan, &runtime, pools)?;
    let pools = leases.downgrade();
    let config = context.session_config().clone();
    let config = config.with_extension(Arc::new(Admitted(Mutex::new(leases))));
    let config = config.with_extension(Arc::new(SharedStates::default()));
    let (running, watched) = watch::channel(());
    let config = config.with_extension(Arc::new(Running(watched)));
    Ok(Admission {
        context: Arc::new(context.with_session_config(config)),
        pools,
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
