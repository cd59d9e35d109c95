//! `UNION ALL` whose branches take turns, so that only one of them holds memory at a time.
//!
//! Every output partition reads from whichever partition of the current branch has rows left. So no
//! output waits for another to be polled, and nothing is buffered. With one branch it spreads an
//! input over more threads, in place of a round-robin exchange.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::stats::NdvFallback;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType, SchedulingType};
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::{
    ChildStats, DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning,
    PlanProperties, StatisticsArgs,
};
use parking_lot::Mutex;
use spillring::Share;

use super::convert::Batches;
use super::job::{self, Job, Rows, Stage};
use super::output::{columns_of, deliver};
use super::shared::SharedPoolKey;
use super::{Expression, Plan};

/// The rows of several bounded inputs. With one partition, it keeps their order.
#[derive(Clone, Debug)]
pub(crate) struct UnionExec {
    branches: Arc<[Plan]>,
    least_partitions: usize,
    pool_key: SharedPoolKey,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl UnionExec {
    /// It has as many partitions as its widest branch, or `least_partitions` if that is more.
    pub(crate) fn new(branches: Vec<Plan>, schema: SchemaRef, least_partitions: usize) -> Self {
        let counts = (branches.iter()).map(|branch| branch.output_partitioning().partition_count());
        let properties = PlanProperties::new(
            EquivalenceProperties::new(schema),
            Partitioning::UnknownPartitioning(counts.fold(least_partitions, usize::max)),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        Self {
            branches: branches.into(),
            least_partitions,
            pool_key: SharedPoolKey::new(Share::named("union").at_most(0)),
            properties: Arc::new(properties.with_scheduling_type(SchedulingType::Cooperative)),
            metrics: ExecutionPlanMetricsSet::new(),
        }
    }
}

/// One partition of a branch. `None` once it has ended.
type Input = Mutex<Option<Batches>>;

fn next_batch(input: &Input) -> Option<spillring_operators::Result<RecordBatch>> {
    let mut input = input.lock();
    let batch = input.as_mut()?.next();
    if !matches!(batch, Some(Ok(_))) {
        *input = None;
    }
    batch
}

impl Stage for UnionExec {
    fn shared_pool_key(&self) -> Option<&SharedPoolKey> {
        Some(&self.pool_key)
    }

    fn open(&self, job: &Job, partition: usize, columns: &[usize]) -> Result<Rows> {
        let partitions = self.properties.partitioning.partition_count();
        let all: Vec<_> = (0..self.schema().fields().len()).collect();
        let inputs = job.share(&self.pool_key, partition, partitions, |_| {
            let open = |branch| -> Vec<Input> {
                let inputs = job.pull_all(branch, &all).into_iter();
                inputs.map(|input| Mutex::new(Some(input))).collect()
            };
            Ok(self.branches.iter().map(open).collect::<Vec<_>>())
        })?;
        let (branches, job) = (self.branches.clone(), job.clone());
        let (mut branch, mut ended) = (0, 0);
        let batches = std::iter::from_fn(move || {
            loop {
                let current = inputs.get(branch)?;
                if ended == current.len() {
                    job.forget(&branches[branch]);
                    (branch, ended) = (branch + 1, 0);
                } else if let Some(batch) =
                    next_batch(&current[(partition + ended) % current.len()])
                {
                    return Some(batch);
                } else {
                    ended += 1;
                }
            }
        });
        let schema = Arc::new(self.schema().project(columns)?);
        let metrics = BaselineMetrics::new(&self.metrics, partition);
        Ok(Rows {
            batches: deliver(batches.map(columns_of), columns.to_vec(), schema, metrics),
            count: None,
        })
    }
}

impl DisplayAs for UnionExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let partitions = self.properties.partitioning.partition_count();
        match format {
            DisplayFormatType::TreeRender => write!(f, "partitions={partitions}"),
            _ => write!(f, "{}: partitions={partitions}", self.name()),
        }
    }
}

impl ExecutionPlan for UnionExec {
    fn name(&self) -> &str {
        match self.branches.len() {
            1 => "SpillringFanOutExec",
            _ => "SpillringUnionExec",
        }
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        self.branches.iter().collect()
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self {
            pool_key: self.pool_key.clone(),
            ..Self::new(children, self.schema(), self.least_partitions)
        }))
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false; self.branches.len()]
    }

    without_expressions!();

    fn child_stats_requests(&self, _: Option<usize>) -> Vec<ChildStats> {
        vec![ChildStats::At(None); self.branches.len()]
    }

    fn statistics_from_inputs(
        &self,
        inputs: &[Arc<Statistics>],
        arguments: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        let (schema, inputs) = (self.schema(), inputs.iter().map(AsRef::as_ref));
        Ok(Arc::new(match arguments.partition() {
            Some(_) => Statistics::new_unknown(&schema),
            None => {
                Statistics::try_merge_iter_with_ndv_fallback(inputs, &schema, NdvFallback::Sum)?
            }
        }))
    }

    run_as_job!();
}
