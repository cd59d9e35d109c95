//! Admits the minimums of all of a query's operators at once.
//!
//! Operators that were admitted one by one could each hold memory while they wait for another's.
//! So the root of the plan asks for everything, and passes the pools down in the `TaskContext`.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics, exec_datafusion_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::recursive_query::RecursiveQueryExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    ChildStats, DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties,
    PlanProperties, StatisticsArgs,
};
use futures::{TryStreamExt, stream};
use parking_lot::Mutex;
use spillring::{Pool, Runtime, Share};
use tokio::sync::OnceCell;

use super::job::as_stage;
use super::{Expression, Plan, to_host};
use crate::host;

/// Names the memory of one partition of one operator. It survives rewrites of the plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Seat {
    operator: u64,
    partition: usize,
}

impl Seat {
    /// The seat of a new operator's first partition.
    pub(super) fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self {
            operator: NEXT.fetch_add(1, Ordering::Relaxed),
            partition: 0,
        }
    }

    pub(super) fn at(self, partition: usize) -> Self {
        Self { partition, ..self }
    }
}

pub(super) type Demand = (Seat, Share);

/// How often an operator is executed in one run of its query.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Runs {
    Once,
    Repeatedly,
}

fn demands(plan: &Plan, runs: Runs, all: &mut Vec<(Demand, Runs)>) {
    if let Some(stage) = as_stage(plan) {
        let partitions = 0..plan.output_partitioning().partition_count();
        let own = partitions.flat_map(|partition| stage.demands(partition));
        all.extend(own.map(|demand| (demand, runs)));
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

fn runtime_of(context: &TaskContext) -> Result<Arc<Runtime>> {
    context.session_config().get_extension().ok_or_else(|| {
        exec_datafusion_err!(
            "this plan uses spillring's operators, but runs in a context without a runtime: \
             call spillring_datafusion::install on that context"
        )
    })
}

/// Admitted pools.
#[derive(Clone, Debug, Default)]
pub(super) struct Leases(HashMap<Seat, (Pool, Runs)>);

impl Leases {
    async fn admit(runtime: &Runtime, demands: Vec<(Demand, Runs)>) -> Result<Self> {
        let (seats, shares): (Vec<_>, Vec<_>) = demands
            .into_iter()
            .map(|((seat, share), runs)| ((seat, runs), share))
            .unzip();
        let pools = runtime.admit_all(shares).await;
        let pools = pools.map_err(|error| to_host(error.into()))?;
        let leases = seats.into_iter().zip(pools);
        let leases = leases.map(|((seat, runs), pool)| (seat, (pool, runs)));
        Ok(Self(leases.collect()))
    }

    /// Takes pools from the query's admission, so that they end with the operator that uses them.
    /// An operator that is executed apart from its query is admitted here.
    pub(super) async fn take(context: &TaskContext, demands: Vec<Demand>) -> Result<Self> {
        let admitted = context.session_config().get_extension::<Admitted>();
        let (mut taken, mut missing) = (Self::default(), Vec::new());
        for (seat, share) in demands {
            match admitted.as_ref().and_then(|all| all.0.lock().remove(seat)) {
                Some(lease) => drop(taken.0.insert(seat, lease)),
                None => missing.push(((seat, share), Runs::Once)),
            }
        }
        if !missing.is_empty() {
            taken
                .0
                .extend(Self::admit(&*runtime_of(context)?, missing).await?.0);
        }
        Ok(taken)
    }

    fn remove(&mut self, seat: Seat) -> Option<(Pool, Runs)> {
        match self.0.get(&seat)? {
            (pool, Runs::Repeatedly) => Some((pool.clone(), Runs::Repeatedly)),
            (_, Runs::Once) => self.0.remove(&seat),
        }
    }

    pub(super) fn pool(&self, seat: Seat) -> &Pool {
        &self.0[&seat].0
    }

    /// Ends the waits of the pools that will not be used again.
    pub(super) fn cancel(&self) {
        let spent = self.0.values().filter(|(_, runs)| *runs == Runs::Once);
        spent.for_each(|(pool, _)| pool.cancel());
    }
}

/// The pools that no operator has taken yet: an extension of the query's `TaskContext`.
struct Admitted(Mutex<Leases>);

/// The context of one run of a query, once it is admitted.
type Run = Arc<OnceCell<Arc<TaskContext>>>;

/// The root of a plan: holds the query back until all of its minimums are admitted.
#[derive(Debug)]
pub(crate) struct AdmitExec {
    input: Plan,
    /// The run that has partitions yet to start, and those that have started.
    starting: Mutex<(Run, HashSet<usize>)>,
}

impl AdmitExec {
    pub(crate) fn new(input: Plan) -> Self {
        let starting = Mutex::default();
        Self { input, starting }
    }

    /// The run that `partition` belongs to. Asking for a partition again starts another.
    fn run(&self, partition: usize) -> Run {
        let mut starting = self.starting.lock();
        if !starting.1.insert(partition) {
            *starting = (Run::default(), [partition].into());
        }
        let run = starting.0.clone();
        if starting.1.len() == self.input.output_partitioning().partition_count() {
            *starting = Default::default();
        }
        run
    }
}

/// Waits for the plan's memory, and returns the context in which it finds it.
async fn admit(plan: &Plan, context: &TaskContext) -> Result<Arc<TaskContext>> {
    let runtime = runtime_of(context)?;
    let mut all = Vec::new();
    demands(plan, Runs::Once, &mut all);
    let hosts = host::shares(plan, &runtime).map(|share| (Seat::new(), share));
    all.extend(hosts.iter().map(|demand| (demand.clone(), Runs::Once)));
    let mut leases = Leases::admit(&runtime, all).await?;
    let pools = hosts.map(|(seat, _)| leases.remove(seat).expect("it was admitted").0);
    let context = host::enter(context, plan, &runtime, pools)?;
    let admitted = Arc::new(Admitted(Mutex::new(leases)));
    let config = context.session_config().clone().with_extension(admitted);
    Ok(Arc::new(context.with_session_config(config)))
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
        let (run, input) = (self.run(partition), self.input.clone());
        let opened = async move {
            let admitted = run.get_or_try_init(|| admit(&input, &context));
            let batches = input.execute(partition, admitted.await?.clone())?;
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
