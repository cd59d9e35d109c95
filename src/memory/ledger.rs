//! Who is promised what: the bookkeeping that lets an admitted query always finish.
//!
//! A pool *holds* what eviction cannot take from it: its pins and reservations. It pays for them
//! from its *allowance*, which is never less than its *guarantee* (minimum plus claims).
//!
//! 1. Allowances add up to no more than the admissible bytes, unless a host forces a debt.
//! 2. The unspent part of an allowance is an atomic in the pool's [`Account`], so a pin takes no
//!    lock. What is unspent above the guarantee is swept back when another pool needs it.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicUsize, Ordering::*},
};

use slab::Slab;
use spillring_io::Client;

use super::{Budget, Share, share::divide};
use crate::{Error, Result, buffer::Manager, tier::Backoff};

/// Names an open pool. It is reused after the pool closes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct PoolId(pub(crate) usize);

/// The part of a pool that is reached without the manager's lock.
pub(crate) struct Account {
    pub(crate) manager: Arc<Manager>,
    pub(crate) id: PoolId,
    /// A query's pools are one client of the IO scheduler.
    pub(crate) client: Client,
    pub(crate) share: Share,
    pub(crate) backoff: Backoff,
    /// The number of its [`Overdraft`](super::Overdraft)s.
    pub(super) overdrafts: AtomicUsize,
    /// Whether it is a [`PagedPool`](super::PagedPool).
    pub(super) paged: AtomicBool,
    unspent_bytes: AtomicUsize,
    share_bytes: AtomicUsize,
    cancelled: AtomicBool,
}

impl Account {
    pub(crate) fn share_bytes(&self) -> usize {
        self.share_bytes.load(Relaxed)
    }

    #[inline]
    pub(crate) fn is_cancelled(&self) -> bool {
        self.cancelled.load(Relaxed)
    }

    pub(crate) fn is_paged(&self) -> bool {
        self.paged.load(SeqCst)
    }

    pub(crate) fn check_live(&self) -> Result<()> {
        if self.is_cancelled() {
            Err(Error::Cancelled)
        } else {
            Ok(())
        }
    }

    pub(crate) fn cancel(&self) {
        self.cancelled.store(true, Relaxed);
    }

    /// Pays from the allowance as it stands.
    #[inline]
    pub(crate) fn try_spend(&self, bytes: usize) -> bool {
        self.unspent_bytes
            .fetch_update(SeqCst, SeqCst, |left| left.checked_sub(bytes))
            .is_ok()
    }

    #[inline]
    pub(crate) fn refund(&self, bytes: usize) {
        self.unspent_bytes.fetch_add(bytes, SeqCst);
    }

    /// Takes what is unspent, up to `bytes`.
    fn withdraw(&self, bytes: usize) -> usize {
        let update = |left: usize| Some(left.saturating_sub(bytes));
        let (Ok(left) | Err(left)) = self.unspent_bytes.fetch_update(SeqCst, SeqCst, update);
        left.min(bytes)
    }
}

struct Entry {
    account: Arc<Account>,
    guarantee_bytes: usize,
    allowance_bytes: usize,
}

impl Entry {
    /// The guarantee, less the claims that a pager gives back by itself.
    fn firm_bytes(&self) -> usize {
        if self.account.is_paged() {
            self.account.share.minimum_bytes()
        } else {
            self.guarantee_bytes
        }
    }
}

/// The promises made to all open pools.
pub(crate) struct Ledger {
    budget: Budget,
    entries: Slab<Entry>,
    allowed_bytes: usize,
}

impl Ledger {
    pub(crate) fn new(budget: Budget) -> Self {
        Self {
            budget,
            entries: Slab::new(),
            allowed_bytes: 0,
        }
    }

    pub(crate) fn budget(&self) -> Budget {
        self.budget
    }

    pub(crate) fn set_budget(&mut self, budget: Budget) -> Result<()> {
        let guaranteed = self
            .entries
            .iter()
            .map(|(_, entry)| entry.firm_bytes())
            .sum();
        if guaranteed > budget.admissible_bytes() {
            return Err(budget.too_small("the queries that are running".into(), guaranteed));
        }
        self.budget = budget;
        self.divide();
        Ok(())
    }

    pub(crate) fn account(&self, pool: PoolId) -> &Arc<Account> {
        &self.entries[pool.0].account
    }

    pub(crate) fn held_bytes(&self, pool: PoolId) -> usize {
        let entry = &self.entries[pool.0];
        entry
            .allowance_bytes
            .saturating_sub(entry.account.unspent_bytes.load(SeqCst))
    }

    pub(crate) fn has_claims(&self, pool: PoolId) -> bool {
        let entry = &self.entries[pool.0];
        entry.guarantee_bytes > entry.account.share.minimum_bytes()
    }

    pub(crate) fn is_within_guarantee(&self, pool: PoolId) -> bool {
        self.held_bytes(pool) <= self.entries[pool.0].guarantee_bytes
    }

    /// Fails if `shares` would not fit even with no other pool open.
    pub(crate) fn check_feasible(&self, shares: &[Share]) -> Result<()> {
        let needed = minimum_bytes(shares);
        if needed <= self.budget.admissible_bytes() {
            return Ok(());
        }
        let mut names: Vec<&str> = shares.iter().map(Share::name).collect();
        names.sort_unstable();
        names.dedup();
        Err(self
            .budget
            .too_small(format!("this query ({})", names.join(", ")), needed))
    }

    /// What `shares` need, if only claims and holdings past a minimum could be in their way.
    pub(crate) fn imminent_bytes(&self, shares: &[Share]) -> usize {
        let open = minimum_bytes(self.entries.iter().map(|(_, entry)| &entry.account.share));
        let needed = minimum_bytes(shares);
        if open.saturating_add(needed) <= self.budget.admissible_bytes() {
            needed
        } else {
            0
        }
    }

