//! What a device holds now.

use std::time::Duration;

use super::estimate::Price;
use super::rank::Lane;
use crate::open_file::FileId;

/// What the queue needs to know when an op comes back.
pub(crate) struct Receipt {
    /// The slot of each request in the op, in file order, and how many of its bytes.
    pub(super) pieces: Vec<(usize, usize)>,
    pub(super) lane: Lane,
    pub(super) price: Price,
    pub(super) sent_at: Duration,
}

#[derive(Default)]
pub(super) struct Occupancy {
    /// By lane.
    pub(super) ops: [usize; 2],
    pub(super) price: [Duration; 2],
    /// When `busy` was last brought up to date.
    pub(super) counted_to: Duration,
    pub(super) busy: Duration,
    /// Where the last op ended.
    pub(super) head: (FileId, u64),
    pub(super) last_lane: Option<Lane>,
    /// Until when more demand reads are expected, if they are.
    pub(super) expects_demand_until: Option<Duration>,
    /// Whether the last op was sent to an idle device, and so has had it to itself.
    pub(super) is_lone: bool,
}

impl Occupancy {
    pub(super) fn ops(&self) -> usize {
        self.ops[0] + self.ops[1]
    }

    pub(super) fn forget(&mut self) {
        self.ops = [0; 2];
    }
}
