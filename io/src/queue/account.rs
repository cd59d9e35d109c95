//! A client as the queues see it.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

#[derive(Debug)]
pub(crate) struct Account {
    pub(super) id: u64,
    pub(super) weight: u32,
    device_nanos: AtomicU64,
}

impl Account {
    pub(crate) fn new(weight: u32) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self {
            id: NEXT_ID.fetch_add(1, Relaxed),
            weight,
            device_nanos: AtomicU64::new(0),
        }
    }

    pub(crate) fn device_time(&self) -> Duration {
        Duration::from_nanos(self.device_nanos.load(Relaxed))
    }

    pub(super) fn charge(&self, cost: Duration) {
        self.device_nanos.fetch_add(cost.as_nanos() as u64, Relaxed);
    }
}
