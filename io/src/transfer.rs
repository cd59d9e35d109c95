//! Handles on a request that has been submitted.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use parking_lot::{Condvar, Mutex};

use crate::Result;
use crate::queue::RequestId;
use crate::shared_queue::SharedQueue;

/// Promotes or cancels a submitted request. Dropping it changes nothing.
#[derive(Clone)]
pub struct Ticket {
    device: Arc<SharedQueue>,
    /// `None` for a request that was answered without being queued.
    id: Option<RequestId>,
}

impl Ticket {
    pub(crate) fn new(device: Arc<SharedQueue>, id: Option<RequestId>) -> Self {
        Self { device, id }
    }

    /// Says that somebody now waits for this request.
    ///
    /// A queued read is then served as a demand read. A queued write goes ahead of everything but
    /// demand reads. A request that is already in the device, or done, is left alone.
    pub fn promote(&self) {
        if let Some(id) = self.id {
            self.device.promote(id);
        }
    }

    /// Withdraws the request if none of it has reached the device, and says whether it did.
    ///
    /// Either way the request still completes; if withdrawn, with [`Error::Cancelled`](crate::Error::Cancelled).
    pub fn cancel(&self) -> bool {
        self.id.is_some_and(|id| self.device.cancel(id))
    }
}

impl fmt::Debug for Ticket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Ticket").field(&self.id).finish()
    }
}

/// The future of a submitted request's result and buffer. It is `Send` and needs no particular executor.
///
/// The request proceeds whether or not this is polled. Dropping it cancels a request that is
/// still queued; the buffer of one in the device is dropped once the kernel is done with it.
#[must_use = "dropping a transfer cancels its request"]
pub struct Transfer<B> {
    mailbox: Arc<Mailbox<B>>,
    ticket: Ticket,
    answered: bool,
}

pub(crate) struct Mailbox<B> {
    slot: Mutex<Slot<B>>,
    filled: Condvar,
}

struct Slot<B> {
    outcome: Option<(Result<()>, B)>,
    waker: Option<Waker>,
}

impl<B> Mailbox<B> {
    pub(crate) fn deliver(&self, result: Result<()>, buffer: B) {
        let mut slot = self.slot.lock();
        slot.outcome = Some((result, buffer));
        let waker = slot.waker.take();
        drop(slot);
        self.filled.notify_one();
        if let Some(waker) = waker {
            waker.wake();
        }
    }
}

impl<B> Transfer<B> {
    /// `submit` queues a request whose outcome goes to the mailbox.
    pub(crate) fn new(submit: impl FnOnce(Arc<Mailbox<B>>) -> Ticket) -> Self {
        let mailbox = Arc::new(Mailbox {
            slot: Mutex::new(Slot {
                outcome: None,
                waker: None,
            }),
            filled: Condvar::new(),
        });
        let ticket = submit(Arc::clone(&mailbox));
        Self {
            mailbox,
            ticket,
            answered: false,
        }
    }

    /// The handle that promotes or cancels the request.
    pub fn ticket(&self) -> &Ticket {
        &self.ticket
    }

    /// Blocks the thread until the request completes.
    pub fn wait(mut self) -> (Result<()>, B) {
        assert!(
            !self.answered,
            "the transfer has already yielded its buffer"
        );
        let mut slot = self.mailbox.slot.lock();
        loop {
            if let Some(outcome) = slot.outcome.take() {
                self.answered = true;
                return outcome;
            }
            self.mailbox.filled.wait(&mut slot);
        }
    }
}

impl<B> Future for Transfer<B> {
    type Output = (Result<()>, B);

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.get_mut();
        let mut slot = this.mailbox.slot.lock();
        match slot.outcome.take() {
            Some(outcome) => {
                this.answered = true;
                Poll::Ready(outcome)
            }
            None => {
                slot.waker = Some(cx.waker().clone());
                Poll::Pending
            }
        }
    }
}

impl<B> Drop for Transfer<B> {
    fn drop(&mut self) {
        if !self.answered {
            self.ticket.cancel();
        }
    }
}

impl<B> fmt::Debug for Transfer<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Transfer").field(&self.ticket).finish()
    }
}
