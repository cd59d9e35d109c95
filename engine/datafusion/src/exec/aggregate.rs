//! The hash aggregation as a DataFusion operator.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::compute::take;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_plan::execution_plan::{CardinalityEffect, EmissionType, SchedulingType};
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::{
    ChildStats, DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning,
    PlanProperties, StatisticsArgs, apply_expression_roots,
};
use spillring::Pool;
use spillring_operators::Aggregation;

use super::convert::Batches;
use super::grouping::Grouping;
use super::job::{self, Job, Rows, Stage, Timing, awaiting_first};
use super::lease::Lease;
use super::meter::Meter;
use super::operands::Evaluator;
use super::output::{columns_of, deliver};
use super::shared::SharedPoolKey;
use super::{Expression, Plan, is_ordered_by_bits, to_host};

/// Aggregates all partitions of its input, which need no distribution and no order.
#[derive(Clone)]
pub(crate) struct AggregateExec {
    input: Plan,
    grouping: Arc<Grouping>,
    /// DataFusion's operator for the same work. It is asked for the schema and for estimates.
    estimator: Plan,
    operator: Aggregation,
    operands: Evaluator,
    threads: usize,
    pool_key: SharedPoolKey,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl AggregateExec {
    pub(crate) fn try_new(
        input: Plan,
        grouping: Grouping,
        estimator: Plan,
        threads: usize,
    ) -> Result<Self> {
        let (operator, operands) = grouping.lower(input.schema())?;
        Ok(Self {
            properties: properties(&input, &grouping, &estimator, threads)?,
            pool_key: SharedPoolKey::new(operator.share()),
            operator: operator.with_threads(threads),
            metrics: ExecutionPlanMetricsSet::new(),
            grouping: Arc::new(grouping),
            input,
            estimator,
            operands,
            threads,
        })
    }

    /// Says that any `groups` groups will do.
    pub(crate) fn with_limit(&self, groups: usize) -> Self {
        let operator = self.operator.clone().with_limit(groups);
        Self {
            operator,
            ..self.clone()
        }
    }

    /// The key in output column `at`, if dropping the rows with one of its values would drop the
    /// groups with that value and change no other.
    pub(crate) fn key_at(&self, at: usize) -> Option<&Expression> {
        let keys = &self.grouping.keys;
        let (key, _) = keys.expr().get(at).filter(|_| keys.is_single())?;
        Some(key)
    }

    /// Whether groups leave as they end, because the input is in the order of the keys.
    pub(crate) fn streams(&self) -> bool {
        self.properties.emission_type != EmissionType::Final
    }

    fn groups(&self, job: &Job, partition: usize) -> Result<Batches> {
        let partitions = self.properties.partitioning.partition_count();
        let inputs = job.pull_all(&self.input, &self.operands.reads).into_iter();
        let mut inputs: Vec<_> = inputs.map(|input| self.operands.over(input)).collect();
        let meter = |lease: &Lease| Meter::new(&lease.pool, &self.metrics, partition);
        if self.streams() {
            let state = job.share(&self.pool_key, partition, partitions, |lease| {
                Ok((Pool::clone(&lease.pool), meter(lease)))
            })?;
            return Ok(state.hold(self.operator.stream(&state.0, inputs.swap_remove(0))));
        }
        let state = job.share(&self.pool_key, partition, partitions, |lease| {
            let (inputs, meter) = (awaiting_first(inputs, lease), meter(lease));
            let groups = self.operator.run(&lease.pool, inputs).map_err(to_host)?;
            Ok((groups, meter))
        })?;
        Ok(state.hold(state.0.split()))
    }
}

fn properties(
    input: &Plan,
    grouping: &Grouping,
    estimator: &Plan,
    threads: usize,
) -> Result<Arc<PlanProperties>> {
    let keys = grouping.keys.input_exprs();
    let mut streams = !keys.is_empty()
        && grouping.keys.is_single()
        && input.output_partitioning().partition_count() == 1;
    for key in &keys {
        streams &= !is_ordered_by_bits(key, &input.schema())?;
    }
    let order = || {
        input
            .equivalence_properties()
            .find_longest_permutation(&keys)
    };
    let (partitions, emission) = match streams && order()?.1.len() == keys.len() {
        true => (1, input.pipeline_behavior()),
        false if keys.is_empty() => (1, EmissionType::Final),
        false => (threads, EmissionType::Final),
    };
    let properties = PlanProperties::new(
        EquivalenceProperties::new(estimator.schema()),
        Partitioning::UnknownPartitioning(partitions),
        emission,
        input.boundedness(),
    );
    Ok(Arc::new(
        properties.with_scheduling_type(SchedulingType::Cooperative),
    ))
}

impl Stage for AggregateExec {
    fn timing(&self) -> Timing {
        match self.streams() {
            true => Timing::Eager,
            false => Timing::Blocking,
        }
    }

    fn shared_pool_key(&self) -> Option<&SharedPoolKey> {
        Some(&self.pool_key)
    }

    fn open(&self, job: &Job, partition: usize, columns: &[usize]) -> Result<Rows> {
        let metrics = BaselineMetrics::new(&self.metrics, partition);
        let timer = metrics.elapsed_compute().timer();
        let groups = self.groups(job, partition)?;
        timer.done();
        let (set_ids, set_column) = (self.grouping.set_ids(), self.grouping.keys.expr().len());
        let groups = groups.map(columns_of).map(move |made| {
            let (mut columns, rows) = made?;
            if let Some(ids) = &set_ids {
                columns[set_column] = take(ids, &columns[set_column], None)?;
            }
            Ok((columns, rows))
        });
        let schema = Arc::new(self.schema().project(columns)?);
        Ok(Rows {
            batches: deliver(groups, columns.to_vec(), schema, metrics),
            count: None,
        })
    }
}

impl fmt::Debug for AggregateExec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("AggregateExec")
            .field("grouping", &self.grouping)
            .field("input", &self.input)
            .finish_non_exhaustive()
    }
}

impl DisplayAs for AggregateExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        match format {
            DisplayFormatType::TreeRender => write!(f, "{}", self.grouping),
            _ if self.streams() => write!(f, "{}: {}, streaming", self.name(), self.grouping),
            _ => write!(
                f,
                "{}: {}, threads={}",
                self.name(),
                self.grouping,
                self.threads
            ),
        }
    }
}

impl ExecutionPlan for AggregateExec {
    fn name(&self) -> &str {
        "SpillringAggregateExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        let input = children.swap_remove(0);
        Ok(Arc::new(Self {
            properties: properties(&input, &self.grouping, &self.estimator, self.threads)?,
            metrics: ExecutionPlanMetricsSet::new(),
            input,
            ..Self::clone(&self)
        }))
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn cardinality_effect(&self) -> CardinalityEffect {
        CardinalityEffect::Unknown
    }

    fn apply_expressions(
        &self,
        f: &mut dyn FnMut(&Expression) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        apply_expression_roots(&self.grouping.expressions(), f)
    }

    fn child_stats_requests(&self, _: Option<usize>) -> Vec<ChildStats> {
        vec![ChildStats::At(None)]
    }

    fn statistics_from_inputs(
        &self,
        inputs: &[Arc<Statistics>],
        arguments: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        match arguments.partition() {
            None => self.estimator.statistics_from_inputs(inputs, arguments),
            Some(_) => Ok(Arc::new(Statistics::new_unknown(&self.schema()))),
        }
    }

    run_as_job!();
}
