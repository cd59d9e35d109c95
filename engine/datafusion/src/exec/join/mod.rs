//! The join as a DataFusion operator.
//!
//! It asks for no distribution and no order. The first partition that is polled reads the build
//! side on all threads, and then each partition is one output of the running join.

mod key_filter;
mod memory;
mod spec;

use std::fmt;
use std::sync::Arc;

use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType, SchedulingType};
use datafusion::physical_plan::metrics::{
    BaselineMetrics, ExecutionPlanMetricsSet, MetricBuilder, MetricsSet,
};
use datafusion::physical_plan::projection::{
    EmbeddedProjection, ProjectionExec, try_embed_projection,
};
use datafusion::physical_plan::{
    ChildStats, DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties,
    StatisticsArgs, apply_expression_roots,
};
use spillring::Share;
use spillring_operators::join::{JoinKind, Side};

use super::job::{self, Job, Rows, Stage};
use super::meter::Meter;
use super::output::{columns_of, deliver};
use super::shared::SharedPoolKey;
use super::{Expression, Plan, from_host, listed, to_host};
pub(crate) use key_filter::RuntimeFilter;
use memory::{JoinDemand, JoinDemands, JoinLease, JoinMemory};
pub(crate) use spec::{JoinCondition, JoinKey, JoinSpec, SIDES, paired_schema};

/// Joins two bounded inputs in bounded memory. It keeps no order.
#[derive(Clone, Debug)]
pub(crate) struct JoinExec {
    inputs: [Plan; 2],
    spec: JoinSpec,
    build_side: Side,
    runtime_filters: Vec<RuntimeFilter>,
    properties: Arc<PlanProperties>,
    demand: JoinDemand,
    /// Its own pool serves only a join that is executed apart from its query.
    pool_key: SharedPoolKey,
    metrics: ExecutionPlanMetricsSet,
}

impl JoinExec {
    pub(crate) fn try_new(inputs: [Plan; 2], spec: JoinSpec, partitions: usize) -> Result<Self> {
        let join = spec.operator(&inputs)?.0.with_threads(partitions);
        join.schema().map_err(to_host)?;
        Ok(Self {
            properties: properties(&spec, partitions),
            demand: JoinDemand {
                minimum_bytes: join.share().minimum_bytes(),
                expected_bytes: spec.table_bytes[join.build_side()],
            },
            inputs,
            spec,
            build_side: join.build_side(),
            runtime_filters: Vec::new(),
            pool_key: SharedPoolKey::new(Share::named("joins").expecting(0).on_credit()),
            metrics: ExecutionPlanMetricsSet::new(),
        })
    }

    /// What all the joins in `plan` ask of the pool that they share.
    pub(super) fn demands_in(plan: &Plan) -> JoinDemands {
        JoinDemands::of(plan, |plan| Some(plan.downcast_ref::<Self>()?.demand))
    }

    pub(crate) fn spec(&self) -> &JoinSpec {
        &self.spec
    }

    pub(crate) fn inputs(&self) -> &[Plan; 2] {
        &self.inputs
    }

    pub(crate) fn build_side(&self) -> Side {
        self.build_side
    }

    /// The same join over `inputs`, whose scans on the probe side evaluate these filters.
    pub(crate) fn publishing(
        &self,
        inputs: [Plan; 2],
        runtime_filters: Vec<RuntimeFilter>,
    ) -> Self {
        Self {
            inputs,
            runtime_filters,
            ..self.clone()
        }
    }

    fn is_cross_product(&self) -> bool {
        self.spec.kind == JoinKind::Inner && self.spec.condition.expressions().next().is_none()
    }

    fn partitions(&self) -> usize {
        self.properties.partitioning.partition_count()
    }
}

fn properties(spec: &JoinSpec, partitions: usize) -> Arc<PlanProperties> {
    let properties = PlanProperties::new(
        EquivalenceProperties::new(spec.schema.clone()),
        Partitioning::UnknownPartitioning(partitions),
        EmissionType::Both,
        Boundedness::Bounded,
    );
    Arc::new(properties.with_scheduling_type(SchedulingType::Cooperative))
}

impl Stage for JoinExec {
    fn shared_pool_key(&self) -> Option<&SharedPoolKey> {
        Some(&self.pool_key)
    }

