//! What the pools of one admission share: a priority, a memory cap and a spill quota.

use std::sync::{
    Arc,
    atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst},
};

use spillring_io::Client;

use super::{share::Share, tenant::Tenant};
use crate::{error::Error, sync::Notify};

#[derive(Debug)]
pub(crate) struct Query {
    pub(crate) id: u64,
    pub(crate) tenant: Arc<Tenant>,
    /// A query is one client of the IO scheduler, weighted by its priority.
    pub(crate) client: Client,
    /// Fires when memory under the cap may have become free or evictable.
    pub(crate) cap_changes: Notify,
    pool_names: String,
    /// The sum of its pools' allowances. It changes only under the ledger's lock.
    pub(super) allowed_bytes: AtomicUsize,
    /// Its frames and reservations. They are counted only if it has a cap.
    charged_bytes: AtomicUsize,
    /// Its blocks on disk. They are counted only if it has a quota.
    spilled_bytes: AtomicU64,
}

impl Query {
    pub(super) fn new(id: u64, tenant: &Arc<Tenant>, shares: &[Share]) -> Self {
        Self {
            id,
            tenant: Arc::clone(tenant),
            client: Client::weighted(tenant.priority()),
            cap_changes: Notify::default(),
            pool_names: Share::list_names(shares),
            allowed_bytes: 0.into(),
            charged_bytes: 0.into(),
            spilled_bytes: 0.into(),
        }
    }

    /// How an error names the query.
    pub(crate) fn describe(&self) -> String {
        let (id, pools, tenant) = (self.id, &self.pool_names, self.tenant.name());
        format!("query {id} ({pools}) of tenant {tenant:?}")
    }

    #[inline]
    pub(crate) fn cap_bytes(&self) -> Option<usize> {
        self.tenant.memory_cap_bytes()
    }

    pub(crate) fn allowed_bytes(&self) -> usize {
        self.allowed_bytes.load(SeqCst)
    }

    pub(crate) fn charged_bytes(&self) -> usize {
        self.charged_bytes.load(SeqCst)
    }

    /// Counts `bytes` against the cap, if they fit.
    #[inline]
    pub(crate) fn try_charge(&self, bytes: usize) -> bool {
        self.cap_bytes()
            .is_none_or(|cap| self.charge_up_to(bytes, cap))
    }

    /// Counts `bytes` against the cap, if the total stays within `ceiling_bytes`.
    pub(crate) fn charge_up_to(&self, bytes: usize, ceiling_bytes: usize) -> bool {
        let add = |sum: usize| sum.checked_add(bytes).filter(|&sum| sum <= ceiling_bytes);
        self.cap_bytes().is_none() || self.charged_bytes.fetch_update(SeqCst, SeqCst, add).is_ok()
    }

    #[inline]
    pub(crate) fn uncharge(&self, bytes: usize) {
        if self.cap_bytes().is_some() {
            self.charged_bytes.fetch_sub(bytes, SeqCst);
        }
    }

    /// Counts `bytes` against the quota, if they fit.
    pub(crate) fn try_charge_disk(&self, bytes: u64) -> bool {
        self.tenant.spill_quota_bytes().is_none_or(|quota| {
            let add = |sum: u64| Some(sum + bytes).filter(|&sum| sum <= quota);
            self.spilled_bytes.fetch_update(SeqCst, SeqCst, add).is_ok()
        })
    }

    pub(crate) fn uncharge_disk(&self, bytes: u64) {
        if self.tenant.spill_quota_bytes().is_some() {
            self.spilled_bytes.fetch_sub(bytes, SeqCst);
        }
    }

    pub(crate) fn has_quota_for(&self, bytes: u64) -> bool {
        let quota = self.tenant.spill_quota_bytes();
        quota.is_none_or(|quota| self.spilled_bytes.load(SeqCst) + bytes <= quota)
    }

    pub(crate) fn quota_error(&self) -> Error {
        Error::QuotaExceeded {
            query: self.describe(),
            quota_bytes: self.tenant.spill_quota_bytes().unwrap_or(u64::MAX),
        }
    }
}

/// Bytes that are counted against a query's cap while a caller waits for the memory itself.
///
/// Dropping it gives them back, which runs wakers, so no lock may be held.
pub(crate) struct CapCharge(Option<(Arc<Query>, usize)>);

impl CapCharge {
    /// Takes responsibility for `bytes` that have just been charged.
    pub(crate) fn adopt(query: &Arc<Query>, bytes: usize) -> Self {
        Self(query.cap_bytes().map(|_| (Arc::clone(query), bytes)))
    }

    pub(crate) fn none() -> Self {
        Self(None)
    }

    /// Leaves the bytes charged, now that the pool has the memory.
    pub(crate) fn keep(&mut self) {
        self.0 = None;
    }
}

impl Drop for CapCharge {
    fn drop(&mut self) {
        if let Some((query, bytes)) = &self.0 {
            query.uncharge(*bytes);
            query.cap_changes.notify_all();
        }
    }
}
