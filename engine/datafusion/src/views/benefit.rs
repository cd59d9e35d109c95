//! The benefit of a stored result: the time that it saves per byte, with exponential decay of reads.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

/// A read counts for half as much after this long.
const HALF_LIFE: Duration = Duration::from_secs(600);

/// The time in half-lives, on a clock that all contexts of the process share.
pub(super) fn now() -> f64 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed().div_duration_f64(HALF_LIFE)
}

/// How a view has been used, over all its computations.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Usage {
    pub hits: u64,
    pub misses: u64,
    /// The time that the hits would have taken to compute, and the time that they took to read.
    pub compute_time: Duration,
    pub read_time: Duration,
}

/// A count of reads that decays.
#[derive(Clone, Copy, Debug)]
pub(super) struct Reads {
    count: f64,
    as_of: f64,
}

impl Reads {
    pub fn new(expected: u32, now: f64) -> Self {
        Self {
            count: expected.into(),
            as_of: now,
        }
    }

    pub fn add_one(&mut self, now: f64) {
        self.count = self.count * (self.as_of - now).exp2() + 1.0;
        self.as_of = now;
    }

    /// Orders results by their benefit, as a logarithm. It uses forward decay: later reads count for
    /// more, instead of earlier ones for less, so that no rank needs to change as time passes.
    pub fn rank(self, cost: Duration, bytes: u64) -> f64 {
        // Keeps the rank of a nanosecond for a terabyte positive.
        const OFFSET: f64 = 128.0;
        let saved_per_byte = self.count * cost.as_secs_f64() / bytes.max(1) as f64;
        (saved_per_byte.log2() + OFFSET + self.as_of).max(0.0)
    }
}
