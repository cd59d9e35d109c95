//! The order of requests on a disk that seeks: an elevator (C-SCAN) with deadlines.
//!
//! Fair sharing decides whose run is next. A run then goes up through that client's requests, and
//! anybody's that need no seek, until its time is spent. It starts where the last one ended, or
//! at the client's oldest request if that is overdue.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::time::Duration;

use slab::Slab;

use super::entry::{Entry, FlowId, Position};
use super::fair::FairShare;
use super::rank::Lane;

/// The device time of a run, by lane. Ten seeks' worth keeps the disk streaming nine tenths of the time.
const RUN: [Duration; 2] = [Duration::from_millis(30), Duration::from_millis(100)];
/// How long a request may be passed over for nearer ones, by lane.
const DEADLINE: [Duration; 2] = [Duration::from_millis(250), Duration::from_secs(2)];

#[derive(Default)]
pub(super) struct Sweep {
    /// By lane.
    runs: [Run; 2],
}

#[derive(Clone, Copy, Default)]
struct Run {
    owner: Option<FlowId>,
    cursor: Option<Position>,
    time_left: Duration,
}

impl Sweep {
    pub(super) fn moved_to(&mut self, end: Position, price: Duration) {
        let run = &mut self.runs[end.lane as usize];
        run.cursor = Some(end);
        run.time_left = run.time_left.saturating_sub(price);
    }

    /// The slot of the next request in `lane`, among the flows that `is_open` lets through.
    pub(super) fn next(
        &mut self,
        backlog: &Backlog<'_>,
        fair: &mut FairShare,
        is_open: impl Fn(FlowId) -> bool,
        lane: Lane,
        now: Duration,
    ) -> Option<usize> {
        let Run {
            owner,
            cursor,
            time_left,
        } = self.runs[lane as usize];
        let belongs_to_run = |entry: &Entry| {
            (Some(entry.flow) == owner || Some(entry.place()) == cursor) && is_open(entry.flow)
        };
        if !time_left.is_zero()
            && let Some(slot) = backlog.first_from(cursor, belongs_to_run)
        {
            return Some(slot);
        }
        let oldest = fair.next(lane, &is_open)?.slot;
        let (owner, queued_at) = (
            backlog.entries[oldest].flow,
            backlog.entries[oldest].queued_at,
        );
        self.runs[lane as usize] = Run {
            owner: Some(owner),
            cursor,
            time_left: RUN[lane as usize],
        };
        if now.saturating_sub(queued_at) > DEADLINE[lane as usize] {
            return Some(oldest);
        }
        [cursor, None]
            .into_iter()
            .find_map(|start| backlog.first_from(start, |entry| entry.flow == owner))
    }
}

/// A queue's requests, and their slots in offset order.
pub(super) struct Backlog<'a> {
    pub(super) entries: &'a Slab<Entry>,
    pub(super) by_place: &'a BTreeMap<(Position, u64), usize>,
}

impl Backlog<'_> {
    /// The first wanted request in offset order, from `start` or else from the lowest.
    fn first_from(
        &self,
        start: Option<Position>,
        is_wanted: impl Fn(&Entry) -> bool,
    ) -> Option<usize> {
        let start = start.map_or(Bound::Unbounded, |place| Bound::Included((place, 0)));
        let mut slots = self
            .by_place
            .range((start, Bound::Unbounded))
            .map(|(_, &slot)| slot);
        slots.find(|&slot| is_wanted(&self.entries[slot]))
    }
}
