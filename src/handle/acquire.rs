//! How a call gets memory that its pool does not have at hand. It tries these in turn:
//!
//! 1. A pool that has its share and writes under way waits for those, and reuses its own frames.
//! 2. A query at its cap evicts its own blocks.
//! 3. The call joins the runtime's queue of demands, and runs an eviction pass.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Instant,
};

use futures::channel::oneshot;

use crate::{
    budget::{CapCharge, Holding},
    buffer::{BlockRef, Demand, Grant, Manager, Request, Shard, ShardState},
    error::{Error, Result},
    evict::{CapRoom, make_room_under_cap, rebalance},
    pages::padded,
    sync::{QueueKey, Work},
};

/// How often a call waits for its pool's own writes and loses the frames, before it queues.
const MOST_LOCAL_WAITS: usize = 4;

/// Whether a call may wait for writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum WaitPolicy {
    Wait,
    /// It waits only for what its pool was promised.
    WithinGuarantee,
}

/// Bytes that the pool has paid for. They are refunded unless they are kept.
struct ChargeGuard<'a>(&'a Shard, usize);

impl<'a> ChargeGuard<'a> {
    #[inline]
    fn make(shard: &'a Shard, bytes: usize, holding: Holding) -> Result<Self> {
        if shard.manager.is_inherited() {
            return Err(Error::Forked);
        }
        shard.account.check_live()?;
        let paid = shard.manager.ledger.spend(&shard.account, bytes, holding);
        paid.inspect_err(|error| report_refusal(shard, error))?;
        Ok(Self(shard, bytes))
    }

    fn keep(self) {
        std::mem::forget(self);
    }
}

impl Drop for ChargeGuard<'_> {
    fn drop(&mut self) {
        self.0.manager.ledger.refund(&self.0.account, self.1);
    }
}

#[cold]
pub(super) fn report_refusal(shard: &Shard, error: &Error) {
    let (pool, query) = (shard.account.share.name(), shard.account.query.id);
    tracing::info!(pool, query, %error, "a request for memory is refused");
}

/// Makes a block that is pinned for writing.
pub(super) async fn allocate(shard: &Arc<Shard>, len: usize) -> Result<BlockRef> {
    let bytes = padded(len);
    let charge = ChargeGuard::make(shard, bytes, Holding::Pin)?;
    let attempt = |state: &mut ShardState| state.try_allocate(len);
    let block = match shard.update(attempt)? {
        Some(block) => block,
        None => {
            let accept = |state: &mut ShardState, grant: &mut Grant| state.allocate_in(len, grant);
            let slow = obtain(
                shard,
                bytes,
                WaitPolicy::Wait,
                attempt,
                Request::Frame,
                accept,
            );
            Box::pin(slow).await?
        }
    };
    charge.keep();
    Ok(block)
}

/// Grows the pool's reservations by `bytes`.
pub(super) async fn reserve(
    shard: &Arc<Shard>,
    bytes: usize,
    mut wait_policy: WaitPolicy,
) -> Result<()> {
    let charge = ChargeGuard::make(shard, bytes, Holding::Reservation)?;
    if !shard.update(|state| state.try_reserve(bytes)) {
        if shard.manager.ledger.is_within_guarantee(&shard.account) {
            wait_policy = WaitPolicy::Wait;
        }
        let attempt = |state: &mut ShardState| Ok(state.try_reserve(bytes).then_some(()));
        let accept = |state: &mut ShardState, grant: &mut Grant| {
            state.reserve_in(grant);
            Ok(())
        };
        Box::pin(obtain(
            shard,
            bytes,
            wait_policy,
            attempt,
            Request::Credit,
            accept,
        ))
        .await?;
    }
    charge.keep();
    Ok(())
}

/// Gets `bytes` through `attempt` or, failing that, through the queue and then `accept`.
async fn obtain<T>(
    shard: &Arc<Shard>,
    bytes: usize,
    wait_policy: WaitPolicy,
    attempt: impl Fn(&mut ShardState) -> Result<Option<T>>,
    request: fn(oneshot::Sender<Result<Grant>>) -> Request<Shard>,
    accept: impl FnOnce(&mut ShardState, &mut Grant) -> Result<T>,
) -> Result<T> {
    let _wait = Wait::for_memory(shard);
    let checked = shard.maintain(|state| state.check_quota(bytes));
    checked.inspect_err(|error| report_refusal(shard, error))?;
    let charge = match wait_within_query(shard, bytes, wait_policy, attempt).await? {
        Progress::Done(answer) => return Ok(answer),
        Progress::Charged(charge) => charge,
    };
    let (reply, answer) = oneshot::channel();
    let mut place = PlaceInQueue::take(&shard.manager, Some(shard), request(reply), bytes, charge)?;
    if wait_policy == WaitPolicy::WithinGuarantee && place.leave() {
        return Err(Error::WouldWait {
            requested_bytes: bytes,
        });
    }
    let answer = answer.await;
    place.key = None;
    let mut grant = answer.unwrap_or(Err(Error::Cancelled))?;
    shard.update(|state| accept(state, &mut grant))
}

/// Waits until a pinned block that is on disk has moved on, finding a frame for it if need be.
pub(super) async fn load(block: &BlockRef) -> Result<()> {
    let (shard, id, bytes) = (block.owner().to_arc(), block.id, block.frame_bytes());
    let attempt = |state: &mut ShardState| Ok(state.try_load(id)?.then_some(()));
    let Progress::Charged(charge) =
        wait_within_query(&shard, bytes, WaitPolicy::Wait, attempt).await?
    else {
        return Ok(());
    };
    let listen = |state: &mut ShardState| state.needs_frame(id).then(|| state.listen_to_block(id));
    let Some(news) = shard.maintain(listen) else {
        return Ok(());
    };
    let request = Request::Load(block.clone());
    let _place = PlaceInQueue::take(&shard.manager, Some(&shard), request, bytes, charge)?;
    news.await.unwrap_or(Ok(()))
}

