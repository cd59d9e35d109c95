//! What goes into the device next, and when.
//!
//! Background work enters while all that is in flight is priced under the latency goal, or under
//! a quarter of it while demand reads keep coming. Demand reads have the goal again for
//! themselves, so they wait only for what the device already holds. Each lane may always have
//! one op in flight, so neither starves, and the device two, so it never waits for the next.

use std::time::Duration;

use super::Queue;
use super::entry::{FlowId, Position, RequestId};
use super::estimate::Price;
use super::occupancy::{Occupancy, Receipt};
use super::rank::{Lane, Rank};
use super::sweep::Backlog;
use super::throttle::ThrottleId;
use crate::in_flight::Span;
use crate::op::Op;
use crate::{Class, DeviceKind, Order};

/// Larger requests are split, and merging stops here: an op cannot be overtaken once it is sent.
const MAX_OP_BYTES: usize = 512 << 10;
const MAX_OP_PIECES: usize = 64;

/// For how many latency goals after a demand read another is expected.
const DEMAND_MEMORY: u32 = 20;

impl Queue {
    /// The next op, if one may enter the device now.
    pub(crate) fn next(&mut self, now: Duration) -> Option<Op> {
        if self.stopped || self.by_place.is_empty() {
            return None;
        }
        self.in_flight
            .expects_demand_until
            .take_if(|until| *until <= now);
        for (index, throttle) in self.throttles.iter_mut().enumerate() {
            let waits_here = |flow: FlowId| {
                flow.throttle == Some(ThrottleId(index)) && flow.rank.lane() == Lane::Background
            };
            throttle.holds_background = self.fair.heads().any(|(flow, _)| waits_here(flow));
        }
        // Only at depth 1 can the lanes keep each other out, and then they take turns.
        let lanes = match self.in_flight.last_lane {
            Some(Lane::Demand) if self.options.depth == 1 => [Lane::Background, Lane::Demand],
            _ => [Lane::Demand, Lane::Background],
        };
        let slot = lanes
            .into_iter()
            .find_map(|lane| self.admits(lane).then(|| self.choose(lane, now))?)?;
        Some(self.send(slot, now))
    }

    /// When a cap will let through a request that it now holds back.
    pub(crate) fn next_opening(&self, now: Duration) -> Option<Duration> {
        if self.throttles.is_empty() || self.stopped {
            return None;
        }
        let openings = self
            .fair
            .heads()
            .filter_map(|(flow, _)| Some(self.throttles[flow.throttle?.0].opens_at()));
        openings.filter(|&at| at > now).min()
    }

    /// Whether [`next`](Self::next) is worth calling again.
    pub(crate) fn may_have_next(&self) -> bool {
        self.fair
            .heads()
            .any(|(flow, _)| self.admits(flow.rank.lane()))
    }

    /// Whether a request that was just queued or promoted should wake an IO thread. One that nobody
    /// waits for rides on the next completion, which saves the wake-up and gives it time to merge.
    pub(crate) fn is_worth_a_wake_up(&self, id: RequestId) -> bool {
        let rank = self.entries[id.slot].flow.rank;
        let is_eager = matches!(rank, Rank::Demand | Rank::AwaitedWrite)
            || self.options.order == Order::Arrival;
        self.in_flight.ops() == 0
            || (is_eager && self.admits(rank.lane()))
            || !self.outbox.is_empty()
    }

    /// A part of the latency goal, or what it takes to keep the device busy if that is more.
    fn allowance(&self, divisor: u32) -> Duration {
        (self.options.latency_goal / divisor).max(self.round_trip.pipeline())
    }

    fn admits(&self, lane: Lane) -> bool {
        let (Occupancy { ops, price, .. }, depth) = (&self.in_flight, self.options.depth);
        if self.in_flight.ops() >= depth {
            return false;
        }
        if self.options.order == Order::Arrival || ops[lane as usize] == 0 {
            return true;
        }
        let (priced, allowance) = match lane {
            Lane::Demand => (price[lane as usize], self.allowance(1)),
            Lane::Background if self.round_trip.is_probing() => return false,
            Lane::Background if self.in_flight.expects_demand_until.is_some() => {
                (price[0] + price[1], self.allowance(4))
            }
            Lane::Background => (price[0] + price[1], self.allowance(1)),
        };
        // The last place in the device is kept for the other lane.
        ops[lane as usize] + 1 < depth && (priced < allowance || self.in_flight.ops() < 2)
    }

    fn choose(&mut self, lane: Lane, now: Duration) -> Option<usize> {
        match (self.options.order, self.options.kind) {
            (Order::Arrival, _) => {
                let open = self
                    .fair
                    .heads()
                    .filter(|&(flow, _)| flow.is_open(&self.throttles, now));
                open.map(|(_, oldest)| oldest)
                    .min()
                    .map(|oldest| oldest.slot)
            }
            (Order::Scheduled, DeviceKind::Ssd) => {
                let is_open = |flow: FlowId| flow.is_open(&self.throttles, now);
                self.fair.next(lane, is_open).map(|request| request.slot)
            }
            (Order::Scheduled, DeviceKind::Hdd) => {
                let backlog = Backlog {
                    entries: &self.entries,
                    by_place: &self.by_place,
                };
                let is_open = |flow: FlowId| flow.is_open(&self.throttles, now);
                self.sweep
                    .next(&backlog, &mut self.fair, is_open, lane, now)
            }
        }
    }

