//! The external sort as a DataFusion operator.

use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::LexOrdering;
use datafusion::physical_plan::execution_plan::{CardinalityEffect, EmissionType, SchedulingType};
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::projection::{
    EmbeddedProjection, ProjectionExec, try_embed_projection,
};
use datafusion::physical_plan::{
    ChildStats, DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning,
    PlanProperties, StatisticsArgs, StatisticsContext, apply_expression_roots,
};
use spillring::Share;
use spillring_operators::Sort;

use super::job::{self, Job, Rows, Stage, Timing, awaiting_first};
use super::lease::{Demand, PoolKey};
use super::meter::Meter;
use super::operands::{Evaluator, Operands};
use super::output::{Output, columns_of, deliver};
use super::{Expression, Plan, to_host};

/// What one sort takes in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SortScope {
    /// Every partition of the input, into one stream, on at most this many threads.
    All { threads: usize },
    /// One partition: the output is partitioned as the input is.
    Partition,
}

/// Sorts in bounded memory. A key that holds floats must be canonical.
#[derive(Clone, Debug)]
pub(crate) struct SortExec {
    input: Plan,
    ordering: LexOrdering,
    scope: SortScope,
    limit: Option<usize>,
    output: Output,
    pool_key: PoolKey,
    share: Share,
    metrics: ExecutionPlanMetricsSet,
}

impl SortExec {
    pub(crate) fn try_new(input: Plan, ordering: LexOrdering, scope: SortScope) -> Result<Self> {
        Self::limited(input, ordering, scope, None)
    }

    /// A sort of which only the first `limit` rows will be read.
    pub(crate) fn limited(
        input: Plan,
        ordering: LexOrdering,
        scope: SortScope,
        limit: Option<usize>,
    ) -> Result<Self> {
        let mut known = input.equivalence_properties().clone();
        known.clear_orderings();
        let partitioning = match scope {
            SortScope::Partition => input.output_partitioning().clone(),
            SortScope::All { .. } => {
                known.clear_per_partition_constants();
                Partitioning::UnknownPartitioning(1)
            }
        };
        known.add_ordering(ordering.clone());
        let whole = PlanProperties::new(
            known,
            partitioning,
            EmissionType::Final,
            input.boundedness(),
        );
        let columns: Vec<_> = (0..input.schema().fields().len()).collect();
        let share = operator(&input, &ordering, (scope, limit), &columns)?
            .0
            .share();
        Ok(Self {
            input,
            ordering,
            scope,
            limit,
            output: Output::new(whole.with_scheduling_type(SchedulingType::Cooperative)),
            pool_key: PoolKey::new(),
            share,
            metrics: ExecutionPlanMetricsSet::new(),
        })
    }

    pub(crate) fn sorts_all(&self) -> bool {
        self.scope != SortScope::Partition
    }
}

/// The sort that yields these input columns, its operands, and where it puts each column.
fn operator(
    input: &Plan,
    ordering: &LexOrdering,
    (scope, limit): (SortScope, Option<usize>),
    columns: &[usize],
) -> Result<(Sort, Evaluator, Vec<usize>)> {
    let mut operands = Operands::new(input.schema());
    let (kept, picks) = operands.add_payload(columns);
    let keys = ordering.iter().map(|key| operands.add_key(key)).collect();
    let operands = operands.finish()?;
    let threads = match scope {
        SortScope::All { threads } => threads,
        SortScope::Partition => 1,
    };
    let sort =
        Sort::new(operands.schema.clone(), keys).and_then(|sort| sort.with_kept_columns(kept));
    let sort = sort.map_err(to_host)?.with_threads(threads);
    let sort = limit.into_iter().fold(sort, Sort::with_limit);
    Ok((sort, operands, picks))
}

impl Stage for SortExec {
    fn timing(&self) -> Timing {
        match self.scope {
            SortScope::All { .. } => Timing::Blocking,
            SortScope::Partition => Timing::Eager,
        }
    }

    fn demands(&self, partition: usize) -> Vec<Demand> {
        vec![(self.pool_key.at(partition), self.share.clone())]
    }

    fn open(&self, job: &Job, partition: usize, columns: &[usize]) -> Result<Rows> {
        let (columns, schema) = self.output.select(columns)?;
        let (sort, operands, picks) = operator(
            &self.input,
            &self.ordering,
            (self.scope, self.limit),
            &columns,
        )?;
        let known =
            StatisticsContext::new().compute(self.input.as_ref(), &StatisticsArgs::new())?;
        let partitions = match self.scope {
            SortScope::All { .. } => 0..self.input.output_partitioning().partition_count(),
            SortScope::Partition => partition..partition + 1,
        };
        let sort = match known.num_rows.get_value() {
            Some(rows) => sort
                .with_expected_rows(rows / self.output.properties().partitioning.partition_count()),
            None => sort,
        };
        let inputs = partitions.map(|p| operands.over(job.pull(&self.input, p, &operands.reads)));
        let metrics = BaselineMetrics::new(&self.metrics, partition);
        let timer = metrics.elapsed_compute().timer();
        let lease = job.lease(self.pool_key.at(partition));
        let inputs = awaiting_first(inputs.collect(), lease);
        let meter = Meter::new(&lease.pool, &self.metrics, partition);
        let sorted = sort.run(&lease.pool, inputs);
        timer.done();
        let sorted = sorted.map_err(to_host)?;
        Ok(Rows {
            count: Some(sorted.row_count()),
            batches: meter.hold(deliver(sorted.map(columns_of), picks, schema, metrics)),
        })
    }
}

embeds_projection!(SortExec);

impl DisplayAs for SortExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        if format == DisplayFormatType::TreeRender {
            return write!(f, "{}", self.ordering);
        }
        write!(f, "{}: expr=[{}], ", self.name(), self.ordering)?;
        if let Some(rows) = self.limit {
            write!(f, "fetch={rows}, ")?;
        }
        match self.scope {
            SortScope::All { threads } => write!(f, "threads={threads}{}", self.output),
            SortScope::Partition => write!(f, "preserve_partitioning=true{}", self.output),
        }
    }
}

impl ExecutionPlan for SortExec {
    fn name(&self) -> &str {
        "SpillringSortExec"
    }

    stage!();

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        let mut sort = Self::limited(
            children.swap_remove(0),
            self.ordering.clone(),
            self.scope,
            self.limit,
        )?;
        sort.output = sort.output.narrowed(self.output.projection())?;
        sort.pool_key = self.pool_key;
        Ok(Arc::new(sort))
    }

    fn apply_expressions(
        &self,
        f: &mut dyn FnMut(&Expression) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        apply_expression_roots(self.ordering.iter().map(|key| &key.expr), f)
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        let partition = partition.filter(|_| self.scope == SortScope::Partition);
        vec![ChildStats::At(partition)]
    }
}
