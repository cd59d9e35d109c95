//! An operator's access to the budget.

use std::{fmt, sync::Arc};

use super::{Account, Claim, Reservation};
use crate::{
    PoolStats, Result, WriteGuard,
    buffer::{Want, block_on},
};

/// An admitted operator's part of the budget, from which it takes blocks and reservations.
///
/// Pins and reservations always succeed while they add up to no more than the pool's minimum and
/// its [claims](Self::claim). Past that they succeed unless they would take memory promised to
/// another pool. They wait for the disk, never for another operator.
///
/// Clones share the pool. It closes once every clone, block, reservation and claim is dropped.
#[derive(Clone)]
pub struct Pool(Arc<Owner>);

struct Owner(Arc<Account>);

impl Drop for Owner {
    fn drop(&mut self) {
        self.0.manager.update(|state| state.abandon_pool(self.0.id));
    }
}

impl Pool {
    pub(crate) fn new(account: Arc<Account>) -> Self {
        Self(Arc::new(Owner(account)))
    }

    pub(crate) fn account(&self) -> &Arc<Account> {
        &self.0.0
    }

    /// The name of the share that the pool was admitted with.
    pub fn name(&self) -> &str {
        self.account().share.name()
    }

    /// The memory that the pool was promised at admission.
    pub fn minimum_bytes(&self) -> usize {
        self.account().share.minimum_bytes()
    }

    /// The pool's fair part of the budget now. Size buffers and fan-ins from it.
    ///
    /// The pool's blocks may take more while other pools leave theirs unused.
    pub fn share_bytes(&self) -> usize {
        self.account().share_bytes()
    }

    /// Waits until the share is other than `seen_bytes`, and returns it.
    ///
    /// # Errors
    ///
    /// If the pool is cancelled.
    pub async fn share_changed(&self, seen_bytes: usize) -> Result<usize> {
        let account = self.account();
        let grant = account
            .manager
            .ask(Some(account.id), Want::NewShare(seen_bytes))
            .await?;
        Ok(grant.into_bytes())
    }

    /// Makes a block of `len` bytes, aligned to 4 KiB and pinned for writing.
    ///
    /// Its bytes are whatever an earlier block of this runtime left there.
    ///
    /// # Errors
    ///
    /// If the pool may not pin so much, memory cannot be freed because no tier takes writes, or
    /// the pool is cancelled.
    pub async fn allocate(&self, len: usize) -> Result<WriteGuard> {
        let account = self.account();
        let grant = account
            .manager
            .ask(Some(account.id), Want::Block(len))
            .await?;
        Ok(WriteGuard::of_new_block(grant.into_block()))
    }

    /// [`allocate`](Self::allocate), blocking the thread.
    pub fn allocate_blocking(&self, len: usize) -> Result<WriteGuard> {
        block_on(self.allocate(len))
    }

    /// Sets aside `bytes` of the budget for memory that the caller allocates on the heap.
    ///
    /// # Errors
    ///
    /// As for [`allocate`](Self::allocate).
    pub async fn reserve(&self, bytes: usize) -> Result<Reservation> {
        let mut reservation = self.empty_reservation();
        reservation.resize(bytes).await?;
        Ok(reservation)
    }

    /// [`reserve`](Self::reserve), blocking the thread.
    pub fn reserve_blocking(&self, bytes: usize) -> Result<Reservation> {
        block_on(self.reserve(bytes))
    }

    /// [`reserve`](Self::reserve), on the terms of [`Reservation::try_resize`].
    pub fn try_reserve(&self, bytes: usize) -> Result<Reservation> {
        let mut reservation = self.empty_reservation();
        reservation.try_resize(bytes)?;
        Ok(reservation)
    }

    /// A reservation of no bytes, to be resized.
    pub fn empty_reservation(&self) -> Reservation {
        Reservation::empty(self.clone())
    }

    /// Raises the pool's guaranteed minimum by up to `bytes`, for a burst of work.
    ///
    /// It never waits. It gives less, or nothing, if the guarantee would pass the pool's share or
    /// the memory is promised elsewhere. Admissions wait for claims, so do not hold one for long.
    pub fn claim(&self, bytes: usize) -> Claim {
        Claim::take(self.clone(), bytes)
    }

    /// Fails the pool's waits, and its later pins, allocations and reservations, with
    /// [`Error::Cancelled`](crate::Error::Cancelled). Guards that exist stay valid.
    pub fn cancel(&self) {
        let account = self.account();
        account
            .manager
            .update(|state| state.cancel_pool(account.id));
    }

    /// The pool's counters as they are now.
    pub fn stats(&self) -> PoolStats {
        let account = self.account();
        let manager = &account.manager;
        manager.inspect(|state| state.pool_stats(account.id))
    }

    /// Whether [`cancel`](Self::cancel) was called.
    pub fn is_cancelled(&self) -> bool {
        self.account().check_live().is_err()
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool")
            .field("name", &self.name())
            .field("minimum_bytes", &self.minimum_bytes())
            .field("share_bytes", &self.share_bytes())
            .finish()
    }
}