    fn open(&self, job: &Job, partition: usize, columns: &[usize]) -> Result<Rows> {
        let (spec, partitions) = (self.spec.narrowed(columns)?, self.partitions());
        let metrics = BaselineMetrics::new(&self.metrics, partition);
        let running = job.share(&self.pool_key, partition, partitions, |own| {
            let _timer = metrics.elapsed_compute().timer();
            let (mut join, operands) = spec.operator(&self.inputs)?;
            for filter in self.runtime_filters.iter().cloned() {
                join = join.with_key_filter(filter.key, filter.scan_rows / 2, move |keys| {
                    filter.publish(&keys).map_err(from_host)
                });
            }
            let [left, right] = SIDES.map(|side| {
                let inputs = job.pull_all(&self.inputs[side], &operands[side].reads);
                inputs
                    .into_iter()
                    .map(|input| operands[side].over(input))
                    .collect()
            });
            let memory = job.context().session_config().get_extension::<JoinMemory>();
            let lease = memory.and_then(|memory| memory.lease());
            let lease = lease.unwrap_or_else(|| JoinLease::new(own.pool.clone()));
            let meter = Meter::new(&lease.pool, &self.metrics, partition);
            let running = join
                .with_threads(partitions)
                .run(&lease.joins, left, right)
                .map_err(to_host)?;
            let stored = MetricBuilder::new(&self.metrics).spill_count(partition);
            stored.add(running.stored_partitions());
            Ok((running, meter, lease))
        })?;
        let output = running.hold(running.0.output()).map(columns_of);
        let batches = deliver(output, (0..columns.len()).collect(), spec.schema, metrics);
        Ok(Rows {
            batches,
            count: None,
        })
    }
}

impl EmbeddedProjection for JoinExec {
    fn with_projection(&self, columns: Option<Vec<usize>>) -> Result<Self> {
        let mut join = self.clone();
        if let Some(columns) = columns {
            join.spec = self.spec.narrowed(&columns)?;
            join.properties = properties(&join.spec, self.partitions());
        }
        Ok(join)
    }
}

impl DisplayAs for JoinExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let (kind, condition) = (self.spec.kind, &self.spec.condition);
        let method = match () {
            _ if condition.is_hashed() => "hash",
            _ if condition.inequalities.is_empty() => "nested_loop",
            _ => "order",
        };
        if format == DisplayFormatType::TreeRender {
            return write!(f, "kind={kind:?}\nmethod={method}\n{condition}");
        }
        let (name, build, rows) = (self.name(), self.build_side, self.spec.output_rows);
        write!(
            f,
            "{name}: kind={kind:?}, method={method}, build={build:?}, {condition}"
        )?;
        let names = self.spec.schema.fields().iter().map(|field| field.name());
        write!(f, ", columns=[{}], expected_rows={rows}", listed(names))?;
        match self.runtime_filters.len() {
            0 => Ok(()),
            count => write!(f, ", runtime_filters={count}"),
        }
    }
}

impl ExecutionPlan for JoinExec {
    fn name(&self) -> &str {
        "SpillringJoinExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        self.inputs.iter().collect()
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false; 2]
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self {
            inputs: SIDES.map(|side| children[side as usize].clone()),
            metrics: ExecutionPlanMetricsSet::new(),
            ..Arc::unwrap_or_clone(self)
        }))
    }

    fn apply_expressions(
        &self,
        f: &mut dyn FnMut(&Expression) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        apply_expression_roots(self.spec.condition.expressions(), f)
    }

    fn try_swapping_with_projection(&self, above: &ProjectionExec) -> Result<Option<Plan>> {
        try_embed_projection(above, self)
    }

    fn child_stats_requests(&self, _: Option<usize>) -> Vec<ChildStats> {
        let request = |_| match self.is_cross_product() {
            true => ChildStats::At(None),
            false => ChildStats::Skip,
        };
        SIDES.map(request).into()
    }

    fn statistics_from_inputs(
        &self,
        inputs: &[Arc<Statistics>],
        args: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        let parts = args.partition().map_or(1, |_| self.partitions());
        let num_rows = match inputs[0].num_rows.multiply(&inputs[1].num_rows) {
            exact @ Precision::Exact(_) if self.is_cross_product() && parts == 1 => exact,
            _ => Precision::Inexact(self.spec.output_rows / parts),
        };
        Ok(Arc::new(Statistics {
            num_rows,
            total_byte_size: Precision::Inexact(self.spec.output_bytes / parts),
            ..Statistics::new_unknown(&self.spec.schema)
        }))
    }

    run_as_job!();
}
