//! Answers that are decided under a queue's lock and delivered outside it.

use std::task::Waker;

use super::Entry;
use crate::Result;
use crate::loan::{Loan, contain};

#[derive(Default)]
#[must_use = "undelivered answers leave their waiters hanging"]
pub(crate) struct Outbox {
    pub(super) finished: Vec<(Entry, Result<()>)>,
    /// Requests that were answered without being queued.
    pub(super) unqueued: Vec<(Loan, Result<()>)>,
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
                loan,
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
            loan.repay(result);
        }
        for (loan, result) in self.unqueued {
            loan.repay(result);
        }
    }
}
