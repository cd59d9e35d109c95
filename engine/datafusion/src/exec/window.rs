//! The window operator as a DataFusion operator.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics, plan_datafusion_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{
    EquivalenceProperties, LexOrdering, OrderingRequirements, PhysicalSortExpr,
};
use datafusion::physical_plan::execution_plan::{CardinalityEffect, EmissionType, SchedulingType};
use datafusion::physical_plan::metrics::{
    BaselineMetrics, ExecutionPlanMetricsSet, MetricBuilder, MetricType, MetricsSet,
};
use datafusion::physical_plan::projection::{
    EmbeddedProjection, ProjectionExec, try_embed_projection,
};
use datafusion::physical_plan::{
    ChildStats, DisplayAs, DisplayFormatType, Distribution, ExecutionPlan, ExecutionPlanProperties,
    InputDistributionRequirements, Partitioning, PlanProperties, StatisticsArgs,
    apply_expression_roots,
};
use spillring_operators::Window;
use spillring_operators::window::{HashWindowed, WindowMetrics, Windowed};

use super::convert::Batches;
use super::job::{self, Job, Rows, Stage, Timing, awaiting_first};
use super::lease::{Demand, PoolKey};
use super::meter::Meter;
use super::operands::{Evaluator, Operands};
use super::output::{Output, columns_of, deliver};
use super::{Expression, Plan, WindowCall, listed, to_host, without_canonical};

/// Calls that share a `PARTITION BY` and an `ORDER BY`. Keys that hold floats are canonical.
#[derive(Clone, Debug)]
pub(crate) struct WindowSpec {
    pub(crate) partition_by: Vec<Expression>,
    pub(crate) order_by: Vec<PhysicalSortExpr>,
    pub(crate) calls: Vec<WindowCall>,
}

impl WindowSpec {
    /// The columns of `input`, then one for each call.
    pub(super) fn schema(&self, input: &Schema) -> SchemaRef {
        let results = self.calls.iter().map(|call| &call.field);
        let fields: Vec<_> = input.fields().iter().chain(results).cloned().collect();
        Arc::new(Schema::new_with_metadata(fields, input.metadata().clone()))
    }

    pub(crate) fn expressions(&self) -> impl Iterator<Item = &Expression> {
        let order_by = self.order_by.iter().map(|key| &key.expr);
        let calls = self.calls.iter().flat_map(WindowCall::expressions);
        self.partition_by.iter().chain(order_by).chain(calls)
    }

    /// The operator that yields these columns, its operands, and where it puts each column.
    fn operator(
        &self,
        input: SchemaRef,
        columns: &[usize],
    ) -> Result<(Window, Evaluator, Vec<usize>)> {
        let mut operands = Operands::new(input);
        let (kept, picks) = operands.add_payload(columns);
        let partition_by = self.partition_by.iter().map(without_canonical);
        let partition_by = partition_by.map(|key| operands.add(key)).collect();
        // Frames in rows never look at the keys, so the sort below need not decode them.
        let compares = self.calls.iter().any(WindowCall::compares_keys);
        let order_by = self.order_by.iter().filter(|_| compares);
        let order_by = order_by.map(|key| operands.add_key(key)).collect();
        let calls = self.calls.iter().map(|call| {
            call.lower(&mut operands, compares)?.ok_or_else(|| {
                plan_datafusion_err!("spillring cannot compute {}", call.field.name())
            })
        });
        let calls = calls.collect::<Result<_>>()?;
        let operands = operands.finish()?;
        let window = Window::new(operands.schema.clone(), partition_by, order_by, calls)
            .and_then(|window| window.with_kept_columns(kept));
        Ok((window.map_err(to_host)?, operands, picks))
    }
}

/// How a window finds the rows of each partition.
#[derive(Clone, Debug)]
pub(crate) enum WindowInput {
    /// This order of the input brings each partition together, in its `ORDER BY`.
    Sorted(Option<LexOrdering>),
    /// By hash. The input has this order, which is the window's `ORDER BY`.
    Hashed(Option<LexOrdering>),
}

/// Computes windows in bounded memory.
#[derive(Clone, Debug)]
pub(crate) struct WindowExec {
    input: Plan,
    spec: WindowSpec,
    arrangement: WindowInput,
    threads: usize,
    output: Output,
    pool_key: PoolKey,
    /// The operator for every column. The one that runs carries only those that are read.
    whole: Window,
    metrics: ExecutionPlanMetricsSet,
}

impl WindowExec {
    pub(crate) fn try_new(
        input: Plan,
        spec: WindowSpec,
        arrangement: WindowInput,
        threads: usize,
    ) -> Result<Self> {
        // Threads read ahead, which would hold back the results of a stream that stalls.
        let threads = if input.boundedness().is_unbounded() {
            1
        } else {
            threads
        };
        let schema = spec.schema(&input.schema());
        let columns: Vec<_> = (0..schema.fields().len()).collect();
        let (whole, ..) = spec.operator(input.schema(), &columns)?;
        let (mut known, mut emission) = (EquivalenceProperties::new(schema), EmissionType::Final);
        if matches!(arrangement, WindowInput::Sorted(_)) {
            (known, emission) = (
                known.extend(input.equivalence_properties().clone())?,
                input.pipeline_behavior(),
            );
        }
        let properties = PlanProperties::new(
            known,
            Partitioning::UnknownPartitioning(1),
            emission,
            input.boundedness(),
        );
        Ok(Self {
            input,
            spec,
            arrangement,
            threads,
            output: Output::new(properties.with_scheduling_type(SchedulingType::Cooperative)),
            pool_key: PoolKey::new(),
            whole: whole.with_threads(threads),
            metrics: ExecutionPlanMetricsSet::new(),
        })
    }

