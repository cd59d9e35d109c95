//! Who submits requests, and the ways to do it.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use crate::in_flight::InFlightBuffer;
use crate::queue::Account;
use crate::shared_queue::SharedQueue;
use crate::{Request, Result, Ticket, Transfer};

/// A party that shares devices with others: a query or an operator. Clones are the same client.
///
/// Within a class, busy clients get device time in proportion to their weights, whatever the
/// sizes of their requests. A client needs no registration and works on any device.
#[derive(Clone, Debug)]
pub struct Client(Arc<Account>);

impl Default for Client {
    fn default() -> Self {
        Self::new()
    }
}

impl Client {
    /// A client of weight 1.
    pub fn new() -> Self {
        Self::weighted(1)
    }

    /// A client of the given weight; 0 counts as 1.
    pub fn weighted(weight: u32) -> Self {
        Self(Arc::new(Account::new(weight.max(1))))
    }

    /// The device time that this client has been charged, on all devices.
    pub fn device_time(&self) -> Duration {
        self.0.device_time()
    }

    /// Submits a request and waits for its result and its buffer.
    pub async fn run<B: Send + 'static>(&self, request: Request<B>) -> (Result<()>, B) {
        self.submit(request).await.await
    }

    /// Queues a request, first waiting while this client is at the device's queue limit.
    pub async fn submit<B: Send + 'static>(&self, request: Request<B>) -> Transfer<B> {
        let (device, target) = (&request.device, &request.target);
        poll_fn(
            |cx| match device.has_room(&self.0, target, Some(cx.waker())) {
                true => Poll::Ready(()),
                false => Poll::Pending,
            },
        )
        .await;
        self.start(request)
    }

    /// Queues a request, or hands it back if this client is at the device's queue limit.
    pub fn try_submit<B: Send + 'static>(
        &self,
        request: Request<B>,
    ) -> Result<Transfer<B>, Request<B>> {
        match request.device.has_room(&self.0, &request.target, None) {
            true => Ok(self.start(request)),
            false => Err(request),
        }
    }

    /// Queues a request whose result and buffer go to a callback, exactly once.
    ///
    /// This never waits, so it may go past the queue limit: it is for callers that bound their
    /// own work, as a buffer manager does with its budget.
    ///
    /// The callback runs on an IO thread and holds up other IO, so it must be brief. It may submit
    /// more. It never runs inside this call, [`Ticket::promote`] or [`Ticket::cancel`], so those
    /// may be called with a lock that the callback takes.
    pub fn submit_with<B: Send + 'static>(
        &self,
        request: Request<B>,
        on_done: impl FnOnce(Result<()>, B) + Send + 'static,
    ) -> Ticket {
        let (ticket, sleeper) = self.enqueue(request, on_done);
        sleeper.inspect(|device| device.wake());
        ticket
    }

    /// [`submit_with`](Self::submit_with) for several requests. An idle device is woken only once
    /// they are all queued, so that adjacent ones merge into one operation.
    pub fn submit_all_with<B: Send + 'static>(
        &self,
        requests: impl IntoIterator<Item = (Request<B>, impl FnOnce(Result<()>, B) + Send + 'static)>,
    ) -> Vec<Ticket> {
        let mut sleepers: Vec<Arc<SharedQueue>> = Vec::new();
        let enqueue = |(request, on_done)| {
            let (ticket, sleeper) = self.enqueue(request, on_done);
            sleepers.extend(sleeper);
            ticket
        };
        let tickets = requests.into_iter().map(enqueue).collect();
        sleepers.dedup_by(|a, b| Arc::ptr_eq(a, b));
        sleepers.iter().for_each(|device| device.wake());
        tickets
    }

    /// Returns the request's ticket, and its device if that must be woken.
    fn enqueue<B: Send + 'static>(
        &self,
        request: Request<B>,
        on_done: impl FnOnce(Result<()>, B) + Send + 'static,
    ) -> (Ticket, Option<Arc<SharedQueue>>) {
        let buffer = InFlightBuffer::new(request.buffer, request.span_of, on_done);
        let device = request.device;
        let (id, must_wake) = device.enqueue(&self.0, request.target, buffer);
        let sleeper = must_wake.then(|| Arc::clone(&device));
        (Ticket::new(device, id), sleeper)
    }

    /// Queues a request, whatever the queue limit.
    pub(crate) fn start<B: Send + 'static>(&self, request: Request<B>) -> Transfer<B> {
        Transfer::new(|mailbox| {
            self.submit_with(request, move |result, buffer| {
                mailbox.deliver(result, buffer)
            })
        })
    }
}
