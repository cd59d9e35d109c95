//! The scan as a node of a plan: how many readers it runs, and which rows each one gets.
//!
//! An unordered scan has a reader for each partition, and they take row groups from one queue,
//! so they finish together and any but the first can stay shut when memory is short. A scan that
//! is ordered, or has one row group, has one partition, and its threads are [`lanes`].

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::Statistics;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::projection::ProjectionMapping;
use datafusion::physical_expr::{
    EquivalenceProperties, PhysicalExpr, PhysicalSortExpr, conjunction,
};
use datafusion::physical_plan::coop::cooperative;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType, SchedulingType};
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::projection::{
    EmbeddedProjection, ProjectionExec, all_alias_free_columns, try_embed_projection,
};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties, StatisticsArgs,
    StatisticsContext,
};
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use super::file::{ROW_NUMBER, RowGroup};
use super::filter::ScanFilter;
use super::reader::{Allowance, Reader};
use super::{lanes, order, statistics};
use crate::exec::{ExecutionId, column};

/// Below this size, a second thread costs more than it saves.
const PARALLEL_BYTES: usize = 1 << 20;

/// Reads row groups of Parquet files in bounded memory.
#[derive(Debug)]
pub(crate) struct ParquetScanExec {
    groups: Arc<[RowGroup]>,
    filter: ScanFilter,
    /// The share of the rows that is expected to pass the filter, without the run-time filters.
    selectivity: f64,
    limit: Option<usize>,
    /// How many threads it may use. A lone partition makes them its lanes.
    threads: usize,
    allowance: Allowance,
    /// What one reader holds.
    reader_bytes: usize,
    statistics: Arc<Statistics>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
    runs: Mutex<Vec<(ExecutionId, Run)>>,
}

/// What the session that plans a scan has to run it with.
#[derive(Clone, Copy)]
pub(super) struct Resources {
    pub threads: usize,
    pub limit_bytes: usize,
}

/// The order in which a scan must yield its rows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum RowOrder {
    Any,
    File,
}

/// One pass over the rows, in one execution of a query. A partition that starts a second time begins
/// the next pass.
#[derive(Debug, Default)]
struct Run {
    started: Vec<usize>,
    queue: Arc<Queue>,
}

#[derive(Debug, Default)]
struct Queue {
    next_group: AtomicUsize,
    readers: AtomicUsize,
}

