//! How a device is described to the scheduler.

use std::time::Duration;

use crate::{CostModel, Error, Result};

/// What a device is made of, which sets its defaults and the order of its requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DeviceKind {
    /// Any offset is as near as any other.
    Ssd,
    /// Seeks are dear, so requests go in offset order and in long runs.
    Hdd,
}

impl DeviceKind {
    /// The cost model that a device of this kind starts from.
    pub fn cost_model(self) -> CostModel {
        match self {
            Self::Ssd => CostModel::new(80_000, 2 << 30),
            Self::Hdd => CostModel::new(120, 160 << 20),
        }
    }

    /// The default for [`DeviceOptions::with_latency_goal`].
    pub fn latency_goal(self) -> Duration {
        match self {
            Self::Ssd => Duration::from_micros(800),
            Self::Hdd => Duration::from_millis(20),
        }
    }
}

/// The order in which queued requests reach a device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Order {
    /// By class and fair share, merged, and no more than the latency goal's worth at a time.
    #[default]
    Scheduled,
    /// As they came, up to the depth: the baseline that scheduling is measured against.
    Arrival,
}

/// The settings of one device's queue.
#[derive(Clone, Debug)]
pub struct DeviceOptions {
    pub(crate) name: String,
    pub(crate) kind: DeviceKind,
    pub(crate) cost_model: CostModel,
    pub(crate) latency_goal: Duration,
    pub(crate) depth: usize,
    pub(crate) queue_limit: usize,
    pub(crate) order: Order,
}

impl DeviceOptions {
    const MAX_DEPTH: usize = 64;

    /// The defaults for a kind of device. The name appears in statistics and spans.
    pub fn new(name: impl Into<String>, kind: DeviceKind) -> Self {
        Self {
            name: name.into(),
            kind,
            cost_model: kind.cost_model(),
            latency_goal: kind.latency_goal(),
            depth: Self::MAX_DEPTH,
            queue_limit: 256,
            order: Order::default(),
        }
    }

    /// Sets the model to start from. Observed completions correct it either way.
    #[must_use]
    pub fn with_cost_model(mut self, cost_model: CostModel) -> Self {
        self.cost_model = cost_model;
        self
    }

    /// Sets how much device time may be in flight, which is what a demand read may wait behind.
    /// While demand reads keep coming, the other classes are held to a quarter of it.
    #[must_use]
    pub fn with_latency_goal(mut self, latency_goal: Duration) -> Self {
        self.latency_goal = latency_goal;
        self
    }

    /// Sets the most operations in the device at once, however cheap: from 1 to the default, 64.
    /// The threads back end stops at 8, and `tokio-uring` at 16.
    #[must_use]
    pub fn with_depth(mut self, depth: usize) -> Self {
        self.depth = depth;
        self
    }

    /// Sets how many requests of one class a client may queue before it is pushed back; 256 by default.
    #[must_use]
    pub fn with_queue_limit(mut self, requests: usize) -> Self {
        self.queue_limit = requests;
        self
    }

    /// Sets the order of dispatch.
    #[must_use]
    pub fn with_order(mut self, order: Order) -> Self {
        self.order = order;
        self
    }

    pub(crate) fn validate(&self) -> Result<()> {
        let fault = if self.cost_model.has_zero() {
            "its IOPS and bandwidth must be above zero"
        } else if self.latency_goal.is_zero() || self.latency_goal > Duration::from_secs(60) {
            "its latency goal must be above zero and at most a minute"
        } else if !(1..=Self::MAX_DEPTH).contains(&self.depth) {
            "its depth must be from 1 to 64"
        } else if self.queue_limit == 0 {
            "its queue limit must be above zero"
        } else {
            return Ok(());
        };
        Err(Error::Invalid(format!("device {:?}: {fault}", self.name)))
    }
}
