//! Who is promised what: the bookkeeping that lets an admitted query always finish.
//!
//! A pool *holds* what eviction cannot take from it: its pins and reservations. It pays for them
//! from its *allowance*, which is never less than its *guarantee* (minimum plus claims).
//!
//! 1. Allowances add up to no more than the admissible bytes, and a query's to no more than its cap,
//!    unless a host forces a debt.
//! 2. The unspent part of an allowance is an atomic in the pool's [`Account`], so a pin takes no
//!    lock. A pool *borrows* allowance above its guarantee and keeps it until another pool needs it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, atomic::Ordering::*},
};

use slab::Slab;

use super::{
    account::Account,
    limit::Budget,
    query::Query,
    share::{Share, divide},
    tenant::Tenant,
};
use crate::error::{Error, Result};

/// The two ways to raise a guarantee, each as far as the pool's share.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ClaimKind {
    /// It is brief, and the limit cannot go below it.
    Firm,
    /// It lasts, and does not hold the limit up: its holder gives it back when the share shrinks.
    Soft,
}

/// What a pool pays for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Holding {
    Pin,
    Reservation,
}

/// An overdraft always covers a request of this size, whatever the limit or the cap.
const SMALL_OVERDRAFT_BYTES: usize = 1 << 20;

struct Entry {
    account: Arc<Account>,
    allowance_bytes: usize,
    firm_claim_bytes: usize,
}

pub(super) struct Books {
    /// What new promises are made from. The limit in force is higher while older ones need that.
    target: Budget,
    entries: Slab<Entry>,
    /// The entries whose allowances are above their guarantees.
    borrowers: BTreeSet<usize>,
    allowed_bytes: usize,
    minimum_bytes: usize,
    firm_claim_bytes: usize,
    last_query_id: u64,
    /// The open pools of each query that has any.
    pools_by_query: BTreeMap<u64, Vec<Arc<Account>>>,
    /// Whether a share has changed since this was last cleared.
    pub(super) has_new_shares: bool,
}

impl Books {
    pub(super) fn new(target: Budget) -> Self {
        Self {
            target,
            entries: Slab::new(),
            borrowers: BTreeSet::new(),
            allowed_bytes: 0,
            minimum_bytes: 0,
            firm_claim_bytes: 0,
            last_query_id: 0,
            pools_by_query: BTreeMap::new(),
            has_new_shares: false,
        }
    }

    pub(super) fn target(&self) -> Budget {
        self.target
    }

    pub(super) fn set_target(&mut self, target: Budget) {
        self.target = target;
        self.divide();
    }

    pub(super) fn pools(&self) -> usize {
        self.entries.len()
    }

    pub(super) fn queries(&self) -> usize {
        self.pools_by_query.len()
    }

    pub(super) fn allowed_bytes(&self) -> usize {
        self.allowed_bytes
    }

    /// The minimums and the firm claims.
    pub(super) fn firm_bytes(&self) -> usize {
        self.minimum_bytes + self.firm_claim_bytes
    }

    pub(super) fn is_within_guarantee(&self, account: &Account) -> bool {
        let allowance = self.entries[account.id].allowance_bytes;
        allowance.saturating_sub(account.unspent_bytes()) <= account.guarantee_bytes()
    }

    /// Fails if `shares` would not fit even with no other pool open.
    pub(super) fn check_feasible(&self, tenant: &Tenant, shares: &[Share]) -> Result<()> {
        let needed_bytes = Share::total_minimum(shares);
        let what = || format!("this query ({})", Share::list_names(shares));
        if let Some(cap_bytes) = tenant.memory_cap_bytes().filter(|&cap| needed_bytes > cap) {
            return Err(Error::CapExceeded {
                query: format!("{} of tenant {:?}", what(), tenant.name()),
                cap_bytes,
                needed_bytes,
            });
        }
        if needed_bytes > self.target.admissible_bytes() {
            return Err(self.target.too_small(what(), needed_bytes));
        }
        Ok(())
    }

    /// Whether minimums of `bytes` fit beside those of the open pools. If so, only claims and
    /// borrowed allowances can be in their way.
    pub(super) fn fits_beside_minimums(&self, bytes: usize) -> bool {
        bytes == 0 || self.minimum_bytes.saturating_add(bytes) <= self.target.admissible_bytes()
    }

