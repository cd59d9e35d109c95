//! The scan of a table as a node of a plan. Its partitions take the segments in turn.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics};
use datafusion::config::ConfigOptions;
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::coop::cooperative;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType, SchedulingType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties, StatisticsArgs,
};
use futures::{StreamExt, TryStreamExt, stream};

use super::contents::{Contents, Snapshot};
use super::segment::MAX_GROUPS;
use crate::block_stream::block_bytes;
use crate::exec::Plan;
use crate::pieces::PIECE_BYTES;

/// The partitions of one scan together hold at most this fraction of the limit.
const LIMIT_BYTES_PER_HELD_BYTE: usize = 8;

#[derive(Clone, Debug)]
pub(super) struct TableScanExec {
    table: Arc<Contents>,
    snapshot: Snapshot,
    columns: Arc<[usize]>,
    table_columns: usize,
    /// What one partition holds: a block of each column group, and a batch.
    reader_bytes: usize,
    properties: Arc<PlanProperties>,
}

impl TableScanExec {
    pub fn new(
        table: Arc<Contents>,
        table_schema: &SchemaRef,
        columns: Vec<usize>,
        threads: usize,
        limit_bytes: usize,
    ) -> Result<Self> {
        let snapshot = table.snapshot();
        let reader_bytes = columns.len().min(MAX_GROUPS) * block_bytes(limit_bytes) + PIECE_BYTES;
        let affordable = limit_bytes / LIMIT_BYTES_PER_HELD_BYTE / reader_bytes;
        let partitions = threads.min(snapshot.segments.len()).min(affordable);
        let properties = PlanProperties::new(
            EquivalenceProperties::new(Arc::new(table_schema.project(&columns)?)),
            Partitioning::UnknownPartitioning(partitions.max(1)),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        Ok(Self {
            table,
            snapshot,
            columns: columns.into(),
            table_columns: table_schema.fields().len(),
            reader_bytes,
            properties: Arc::new(properties.with_scheduling_type(SchedulingType::Cooperative)),
        })
    }

    /// The oldest version of `table` that `plan` reads.
    pub fn version_read(plan: &Plan, table: &Arc<Contents>) -> Option<u64> {
        let scan = plan.downcast_ref::<Self>();
        let own = scan.filter(|scan| Arc::ptr_eq(&scan.table, table));
        let below = plan.children().into_iter();
        let below = below.filter_map(|child| Self::version_read(child, table));
        below.chain(own.map(|scan| scan.snapshot.version)).min()
    }

    fn partitions(&self) -> usize {
        self.properties.partitioning.partition_count()
    }

    fn rows(&self) -> usize {
        self.snapshot.segments.iter().map(|part| part.rows).sum()
    }
}

impl ExecutionPlan for TableScanExec {
    fn name(&self) -> &str {
        "SpillringTableScanExec"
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

    /// A single partition reads the rows in the order in which they were inserted.
    fn repartitioned(&self, partitions: usize, _: &ConfigOptions) -> Result<Option<Plan>> {
        let single = Partitioning::UnknownPartitioning(1);
        let properties =
            Arc::new(PlanProperties::clone(&self.properties).with_partitioning(single));
        let scan = Self {
            properties,
            ..self.clone()
        };
        Ok((partitions == 1).then(|| Arc::new(scan) as _))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let (scan, batch_rows) = (self.clone(), context.session_config().batch_size());
        let memory = MemoryConsumer::new("TableScan").register(context.memory_pool());
        let mine = (partition..self.snapshot.segments.len()).step_by(self.partitions());
        let segments = stream::iter(mine).map(move |index| {
            let segment = &scan.snapshot.segments[index];
            memory.resize(scan.reader_bytes.min(segment.bytes as usize));
            let reader = segment.reader(&scan.columns, scan.schema());
            Result::<_>::Ok(stream::try_unfold(reader, move |mut reader| async move {
                let batch = reader.next(batch_rows).await?;
                Result::<_>::Ok(batch.map(|batch| (batch, reader)))
            }))
        });
        let batches = RecordBatchStreamAdapter::new(self.schema(), segments.try_flatten().boxed());
        Ok(Box::pin(cooperative(batches)))
    }

    fn statistics_from_inputs(
        &self,
        _: &[Arc<Statistics>],
        args: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        let mut statistics = Statistics::new_unknown(&self.schema());
        if args.partition().is_none() || self.partitions() == 1 {
            let bytes: u64 = self.snapshot.segments.iter().map(|part| part.bytes).sum();
            let bytes = bytes as usize / self.table_columns.max(1) * self.columns.len();
            statistics.num_rows = Precision::Exact(self.rows());
            statistics.total_byte_size = Precision::Inexact(bytes);
        }
        Ok(Arc::new(statistics))
    }
}

impl DisplayAs for TableScanExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let (name, rows, partitions) = (self.name(), self.rows(), self.partitions());
        write!(f, "{name}: rows={rows}, partitions={partitions}")
    }
}