impl ParquetScanExec {
    /// With a `limit`, the scan yields at least that many of the first rows.
    pub(super) fn new(
        mut groups: Vec<RowGroup>,
        schema: SchemaRef,
        limit: Option<usize>,
        resources: Resources,
    ) -> Self {
        if let Some(mut wanted) = limit {
            groups.retain(|group| {
                let needed = wanted > 0;
                wanted = wanted.saturating_sub(group.rows());
                needed
            });
        }
        let statistics = statistics::summarize(&groups, &schema);
        let orderings = order::orderings(&groups, &schema);
        let allowance = Allowance::within(resources.limit_bytes);
        let reader_bytes = allowance.reader_bytes(&groups, &schema);

        let bytes = statistics.total_byte_size.get_value().copied().unwrap_or(0);
        let threads = if bytes < PARALLEL_BYTES || limit.is_some() {
            1
        } else {
            resources.threads.max(1)
        };
        let partitions = if orderings.is_empty() {
            threads
                .min(groups.len())
                .min(allowance.bytes / reader_bytes)
                .max(1)
        } else {
            1
        };
        let properties = PlanProperties::new(
            EquivalenceProperties::new_with_orderings(schema, orderings),
            Partitioning::UnknownPartitioning(partitions),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        Self {
            groups: groups.into(),
            filter: ScanFilter::default(),
            selectivity: 1.0,
            limit,
            threads,
            allowance,
            reader_bytes,
            statistics: Arc::new(statistics),
            properties: Arc::new(properties.with_scheduling_type(SchedulingType::Cooperative)),
            metrics: ExecutionPlanMetricsSet::new(),
            runs: Mutex::default(),
        }
    }

    /// The memory that it expects to reserve with all its readers open.
    pub(crate) fn held_bytes(&self) -> usize {
        self.reader_bytes * self.partitions()
    }

    /// The same scan, which may also drop the rows that fail `predicate`. That is an expression over
    /// its output which may change during the query. Each row group uses its latest form.
    pub(crate) fn with_runtime_filter(&self, predicate: Arc<dyn PhysicalExpr>) -> Self {
        let mut scan = self.copy();
        scan.filter.add_runtime(predicate, self.schema());
        scan.estimated()
    }

    /// The same scan with a last column that numbers the rows in the order of their files, and the
    /// end of those numbers. `None` if it might stop early, or has a column of that name.
    pub(crate) fn with_row_numbers(&self, order: RowOrder) -> Result<Option<(Self, u64)>> {
        let (schema, mut groups, mut end) = (self.schema(), self.groups.to_vec(), 0);
        let is_taken = |group: &RowGroup| group.column(ROW_NUMBER).is_some();
        if self.limit.is_some()
            || schema.column_with_name(ROW_NUMBER).is_some()
            || groups.iter().any(is_taken)
        {
            return Ok(None);
        }
        for group in &mut groups {
            group.first_number = Some(end);
            end = end.saturating_add(group.rows() as u64);
        }
        let data_type = u32::try_from(end).map_or(DataType::UInt64, |_| DataType::UInt32);
        let numbers = Arc::new(Field::new(ROW_NUMBER, data_type, false));
        let fields = [&schema.fields()[..], &[numbers]].concat();
        let schema = Arc::new(Schema::new_with_metadata(fields, schema.metadata().clone()));
        let known = EquivalenceProperties::new(Arc::clone(&schema));
        let mut known = known.extend(self.properties.eq_properties.clone())?;
        let mut scan = self.copy();
        scan.groups = groups.into();
        if order == RowOrder::File {
            let numbers = column(&schema, schema.fields().len() - 1);
            known.add_ordering([PhysicalSortExpr::new_default(numbers)]);
            Arc::make_mut(&mut scan.properties).partitioning = Partitioning::UnknownPartitioning(1);
        }
        Ok(Some((scan.with_equivalences(known), end)))
    }

    /// The same scan of only the rows that pass all `conjuncts`. `None` if it cannot test them
    /// within its memory, or has a limit that counts the other rows too.
    pub(super) fn with_filter(
        &self,
        conjuncts: Vec<Arc<dyn PhysicalExpr>>,
    ) -> Result<Option<Self>> {
        let stock = FilterExec::try_new(conjunction(conjuncts.clone()), Arc::new(self.copy()))?;
        let mut scan = self.copy();
        scan.filter.add(conjuncts, &self.schema())?;
        let tested = scan.filter.columns_with(&Schema::empty());
        if self.limit.is_some() || !self.allowance.fits_filter(&self.groups, &tested) {
            return Ok(None);
        }
        let after = StatisticsContext::new().compute(&stock, &StatisticsArgs::new())?;
        let [before, after] = [&self.statistics, &after].map(|known| known.num_rows.get_value());
        if let Some((&before, &after)) = before.zip(after) {
            // Batch sizes are chosen from the bytes for each row, so at least one row is expected.
            scan.selectivity *= after.max(1) as f64 / before.max(1) as f64;
        }
        // A filter can prove that columns are constant or equal, and so that an order holds.
        let equivalences = stock.properties().eq_properties.clone();
        Ok(Some(scan.with_equivalences(equivalences)))
    }

    /// Whether its own threads would evaluate a filter side by side, on different rows.
    pub(super) fn filters_in_parallel(&self) -> bool {
        self.partitions() > 1 || self.threads == 1
    }

    /// `equivalences` also gives the scan its columns.
    fn with_equivalences(mut self, equivalences: EquivalenceProperties) -> Self {
        Arc::make_mut(&mut self.properties).set_eq_properties(equivalences);
        self.estimated()
    }

    /// Updates the estimates after a change of the columns or of the filter.
    fn estimated(mut self) -> Self {
        let scanned = self.filter.columns_with(&self.schema());
        self.reader_bytes = self.allowance.reader_bytes(&self.groups, &scanned);
        let mut statistics = statistics::summarize(&self.groups, &self.schema());
        if !self.filter.is_empty() {
            statistics = statistics::filtered(statistics, self.selectivity);
        }
        self.statistics = Arc::new(statistics);
        self
    }

    /// The same scan, not yet started.
    fn copy(&self) -> Self {
        Self {
            groups: Arc::clone(&self.groups),
            filter: self.filter.clone(),
            statistics: Arc::clone(&self.statistics),
            properties: Arc::clone(&self.properties),
            metrics: ExecutionPlanMetricsSet::new(),
            runs: Mutex::default(),
            ..*self
        }
    }

    fn partitions(&self) -> usize {
        self.properties.partitioning.partition_count()
    }

    fn join_run(&self, partition: usize, context: &TaskContext) -> Arc<Queue> {
        let (execution, mut runs) = (ExecutionId::of(context), self.runs.lock());
        runs.retain(|(execution, _)| !execution.is_over());
        let known = runs.iter().position(|(other, _)| *other == execution);
        let at = known.unwrap_or_else(|| {
            runs.push((execution, Run::default()));
            runs.len() - 1
        });
        let run = &mut runs[at].1;
        if run.started.contains(&partition) {
            *run = Run::default();
        }
        run.started.push(partition);
        Arc::clone(&run.queue)
    }
}

impl ExecutionPlan for ParquetScanExec {
    fn name(&self) -> &str {
        "ParquetScanExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(
        self: Arc<Self>,
        _: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn reset_state(self: Arc<Self>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(self.copy()))
    }

