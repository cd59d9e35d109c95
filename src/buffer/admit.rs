//! The life of pools: admission, claims, cancellation and closing, and changes of the limit.

use std::sync::Arc;

use super::{
    state::{PoolState, State},
    table::Queue,
    wait::{Grant, WaiterId, Want},
};
use crate::{
    Error, Result, Share,
    memory::{Account, Budget, PoolId},
};

impl State {
    pub(crate) fn try_admit(&mut self, shares: &[Share]) -> Option<Vec<Arc<Account>>> {
        let accounts = self.ledger.open(shares, &self.manager())?;
        for account in &accounts {
            let key = self.pools.insert(PoolState::default());
            assert_eq!(
                key, account.id.0,
                "pools and their accounts come and go together"
            );
        }
        self.announce_shares();
        Some(accounts)
    }

    /// Pools with no minimum take nothing from those who wait, so they go first.
    pub(super) fn queue_admission(&mut self, id: WaiterId) {
        if self
            .shares_of(id)
            .iter()
            .all(|share| share.minimum_bytes() == 0)
        {
            self.admissions.push_front(id);
        } else {
            self.admissions.push_back(id);
        }
    }

    pub(super) fn serve_admissions(&mut self) {
        while let Some(&id) = self.admissions.front() {
            let shares = self.shares_of(id).to_vec();
            // Said before the ledger is looked at, so that no unpin can slip by unnoticed.
            let is_imminent = self.imminent_bytes() > 0;
            self.manager().report_refunds(is_imminent);
            let Some(accounts) = self.try_admit(&shares) else {
                if is_imminent {
                    self.announce_shares();
                }
                return;
            };
            self.resolve(id, Ok(Grant::Pools(accounts)));
            self.manager().report_refunds(false);
        }
    }

    fn shares_of(&self, id: WaiterId) -> &[Share] {
        match &self.waiters[id.0].want {
            Want::Admission(shares) => shares,
            _ => &[],
        }
    }

    /// What the first query in line needs, if it does not have to wait for another to end.
    fn imminent_bytes(&self) -> usize {
        self.admissions
            .front()
            .map_or(0, |&id| self.ledger.imminent_bytes(self.shares_of(id)))
    }

    pub(super) fn announce_shares(&mut self) {
        self.resolve_each(|state, waiter| {
            let pool = waiter.pool?;
            let share = || state.ledger.account(pool).share_bytes();
            let bytes = match waiter.want {
                Want::NewShare(seen) if share() != seen => share(),
                Want::Recall(seen) if share() != seen => 0,
                Want::Recall(_) if state.ledger.has_claims(pool) => {
                    Some(state.imminent_bytes()).filter(|&bytes| bytes > 0)?
                }
                _ => return None,
            };
            Some(Ok(Grant::Bytes(bytes)))
        });
    }

    pub(crate) fn claim(&mut self, pool: PoolId, bytes: usize) -> usize {
        self.ledger.claim(pool, bytes, self.imminent_bytes())
    }

    pub(crate) fn unclaim(&mut self, pool: PoolId, bytes: usize) {
        self.ledger.unclaim(pool, bytes);
    }

    pub(crate) fn cancel_pool(&mut self, pool: PoolId) {
        if self.ledger.account(pool).is_paged() {
            return;
        }
        self.ledger.account(pool).cancel();
        self.resolve_each(|_, waiter| (waiter.pool == Some(pool)).then_some(Err(Error::Cancelled)));
        while let Some(id) = self.pool(pool).line(Queue::Wanted).list.front() {
            self.dequeue(id);
        }
    }

    /// Notes that the pool's last handle is gone.
    pub(crate) fn abandon_pool(&mut self, pool: PoolId) {
        self.pool(pool).is_abandoned = true;
        self.close_if_unused(pool);
    }

    pub(super) fn close_if_unused(&mut self, pool: PoolId) {
        if self.pool(pool).is_abandoned && self.pool(pool).blocks == 0 {
            // Only the wait of a forgotten future can be left.
            self.cancel_pool(pool);
            self.pools.remove(pool.0);
            self.ledger.close(pool);
            self.prefetchers.retain(|&other| other != pool);
            self.announce_shares();
        }
    }

    pub(crate) fn set_limit(&mut self, bytes: usize) -> Result<()> {
        self.ledger.set_budget(Budget::new(bytes)?)?;
        self.resolve_each(|state, waiter| match &waiter.want {
            Want::Admission(shares) => state.ledger.check_feasible(shares).err().map(Err),
            _ => None,
        });
        self.announce_shares();
        Ok(())
    }
}