    /// Opens a pool for each share, if all their minimums fit.
    pub(crate) fn open(
        &mut self,
        shares: &[Share],
        manager: &Arc<Manager>,
    ) -> Option<Vec<Arc<Account>>> {
        if !self.has_room(minimum_bytes(shares)) {
            return None;
        }
        let client = Client::new();
        let accounts = shares
            .iter()
            .map(|share| self.open_one(share, &client, manager))
            .collect();
        self.divide();
        Some(accounts)
    }

    fn open_one(&mut self, share: &Share, client: &Client, manager: &Arc<Manager>) -> Arc<Account> {
        let minimum = share.minimum_bytes();
        let account = Arc::new(Account {
            manager: Arc::clone(manager),
            id: PoolId(self.entries.vacant_key()),
            client: client.clone(),
            share: share.clone(),
            backoff: Backoff::default(),
            paged: false.into(),
            overdrafts: usize::from(share.is_on_credit).into(),
            unspent_bytes: minimum.into(),
            share_bytes: minimum.into(),
            cancelled: false.into(),
        });
        self.entries.insert(Entry {
            account: Arc::clone(&account),
            guarantee_bytes: minimum,
            allowance_bytes: minimum,
        });
        self.allowed_bytes += minimum;
        account
    }

    pub(crate) fn close(&mut self, pool: PoolId) {
        self.allowed_bytes -= self.entries.remove(pool.0).allowance_bytes;
        self.divide();
    }

    /// Pays for `bytes` more of holdings, raising the allowance if no other pool loses by it.
    pub(crate) fn spend(&mut self, pool: PoolId, bytes: usize) -> Result<()> {
        self.collect_debts();
        let account = Arc::clone(self.account(pool));
        while !account.try_spend(bytes) {
            self.sweep();
            let shortfall = bytes.saturating_sub(account.unspent_bytes.load(SeqCst));
            if shortfall > self.unpromised_bytes() && account.overdrafts.load(SeqCst) == 0 {
                return Err(Error::OutOfMemory {
                    pool: account.share.name().into(),
                    requested_bytes: bytes,
                    limit_bytes: self.budget.limit_bytes(),
                    needed_bytes: Budget::limit_for(self.allowed_bytes.saturating_add(shortfall)),
                });
            }
            self.allow(pool, shortfall);
        }
        Ok(())
    }

    /// Pays for `bytes` more of holdings, whoever loses by it.
    pub(crate) fn overspend(&mut self, pool: PoolId, bytes: usize) {
        let entry = &mut self.entries[pool.0];
        let shortfall = bytes - entry.account.withdraw(bytes);
        entry.allowance_bytes += shortfall;
        self.allowed_bytes += shortfall;
    }

    /// Raises the guarantee by up to `bytes`, leaving `spared_bytes` unpromised. Returns the raise.
    pub(crate) fn claim(&mut self, pool: PoolId, bytes: usize, spared_bytes: usize) -> usize {
        self.sweep();
        let unpromised = self.unpromised_bytes().saturating_sub(spared_bytes);
        let entry = &mut self.entries[pool.0];
        let reach = (entry.allowance_bytes + unpromised).min(entry.account.share_bytes());
        let raise = bytes.min(reach.saturating_sub(entry.guarantee_bytes));
        entry.guarantee_bytes += raise;
        let shortfall = entry.guarantee_bytes.saturating_sub(entry.allowance_bytes);
        self.allow(pool, shortfall);
        raise
    }

    pub(crate) fn unclaim(&mut self, pool: PoolId, bytes: usize) {
        self.entries[pool.0].guarantee_bytes -= bytes;
    }

    /// Whether a debt or a lowered limit has left more promised than there is.
    pub(crate) fn is_overdrawn(&self) -> bool {
        self.allowed_bytes > self.budget.admissible_bytes()
    }

    /// While overdrawn, what a pool lets go of past its guarantee is not its to spend again.
    pub(crate) fn collect_debts(&mut self) {
        if self.is_overdrawn() {
            self.sweep();
        }
    }

    fn has_room(&mut self, bytes: usize) -> bool {
        self.sweep();
        bytes <= self.unpromised_bytes()
    }

    fn unpromised_bytes(&self) -> usize {
        self.budget
            .admissible_bytes()
            .saturating_sub(self.allowed_bytes)
    }

    fn allow(&mut self, pool: PoolId, bytes: usize) {
        let entry = &mut self.entries[pool.0];
        entry.allowance_bytes += bytes;
        entry.account.refund(bytes);
        self.allowed_bytes += bytes;
    }

    fn sweep(&mut self) {
        for (_, entry) in &mut self.entries {
            if entry.allowance_bytes > entry.guarantee_bytes {
                let swept = entry
                    .account
                    .withdraw(entry.allowance_bytes - entry.guarantee_bytes);
                entry.allowance_bytes -= swept;
                self.allowed_bytes -= swept;
            }
        }
    }

    fn divide(&self) {
        let accounts = || self.entries.iter().map(|(_, entry)| &entry.account);
        let shares: Vec<&Share> = accounts().map(|account| &account.share).collect();
        for (account, bytes) in accounts().zip(divide(self.budget.admissible_bytes(), &shares)) {
            account.share_bytes.store(bytes, Relaxed);
        }
    }
}

fn minimum_bytes<'a>(shares: impl IntoIterator<Item = &'a Share>) -> usize {
    shares
        .into_iter()
        .fold(0, |sum, share| sum.saturating_add(share.minimum_bytes()))
}
