//! The price of a request, in device time.

use std::time::Duration;

/// Which way bytes move.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Direction {
    /// From the device to memory.
    Read,
    /// From memory to the device.
    Write,
}

impl Direction {
    pub(crate) const BOTH: [Self; 2] = [Self::Read, Self::Write];

    pub(crate) fn verb(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Write => "write",
        }
    }
}

/// Prices a request at `1 / IOPS + bytes / bandwidth`, with figures for each direction.
///
/// ```
/// use spillring_io::{DeviceKind, Direction};
///
/// let model = DeviceKind::Ssd.cost_model()
///     .with_iops(Direction::Read, 1_000)
///     .with_bandwidth(Direction::Read, 1 << 20);
/// assert_eq!(model.cost(Direction::Read, 1 << 20).as_millis(), 1_001);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CostModel {
    iops: [u64; 2],
    bytes_per_second: [u64; 2],
}

impl CostModel {
    /// A model with the same figures for reading and writing.
    pub fn new(iops: u64, bytes_per_second: u64) -> Self {
        Self {
            iops: [iops; 2],
            bytes_per_second: [bytes_per_second; 2],
        }
    }

    /// Sets how many tiny, scattered requests the device completes in a second.
    #[must_use]
    pub fn with_iops(mut self, direction: Direction, iops: u64) -> Self {
        self.iops[direction as usize] = iops;
        self
    }

    /// Sets how many bytes the device moves in a second.
    #[must_use]
    pub fn with_bandwidth(mut self, direction: Direction, bytes_per_second: u64) -> Self {
        self.bytes_per_second[direction as usize] = bytes_per_second;
        self
    }

    /// Tiny, scattered requests a second.
    pub fn iops(&self, direction: Direction) -> u64 {
        self.iops[direction as usize]
    }

    /// Bytes a second.
    pub fn bandwidth(&self, direction: Direction) -> u64 {
        self.bytes_per_second[direction as usize]
    }

    /// The device time that one request of `len` bytes takes.
    pub fn cost(&self, direction: Direction, len: usize) -> Duration {
        self.access_cost(direction) + self.transfer_cost(direction, len)
    }

    pub(crate) fn access_cost(&self, direction: Direction) -> Duration {
        time_for(1, self.iops(direction))
    }

    pub(crate) fn transfer_cost(&self, direction: Direction, len: usize) -> Duration {
        time_for(len, self.bandwidth(direction))
    }

    pub(crate) fn has_zero(&self) -> bool {
        self.iops.contains(&0) || self.bytes_per_second.contains(&0)
    }
}

/// How long `amount` of something takes at `per_second`.
pub(crate) fn time_for(amount: usize, per_second: u64) -> Duration {
    Duration::from_nanos((amount as f64 * 1e9 / per_second.max(1) as f64) as u64)
}
