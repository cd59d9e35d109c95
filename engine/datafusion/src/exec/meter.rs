//! Reports an operator's peak memory and spilled bytes to `EXPLAIN ANALYZE`.

use datafusion::physical_plan::metrics::{
    Count, ExecutionPlanMetricsSet, Gauge, MetricBuilder, MetricType,
};
use spillring::Pool;

use super::convert::Batches;
use super::shared::holding;

/// Records what happened in a pool between its making and its drop.
pub(super) struct Meter {
    pool: Pool,
    written_before_bytes: u64,
    peak_bytes: Gauge,
    spilled_bytes: Count,
}

impl Meter {
    pub(super) fn new(pool: &Pool, metrics: &ExecutionPlanMetricsSet, partition: usize) -> Self {
        let metric = || MetricBuilder::new(metrics).with_type(MetricType::Summary);
        Self {
            pool: pool.clone(),
            written_before_bytes: pool.stats().bytes_written,
            peak_bytes: metric().peak_memory_usage("peak_memory", partition),
            spilled_bytes: metric().spilled_bytes(partition),
        }
    }

    /// Measures for as long as `batches` exist.
    pub(super) fn hold(self, batches: Batches) -> Batches {
        holding(batches, self)
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        let stats = self.pool.stats();
        self.peak_bytes.set(stats.peak_bytes);
        let spilled_bytes = stats.bytes_written - self.written_before_bytes;
        self.spilled_bytes.add(spilled_bytes as usize);
    }
}
