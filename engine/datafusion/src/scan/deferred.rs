//! A scan of more Parquet files than there is memory for the footers of.
//!
//! The files are divided into runs. A partition reads the footers of one run, prunes its row
//! groups, and runs an ordinary [`ParquetScanExec`] over the rest before it goes on to its next run.

use std::fmt;
use std::sync::Arc;

use datafusion::common::Statistics;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties, StatisticsArgs,
};
use futures::{StreamExt, TryStreamExt, stream};

use super::exec::{ParquetScanExec, Resources};
use super::file::{ParquetFile, ParquetInput};
use super::request::ScanRequest;
use crate::exec::Plan;

#[derive(Clone, Debug)]
pub(crate) struct DeferredScanExec {
    runs: Arc<[Vec<ParquetInput>]>,
    request: ScanRequest,
    threads: usize,
    limit_bytes: usize,
    /// What one partition is expected to hold.
    reader_bytes: usize,
    statistics: Arc<Statistics>,
    properties: Arc<PlanProperties>,
}

impl DeferredScanExec {
    /// The `runs` hold `rows` in all. `sample` scans one of their files on one thread.
    pub(super) fn new(
        runs: Vec<Vec<ParquetInput>>,
        rows: usize,
        sample: &ParquetScanExec,
        request: ScanRequest,
        resources: Resources,
    ) -> Result<Self> {
        let sampled = sample.statistics_from_inputs(&[], &StatisticsArgs::new())?;
        let sampled_rows = sampled.num_rows.get_value().copied().unwrap_or(0).max(1);
        let mut statistics = Statistics::new_unknown(&request.schema);
        statistics.num_rows = match request.pruning {
            None => Precision::Exact(rows),
            Some(_) => Precision::Inexact(rows),
        };
        statistics.total_byte_size = (sampled.total_byte_size)
            .map(|bytes| bytes.div_ceil(sampled_rows).saturating_mul(rows));

        let reader_bytes = sample.held_bytes().max(1);
        let affordable = resources.limit_bytes / 4 / reader_bytes;
        let partitions = resources.threads.min(runs.len()).min(affordable).max(1);
        let properties = PlanProperties::new(
            EquivalenceProperties::new(Arc::clone(&request.schema)),
            Partitioning::UnknownPartitioning(partitions),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        Ok(Self {
            runs: runs.into(),
            request,
            threads: resources.threads,
            limit_bytes: resources.limit_bytes,
            reader_bytes,
            statistics: Arc::new(statistics),
            properties: Arc::new(properties),
        })
    }

    /// The memory that it expects to reserve with all its partitions running.
    pub(crate) fn held_bytes(&self) -> usize {
        self.reader_bytes * self.partitions()
    }

    fn partitions(&self) -> usize {
        self.properties.partitioning.partition_count()
    }

    fn read(&self, run: usize, context: &Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let files = self.runs[run].iter().map(ParquetFile::open);
        let files = files.map(|file| file.map(Arc::new));
        let resources = Resources {
            threads: (self.threads / self.partitions()).max(1),
            limit_bytes: self.limit_bytes,
        };
        let scan = (self.request).plan(files.collect::<Result<_>>()?, resources);
        let in_order = scan.repartitioned(1, context.session_config().options())?;
        let scan = in_order.unwrap_or_else(|| Arc::new(scan));
        scan.execute(0, Arc::clone(context))
    }
}

impl ExecutionPlan for DeferredScanExec {
    fn name(&self) -> &str {
        "DeferredParquetScanExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Plan>) -> Result<Plan> {
        Ok(self)
    }

    /// A single partition reads the files in their order.
    fn repartitioned(&self, partitions: usize, _: &ConfigOptions) -> Result<Option<Plan>> {
        Ok((partitions == 1).then(|| {
            let properties = PlanProperties::clone(&self.properties);
            let properties = properties.with_partitioning(Partitioning::UnknownPartitioning(1));
            Arc::new(Self {
                properties: Arc::new(properties),
                ..self.clone()
            }) as _
        }))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let scan = self.clone();
        let runs = stream::iter((partition..self.runs.len()).step_by(self.partitions()));
        // Yielding between runs lets a query be cancelled while all its row groups are pruned.
        let runs = runs.then(async |run| {
            tokio::task::yield_now().await;
            run
        });
        let batches = runs.map(move |run| scan.read(run, &context)).try_flatten();
        let batches = RecordBatchStreamAdapter::new(self.schema(), batches.boxed());
        Ok(Box::pin(batches))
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

impl DisplayAs for DeferredScanExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let files: usize = self.runs.iter().map(Vec::len).sum();
        let (name, partitions) = (self.name(), self.partitions());
        write!(f, "{name}: files={files}, partitions={partitions}")
    }
}
