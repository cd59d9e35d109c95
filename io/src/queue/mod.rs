//! One device's requests, from submission to answer. Pure: time is an input and it does no IO.
//!
//! 1. A request is in `fair` and `by_place` exactly while some of its bytes are unsent.
//! 2. A request is answered once, and only when none of its pieces is in the device, so its
//!    buffer outlives every op that points into it.

mod account;
mod dispatch;
mod entry;
mod estimate;
mod fair;
pub(crate) mod occupancy;
mod outbox;
mod rank;
mod round_trip;
mod sweep;
pub(crate) mod throttle;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use slab::Slab;

pub(crate) use self::account::Account;
use self::entry::{Entry, FlowId, Position};
pub(crate) use self::entry::{RequestId, Target};
use self::estimate::Estimate;
use self::fair::FairShare;
use self::occupancy::Occupancy;
use self::outbox::Outbox;
use self::rank::Rank;
use self::round_trip::RoundTrip;
use self::sweep::Sweep;
use self::throttle::{Throttle, ThrottleId};
use crate::in_flight::InFlightBuffer;
use crate::op::Op;
use crate::{Class, ClassStats, CostModel, DeviceOptions, DeviceStats, Error, Result};

pub(crate) struct Queue {
    options: DeviceOptions,
    entries: Slab<Entry>,
    next_serial: u64,
    fair: FairShare,
    /// Slots by place and serial number.
    by_place: BTreeMap<(Position, u64), usize>,
    sweep: Sweep,
    throttles: Vec<Throttle>,
    estimate: Estimate,
    round_trip: RoundTrip,
    in_flight: Occupancy,
    awaiting_room: Vec<Waker>,
    outbox: Outbox,
    stopped: bool,
    operations: u64,
    classes: [ClassStats; Class::ALL.len()],
}

impl Queue {
    pub(crate) fn new(options: DeviceOptions) -> Self {
        Self {
            estimate: Estimate::new(options.cost_model),
            round_trip: RoundTrip::new(),
            options,
            entries: Slab::new(),
            next_serial: 0,
            fair: FairShare::default(),
            by_place: BTreeMap::new(),
            sweep: Sweep::default(),
            throttles: Vec::new(),
            in_flight: Occupancy::default(),
            awaiting_room: Vec::new(),
            outbox: Outbox::default(),
            stopped: false,
            operations: 0,
            classes: Default::default(),
        }
    }

    pub(crate) fn add_throttle(&mut self, throttle: Throttle) -> ThrottleId {
        self.throttles.push(throttle);
        ThrottleId(self.throttles.len() - 1)
    }

    /// Whether the client is under its limit. If not, the waker hears when that may have changed.
    pub(crate) fn has_room(
        &mut self,
        client: &Arc<Account>,
        target: &Target,
        waker: Option<&Waker>,
    ) -> bool {
        let flow = FlowId::new(Rank::of(target.class), client, &target.file);
        if self.stopped || self.fair.len(flow) < self.options.queue_limit {
            return true;
        }
        if let Some(waker) = waker
            && !self
                .awaiting_room
                .iter()
                .any(|known| known.will_wake(waker))
        {
            self.awaiting_room.push(waker.clone());
        }
        false
    }

    pub(crate) fn push(
        &mut self,
        client: &Arc<Account>,
        target: Target,
        buffer: InFlightBuffer,
        span: tracing::Span,
        now: Duration,
    ) -> RequestId {
        let serial = self.next_serial;
        self.next_serial += 1;
        let slot = self.entries.insert(Entry {
            serial,
            flow: FlowId::new(Rank::of(target.class), client, &target.file),
            target,
            client: client.clone(),
            buffer,
            span,
            sent_bytes: 0,
            pieces_in_device: 0,
            failure: None,
            queued_at: now,
            started_at: None,
        });
        self.link(slot);
        RequestId { serial, slot }
    }

    /// Answers a request that has no need of the device.
    pub(crate) fn answer(&mut self, buffer: InFlightBuffer, result: Result<()>) {
        self.outbox.unqueued.push((buffer, result));
    }

    pub(crate) fn promote(&mut self, id: RequestId) -> bool {
        let Some(entry) = self.queued(id) else {
            return false;
        };
        let (rank, class) = (Rank::awaited(entry.target.direction), entry.target.class);
        if entry.flow.rank == rank || entry.flow.rank == Rank::Demand {
            return false;
        }
        self.unlink(id.slot);
        self.entries[id.slot].flow.rank = rank;
        self.link(id.slot);
        self.classes[class as usize].promoted += 1;
        true
    }

