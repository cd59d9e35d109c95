//! Memory that eviction cannot take back: reservations of heap memory, and claims.

use std::{fmt, sync::Arc};

use super::acquire::{WaitPolicy, report_refusal, reserve};
use crate::{
    budget::ClaimKind,
    buffer::Shard,
    error::{Error, Result},
    evict::rebalance,
    sync::block_on,
};

/// Keeps a pool open. Once the last is dropped, the pool closes with its last block.
pub(super) struct OpenPool(pub(super) Arc<Shard>);

impl OpenPool {
    /// `None` in a forked child.
    #[inline]
    pub(super) fn shard(&self) -> Option<&Arc<Shard>> {
        Some(&self.0).filter(|shard| !shard.manager.is_inherited())
    }
}

impl Drop for OpenPool {
    fn drop(&mut self) {
        if let Some(shard) = self.shard() {
            shard.maintain(|state| state.abandon_pool());
        }
    }
}

impl fmt::Debug for OpenPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.account.share.name().fmt(f)
    }
}

/// A part of the budget that stands for memory on the heap. Dropping it gives the part back.
///
/// Shrinking never waits and never fails. A resize that fails changes nothing.
#[derive(Debug)]
#[must_use = "a reservation ends when it is dropped"]
pub struct Reservation {
    pool: Arc<OpenPool>,
    bytes: usize,
    /// For one above the minimum, the raise of the pool's guarantee that pays for it.
    claim: Option<Claim>,
}

impl Reservation {
    pub(super) fn empty(pool: &Arc<OpenPool>) -> Self {
        Self {
            pool: Arc::clone(pool),
            bytes: 0,
            claim: None,
        }
    }

    pub(super) fn above_minimum(pool: &Arc<OpenPool>) -> Self {
        let mut reservation = Self::empty(pool);
        reservation.claim = Some(Claim::empty(pool, ClaimKind::Soft));
        reservation
    }

    /// The size of the reservation.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Changes the size, waiting for blocks to be evicted if their memory is needed.
    ///
    /// # Errors
    ///
    /// As for [`Pool::allocate`](crate::Pool::allocate).
    pub async fn resize(&mut self, bytes: usize) -> Result<()> {
        self.resize_by(bytes, WaitPolicy::Wait).await
    }

    /// [`resize`](Self::resize), blocking the thread.
    pub fn resize_blocking(&mut self, bytes: usize) -> Result<()> {
        block_on(self.resize(bytes))
    }

    /// Changes the size if the memory is free, or is held by blocks that are already on disk.
    ///
    /// Within the pool's minimum and claims, where growth is promised, it blocks for eviction
    /// rather than fail.
    ///
    /// # Errors
    ///
    /// [`Error::WouldWait`], and those of [`resize`](Self::resize).
    pub fn try_resize(&mut self, bytes: usize) -> Result<()> {
        block_on(self.resize_by(bytes, WaitPolicy::WithinGuarantee))
    }

    /// Changes the size at once, past the limit if need be: a debt that eviction then repays.
    ///
    /// It is for memory that is already allocated and can no longer be refused.
    pub fn force_resize(&mut self, bytes: usize) {
        let old_bytes = std::mem::replace(&mut self.bytes, bytes);
        let Some(shard) = self.pool.shard() else {
            return;
        };
        let manager = &shard.manager;
        if bytes > old_bytes {
            if let Some(claim) = &mut self.claim {
                // Even a debt leaves the minimum whole.
                manager.ledger.overclaim(&shard.account, bytes - old_bytes);
                claim.bytes += bytes - old_bytes;
            }
            manager.ledger.overspend(&shard.account, bytes - old_bytes);
            shard.update(|state| state.force_reserve(bytes - old_bytes));
            if manager.central.debt_bytes() > 0 {
                rebalance(manager);
            }
        } else if bytes < old_bytes {
            shard.update(|state| state.unreserve(old_bytes - bytes));
            manager.ledger.refund(&shard.account, old_bytes - bytes);
            if let Some(claim) = &mut self.claim {
                claim.shrink_to(bytes);
            }
        }
    }

    async fn resize_by(&mut self, bytes: usize, wait_policy: WaitPolicy) -> Result<()> {
        if bytes <= self.bytes {
            self.force_resize(bytes);
            return Ok(());
        }
        let (shard, growth) = (self.pool.shard().ok_or(Error::Forked)?, bytes - self.bytes);
        if let Some(claim) = &mut self.claim {
            shard.account.check_live()?;
            // A claim of its own, so that a failure or a dropped future gives it back.
            let mut raise = Claim::empty(&self.pool, ClaimKind::Soft);
            raise.grow(growth, growth).map_err(|available_bytes| {
                let error = Error::OverShare {
                    pool: shard.account.share.name().into(),
                    requested_bytes: growth,
                    available_bytes,
                };
                report_refusal(shard, &error);
                error
            })?;
            reserve(shard, growth, WaitPolicy::Wait).await?;
            claim.bytes += std::mem::take(&mut raise.bytes);
        } else {
            reserve(shard, growth, wait_policy).await?;
        }
        self.bytes = bytes;
        Ok(())
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.force_resize(0);
    }
}

/// A temporary raise of a pool's guaranteed minimum. See [`Pool::claim`](crate::Pool::claim).
///
/// It takes no memory by itself: blocks stay until pins and reservations need their room.
#[derive(Debug)]
#[must_use = "a claim ends when it is dropped"]
pub struct Claim {
    pool: Arc<OpenPool>,
    bytes: usize,
    kind: ClaimKind,
}

impl Claim {
    fn empty(pool: &Arc<OpenPool>, kind: ClaimKind) -> Self {
        let pool = Arc::clone(pool);
        Self {
            pool,
            bytes: 0,
            kind,
        }
    }

    pub(super) fn take(pool: &Arc<OpenPool>, wanted_bytes: usize) -> Self {
        // A pager gives its claims back by itself when its share shrinks.
        let kind = if pool.0.account.is_paged() {
            ClaimKind::Soft
        } else {
            ClaimKind::Firm
        };
        let mut claim = Self::empty(pool, kind);
        let _ = claim.grow(0, wanted_bytes);
        claim
    }

    /// Grows by up to `bytes`. If that cannot be `least_bytes` or more, returns what it could be.
    fn grow(&mut self, least_bytes: usize, bytes: usize) -> Result<(), usize> {
        let shard = self.pool.shard().ok_or(0_usize)?;
        self.bytes += shard
            .manager
            .ledger
            .claim(&shard.account, least_bytes, bytes, self.kind)?;
        Ok(())
    }

    fn shrink_to(&mut self, bytes: usize) {
        let excess = self.bytes.saturating_sub(bytes);
        self.bytes -= excess;
        if let Some(shard) = self.pool.shard() {
            shard
                .manager
                .ledger
                .unclaim(&shard.account, excess, self.kind);
        }
    }

    /// By how much the minimum is raised.
    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.shrink_to(0);
    }
}
