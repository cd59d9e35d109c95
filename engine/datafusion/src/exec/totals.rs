//! Aggregates over whole partitions, from two scans and no sort.
//!
//! A first scan reads only keys and arguments, and folds them into one state for each partition.
//! The rows then stream past and look their results up, so none is sorted or spilled. If the
//! states outgrow the share of memory, they are dropped and the rows are partitioned by hash.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics, exec_err, plan_datafusion_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_plan::aggregates::group_values::{GroupValues, new_group_values};
use datafusion::physical_plan::aggregates::order::GroupOrdering;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::execution_plan::{CardinalityEffect, EmissionType, SchedulingType};
use datafusion::physical_plan::metrics::{
    BaselineMetrics, ExecutionPlanMetricsSet, MetricBuilder, MetricType, MetricsSet,
};
use datafusion::physical_plan::projection::{
    EmbeddedProjection, ProjectionExec, try_embed_projection,
};
use datafusion::physical_plan::{
    ChildStats, DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning,
    PlanProperties, StatisticsArgs, apply_expression_roots, replace_children_if_necessary,
};
use spillring::{Pool, Reservation};
use spillring_operators::window::{Call, Totals};

use super::convert::Batches;
use super::job::{self, Job, Rows, Stage, as_stage};
use super::lease::Demand;
use super::operands::{Evaluator, Operands};
use super::output::{Output, columns_of, deliver};
use super::{Expression, Plan, WindowExec, WindowInput, WindowSpec, from_host, listed, to_host};

/// What the first scan is turned into.
struct Inputs {
    operands: Evaluator,
    keys: Vec<usize>,
    calls: Vec<Call>,
}

impl Inputs {
    fn of(spec: &WindowSpec, source: SchemaRef) -> Result<Option<Self>> {
        let mut operands = Operands::new(source);
        let keys = spec
            .partition_by
            .iter()
            .map(|key| operands.add(key))
            .collect();
        let calls = spec
            .calls
            .iter()
            .map(|call| call.lower(&mut operands, false));
        let calls: Option<Vec<_>> = calls.collect::<Result<_>>()?;
        let operands = operands.finish()?;
        let calls = calls.filter(|calls| Totals::new(&operands.schema, calls).is_some());
        Ok(calls.map(|calls| Self {
            operands,
            keys,
            calls,
        }))
    }
}

/// Appends the totals of `preview` to the rows of `input`. Both must yield the same rows.
#[derive(Clone, Debug)]
pub(crate) struct TotalsExec {
    input: Plan,
    /// Has only the columns in [`Self::reads`].
    preview: Plan,
    spec: WindowSpec,
    /// The window over `input`, for when there are too many partitions. The states live in its
    /// pool, since the two never run together.
    otherwise: Option<Plan>,
    output: Output,
    metrics: ExecutionPlanMetricsSet,
}

impl TotalsExec {
    /// The input columns that the first scan must have, if `spec` is made of totals.
    pub(crate) fn reads(spec: &WindowSpec, input: SchemaRef) -> Result<Option<Vec<usize>>> {
        Ok(Inputs::of(spec, input)?.map(|inputs| inputs.operands.reads))
    }

    pub(crate) fn try_new(
        input: Plan,
        preview: Plan,
        spec: WindowSpec,
        threads: usize,
    ) -> Result<Self> {
        let otherwise = (!spec.partition_by.is_empty()).then(|| {
            let window = WindowExec::try_new(
                input.clone(),
                spec.clone(),
                WindowInput::Hashed(None),
                threads,
            )?;
            Result::<Plan>::Ok(Arc::new(window))
        });
        Self::with(input, preview, spec, otherwise.transpose()?)
    }

    fn with(input: Plan, preview: Plan, spec: WindowSpec, otherwise: Option<Plan>) -> Result<Self> {
        let mut known = EquivalenceProperties::new(spec.schema(&input.schema()));
        if otherwise.is_none() && input.output_partitioning().partition_count() == 1 {
            known = known.extend(input.equivalence_properties().clone())?;
        }
        let one = Partitioning::UnknownPartitioning(1);
        let properties = PlanProperties::new(known, one, EmissionType::Final, input.boundedness());
        Ok(Self {
            input,
            preview,
            spec,
            otherwise,
            output: Output::new(properties.with_scheduling_type(SchedulingType::Cooperative)),
            metrics: ExecutionPlanMetricsSet::new(),
        })
    }

