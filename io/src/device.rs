//! The public handle of a device.

use std::sync::Arc;

use crate::shared_queue::SharedQueue;
use crate::{CostModel, DeviceKind, DeviceStats, Result, Volume, VolumeOptions};

/// A disk with a queue of its own, made by [`Scheduler::add_device`](crate::Scheduler::add_device).
#[derive(Clone, Debug)]
pub struct Device(pub(crate) Arc<SharedQueue>);

/// Clones of a device are equal.
impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Device {}

impl Device {
    /// Checks that files can be made in a folder on this device, and probes it for direct IO.
    pub fn open_volume(&self, options: VolumeOptions) -> Result<Volume> {
        Volume::open(&self.0, options)
    }

    /// The name that the device was given.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// What the device is made of.
    pub fn kind(&self) -> DeviceKind {
        self.0.kind
    }

    /// The cost model, as corrected by the completions so far. Cheap, unlike [`stats`](Self::stats).
    pub fn cost_model(&self) -> CostModel {
        self.0.lock().cost_model()
    }

    /// Whether this is a [`SimulatedDisk`](crate::SimulatedDisk), which a report of its speed should say.
    pub fn is_simulated(&self) -> bool {
        self.0.is_simulated()
    }

    /// A snapshot of the device's counts and latencies.
    pub fn stats(&self) -> DeviceStats {
        self.0.lock().stats()
    }
}
