//! A volume's caps on bandwidth and IOPS.

use std::time::Duration;

use super::rank::Lane;
use crate::cost::time_for;

/// How far a volume may catch up after a pause, so that late timers do not lower its rate.
const BURST: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ThrottleId(pub(super) usize);

pub(crate) struct Throttle {
    bytes_per_second: Option<u64>,
    iops: Option<u64>,
    /// When the bytes and the operations so far are paid for.
    paid_at: [Duration; 2],
    last_lane: Lane,
    /// Whether background work waits here. If so the lanes take turns, or demand reads would take all.
    pub(super) holds_background: bool,
}

impl Throttle {
    /// `None` if there is no cap.
    pub(crate) fn new(bytes_per_second: Option<u64>, iops: Option<u64>) -> Option<Self> {
        bytes_per_second.or(iops).map(|_| Self {
            bytes_per_second,
            iops,
            paid_at: [Duration::ZERO; 2],
            last_lane: Lane::Background,
            holds_background: false,
        })
    }

    pub(super) fn opens_at(&self) -> Duration {
        self.paid_at[0].max(self.paid_at[1])
    }

    pub(super) fn is_open(&self, lane: Lane, now: Duration) -> bool {
        let must_yield =
            self.holds_background && lane == Lane::Demand && self.last_lane == Lane::Demand;
        self.opens_at() <= now && !must_yield
    }

    pub(super) fn charge(&mut self, lane: Lane, len: usize, now: Duration) {
        self.last_lane = lane;
        let bills = [(len, self.bytes_per_second), (1, self.iops)];
        for (paid_at, (amount, cap)) in self.paid_at.iter_mut().zip(bills) {
            if let Some(cap) = cap {
                *paid_at = now.saturating_sub(BURST).max(*paid_at) + time_for(amount, cap);
            }
        }
    }
}
