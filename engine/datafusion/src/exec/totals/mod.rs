//! Aggregates over whole partitions, from two scans and no sort.
//!
//! A first scan reads only keys and arguments, and folds them into one state for each partition.
//! The rows then stream past and look their results up, so none is sorted or spilled. If the
//! states outgrow the share of memory, they are dropped and the rows are partitioned by hash.

mod numbering;
mod table;

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics, plan_datafusion_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::execution_plan::{
    CardinalityEffect, EmissionType, SchedulingType, reset_plan_states,
};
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
use spillring::Pool;
use spillring_operators::window::{Call, Totals};

use self::numbering::Numbering;
use self::table::Table;
use super::convert::Batches;
use super::job::{self, Job, Rows, Stage, as_stage};
use super::lease::Demand;
use super::operands::{Evaluator, Operands};
use super::output::{Output, columns_of, deliver};
use super::{Expression, Plan, WindowExec, WindowInput, WindowSpec, from_host, listed};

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

    /// Reads the first scan, and again with the other kind of numbers if there is one and the states
    /// did not fit. `None` if they fit with neither.
    fn gather(&self, job: &Job, pool: Option<&Pool>) -> Result<Option<Table>> {
        let refused = || plan_datafusion_err!("these window calls are not totals");
        let inputs = Inputs::of(&self.spec, self.input.schema())?.ok_or_else(refused)?;
        let (schema, keys) = (&inputs.operands.schema, &inputs.keys);
        let columns: Vec<_> = (0..inputs.operands.reads.len()).collect();
        let totals = || Totals::new(schema, &inputs.calls).ok_or_else(refused);
        let scan = |preview: &Plan| inputs.operands.over(pull_all(job, preview, &columns));

        let mut rows = scan(&self.preview).peekable();
        let (mut first, mut second) = (
            Numbering::hashed(schema, keys)?,
            Numbering::dense(schema, keys),
        );
        if let (Some(dense), Some(pool), Some(Ok(batch))) = (&mut second, pool, rows.peek())
            && dense.finds_many_within(batch, pool.share_bytes() / totals()?.partition_bytes())?
        {
            std::mem::swap(&mut first, dense);
        }
        match (
            Table::gather(Box::new(rows), first, totals()?, pool)?,
            second,
        ) {
            (None, Some(second)) => {
                let rows = scan(&reset_plan_states(self.preview.clone())?);
                Table::gather(rows, second, totals()?, pool)
            }
            (table, _) => Ok(table),
        }
    }
}

/// Every partition of `plan`, computed in parallel.
fn pull_all(job: &Job, plan: &Plan, columns: &[usize]) -> Batches {
    let gathered: Plan = Arc::new(CoalescePartitionsExec::new(plan.clone()));
    job.pull(&gathered, 0, columns)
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
        let pool = self
            .demands(0)
            .last()
            .map(|(pool_key, _)| job.pool(*pool_key));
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
        counter("partitions").add(table.numbering.count());

        let mut operands = Operands::new(self.input.schema());
        let (kept, picks) = operands.add_payload(&columns);
        table.numbering.keys = self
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