    /// The request in `slot` and the queued ones that follow it without a gap, as far as one op goes.
    fn gather(&self, slot: usize) -> Vec<(usize, usize)> {
        let start = self.entries[slot].place();
        let mut len = self.entries[slot].unsent_bytes().min(MAX_OP_BYTES);
        let mut pieces = vec![(slot, len)];
        while self.options.order == Order::Scheduled && pieces.len() < MAX_OP_PIECES {
            let end = Position {
                offset: start.offset + len as u64,
                ..start
            };
            let Some((_, &next)) = self.by_place.range((end, 0)..=(end, u64::MAX)).next() else {
                break;
            };
            let next_len = self.entries[next].unsent_bytes();
            if len + next_len > MAX_OP_BYTES {
                break;
            }
            pieces.push((next, next_len));
            len += next_len;
        }
        pieces
    }

    fn send(&mut self, slot: usize, now: Duration) -> Op {
        let first = &self.entries[slot];
        let (place, file, throttle) = (
            first.place(),
            first.target.file.clone(),
            first.flow.throttle,
        );
        // A promoted prefetch does not count: its owner is short of throughput, not of latency.
        if first.target.class == Class::DemandRead {
            self.in_flight.expects_demand_until =
                Some(now + self.options.latency_goal * DEMAND_MEMORY);
        }
        let pieces = self.gather(slot);
        let len = pieces.iter().map(|&(_, len)| len).sum();
        let price = self.price(place, len);
        let share_of = |piece: usize| price.total().mul_f64(piece as f64 / len as f64);
        let spans = pieces
            .iter()
            .map(|&(slot, len)| self.take_piece(slot, len, share_of(len), now))
            .collect();

        let end = Position {
            offset: place.offset + len as u64,
            ..place
        };
        if let Some(id) = throttle {
            self.throttles[id.0].charge(place.lane, len, now);
        }
        self.sweep.moved_to(end, price.total());
        self.count_busy_time(now);
        self.operations += 1;
        let in_flight = &mut self.in_flight;
        let receipt = Receipt {
            pieces,
            lane: place.lane,
            price,
            sent_at: now,
        };
        in_flight.is_lone = in_flight.ops() == 0;
        in_flight.ops[place.lane as usize] += 1;
        in_flight.price[place.lane as usize] += price.total();
        in_flight.head = (end.file, end.offset);
        in_flight.last_lane = Some(place.lane);
        Op::new(file, place.direction, place.offset, spans, receipt)
    }

    fn price(&self, place: Position, len: usize) -> Price {
        let model = self.estimate.model();
        let needs_no_seek = self.options.kind == DeviceKind::Hdd
            && self.in_flight.head == (place.file, place.offset);
        Price {
            access: if needs_no_seek {
                Duration::ZERO
            } else {
                model.access_cost(place.direction)
            },
            transfer: model.transfer_cost(place.direction, len),
        }
    }

    /// Marks the next `len` bytes of a request as sent, and bills its client.
    fn take_piece(&mut self, slot: usize, len: usize, price: Duration, now: Duration) -> Span {
        let entry = &self.entries[slot];
        entry.client.charge(price);
        self.fair.charge(entry.flow, price);
        let span = entry.buffer.span().skip(entry.sent_bytes).take(len);
        if len == entry.unsent_bytes() {
            self.unlink(slot);
        } else {
            let place = entry.place();
            self.by_place.remove(&(place, entry.serial));
            self.by_place.insert(
                (
                    Position {
                        offset: place.offset + len as u64,
                        ..place
                    },
                    entry.serial,
                ),
                slot,
            );
        }
        let entry = &mut self.entries[slot];
        entry.sent_bytes += len;
        entry.pieces_in_device += 1;
        entry.started_at.get_or_insert(now);
        span
    }

    /// Takes a finished op off the device's account, and learns from it.
    pub(super) fn settle(&mut self, op: &Op, now: Duration) {
        let Receipt {
            lane,
            price,
            sent_at,
            ..
        } = op.receipt;
        let backlogged = !self.by_place.is_empty() && !self.admits(lane);
        self.count_busy_time(now);
        self.in_flight.ops[lane as usize] -= 1;
        self.in_flight.price[lane as usize] -= price.total();
        self.estimate
            .observe_op(op.direction, price, backlogged, self.allowance(1));
        if lane == Lane::Background && self.round_trip.is_probing() {
            self.estimate.discard_window();
        }
        let round_trip = self.in_flight.is_lone.then(|| {
            // The corrected price may include the very idleness that this is meant to end.
            let len = op.receipt.pieces.iter().map(|&(_, len)| len).sum();
            let service = price
                .total()
                .min(self.options.cost_model.cost(op.direction, len));
            now.saturating_sub(sent_at + service)
        });
        let emptied_background = lane == Lane::Background && self.in_flight.ops[lane as usize] == 0;
        self.round_trip.observe(round_trip, emptied_background);
    }

    fn count_busy_time(&mut self, now: Duration) {
        let elapsed = now.saturating_sub(self.in_flight.counted_to);
        self.in_flight.counted_to += elapsed;
        if self.in_flight.ops() > 0 {
            self.in_flight.busy += elapsed;
            self.estimate.observe_busy(elapsed);
        }
    }
}
