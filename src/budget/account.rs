//! The part of a pool's promises that is reached without the ledger's lock.

use std::sync::{
    Arc, OnceLock,
    atomic::{AtomicBool, AtomicUsize, Ordering::*},
};

use super::{query::Query, share::Share};
use crate::{
    error::{Error, Result},
    sync::Notify,
};

/// It has cache lines of its own, since every pin writes to it.
#[derive(Debug)]
#[repr(align(128))]
pub(crate) struct Account {
    /// The key of its entry in the ledger.
    pub(super) id: usize,
    pub(crate) query: Arc<Query>,
    pub(crate) share: Share,
    /// While this is above zero, the pool may pin past all that is unpromised, as a debt.
    pub(crate) overdrafts: AtomicUsize,
    /// Whether the pool serves a pager.
    pub(crate) paged: AtomicBool,
    /// Fires when the pool is cancelled.
    pub(crate) cancellation: Notify,
    cancelled: AtomicBool,
    cancel_reason: OnceLock<Error>,
    unspent_bytes: AtomicUsize,
    // The ledger changes these under its lock.
    pub(super) minimum_bytes: AtomicUsize,
    pub(super) guarantee_bytes: AtomicUsize,
    pub(super) share_bytes: AtomicUsize,
    /// Whether its allowance is above its guarantee.
    pub(super) is_borrowing: AtomicBool,
}

impl Account {
    pub(super) fn new(id: usize, query: &Arc<Query>, share: &Share) -> Self {
        let minimum = share.minimum_bytes();
        Self {
            id,
            query: Arc::clone(query),
            share: share.clone(),
            overdrafts: usize::from(share.is_on_credit()).into(),
            paged: false.into(),
            cancellation: Notify::default(),
            cancelled: false.into(),
            cancel_reason: OnceLock::new(),
            unspent_bytes: 0.into(),
            minimum_bytes: minimum.into(),
            guarantee_bytes: minimum.into(),
            share_bytes: minimum.into(),
            is_borrowing: false.into(),
        }
    }

    pub(crate) fn minimum_bytes(&self) -> usize {
        self.minimum_bytes.load(Relaxed)
    }

    /// The minimum and the claims.
    pub(crate) fn guarantee_bytes(&self) -> usize {
        self.guarantee_bytes.load(Relaxed)
    }

    #[inline]
    pub(crate) fn share_bytes(&self) -> usize {
        self.share_bytes.load(Relaxed)
    }

    pub(crate) fn is_paged(&self) -> bool {
        self.paged.load(SeqCst)
    }

    #[inline]
    pub(crate) fn is_cancelled(&self) -> bool {
        self.cancelled.load(Acquire)
    }

    #[inline]
    pub(crate) fn check_live(&self) -> Result<()> {
        let reason = self.is_cancelled().then(|| self.cancel_reason.get());
        reason.flatten().cloned().map_or(Ok(()), Err)
    }

    /// Makes later calls fail with `reason`, or with that of an earlier cancellation.
    pub(crate) fn cancel(&self, reason: Error) {
        self.cancel_reason.get_or_init(|| reason);
        self.cancelled.store(true, SeqCst);
    }

    /// Pays from the allowance as it stands.
    #[inline]
    pub(crate) fn try_spend(&self, bytes: usize) -> bool {
        self.unspent_bytes
            .fetch_update(SeqCst, SeqCst, |left| left.checked_sub(bytes))
            .is_ok()
    }

    pub(super) fn unspent_bytes(&self) -> usize {
        self.unspent_bytes.load(SeqCst)
    }

    #[inline]
    pub(super) fn deposit(&self, bytes: usize) {
        self.unspent_bytes.fetch_add(bytes, SeqCst);
    }

    /// Takes what is unspent, up to `bytes`.
    pub(super) fn withdraw(&self, bytes: usize) -> usize {
        let update = |left: usize| Some(left.saturating_sub(bytes));
        let (Ok(left) | Err(left)) = self.unspent_bytes.fetch_update(SeqCst, SeqCst, update);
        left.min(bytes)
    }
}
