//! Who submits requests, and the ways to do it.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::Poll;
use std::time::Duration;

use crate::loan::Loan;
use crate::{Request, Result, Ticket, Transfer};

/// A party that shares devices with others: a query or an operator. Clones are the same client.
///
/// Within a class, busy clients get device time in proportion to their weights, whatever the
/// sizes of their requests. A client needs no registration and works on any device.
#[derive(Clone, Debug)]
pub struct Client(Arc<Account>);

#[derive(Debug)]
struct Account {
    id: u64,
    weight: u32,
    device_nanos: AtomicU64,
}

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
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self(Arc::new(Account {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            weight: weight.max(1),
            device_nanos: AtomicU64::new(0),
        }))
    }

    /// The device time that this client has been charged, on all devices.
    pub fn device_time(&self) -> Duration {
        Duration::from_nanos(self.0.device_nanos.load(Ordering::Relaxed))
    }

    /// Submits a request and waits for its result and its buffer.
    pub async fn run<B: Send + 'static>(&self, request: Request<B>) -> (Result<()>, B) {
        self.submit(request).await.await
    }

    /// Queues a request, first waiting while this client is at the device's queue limit.
    pub async fn submit<B: Send + 'static>(&self, request: Request<B>) -> Transfer<B> {
        let target = &request.target;
        poll_fn(|cx| {
            match target
                .file
                .device()
                .has_room(self, target, Some(cx.waker()))
            {
                true => Poll::Ready(()),
                false => Poll::Pending,
            }
        })
        .await;
        Transfer::start(self, request)
    }

    /// Queues a request, or hands it back if this client is at the device's queue limit.
    pub fn try_submit<B: Send + 'static>(
        &self,
        request: Request<B>,
    ) -> Result<Transfer<B>, Request<B>> {
        match request
            .target
            .file
            .device()
            .has_room(self, &request.target, None)
        {
            true => Ok(Transfer::start(self, request)),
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
        let loan = Loan::new(request.buffer, request.span_of, on_done);
        let device = Arc::clone(request.target.file.device());
        let id = device.enqueue(self, request.target, loan);
        Ticket::new(device, id)
    }

    pub(crate) fn id(&self) -> u64 {
        self.0.id
    }

    pub(crate) fn weight(&self) -> u32 {
        self.0.weight
    }

    pub(crate) fn charge(&self, cost: Duration) {
        self.0
            .device_nanos
            .fetch_add(cost.as_nanos() as u64, Ordering::Relaxed);
    }
}