    /// Whether it drains all partitions of its input on its own threads, as a sort does.
    pub(crate) fn drains_all(&self) -> bool {
        matches!(self.arrangement, WindowInput::Hashed(None))
    }

    /// `batches`, with their `metrics` reported as they are read.
    fn counting<W>(&self, mut batches: W, metrics: fn(&W) -> WindowMetrics) -> Batches
    where
        W: Iterator<Item = spillring_operators::Result<RecordBatch>> + Send + 'static,
    {
        let metric = MetricBuilder::new(&self.metrics).with_type(MetricType::Summary);
        let (tree_frames, mut counted) = (metric.counter("tree_frames", 0), 0);
        Box::new(std::iter::from_fn(move || {
            let batch = batches.next();
            let frames = metrics(&batches).tree_frames;
            tree_frames.add((frames - std::mem::replace(&mut counted, frames)) as usize);
            batch
        }))
    }
}

impl Stage for WindowExec {
    fn timing(&self) -> Timing {
        let is_total = |call: &WindowCall| call.uses_frame() && call.spans_partition();
        match self.drains_all() && self.spec.calls.iter().all(is_total) {
            true => Timing::Blocking,
            false => Timing::Streaming,
        }
    }

    fn demands(&self, _: usize) -> Vec<Demand> {
        let share = match self.arrangement {
            WindowInput::Sorted(_) => self.whole.share(),
            WindowInput::Hashed(_) => self.whole.hashed_share(),
        };
        vec![(self.pool_key, share)]
    }

    fn streamed_input(&self) -> Option<&Plan> {
        Some(&self.input).filter(|_| !self.drains_all())
    }

    fn open(&self, job: &Job, _: usize, columns: &[usize]) -> Result<Rows> {
        let (columns, schema) = self.output.select(columns)?;
        let (window, operands, picks) = self.spec.operator(self.input.schema(), &columns)?;
        let (inputs, count) = if self.drains_all() {
            let partitions = 0..self.input.output_partitioning().partition_count();
            let inputs =
                partitions.map(|partition| job.pull(&self.input, partition, &operands.reads));
            (
                awaiting_first(inputs.collect(), job.lease(self.pool_key)),
                None,
            )
        } else {
            let Rows { batches, count } = job.open(&self.input, 0, &operands.reads)?;
            (vec![batches], count)
        };
        let mut inputs: Vec<_> = inputs
            .into_iter()
            .map(|input| operands.over(input))
            .collect();
        let (window, pool) = (window.with_threads(self.threads), job.pool(self.pool_key));
        let meter = Meter::new(pool, &self.metrics, 0);
        let batches = if matches!(self.arrangement, WindowInput::Hashed(_)) {
            self.counting(window.run_hashed(pool, inputs), HashWindowed::metrics)
        } else {
            let windowed = window.run(pool, inputs.remove(0));
            self.counting(
                count.into_iter().fold(windowed, Windowed::with_row_count),
                Windowed::metrics,
            )
        };
        let metrics = BaselineMetrics::new(&self.metrics, 0);
        let batches = meter.hold(deliver(batches.map(columns_of), picks, schema, metrics));
        Ok(Rows { batches, count })
    }
}

embeds_projection!(WindowExec);

impl DisplayAs for WindowExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let calls = self.spec.calls.iter().zip(self.whole.strategies());
        let calls = listed(calls.map(|(call, strategy)| format!("{call}: {strategy}")));
        if format == DisplayFormatType::TreeRender {
            return write!(f, "{calls}");
        }
        let is_hashed = matches!(self.arrangement, WindowInput::Hashed(_));
        write!(
            f,
            "{}: partition_by=[{}]{}, order_by=[{}], calls=[{calls}]{}",
            self.name(),
            listed(&self.spec.partition_by),
            if is_hashed { " by hash" } else { "" },
            listed(&self.spec.order_by),
            self.output,
        )
    }
}

impl ExecutionPlan for WindowExec {
    fn name(&self) -> &str {
        "SpillringWindowExec"
    }

    stage!();

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        let (spec, arrangement) = (self.spec.clone(), self.arrangement.clone());
        let mut window = Self::try_new(children.swap_remove(0), spec, arrangement, self.threads)?;
        window.pool_key = self.pool_key;
        Ok(Arc::new(window.with_projection(self.output.projection())?))
    }

    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        InputDistributionRequirements::new(vec![match self.drains_all() {
            true => Distribution::UnspecifiedDistribution,
            false => Distribution::SinglePartition,
        }])
    }

    fn required_input_ordering(&self) -> Vec<Option<OrderingRequirements>> {
        let (WindowInput::Sorted(ordering) | WindowInput::Hashed(ordering)) = &self.arrangement;
        vec![ordering.clone().map(Into::into)]
    }

    fn apply_expressions(
        &self,
        f: &mut dyn FnMut(&Expression) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        apply_expression_roots(self.spec.expressions(), f)
    }

    fn child_stats_requests(&self, _: Option<usize>) -> Vec<ChildStats> {
        vec![ChildStats::At(None)]
    }
}
