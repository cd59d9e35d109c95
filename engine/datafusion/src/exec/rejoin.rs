//! Attaches the results of windows to the rows of a second scan: a merge join on row numbers.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::Schema;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics, exec_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{
    EquivalenceProperties, LexOrdering, OrderingRequirements, PhysicalSortExpr,
};
use datafusion::physical_plan::execution_plan::{CardinalityEffect, EmissionType, SchedulingType};
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::projection::{
    EmbeddedProjection, ProjectionExec, try_embed_projection,
};
use datafusion::physical_plan::{
    ChildStats, DisplayAs, DisplayFormatType, Distribution, ExecutionPlan, ExecutionPlanProperties,
    InputDistributionRequirements, Partitioning, PlanProperties, StatisticsArgs,
};
use spillring_operators::distribution::DistributionSort;

use super::convert::Batches;
use super::job::{self, Job, Rows, Stage};
use super::lease::{Demand, PoolKey};
use super::meter::Meter;
use super::output::{Output, deliver};
use super::{Expression, Plan, column, from_host, to_host};

/// The columns of `rows`, then those of `results` without its first.
#[derive(Clone, Debug)]
pub(crate) struct RejoinExec {
    /// Its last column has the rows' numbers, and ascends.
    rows: Plan,
    /// Its first column has the same numbers, in any order. The others have a fixed width.
    results: Plan,
    /// All numbers are below this.
    end: u64,
    output: Output,
    pool_key: PoolKey,
    metrics: ExecutionPlanMetricsSet,
}

impl RejoinExec {
    pub(crate) fn try_new(rows: Plan, results: Plan, end: u64) -> Result<Self> {
        let (own, added) = (rows.schema(), results.schema());
        let fields = Vec::from_iter(own.fields().iter().chain(&added.fields()[1..]).cloned());
        let schema = Schema::new_with_metadata(fields, own.metadata().clone());
        let known = EquivalenceProperties::new(Arc::new(schema));
        let known = known.extend(rows.equivalence_properties().clone())?;
        let one = Partitioning::UnknownPartitioning(1);
        let properties = PlanProperties::new(known, one, EmissionType::Final, rows.boundedness());
        Ok(Self {
            rows,
            results,
            end,
            output: Output::new(properties.with_scheduling_type(SchedulingType::Cooperative)),
            pool_key: PoolKey::new(),
            metrics: ExecutionPlanMetricsSet::new(),
        })
    }

    /// The same operator on other inputs, with these of its columns.
    fn over(&self, rows: Plan, results: Plan, columns: Option<Vec<usize>>) -> Result<Self> {
        let mut rejoin = Self::try_new(rows, results, self.end)?;
        rejoin.output = rejoin.output.narrowed(columns)?;
        rejoin.pool_key = self.pool_key;
        Ok(rejoin)
    }
}

fn all_columns(plan: &Plan) -> Vec<usize> {
    (0..plan.schema().fields().len()).collect()
}

impl Stage for RejoinExec {
    fn demands(&self, _: usize) -> Vec<Demand> {
        vec![(self.pool_key, DistributionSort::share())]
    }

    fn open(&self, job: &Job, _: usize, columns: &[usize]) -> Result<Rows> {
        let (columns, schema) = self.output.select(columns)?;
        let (pool, metrics) = (job.pool(self.pool_key), &self.metrics);
        let meter = Meter::new(pool, metrics, 0);
        let results = job.pull(&self.results, 0, &all_columns(&self.results));
        let results = DistributionSort::run(pool, self.results.schema(), self.end, results);
        let mut merge = Merge {
            results: results.map_err(to_host)?,
            rows: job.pull(&self.rows, 0, &all_columns(&self.rows)),
            rest: None,
        };
        let merged = std::iter::from_fn(move || merge.next().map_err(from_host).transpose());
        let batches = deliver(merged, columns, schema, BaselineMetrics::new(metrics, 0));
        Ok(Rows {
            batches: meter.hold(batches),
            count: None,
        })
    }
}

struct Merge {
    rows: Batches,
    /// The rows of the last batch that have no results yet.
    rest: Option<RecordBatch>,
    results: DistributionSort,
}

impl Merge {
    /// The columns of the next rows, and how many those are. Checks that the scans agree.
    fn next(&mut self) -> Result<Option<(Vec<ArrayRef>, usize)>> {
        let is_empty = |batch: &RecordBatch| batch.num_rows() == 0;
        let rows = match self.rest.take().filter(|rest| !is_empty(rest)) {
            Some(rest) => Some(rest),
            None => {
                let next = self.rows.find(|batch| !batch.as_ref().is_ok_and(is_empty));
                next.transpose().map_err(to_host)?
            }
        };
        let wanted = rows.as_ref().map_or(1, RecordBatch::num_rows);
        match (rows, self.results.take(wanted).map_err(to_host)?) {
            (None, None) => return Ok(None),
            (Some(rows), Some(results)) => {
                let count = results.num_rows();
                self.rest = Some(rows.slice(count, wanted - count));
                let (_, mut columns, _) = rows.slice(0, count).into_parts();
                if columns.last() == results.columns().first() {
                    columns.extend_from_slice(&results.columns()[1..]);
                    return Ok(Some((columns, count)));
                }
            }
            _ => {}
        }
        exec_err!("a file changed while the query was reading it: run it again")
    }
}

/// The second scan need not read the columns that nobody wants.
impl EmbeddedProjection for RejoinExec {
    fn with_projection(&self, columns: Option<Vec<usize>>) -> Result<Self> {
        let Some(columns) = columns else {
            return Ok(self.clone());
        };
        let (columns, _) = self.output.select(&columns)?;
        let schema = self.rows.schema();
        let width = schema.fields().len();
        let mut kept = Vec::from_iter(columns.iter().copied().filter(|&index| index < width));
        kept.push(width - 1);
        kept.sort_unstable();
        kept.dedup();
        let named = |&index: &usize| (column(&schema, index), schema.field(index).name().clone());
        let rows = match kept.len() < width {
            true => Arc::new(ProjectionExec::try_new(
                kept.iter().map(named),
                self.rows.clone(),
            )?),
            false => self.rows.clone(),
        };
        let place = |index| {
            kept.binary_search(&index)
                .unwrap_or_else(|_| index - width + kept.len())
        };
        let columns = columns.into_iter().map(place).collect();
        self.over(rows, self.results.clone(), Some(columns))
    }
}

impl DisplayAs for RejoinExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        if format == DisplayFormatType::TreeRender {
            return Ok(());
        }
        write!(f, "{}: file_rows={}{}", self.name(), self.end, self.output)
    }
}

impl ExecutionPlan for RejoinExec {
    fn name(&self) -> &str {
        "SpillringRejoinExec"
    }

    stage!();

    without_expressions!();

    fn children(&self) -> Vec<&Plan> {
        vec![&self.rows, &self.results]
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        let (results, rows) = (children.swap_remove(1), children.swap_remove(0));
        Ok(Arc::new(self.over(
            rows,
            results,
            self.output.projection(),
        )?))
    }

    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        InputDistributionRequirements::new(vec![Distribution::SinglePartition; 2])
    }

    fn required_input_ordering(&self) -> Vec<Option<OrderingRequirements>> {
        let schema = self.rows.schema();
        let numbers = PhysicalSortExpr::new_default(column(&schema, schema.fields().len() - 1));
        vec![LexOrdering::new([numbers]).map(Into::into), None]
    }

    fn child_stats_requests(&self, _: Option<usize>) -> Vec<ChildStats> {
        vec![ChildStats::At(None), ChildStats::Skip]
    }
}