/// Evicts blocks until `bytes` have gone back to the operating system, or no more can. Returns how
/// many have.
pub(crate) async fn shrink_resident(manager: &Manager, bytes: usize) -> usize {
    let before = manager.central.resident_bytes();
    let (reply, answer) = oneshot::channel();
    let (request, target) = (Request::Shrink(reply), before.saturating_sub(bytes));
    let _place = PlaceInQueue::take(manager, None, request, target, CapCharge::none());
    before.saturating_sub(answer.await.unwrap_or(before))
}

enum Progress<T> {
    Done(T),
    /// The cap has room, and the memory must come from other pools.
    Charged(CapCharge),
}

/// Takes the first two steps, and repeats `attempt` after each wait.
async fn wait_within_query<T>(
    shard: &Shard,
    bytes: usize,
    wait_policy: WaitPolicy,
    attempt: impl Fn(&mut ShardState) -> Result<Option<T>>,
) -> Result<Progress<T>> {
    let (account, may_wait) = (&shard.account, wait_policy == WaitPolicy::Wait);
    let (mut local_waits, mut has_retried) = (0, false);
    loop {
        let own_write = (may_wait && local_waits < MOST_LOCAL_WAITS)
            .then(|| shard.maintain(|state| state.wait_for_own_write(bytes)));
        if let Some(written) = own_write.flatten() {
            local_waits += 1;
            written.await.unwrap_or(Ok(()))?;
        } else if account.query.try_charge(bytes) {
            return Ok(Progress::Charged(CapCharge::adopt(&account.query, bytes)));
        } else {
            let change = account.query.cap_changes.listen();
            account.check_live()?;
            if let Some(answer) = shard.update(&attempt)? {
                return Ok(Progress::Done(answer));
            }
            match make_room_under_cap(shard, bytes, &mut has_retried)? {
                CapRoom::Charged(charge) => return Ok(Progress::Charged(charge)),
                CapRoom::Pending if may_wait => drop(change.await),
                CapRoom::Pending => {
                    return Err(Error::WouldWait {
                        requested_bytes: bytes,
                    });
                }
            }
        }
        account.check_live()?;
        if let Some(answer) = shard.update(&attempt)? {
            return Ok(Progress::Done(answer));
        }
    }
}

/// A demand in the queue. Dropping this withdraws it.
struct PlaceInQueue<'a> {
    manager: &'a Manager,
    key: Option<QueueKey>,
}

impl<'a> PlaceInQueue<'a> {
    /// Queues a demand, and runs a pass that may serve it at once.
    fn take(
        manager: &'a Manager,
        shard: Option<&Arc<Shard>>,
        request: Request<Shard>,
        bytes: usize,
        charge: CapCharge,
    ) -> Result<Self> {
        let is_guaranteed = shard
            .is_some_and(|shard| shard.summary().used + bytes <= shard.account.guarantee_bytes());
        let spares = !is_guaranteed && matches!(request, Request::Frame(_) | Request::Load(_));
        let sparing = shard.filter(|_| spares);
        let demand = Demand {
            spared_bytes: sparing.map_or(0, |shard| manager.spared_bytes(&shard.account)),
            shard: shard.cloned(),
            request,
            bytes,
            charge,
            is_guaranteed,
            overtaken_bytes: 0,
            reclaimed_before: manager.reclaimed_bytes.load(Relaxed),
            has_retried: false,
        };
        let priority = shard.map_or(1, |shard| shard.account.query.tenant.priority());
        let key = Some(manager.demands.update(|queue| queue.push(priority, demand)));
        let place = Self { manager, key };
        // A cancellation that comes after this check finds the demand.
        shard.map_or(Ok(()), |shard| shard.account.check_live())?;
        rebalance(manager);
        Ok(place)
    }

    /// Withdraws the demand, and returns whether it was still waiting.
    fn leave(&mut self) -> bool {
        let demands = &self.manager.demands;
        let key = self.key.take().filter(|_| !demands.is_empty());
        let demand = key.and_then(|key| demands.update(|queue| queue.remove(key)));
        if demand.is_some() && !demands.is_empty() {
            self.manager.signal.raise(Work::Rebalance);
        }
        demand.is_some()
    }
}

impl Drop for PlaceInQueue<'_> {
    fn drop(&mut self) {
        self.leave();
    }
}

/// Times a wait, for the pool's statistics and for tracing.
pub(super) struct Wait<'a> {
    shard: &'a Shard,
    start: Instant,
    _span: tracing::Span,
}

impl<'a> Wait<'a> {
    fn for_memory(shard: &'a Shard) -> Self {
        let pool = shard.account.share.name();
        Self::new(shard, tracing::debug_span!("wait_for_memory", pool))
    }

    pub(super) fn for_read(shard: &'a Shard) -> Self {
        let pool = shard.account.share.name();
        Self::new(shard, tracing::debug_span!("wait_for_read", pool))
    }

    fn new(shard: &'a Shard, _span: tracing::Span) -> Self {
        let start = Instant::now();
        Self {
            shard,
            start,
            _span,
        }
    }
}

impl Drop for Wait<'_> {
    fn drop(&mut self) {
        let nanos = self.start.elapsed().as_nanos() as u64;
        self.shard.wait_nanos.fetch_add(nanos, Relaxed);
    }
}
