//! What the pagers of a runtime have done.

use std::time::Duration;

use hdrhistogram::Histogram;
use parking_lot::Mutex;

use crate::stats::PagerStats;

/// Where the pagers count.
#[derive(Default)]
pub(super) struct Meter(Mutex<Counts>);

struct Counts {
    totals: PagerStats,
    latency_nanos: Histogram<u64>,
}

impl Default for Counts {
    fn default() -> Self {
        Self {
            totals: PagerStats::default(),
            latency_nanos: Histogram::new(2).expect("two digits are a valid precision"),
        }
    }
}

impl Meter {
    pub(super) fn count(&self, change: impl FnOnce(&mut PagerStats)) {
        change(&mut self.0.lock().totals);
    }

    pub(super) fn fault_took(&self, latency: Duration) {
        let mut counts = self.0.lock();
        counts.totals.fault_seconds += latency.as_secs_f64();
        // The histogram grows to fit any time that a process can live to see.
        let _ = counts.latency_nanos.record(latency.as_nanos() as u64);
    }

    pub(super) fn stats(&self) -> PagerStats {
        let counts = self.0.lock();
        let seconds_at = |quantile| counts.latency_nanos.value_at_quantile(quantile) as f64 / 1e9;
        PagerStats {
            fault_p50_seconds: seconds_at(0.5),
            fault_p99_seconds: seconds_at(0.99),
            ..counts.totals.clone()
        }
    }
}