    pub(crate) fn cancel(&mut self, id: RequestId) -> bool {
        if self.queued(id).is_none_or(|entry| entry.sent_bytes > 0) {
            return false;
        }
        self.unlink(id.slot);
        let entry = self.entries.remove(id.slot);
        self.classes[entry.target.class as usize].cancelled += 1;
        self.outbox.finished.push((entry, Err(Error::Cancelled)));
        true
    }

    pub(crate) fn complete(&mut self, op: &Op, now: Duration) {
        if self.in_flight.ops() == 0 {
            // Abandoned while this op was on its way back.
            return;
        }
        self.settle(op, now);
        let mut end = 0;
        for &(slot, len) in &op.receipt.pieces {
            end += len;
            let entry = &mut self.entries[slot];
            entry.pieces_in_device -= 1;
            entry.failure = entry.failure.or(op.failure_within(end));
            if entry.failure.is_some() && entry.unsent_bytes() > 0 {
                self.unlink(slot);
                self.entries[slot].sent_bytes = self.entries[slot].buffer.span().len();
            }
            if self.entries[slot].pieces_in_device == 0 && self.entries[slot].unsent_bytes() == 0 {
                self.finish(slot, now);
            }
        }
    }

    pub(crate) fn take_outbox(&mut self) -> Outbox {
        std::mem::take(&mut self.outbox)
    }

    pub(crate) fn stop(&mut self) {
        self.stopped = true;
    }

    pub(crate) fn is_stopped(&self) -> bool {
        self.stopped
    }

    /// Stops, and fails every request. This alone overrides invariant 2, on the caller's word.
    pub(crate) fn abandon(&mut self) -> Outbox {
        self.stopped = true;
        self.fair = FairShare::default();
        self.by_place.clear();
        self.in_flight.forget();
        self.outbox.finished.extend(
            self.entries
                .drain()
                .map(|entry| (entry, Err(Error::Stopped))),
        );
        self.outbox.wakers.append(&mut self.awaiting_room);
        self.take_outbox()
    }

    pub(crate) fn cost_model(&self) -> CostModel {
        self.estimate.model()
    }

    pub(crate) fn stats(&self) -> DeviceStats {
        DeviceStats {
            name: self.options.name.clone(),
            cost_model: self.cost_model(),
            operations: self.operations,
            busy: self.in_flight.busy,
            queued: self.fair.total_len(),
            in_flight: self.in_flight.ops(),
            classes: self.classes.clone(),
        }
    }

    fn queued(&self, id: RequestId) -> Option<&Entry> {
        self.entries
            .get(id.slot)
            .filter(|entry| entry.serial == id.serial && entry.unsent_bytes() > 0)
    }

    fn link(&mut self, slot: usize) {
        let entry = &self.entries[slot];
        self.fair.insert(
            entry.flow,
            entry.client.weight,
            RequestId {
                serial: entry.serial,
                slot,
            },
        );
        self.by_place.insert((entry.place(), entry.serial), slot);
    }

    fn unlink(&mut self, slot: usize) {
        let entry = &self.entries[slot];
        self.by_place.remove(&(entry.place(), entry.serial));
        let left = self.fair.remove(
            entry.flow,
            RequestId {
                serial: entry.serial,
                slot,
            },
        );
        if left + 1 == self.options.queue_limit {
            self.outbox.wakers.append(&mut self.awaiting_room);
        }
    }

    fn finish(&mut self, slot: usize, now: Duration) {
        let entry = self.entries.remove(slot);
        let Target {
            file,
            direction,
            class,
            ..
        } = &entry.target;
        let stats = &mut self.classes[*class as usize];
        let started_at = entry.started_at.unwrap_or(now);
        stats
            .queued
            .record(started_at.saturating_sub(entry.queued_at));
        stats.in_device.record(now.saturating_sub(started_at));
        let result = match entry.failure {
            None => {
                stats.completed += 1;
                stats.bytes += entry.sent_bytes as u64;
                Ok(())
            }
            Some(failure) => {
                stats.failed += 1;
                Err(Error::io(
                    direction.verb(),
                    &file.folder,
                    failure.to_error(*direction),
                ))
            }
        };
        self.outbox.finished.push((entry, result));
    }
}