    /// Opens a pool for each share, if all their minimums fit.
    pub(super) fn open(
        &mut self,
        tenant: &Arc<Tenant>,
        shares: &[Share],
    ) -> Option<Vec<Arc<Account>>> {
        let needed = Share::total_minimum(shares);
        if !self.fits_beside_minimums(needed) {
            return None;
        }
        if needed > self.unpromised_bytes() {
            self.sweep();
        }
        if needed > self.unpromised_bytes() {
            return None;
        }
        self.last_query_id += 1;
        let query = Arc::new(Query::new(self.last_query_id, tenant, shares));
        let accounts = shares.iter().map(|share| self.open_one(&query, share));
        let accounts = accounts.collect();
        self.divide();
        Some(accounts)
    }

    fn open_one(&mut self, query: &Arc<Query>, share: &Share) -> Arc<Account> {
        let account = Arc::new(Account::new(self.entries.vacant_key(), query, share));
        self.entries.insert(Entry {
            account: Arc::clone(&account),
            allowance_bytes: 0,
            firm_claim_bytes: 0,
        });
        let pools = self.pools_by_query.entry(query.id).or_default();
        pools.push(Arc::clone(&account));
        self.minimum_bytes += share.minimum_bytes();
        self.allow(&account, share.minimum_bytes());
        account
    }

    pub(super) fn close(&mut self, account: &Account) {
        self.set_allowance(account, 0);
        self.firm_claim_bytes -= self.entries.remove(account.id).firm_claim_bytes;
        self.minimum_bytes -= account.minimum_bytes();
        let mut pools = self
            .pools_by_query
            .remove(&account.query.id)
            .unwrap_or_default();
        pools.retain(|pool| pool.id != account.id);
        if !pools.is_empty() {
            self.pools_by_query.insert(account.query.id, pools);
        }
        self.divide();
    }

    /// Takes back the pool's minimum, and lets it pin on credit instead.
    pub(super) fn release_minimum(&mut self, account: &Account) {
        let bytes = account.minimum_bytes.swap(0, Relaxed);
        account.overdrafts.fetch_add(1, SeqCst);
        self.minimum_bytes -= bytes;
        self.lower_guarantee(account, bytes);
        self.divide();
    }

    /// Pays for `bytes` more of holdings, borrowing if no other pool loses by it.
    pub(super) fn spend(
        &mut self,
        account: &Account,
        bytes: usize,
        holding: Holding,
    ) -> Result<()> {
        let shortfall = || bytes.saturating_sub(account.unspent_bytes());
        while !account.try_spend(bytes) {
            if shortfall() > self.reach_bytes(account, 0) {
                self.sweep();
            }
            let shortfall = shortfall();
            if shortfall > self.reach_bytes(account, 0)
                && !self.may_overdraw(account, bytes, holding)
            {
                return Err(self.refusal(account, bytes, shortfall));
            }
            self.allow(account, shortfall);
        }
        Ok(())
    }

    /// An overdraft is for brief pins, except in a cache or a pager, and never for what could not
    /// fit even alone.
    fn may_overdraw(&self, account: &Account, bytes: usize, holding: Holding) -> bool {
        let cap = account.query.cap_bytes().unwrap_or(usize::MAX);
        account.overdrafts.load(SeqCst) > 0
            && (holding == Holding::Pin || account.share.is_on_credit() || account.is_paged())
            && (bytes
                <= cap
                    .min(self.target.admissible_bytes())
                    .max(SMALL_OVERDRAFT_BYTES)
                || account.is_paged())
    }

    fn refusal(&self, account: &Account, requested_bytes: usize, shortfall: usize) -> Error {
        let query = &account.query;
        let needed_bytes = query.allowed_bytes().saturating_add(shortfall);
        match query.cap_bytes().filter(|&cap| needed_bytes > cap) {
            Some(cap_bytes) => Error::CapExceeded {
                query: query.describe(),
                cap_bytes,
                needed_bytes,
            },
            None => Error::OutOfMemory {
                pool: account.share.name().into(),
                requested_bytes,
                limit_bytes: self.target.limit_bytes(),
                needed_bytes: Budget::limit_for(self.allowed_bytes.saturating_add(shortfall)),
            },
        }
    }

    /// Pays for `bytes` more of holdings, whoever loses by it.
    pub(super) fn overspend(&mut self, account: &Account, bytes: usize) {
        let shortfall = bytes - account.withdraw(bytes);
        self.set_allowance(
            account,
            self.entries[account.id].allowance_bytes + shortfall,
        );
    }

