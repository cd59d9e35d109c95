//! The scan of CSV, JSON and Arrow files, as a node of a plan.
//!
//! It has one partition, whose rows are in file order. Text is parsed on all threads within it.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result as PlanResult, Statistics};
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::coop::cooperative;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType, SchedulingType};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricBuilder, MetricsSet};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties, StatisticsArgs,
};

use super::file::InputFile;
use super::parallel::{self, Jobs};
use super::reader::{Batches, Reader, batch_of};
use crate::Result;

/// Where the values of a table's column come from.
#[derive(Clone, Copy, Debug)]
pub(super) enum Origin {
    /// This column of the reader.
    Stored(usize),
    /// This one of each file's partition values.
    Partition(usize),
}

/// What a scan reads.
#[derive(Debug)]
pub(super) struct Scan {
    pub(super) reader: Reader,
    /// Each with the index by which the reader knows it.
    pub(super) files: Vec<(usize, InputFile)>,
    /// The reader's columns that are wanted, and their schema.
    pub(super) stored: (Vec<usize>, SchemaRef),
    /// The scan's columns and their schema. `Origin::Stored` is an index into `stored`.
    pub(super) output: (Vec<Origin>, SchemaRef),
}

impl Scan {
    fn batches(self: Arc<Self>, context: &TaskContext) -> Batches {
        let or_error = |batches: Result<Batches>| {
            batches.unwrap_or_else(|error| Box::new(std::iter::once(Err(error))))
        };
        let count = self.files.len();
        match self.reader.clone() {
            Reader::Serial(reader) => Box::new((0..count).flat_map(move |at| {
                let batches = reader.read(self.files[at].0, &self.stored.0, self.stored.1.clone());
                self.clone().complete(at, or_error(batches))
            })),
            Reader::Parallel(reader, workers) => {
                let jobs = parallel::chain(count, move |at| {
                    let jobs =
                        reader.jobs(self.files[at].0, &self.stored.0, self.stored.1.clone())?;
                    let scan = self.clone();
                    Ok(Box::new(jobs.map(move |job| {
                        let scan = scan.clone();
                        Ok(job?.map(move |batches| scan.complete(at, batches)))
                    })) as Jobs<Batches>)
                });
                let mut chunks = workers.run(jobs);
                let reservation = MemoryConsumer::new("FileScan").register(context.memory_pool());
                let reserving = std::iter::from_fn(move || {
                    let chunk = chunks.next();
                    reservation.resize(chunks.held_bytes());
                    chunk
                });
                Box::new(reserving.flat_map(or_error))
            }
        }
    }

    /// Adds the partition columns to batches of the file at `index`.
    fn complete(self: Arc<Self>, index: usize, batches: Batches) -> Batches {
        Box::new(batches.map(move |batch: Result<RecordBatch>| {
            let (batch, values) = (batch?, &self.files[index].1.partition_values);
            let columns = self.output.0.iter().map(|origin| match *origin {
                Origin::Stored(at) => Ok(batch.column(at).clone()),
                Origin::Partition(at) => values[at].to_array_of_size(batch.num_rows()),
            });
            let columns = columns.collect::<PlanResult<_>>()?;
            batch_of(&self.output.1, columns, batch.num_rows())
        }))
    }
}

#[derive(Debug)]
pub(super) struct FileScanExec {
    scan: Arc<Scan>,
    statistics: Arc<Statistics>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl FileScanExec {
    /// `size` estimates the rows, and the bytes that they take beside 8 for each column.
    pub(super) fn new(scan: Scan, size: Option<(usize, usize)>) -> Self {
        let schema = scan.output.1.clone();
        let mut statistics = Statistics::new_unknown(&schema);
        if let Some((rows, bytes)) = size {
            statistics.num_rows = Precision::Inexact(rows);
            statistics.total_byte_size = Precision::Inexact(bytes + rows * 8 * scan.output.0.len());
        }
        let properties = PlanProperties::new(
            EquivalenceProperties::new(schema),
            Partitioning::UnknownPartitioning(1),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        Self {
            scan: Arc::new(scan),
            statistics: Arc::new(statistics),
            properties: Arc::new(properties.with_scheduling_type(SchedulingType::Cooperative)),
            metrics: ExecutionPlanMetricsSet::new(),
        }
    }
}

impl DisplayAs for FileScanExec {
    fn fmt_as(&self, _format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "FileScanExec: files={}, columns={}",
            self.scan.files.len(),
            self.scan.output.0.len()
        )
    }
}

impl ExecutionPlan for FileScanExec {
    fn name(&self) -> &str {
        "FileScanExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        _visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> PlanResult<TreeNodeRecursion>,
    ) -> PlanResult<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(
        self: Arc<Self>,
        _children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> PlanResult<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> PlanResult<SendableRecordBatchStream> {
        let rows = MetricBuilder::new(&self.metrics).output_rows(partition);
        let mut batches = (self.scan.clone())
            .batches(&context)
            // A reader that has failed is in no state to go on.
            .scan(false, |failed, batch| {
                (!std::mem::replace(failed, batch.is_err())).then_some(batch)
            })
            .map(move |batch| Ok(batch.inspect(|batch| rows.add(batch.num_rows()))?));
        let timed =
            std::iter::from_fn(move || tracing::debug_span!("scan").in_scope(|| batches.next()));
        let stream = RecordBatchStreamAdapter::new(self.schema(), futures::stream::iter(timed));
        Ok(Box::pin(cooperative(stream)))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn statistics_from_inputs(
        &self,
        _inputs: &[Arc<Statistics>],
        _args: &StatisticsArgs,
    ) -> PlanResult<Arc<Statistics>> {
        Ok(self.statistics.clone())
    }
}
