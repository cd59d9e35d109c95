//! A recursive query as a DataFusion operator, with its work table in blocks.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::execution_plan::{SchedulingType, reset_plan_states};
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::recursive_query::RecursiveQueryExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::physical_plan::work_table::WorkTableExec;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, Distribution, ExecutionPlan, InputDistributionRequirements,
    PlanProperties,
};
use futures::stream;
use parking_lot::Mutex;
use spillring_operators::recursion::{Duplicates, Recursion, WorkTable};

use super::convert::Batches;
use super::job::{self, Job, Rows, Stage};
use super::lease::{Demand, PoolKey};
use super::meter::Meter;
use super::output::{columns_of, deliver};
use super::{Expression, Plan, from_host, to_host};

#[derive(Clone, Debug)]
pub(crate) struct RecursiveExec {
    table_name: String,
    /// The first term and the recursive one, each of one partition.
    terms: [Plan; 2],
    duplicates: Duplicates,
    operator: Recursion,
    pool_key: PoolKey,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl RecursiveExec {
    pub(crate) fn replacing(stock: &RecursiveQueryExec) -> Self {
        let duplicates = match stock.is_distinct() {
            true => Duplicates::Drop,
            false => Duplicates::Keep,
        };
        let fields = stock.schema().fields().clone();
        let fields = fields
            .iter()
            .map(|f| f.as_ref().clone().with_nullable(true));
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        let properties = PlanProperties::clone(stock.properties());
        Self {
            table_name: stock.name().to_owned(),
            terms: [stock.static_term(), stock.recursive_term()].map(Arc::clone),
            duplicates,
            operator: Recursion::new(schema, duplicates),
            pool_key: PoolKey::new(),
            properties: Arc::new(properties.with_scheduling_type(SchedulingType::Cooperative)),
            metrics: ExecutionPlanMetricsSet::new(),
        }
    }

    /// The recursive term, reading `rows` as its work table.
    fn step(&self, rows: WorkTable) -> Result<Plan> {
        let (mut rows, all) = (Some(rows), self.schema());
        let replace = |plan: Plan| {
            let is_ours = |table: &WorkTableExec| table.name() == self.table_name;
            let Some(rows) = rows.take_if(|_| plan.downcast_ref().is_some_and(is_ours)) else {
                return Ok(Transformed::no(plan));
            };
            let schema = plan.schema();
            let picks = schema.fields().iter().map(|f| all.index_of(f.name()));
            let unreported = BaselineMetrics::new(&ExecutionPlanMetricsSet::new(), 0);
            let picks = picks.collect::<Result<_, _>>()?;
            let batches = deliver(rows.map(columns_of), picks, schema.clone(), unreported);
            let source = Arc::new(ReadOnce(schema.clone(), Mutex::new(Some(batches))));
            let scan = StreamingTableExec::try_new(schema, vec![source], None, [], false, None)?;
            Ok(Transformed::yes(Arc::new(scan) as Plan))
        };
        let term = reset_plan_states(self.terms[1].clone())?;
        Ok(term.transform_down(replace)?.data)
    }
}

struct ReadOnce(SchemaRef, Mutex<Option<Batches>>);

impl fmt::Debug for ReadOnce {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("WorkTable")
    }
}

impl PartitionStream for ReadOnce {
    fn schema(&self) -> &SchemaRef {
        &self.0
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let batches = self.1.lock().take().unwrap_or_else(|| {
            let error = internal_datafusion_err!("a work table was read twice");
            Box::new(std::iter::once(Err(from_host(error))))
        });
        let batches = stream::iter(batches.map(|batch| batch.map_err(to_host)));
        Box::pin(RecordBatchStreamAdapter::new(self.0.clone(), batches))
    }
}

impl Stage for RecursiveExec {
    fn demands(&self, _: usize) -> Vec<Demand> {
        vec![(self.pool_key, self.operator.share())]
    }

    fn open(&self, job: &Job, _: usize, columns: &[usize]) -> Result<Rows> {
        let all: Vec<_> = (0..self.schema().fields().len()).collect();
        let (pool, first) = (job.pool(self.pool_key), job.pull(&self.terms[0], 0, &all));
        let meter = Meter::new(pool, &self.metrics, 0);
        let (this, job) = (self.clone(), job.clone());
        let step = move |rows| {
            let term = this.step(rows).map_err(from_host)?;
            Ok(job.apart(&term).pull(&term, 0, &all))
        };
        let rows = self.operator.run(pool, first, step).map_err(to_host)?;
        let schema = Arc::new(self.schema().project(columns)?);
        let metrics = BaselineMetrics::new(&self.metrics, 0);
        let batches = deliver(rows.map(columns_of), columns.to_vec(), schema, metrics);
        Ok(Rows {
            batches: meter.hold(batches),
            count: None,
        })
    }
}

impl DisplayAs for RecursiveExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        if format != DisplayFormatType::TreeRender {
            write!(f, "{}: ", self.name())?;
        }
        let is_distinct = self.duplicates == Duplicates::Drop;
        write!(f, "name={}, is_distinct={is_distinct}", self.table_name)
    }
}

impl ExecutionPlan for RecursiveExec {
    fn name(&self) -> &str {
        "SpillringRecursiveExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        self.terms.iter().collect()
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self {
            terms: [children[0].clone(), children[1].clone()],
            metrics: ExecutionPlanMetricsSet::new(),
            ..Self::clone(&self)
        }))
    }

    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        InputDistributionRequirements::new(vec![Distribution::SinglePartition; 2])
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false; 2]
    }

    without_expressions!();
    run_as_job!();
}