    /// The most that the guarantee could be raised by, up to `bytes`, if `spared_bytes` must stay
    /// unpromised.
    pub(super) fn claimable_bytes(
        &mut self,
        account: &Account,
        bytes: usize,
        spared_bytes: usize,
    ) -> usize {
        let guarantee = account.guarantee_bytes();
        let wanted = bytes.min(account.share_bytes().saturating_sub(guarantee));
        let claimable = |books: &Self| {
            let borrowed = books.entries[account.id].allowance_bytes - guarantee;
            wanted.min(borrowed + books.reach_bytes(account, spared_bytes))
        };
        if claimable(self) < wanted || spared_bytes > 0 {
            self.sweep();
        }
        claimable(self)
    }

    /// Raises the guarantee by `bytes`. What is not claimable of them is a debt.
    pub(super) fn claim(&mut self, account: &Account, bytes: usize, kind: ClaimKind) {
        let entry = &mut self.entries[account.id];
        if kind == ClaimKind::Firm {
            entry.firm_claim_bytes += bytes;
            self.firm_claim_bytes += bytes;
        }
        let guarantee = account.guarantee_bytes.fetch_add(bytes, Relaxed) + bytes;
        let shortfall = guarantee.saturating_sub(entry.allowance_bytes);
        self.allow(account, shortfall);
    }

    pub(super) fn unclaim(&mut self, account: &Account, bytes: usize, kind: ClaimKind) {
        if kind == ClaimKind::Firm {
            self.entries[account.id].firm_claim_bytes -= bytes;
            self.firm_claim_bytes -= bytes;
        }
        self.lower_guarantee(account, bytes);
    }

    fn lower_guarantee(&mut self, account: &Account, bytes: usize) {
        account.guarantee_bytes.fetch_sub(bytes, Relaxed);
        // What was guaranteed is now borrowed.
        self.allow(account, 0);
    }

    /// Whether a debt or a lowered limit has left more promised than there is.
    pub(super) fn is_overdrawn(&self) -> bool {
        self.allowed_bytes > self.target.admissible_bytes()
    }

    /// Takes back the borrowed allowances that are not spent.
    pub(super) fn sweep(&mut self) {
        for id in Vec::from_iter(self.borrowers.iter().copied()) {
            let entry = &self.entries[id];
            let (account, allowance) = (Arc::clone(&entry.account), entry.allowance_bytes);
            let swept = account.withdraw(allowance - account.guarantee_bytes());
            if swept > 0 {
                self.set_allowance(&account, allowance - swept);
            }
        }
    }

    fn unpromised_bytes(&self) -> usize {
        let admissible = self.target.admissible_bytes();
        admissible.saturating_sub(self.allowed_bytes)
    }

    /// By how much the pool's allowance may grow, if `spared_bytes` must stay unpromised.
    fn reach_bytes(&self, account: &Account, spared_bytes: usize) -> usize {
        let cap = account.query.cap_bytes().unwrap_or(usize::MAX);
        let under_cap = cap.saturating_sub(account.query.allowed_bytes());
        under_cap.min(self.unpromised_bytes().saturating_sub(spared_bytes))
    }

    fn allow(&mut self, account: &Account, bytes: usize) {
        self.set_allowance(account, self.entries[account.id].allowance_bytes + bytes);
        account.deposit(bytes);
    }

    fn set_allowance(&mut self, account: &Account, bytes: usize) {
        let old_bytes = std::mem::replace(&mut self.entries[account.id].allowance_bytes, bytes);
        self.allowed_bytes = self.allowed_bytes - old_bytes + bytes;
        let of_query = account.query.allowed_bytes() - old_bytes + bytes;
        account.query.allowed_bytes.store(of_query, SeqCst);
        let is_borrowing = bytes > account.guarantee_bytes();
        account.is_borrowing.store(is_borrowing, SeqCst);
        if is_borrowing {
            self.borrowers.insert(account.id);
        } else {
            self.borrowers.remove(&account.id);
        }
    }

    /// Divides each cap among its query's pools, and then the budget among all pools.
    fn divide(&mut self) {
        let mut requests = Vec::with_capacity(self.entries.len());
        for pools in self.pools_by_query.values() {
            let (query, first) = (&pools[0].query, requests.len());
            let request = |pool: &Arc<Account>| {
                pool.share
                    .request(pool.minimum_bytes(), query.tenant.priority())
            };
            requests.extend(pools.iter().map(request));
            if let Some(cap) = query.cap_bytes() {
                let parts = divide(cap, &requests[first..]);
                for (request, part) in requests[first..].iter_mut().zip(parts) {
                    request.maximum_bytes = part;
                }
            }
        }
        let shares = divide(self.target.admissible_bytes(), &requests);
        for (account, bytes) in self.pools_by_query.values().flatten().zip(shares) {
            self.has_new_shares |= account.share_bytes.swap(bytes, Relaxed) != bytes;
        }
    }
}
