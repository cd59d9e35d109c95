//! The table provider and the physical operator that read a view's stored rows.

use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use async_trait::async_trait;
use datafusion::arrow::array::{RecordBatch, RecordBatchOptions, UInt64Array};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_expr::expressions::col;
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr, PhysicalSortExpr};
use datafusion::physical_plan::coop::cooperative;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties, StatisticsArgs,
};
use futures::stream;
use parking_lot::Mutex;

use super::benefit::Usage;
use super::pages::Lease;
use super::stored_plan::{POSITION, StoredPlan};

/// A view as it was when a query was planned. The plan holds its lease.
#[derive(Clone, Debug)]
pub(super) struct ViewRows {
    pub name: String,
    pub stored: Arc<StoredPlan>,
    pub lease: Arc<Lease>,
    /// Where to count the hit, unless this query computed the rows itself.
    pub usage: Option<Arc<Mutex<Usage>>>,
}

impl ViewRows {
    fn count(&self, update: impl FnOnce(&mut Usage)) {
        if let Some(usage) = &self.usage {
            update(&mut usage.lock());
        }
    }
}

#[async_trait]
impl TableProvider for ViewRows {
    fn schema(&self) -> SchemaRef {
        let position = Arc::new(Field::new(POSITION, DataType::UInt64, false));
        let fields = self.stored.schema.fields().iter().cloned();
        let fields: Vec<_> = fields.chain([position]).collect();
        Arc::new(Schema::new_with_metadata(
            fields,
            self.stored.schema.metadata().clone(),
        ))
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let all = self.schema();
        let columns = projection
            .cloned()
            .unwrap_or_else(|| (0..all.fields().len()).collect());
        let schema = Arc::new(all.project(&columns)?);
        let order =
            col(POSITION, &schema).map(|key| [PhysicalSortExpr::new_default(key).nulls_last()]);
        let properties = PlanProperties::new(
            EquivalenceProperties::new_with_orderings(schema, order),
            Partitioning::UnknownPartitioning(1),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        Ok(Arc::new(ViewExec {
            rows: self.clone(),
            columns,
            properties: Arc::new(properties),
        }))
    }
}

#[derive(Clone, Debug)]
struct ViewExec {
    rows: ViewRows,
    columns: Vec<usize>,
    properties: Arc<PlanProperties>,
}

impl ViewExec {
    fn project(&self, batch: &RecordBatch, position: u64) -> Result<RecordBatch> {
        let positions = position..position + batch.num_rows() as u64;
        let columns = self
            .columns
            .iter()
            .map(|&index| match batch.columns().get(index) {
                Some(stored) => stored.clone(),
                None => Arc::new(UInt64Array::from_iter_values(positions.clone())),
            });
        let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        Ok(RecordBatch::try_new_with_options(
            self.schema(),
            columns.collect(),
            &options,
        )?)
    }
}

impl DisplayAs for ViewExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let (view, rows) = (&self.rows.name, self.rows.lease.pages.rows);
        match format {
            DisplayFormatType::TreeRender => write!(f, "view={view}\nrows={rows}"),
            _ => write!(f, "{}: view={view}, rows={rows}", self.name()),
        }
    }
}

impl ExecutionPlan for ViewExec {
    fn name(&self) -> &str {
        "SpillringViewExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn with_new_children(
        self: Arc<Self>,
        _: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn statistics_from_inputs(
        &self,
        _: &[Arc<Statistics>],
        _: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        let pages = &self.rows.lease.pages;
        let mut statistics = Statistics::new_unknown(&self.schema());
        statistics.num_rows = Precision::Inexact(pages.rows);
        statistics.total_byte_size = Precision::Inexact(pages.bytes as usize);
        Ok(Arc::new(statistics))
    }

    fn execute(&self, _: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let cost = self.rows.lease.pages.cost;
        self.rows.count(|usage| {
            usage.hits += 1;
            usage.compute_time += cost;
        });
        let start = (self.clone(), self.rows.lease.reader(), 0);
        let batches = stream::try_unfold(start, |(exec, mut reader, position)| async move {
            let asked = Instant::now();
            let Some(batch) = reader.next().await? else {
                return Ok(None);
            };
            exec.rows.count(|usage| usage.read_time += asked.elapsed());
            let (batch, rows) = (exec.project(&batch, position)?, batch.num_rows() as u64);
            Ok(Some((batch, (exec, reader, position + rows))))
        });
        let batches = RecordBatchStreamAdapter::new(self.schema(), Box::pin(batches));
        Ok(Box::pin(cooperative(batches)))
    }
}
