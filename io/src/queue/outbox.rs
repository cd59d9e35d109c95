//! Answers that are decided under a queue's lock and delivered outside it.

use std::task::Waker;

use super::entry::Entry;
use crate::Result;
use crate::in_flight::{InFlightBuffer, contain};

#[derive(Default)]
#[must_use = "undelivered answers leave their waiters hanging"]
pub(crate) struct Outbox {
    pub(super) finished: Vec<(Entry, Result<()>)>,
    /// Requests that were answered without being queued.
    pub(super) unqueued: Vec<(InFlightBuffer, Result<()>)>,
    /// Submitters for whom there may now be room.
    pub(super) wakers: Vec<Waker>,
}

impl Outbox {
    pub(crate) fn is_empty(&self) -> bool {
        self.finished.is_empty() && self.unqueued.is_empty() && self.wakers.is_empty()
    }

    pub(crate) fn deliver(self) {
        for waker in self.wakers {
            contain(|| waker.wake());
        }
        for (entry, result) in self.finished {
            let Entry {
                target,
                buffer,
                span,
                queued_at,
                started_at,
                ..
            } = entry;
            if let Some(started_at) = started_at {
                span.record(
                    "queued_us",
                    started_at.saturating_sub(queued_at).as_micros() as u64,
                );
            }
            // A waiter that drops the file next should be the one who frees its space.
            drop((target, span));
            buffer.complete(result);
        }
        for (buffer, result) in self.unqueued {
            buffer.complete(result);
        }
    }
}
