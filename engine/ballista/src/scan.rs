//! Reads Parquet files in an executor with spillring's scan, whose memory does not depend on the size
//! of a row group. The scheduler knows only DataFusion's scan, and divides that among the tasks.

use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, Statistics};
use datafusion::datasource::physical_plan::ParquetSource;
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, PhysicalExpr, PlanProperties, StatisticsArgs,
    StatisticsContext,
};
use futures::TryStreamExt;
use spillring_datafusion::bounded_partition;

use crate::input::relabelled;

type Plan = Arc<dyn ExecutionPlan>;

/// Replaces each of DataFusion's Parquet scans in `plan`.
pub(crate) fn adopt(plan: Plan) -> Result<Plan> {
    let replace = |plan: Plan| {
        let source = plan.downcast_ref::<DataSourceExec>();
        let parquet = source.and_then(|source| source.downcast_to_file_source::<ParquetSource>());
        if parquet.is_none() {
            return Ok(Transformed::no(plan));
        }
        let scan = ScanExec {
            stock: plan,
            metrics: ExecutionPlanMetricsSet::new(),
        };
        Ok(Transformed::yes(Arc::new(scan) as Plan))
    };
    plan.transform_up(replace).data()
}

/// A leaf with metrics, like the scan that it replaces, so that an executor's list of them still
/// matches the scheduler's plan.
#[derive(Debug)]
struct ScanExec {
    stock: Plan,
    metrics: ExecutionPlanMetricsSet,
}

impl DisplayAs for ScanExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for ScanExec {
    fn name(&self) -> &str {
        "SpillringTaskScanExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.stock.properties()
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

    fn statistics_from_inputs(
        &self,
        _: &[Arc<Statistics>],
        args: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        StatisticsContext::new().compute(self.stock.as_ref(), args)
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let batches = match bounded_partition(&self.stock, partition, &context.runtime_env()) {
            Some(bounded) => bounded.execute(0, context)?,
            None => self.stock.execute(partition, context)?,
        };
        let metrics = BaselineMetrics::new(&self.metrics, partition);
        let counted = batches.inspect_ok(move |batch| metrics.record_output(batch.num_rows()));
        Ok(relabelled(counted, self.schema()))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }
}