    /// Reads the first scan. `None` if the states do not fit.
    fn gather(&self, job: &Job, pool: Option<&Pool>) -> Result<Option<Table>> {
        let refused = || plan_datafusion_err!("these window calls are not totals");
        let inputs = Inputs::of(&self.spec, self.input.schema())?.ok_or_else(refused)?;
        let mut totals = Totals::new(&inputs.operands.schema, &inputs.calls).ok_or_else(refused)?;
        let mut partitions = Partitions::new(&inputs.operands.schema, inputs.keys)?;
        let memory = pool.map(|pool| pool.try_reserve(0)).transpose();
        let mut memory = memory.map_err(|error| to_host(error.into()))?;
        let mut rows = 0;
        let columns: Vec<_> = (0..inputs.operands.reads.len()).collect();
        for batch in inputs.operands.over(pull_all(job, &self.preview, &columns)) {
            let batch = batch.map_err(to_host)?;
            rows += batch.num_rows() as u64;
            totals
                .add(&batch, partitions.number(&batch)?)
                .map_err(to_host)?;
            if let Some((pool, memory)) = pool.zip(memory.as_mut()) {
                // Tables grow by doubling, and hold both sizes while they do.
                let bytes = 3 * (partitions.bytes() + totals.bytes());
                if bytes > pool.share_bytes() || memory.resize_blocking(bytes).is_err() {
                    return Ok(None);
                }
            }
        }
        Ok(Some(Table {
            count: partitions.count(),
            results: totals.finish().map_err(to_host)?,
            partitions,
            rows_left: rows,
            _memory: memory,
        }))
    }
}

/// Every partition of `plan`, computed in parallel.
fn pull_all(job: &Job, plan: &Plan, columns: &[usize]) -> Batches {
    let gathered: Plan = Arc::new(CoalescePartitionsExec::new(plan.clone()));
    job.pull(&gathered, 0, columns)
}

/// Numbers the partitions in the order of their first rows.
struct Partitions {
    keys: Vec<usize>,
    /// `None` without a `PARTITION BY`.
    seen: Option<Box<dyn GroupValues>>,
    numbers: Vec<usize>,
}

impl Partitions {
    fn new(schema: &SchemaRef, keys: Vec<usize>) -> Result<Self> {
        let schema = Arc::new(schema.project(&keys)?);
        let seen = (!keys.is_empty()).then(|| new_group_values(schema, &GroupOrdering::None));
        let (seen, numbers) = (seen.transpose()?, Vec::new());
        Ok(Self {
            keys,
            seen,
            numbers,
        })
    }

    fn number(&mut self, batch: &RecordBatch) -> Result<&[usize]> {
        match &mut self.seen {
            Some(seen) => seen.intern(batch.project(&self.keys)?.columns(), &mut self.numbers)?,
            None => self.numbers.resize(batch.num_rows(), 0),
        }
        Ok(&self.numbers)
    }

    fn count(&self) -> usize {
        self.seen.as_ref().map_or(1, |seen| seen.len())
    }

    fn bytes(&self) -> usize {
        self.seen.as_ref().map_or(0, |seen| seen.size())
    }
}

/// The results of the first scan.
struct Table {
    partitions: Partitions,
    count: usize,
    /// For each call, a value for each partition.
    results: Vec<ArrayRef>,
    rows_left: u64,
    _memory: Option<Reservation>,
}

