//! Snapshots of what a device has done.

use std::fmt;
use std::time::Duration;

use hdrhistogram::Histogram;

use crate::{Class, CostModel};

/// A distribution of latencies, to the microsecond and two significant digits.
#[derive(Clone)]
pub struct Latencies(Histogram<u64>);

impl Default for Latencies {
    fn default() -> Self {
        // It grows with the largest value, to 20 KiB for a minute.
        Self(Histogram::new(2).expect("two significant digits are in range"))
    }
}

impl Latencies {
    /// How many were recorded.
    pub fn count(&self) -> u64 {
        self.0.len()
    }

    /// The latency that this fraction of requests stayed within: 0.99 for p99, 1.0 for the worst.
    pub fn quantile(&self, fraction: f64) -> Duration {
        Duration::from_micros(self.0.value_at_quantile(fraction))
    }

    /// How many were at most `bound`, as for a bucket of a cumulative histogram.
    pub fn count_within(&self, bound: Duration) -> u64 {
        let micros = u64::try_from(bound.as_micros()).unwrap_or(u64::MAX);
        self.0.count_between(0, micros.min(self.0.max()))
    }

    /// The arithmetic mean.
    pub fn mean(&self) -> Duration {
        Duration::from_secs_f64(self.0.mean() / 1e6)
    }

    pub(crate) fn record(&mut self, latency: Duration) {
        let micros = latency.as_micros() as u64;
        if self.0.record(micros).is_err() {
            self.0.saturating_record(micros);
        }
    }
}

impl fmt::Debug for Latencies {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Latencies")
            .field("count", &self.count())
            .field("p50", &self.quantile(0.5))
            .field("p99", &self.quantile(0.99))
            .finish()
    }
}

/// The requests that were submitted in one class on one device.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ClassStats {
    /// Requests that succeeded.
    pub completed: u64,
    /// The bytes that those moved.
    pub bytes: u64,
    /// Requests that the device failed.
    pub failed: u64,
    /// Requests withdrawn from the queue.
    pub cancelled: u64,
    /// Requests promoted while queued.
    pub promoted: u64,
    /// From submission until the first byte was dispatched.
    pub queued: Latencies,
    /// From then until completion.
    pub in_device: Latencies,
}

/// One device at one moment.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DeviceStats {
    /// The name that the device was given.
    pub name: String,
    /// The cost model, as corrected so far.
    pub cost_model: CostModel,
    /// Operations sent to the device: fewer than requests where they merge, more where they split.
    pub operations: u64,
    /// How long the device has had anything in flight.
    pub busy: Duration,
    /// Requests in the queue now.
    pub queued: usize,
    /// Operations in the device now.
    pub in_flight: usize,
    pub(crate) classes: [ClassStats; Class::ALL.len()],
}

impl DeviceStats {
    /// The counts and latencies of one class.
    pub fn class(&self, class: Class) -> &ClassStats {
        &self.classes[class as usize]
    }
}
