//! A table of files that are read one after another, a small batch at a time.
//!
//! The scan has one partition, whose rows are in file order. Its parsing runs on all threads.

use std::fmt::{self, Debug};
use std::sync::{Arc, Once};

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::arrow::error::Result as ArrowResult;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result as PlanResult, Statistics, project_schema};
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricBuilder, MetricsSet};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties, StatisticsArgs,
};

use super::parallel::{self, Job, Jobs, Workers};
use crate::pieces::PIECE_BYTES;
use crate::{Error, Result, terminal};

pub(super) type Batches = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

/// The files of one table, in one format.
pub(super) trait Files: Debug + Send + Sync {
    fn count(&self) -> usize;

    /// Reads the table's columns at `columns`, whose schema is `schema`, from one file.
    fn read(&self, file: usize, columns: &[usize], schema: SchemaRef) -> Result<Batches>;
}

/// Files that can be cut into chunks, each of which is parsed on its own.
pub(super) trait ChunkedFiles: Debug + Send + Sync {
    fn count(&self) -> usize;

    /// Like [`Files::read`], with a [`parse_job`] for each chunk.
    fn jobs(&self, file: usize, columns: &[usize], schema: SchemaRef) -> Result<Jobs<Batches>>;
}

/// A job that makes the first batches of a chunk of `chunk_bytes`. If sparse rows expand to more
/// than a few batches, the rest are made when the scan asks for them.
pub(super) fn parse_job(
    chunk_bytes: usize,
    mut next_batch: impl FnMut() -> Result<Option<RecordBatch>> + Send + 'static,
) -> Job<Batches> {
    Job::new(2 * chunk_bytes + PIECE_BYTES, move || {
        let (mut ready, mut bytes) = (Vec::new(), 0);
        while bytes < 2 * PIECE_BYTES {
            let Some(batch) = next_batch()? else {
                return Ok(Box::new(ready.into_iter()) as Batches);
            };
            bytes += batch.get_array_memory_size();
            ready.push(Ok(batch));
        }
        let rest = std::iter::from_fn(move || next_batch().transpose());
        Ok(Box::new(ready.into_iter().chain(rest)))
    })
}

#[derive(Clone, Debug)]
pub(super) enum Reader {
    Serial(Arc<dyn Files>),
    Parallel(Arc<dyn ChunkedFiles>, Workers),
}

impl Reader {
    fn count(&self) -> usize {
        match self {
            Self::Serial(files) => files.count(),
            Self::Parallel(files, _) => files.count(),
        }
    }

    /// The batches of all files.
    fn read(&self, columns: Vec<usize>, schema: SchemaRef, context: &TaskContext) -> Batches {
        let or_error = |batches: Result<Batches>| {
            batches.unwrap_or_else(|error| Box::new(std::iter::once(Err(error))))
        };
        match self.clone() {
            Self::Serial(files) => Box::new(
                (0..files.count())
                    .flat_map(move |file| or_error(files.read(file, &columns, schema.clone()))),
            ),
            Self::Parallel(files, workers) => {
                let count = files.count();
                let jobs = move |file| files.jobs(file, &columns, schema.clone());
                let mut chunks = workers.run(parallel::chain(count, jobs));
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
}

/// What must be said about a column. It waits for a query that uses the column.
#[derive(Debug)]
pub(super) enum Remark {
    Note(String, Once),
    /// The column cannot be read without a flag.
    Refusal(String),
}

impl Remark {
    pub(super) fn note(text: String) -> Self {
        Self::Note(text, Once::new())
    }
}

#[derive(Debug)]
pub(super) struct FileTable {
    pub(super) reader: Reader,
    pub(super) schema: SchemaRef,
    /// Each with the index of its column.
    pub(super) remarks: Vec<(usize, Remark)>,
    /// Rows, and the bytes that they take beside 8 for each column, if the files have been read through.
    pub(super) size: Option<(usize, usize)>,
}

#[async_trait]
impl TableProvider for FileTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        _session: &dyn Session,
        projection: Option<&Vec<usize>>,
        _filters: &[Expr],
        _limit: Option<usize>,
    ) -> PlanResult<Arc<dyn ExecutionPlan>> {
        let columns = projection
            .cloned()
            .unwrap_or_else(|| (0..self.schema.fields().len()).collect());
        for (_, remark) in self
            .remarks
            .iter()
            .filter(|(column, _)| columns.contains(column))
        {
            match remark {
                Remark::Note(text, once) => once.call_once(|| terminal::note(text)),
                Remark::Refusal(text) => return Err(Error::failed(text).into()),
            }
        }
        let schema = project_schema(&self.schema, projection)?;
        let mut statistics = Statistics::new_unknown(&schema);
        if let Some((rows, bytes)) = self.size {
            // Inexact, because a file may change between the statements at a prompt.
            statistics.num_rows = Precision::Inexact(rows);
            statistics.total_byte_size = Precision::Inexact(bytes + rows * 8 * columns.len());
        }
        Ok(Arc::new(FileScanExec {
            reader: self.reader.clone(),
            columns,
            statistics: Arc::new(statistics),
            properties: Arc::new(PlanProperties::new(
                EquivalenceProperties::new(schema),
                Partitioning::UnknownPartitioning(1),
                EmissionType::Incremental,
                Boundedness::Bounded,
            )),
            metrics: ExecutionPlanMetricsSet::new(),
        }))
    }
}

/// A batch that knows its length even with no columns, as `count(*)` needs.
pub(super) fn batch_of(
    schema: &SchemaRef,
    columns: Vec<ArrayRef>,
    rows: usize,
) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    RecordBatch::try_new_with_options(schema.clone(), columns, &options).map_err(Error::failed)
}

/// Casts `array`, and fails where a value does not fit `data_type`.
pub(super) fn cast_exactly(array: ArrayRef, data_type: &DataType) -> ArrowResult<ArrayRef> {
    if array.data_type() == data_type {
        return Ok(array);
    }
    let options = CastOptions {
        safe: false,
        ..CastOptions::default()
    };
    cast_with_options(&array, data_type, &options)
}

#[derive(Debug)]
struct FileScanExec {
    reader: Reader,
    columns: Vec<usize>,
    statistics: Arc<Statistics>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl DisplayAs for FileScanExec {
    fn fmt_as(&self, _format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "FileScanExec: files={}, columns={}",
            self.reader.count(),
            self.columns.len()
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
        let mut batches = (self.reader)
            .read(self.columns.clone(), self.schema(), &context)
            // A reader that has failed is in no state to go on.
            .scan(false, |failed, batch| {
                (!std::mem::replace(failed, batch.is_err())).then_some(batch)
            })
            .map(move |batch| Ok(batch.inspect(|batch| rows.add(batch.num_rows()))?));
        let timed =
            std::iter::from_fn(move || tracing::debug_span!("scan").in_scope(|| batches.next()));
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            futures::stream::iter(timed),
        )))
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
