//! A request while it is in a queue, and the keys by which it is found.

use std::sync::Arc;
use std::time::Duration;

use super::account::Account;
use super::rank::{Lane, Rank};
use super::throttle::{Throttle, ThrottleId};
use crate::in_flight::InFlightBuffer;
use crate::op::Failure;
use crate::open_file::{FileId, OpenFile};
use crate::{Class, Direction};

/// Everything about a request but its buffer.
pub(crate) struct Target {
    pub(crate) file: Arc<OpenFile>,
    pub(crate) offset: u64,
    pub(crate) direction: Direction,
    pub(crate) class: Class,
}

impl Target {
    pub(crate) fn new(
        file: &Arc<OpenFile>,
        offset: u64,
        direction: Direction,
        class: Class,
    ) -> Self {
        Self {
            file: Arc::clone(file),
            offset,
            direction,
            class,
        }
    }
}

/// Names the requests of one client in one rank under one cap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct FlowId {
    pub(super) rank: Rank,
    pub(super) throttle: Option<ThrottleId>,
    client: u64,
}

impl FlowId {
    pub(super) fn new(rank: Rank, client: &Account, file: &OpenFile) -> Self {
        Self {
            rank,
            throttle: file.throttle,
            client: client.id,
        }
    }

    /// Whether its cap, if it has one, lets it through now.
    pub(super) fn is_open(self, throttles: &[Throttle], now: Duration) -> bool {
        self.throttle
            .is_none_or(|id| throttles[id.0].is_open(self.rank.lane(), now))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct RequestId {
    /// Counts up from submission to submission, so it tells the successive requests in a slot apart.
    pub(super) serial: u64,
    pub(super) slot: usize,
}

/// Where a request's unsent bytes begin. Neighbours in this order can merge.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Position {
    pub(super) lane: Lane,
    pub(super) direction: Direction,
    pub(super) file: FileId,
    pub(super) offset: u64,
}

pub(super) struct Entry {
    pub(super) serial: u64,
    pub(super) target: Target,
    pub(super) client: Arc<Account>,
    pub(super) flow: FlowId,
    pub(super) buffer: InFlightBuffer,
    pub(super) span: tracing::Span,
    pub(super) sent_bytes: usize,
    pub(super) pieces_in_device: usize,
    pub(super) failure: Option<Failure>,
    pub(super) queued_at: Duration,
    pub(super) started_at: Option<Duration>,
}

impl Entry {
    pub(super) fn unsent_bytes(&self) -> usize {
        self.buffer.span().len() - self.sent_bytes
    }

    pub(super) fn place(&self) -> Position {
        Position {
            lane: self.flow.rank.lane(),
            direction: self.target.direction,
            file: self.target.file.id(),
            offset: self.target.offset + self.sent_bytes as u64,
        }
    }
}
