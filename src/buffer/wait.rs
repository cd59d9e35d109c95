//! Calls that may have to wait.
//!
//! A waiter is served in place, whether or not its future is polled, so a paused caller holds up
//! nobody. A future that is dropped gives back whatever was set aside for it.

use std::{sync::Arc, task::Waker};

use super::{
    header::Header,
    latch::Access,
    state::State,
    table::{BlockId, Place},
};
use crate::{
    Error, Result, Share,
    memory::{Account, PoolId},
    pages::padded,
};

/// What a caller waits for.
#[derive(Debug)]
pub(crate) enum Want {
    /// A pool for each share.
    Admission(Vec<Share>),
    /// A new block of this length.
    Block(usize),
    /// This many more bytes for a reservation.
    Heap(usize),
    /// The same, but past the pool's guarantee only if no write must come first.
    HeapAtOnce(usize),
    /// The next step in the pin of a block.
    Turn(BlockId, Access),
    /// A share other than this one.
    NewShare(usize),
    /// The same, or an admission that waits for the pool's claims.
    Recall(usize),
    /// This many bytes returned to the operating system.
    Reclaim(usize),
}

impl Want {
    /// What the pool pays for it.
    fn price_bytes(&self) -> usize {
        match *self {
            Self::Block(len) => padded(len),
            Self::Heap(bytes) | Self::HeapAtOnce(bytes) => bytes,
            _ => 0,
        }
    }
}

/// What a waiter gets.
pub(crate) enum Grant {
    Pools(Vec<Arc<Account>>),
    /// A new block, pinned for writing.
    Block(Arc<Header>),
    Heap(usize),
    Bytes(usize),
    Turn,
}

impl Grant {
    pub(crate) fn into_pools(self) -> Vec<Arc<Account>> {
        let Self::Pools(accounts) = self else {
            unreachable!("admission grants pools")
        };
        accounts
    }

    pub(crate) fn into_block(self) -> Arc<Header> {
        let Self::Block(header) = self else {
            unreachable!("allocation grants a block")
        };
        header
    }

    pub(crate) fn into_bytes(self) -> usize {
        let Self::Bytes(bytes) = self else {
            unreachable!("this wait grants a size")
        };
        bytes
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct WaiterId(pub(super) usize);

pub(super) struct Waiter {
    pub(super) pool: Option<PoolId>,
    pub(super) want: Want,
    /// Whether the tiers were given another try for its sake.
    pub(super) has_retried: bool,
    /// For [`Want::Reclaim`], the arena's resident bytes when the wait began.
    pub(super) resident_bytes: usize,
    waker: Option<Waker>,
    outcome: Option<Result<Grant>>,
}

impl State {
    /// Checks and pays for a want, and puts it in line.
    pub(super) fn begin_wait(&mut self, pool: Option<PoolId>, mut want: Want) -> Result<WaiterId> {
        if let Some(pool) = pool {
            self.ledger.account(pool).check_live()?;
            self.ledger.spend(pool, want.price_bytes())?;
            if let Want::HeapAtOnce(bytes) = want
                && self.ledger.is_within_guarantee(pool)
            {
                want = Want::Heap(bytes);
            }
        }
        if let Want::Admission(shares) = &want {
            self.ledger.check_feasible(shares)?;
        }
        let resident_bytes = self.arena.resident_bytes();
        let waiter = Waiter {
            pool,
            want,
            has_retried: false,
            resident_bytes,
            waker: None,
            outcome: None,
        };
        let id = WaiterId(self.waiters.insert(waiter));
        match self.waiters[id.0].want {
            Want::Admission(_) => self.queue_admission(id),
            Want::NewShare(_) | Want::Recall(_) => self.announce_shares(),
            Want::Turn(block, access) => match (self.table[block].place, access) {
                (Place::Disk, _) => self.demands.push_back(id),
                (Place::Reading | Place::Unpacking, _) | (Place::Writing, Access::Write) => {}
                _ => self.resolve(id, Ok(Grant::Turn)),
            },
            _ => self.demands.push_back(id),
        }
        Ok(id)
    }

    /// Ends the wait if it has an outcome, or may not go on without one.
    pub(super) fn take_outcome(&mut self, id: WaiterId) -> Option<Result<Grant>> {
        if let Waiter {
            want: Want::HeapAtOnce(bytes),
            outcome: None,
            ..
        } = self.waiters[id.0]
        {
            self.resolve(
                id,
                Err(Error::WouldWait {
                    requested_bytes: bytes,
                }),
            );
        }
        let outcome = self.waiters[id.0].outcome.take()?;
        self.waiters.remove(id.0);
        Some(outcome)
    }

    /// Returns the waker that it replaces, which must not be dropped under the lock.
    pub(super) fn set_waker(&mut self, id: WaiterId, waker: &Waker) -> Option<Waker> {
        self.waiters[id.0].waker.replace(waker.clone())
    }

    /// Gives a waiter its outcome. If that is an error, its pool is refunded.
    pub(super) fn resolve(&mut self, id: WaiterId, outcome: Result<Grant>) {
        for line in [&mut self.demands, &mut self.admissions] {
            if let Some(position) = line.iter().position(|&other| other == id) {
                line.remove(position);
            }
        }
        let waiter = &mut self.waiters[id.0];
        if let (Err(_), Some(pool)) = (&outcome, waiter.pool) {
            self.ledger.account(pool).refund(waiter.want.price_bytes());
        }
        waiter.outcome = Some(outcome);
        self.effects.wakers.extend(waiter.waker.take());
    }

    /// Resolves each unresolved waiter for which `verdict` has an outcome.
    pub(super) fn resolve_each(
        &mut self,
        verdict: impl Fn(&Self, &Waiter) -> Option<Result<Grant>>,
    ) {
        let pending = self
            .waiters
            .iter()
            .filter(|(_, waiter)| waiter.outcome.is_none());
        let outcomes: Vec<_> = pending
            .filter_map(|(id, waiter)| Some((id, verdict(self, waiter)?)))
            .collect();
        for (id, outcome) in outcomes {
            self.resolve(WaiterId(id), outcome);
        }
    }

    /// Tells those who pin a block that it has moved on, or why it cannot.
    pub(super) fn announce(&mut self, block: BlockId, news: Result<()>) {
        self.resolve_each(|_, waiter| {
            matches!(waiter.want, Want::Turn(id, _) if id == block)
                .then(|| news.clone().map(|()| Grant::Turn))
        });
    }

    /// Ends a wait whose future was dropped.
    pub(super) fn withdraw(&mut self, id: WaiterId) {
        if self.waiters[id.0].outcome.is_none() {
            self.resolve(id, Err(Error::Cancelled));
        }
        let waiter = self.waiters.remove(id.0);
        match (waiter.outcome, waiter.pool) {
            (Some(Ok(Grant::Pools(accounts))), _) => {
                accounts
                    .iter()
                    .for_each(|account| self.abandon_pool(account.id));
            }
            (Some(Ok(Grant::Block(header))), _) => {
                self.end_write(&header);
                self.abandon_block(&header);
            }
            (Some(Ok(Grant::Heap(bytes))), Some(pool)) => self.unreserve(pool, bytes),
            _ => {}
        }
    }
}