impl Table {
    /// The `kept` columns of the next batch, then its results. Checks that the scans agree.
    fn attach(
        &mut self,
        batch: Option<RecordBatch>,
        kept: &[usize],
    ) -> Result<Option<Vec<ArrayRef>>> {
        let changed = || exec_err!("a file changed while the query was reading it: run it again");
        let Some(batch) = batch else {
            return if self.rows_left == 0 {
                Ok(None)
            } else {
                changed()
            };
        };
        let numbers = self
            .partitions
            .number(&batch)?
            .iter()
            .map(|&number| number as u64);
        let numbers = UInt64Array::from_iter_values(numbers);
        match self.rows_left.checked_sub(batch.num_rows() as u64) {
            Some(left) if self.partitions.count() == self.count => self.rows_left = left,
            _ => return changed(),
        }
        let kept = kept.iter().map(|&column| Ok(batch.column(column).clone()));
        let results = self
            .results
            .iter()
            .map(|values| take(values, &numbers, None));
        Ok(Some(kept.chain(results).collect::<Result<_, _>>()?))
    }
}

impl Stage for TotalsExec {
    fn demands(&self, _: usize) -> Vec<Demand> {
        let stage = self.otherwise.as_ref().and_then(as_stage);
        stage.map_or_else(Vec::new, |stage| job::stacked_demands(stage, 0))
    }

    fn open(&self, job: &Job, _: usize, columns: &[usize]) -> Result<Rows> {
        let (columns, schema) = self.output.select(columns)?;
        let metrics = BaselineMetrics::new(&self.metrics, 0);
        let counter = |name| {
            MetricBuilder::new(&self.metrics)
                .with_type(MetricType::Summary)
                .counter(name, 0)
        };
        let pool = self.demands(0).last().map(|(seat, _)| job.pool(*seat));
        let Some(mut table) = self.gather(job, pool)? else {
            let otherwise = self.otherwise.as_ref().expect("one partition always fits");
            let Rows { batches, count } = job.open(otherwise, 0, &columns)?;
            let partitioned_rows = counter("partitioned_rows");
            let batches = batches.inspect(move |batch| {
                partitioned_rows.add(batch.as_ref().map_or(0, RecordBatch::num_rows))
            });
            let batches = deliver(
                batches.map(columns_of),
                (0..columns.len()).collect(),
                schema,
                metrics,
            );
            return Ok(Rows { batches, count });
        };
        counter("partitions").add(table.count);

        let mut operands = Operands::new(self.input.schema());
        let (kept, picks) = operands.add_payload(&columns);
        table.partitions.keys = self
            .spec
            .partition_by
            .iter()
            .map(|key| operands.add(key))
            .collect();
        let operands = operands.finish()?;
        let mut input = operands.over(pull_all(job, &self.input, &operands.reads));
        let count = Some(table.rows_left);
        let mut next = move || {
            let batch = input.next().transpose()?;
            let rows = batch.as_ref().map(RecordBatch::num_rows);
            let columns = table.attach(batch, &kept).map_err(from_host)?;
            Ok(columns.zip(rows))
        };
        let batches = std::iter::from_fn(move || next().transpose());
        let batches = deliver(batches, picks, schema, metrics);
        Ok(Rows { batches, count })
    }
}

embeds_projection!(TotalsExec);

impl DisplayAs for TotalsExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let calls = listed(
            self.spec
                .calls
                .iter()
                .map(|call| format!("{call}: first scan")),
        );
        if format == DisplayFormatType::TreeRender {
            return write!(f, "{calls}");
        }
        let (name, keys) = (self.name(), listed(&self.spec.partition_by));
        write!(
            f,
            "{name}: partition_by=[{keys}], calls=[{calls}]{}",
            self.output
        )
    }
}

impl ExecutionPlan for TotalsExec {
    fn name(&self) -> &str {
        "SpillringTotalsExec"
    }

    stage!();

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input, &self.preview]
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        let (preview, input) = (children.swap_remove(1), children.swap_remove(0));
        let otherwise = self
            .otherwise
            .clone()
            .map(|window| replace_children_if_necessary(window, vec![input.clone()]));
        let totals = Self::with(input, preview, self.spec.clone(), otherwise.transpose()?)?;
        Ok(Arc::new(totals.with_projection(self.output.projection())?))
    }

    fn apply_expressions(
        &self,
        f: &mut dyn FnMut(&Expression) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        apply_expression_roots(self.spec.expressions(), f)
    }

    fn child_stats_requests(&self, _: Option<usize>) -> Vec<ChildStats> {
        vec![ChildStats::At(None), ChildStats::Skip]
    }
}