    /// A single partition reads the row groups in their order.
    fn repartitioned(
        &self,
        partitions: usize,
        _: &ConfigOptions,
    ) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        Ok((partitions == 1).then(|| {
            let properties = PlanProperties::clone(&self.properties);
            let properties = properties.with_partitioning(Partitioning::UnknownPartitioning(1));
            Arc::new(Self {
                properties: Arc::new(properties),
                ..self.copy()
            }) as _
        }))
    }

    fn try_swapping_with_projection(
        &self,
        projection: &ProjectionExec,
    ) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        if all_alias_free_columns(projection.expr()) {
            let equivalences = projection.properties().eq_properties.clone();
            return Ok(Some(Arc::new(self.copy().with_equivalences(equivalences))));
        }
        // A column that only the filter reads need not be decoded.
        match self.filter.is_empty() {
            true => Ok(None),
            false => try_embed_projection(projection, self),
        }
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let (groups, filter) = (Arc::clone(&self.groups), self.filter.clone());
        let reader = Arc::new(Reader::new(
            groups,
            self.schema(),
            filter,
            self.limit,
            &context,
        ));
        let groups = self.groups.len();
        let options = &context.session_config().options().execution;
        let mut batches = if self.partitions() == 1 {
            let threads = self.threads;
            stream::once(async move { lanes::read(reader, threads) })
                .try_flatten()
                .boxed()
        } else if options.enable_file_stream_work_stealing {
            let (queue, bytes) = (self.join_run(partition, &context), self.reader_bytes);
            let open = async move {
                let first = queue.readers.fetch_add(1, Ordering::Relaxed) == 0;
                let admitted = first || reader.try_reserve(bytes);
                let take = move || {
                    let next = queue.next_group.fetch_add(1, Ordering::Relaxed);
                    (next < groups).then_some(next)
                };
                stream::iter(admitted.then(|| reader.read(std::iter::from_fn(take)))).flatten()
            };
            stream::once(open).flatten().boxed()
        } else {
            // The other partitions may run in other processes.
            reader.read((partition..groups).step_by(self.partitions()))
        };

        let metrics = BaselineMetrics::new(&self.metrics, partition);
        let measured = stream::poll_fn(move |cx| {
            let _timer = metrics.elapsed_compute().timer();
            let _span = tracing::debug_span!("scan").entered();
            metrics.record_poll(batches.poll_next_unpin(cx))
        });
        let stream = RecordBatchStreamAdapter::new(self.schema(), measured);
        Ok(Box::pin(cooperative(stream)))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn statistics_from_inputs(
        &self,
        _: &[Arc<Statistics>],
        args: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        Ok(match args.partition() {
            Some(_) if self.partitions() > 1 => Arc::new(Statistics::new_unknown(&self.schema())),
            _ => Arc::clone(&self.statistics),
        })
    }
}

impl EmbeddedProjection for ParquetScanExec {
    fn with_projection(&self, columns: Option<Vec<usize>>) -> Result<Self> {
        let Some(columns) = columns else {
            return Ok(self.copy());
        };
        let mapping = ProjectionMapping::from_indices(&columns, &self.schema())?;
        let schema = Arc::new(self.schema().project(&columns)?);
        let equivalences = self.properties.eq_properties.project(&mapping, schema);
        Ok(self.copy().with_equivalences(equivalences))
    }
}

impl DisplayAs for ParquetScanExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        if format == DisplayFormatType::TreeRender {
            return write!(f, "row_groups={}", self.groups.len());
        }
        let schema = self.schema();
        let names: Vec<_> = schema.fields().iter().map(|f| f.name().as_str()).collect();
        write!(
            f,
            "ParquetScanExec: columns=[{}], row_groups={}, partitions={}{}",
            names.join(", "),
            self.groups.len(),
            self.partitions(),
            self.filter
        )?;
        match self.properties.output_ordering() {
            Some(ordering) => write!(f, ", ordering=[{ordering}]"),
            None => Ok(()),
        }
    }
}
