//! Memory that eviction cannot take back: reservations of heap memory, and claims.

use super::Pool;
use crate::{
    Result,
    buffer::{Want, block_on},
};

/// A part of the budget that stands for memory on the heap. Dropping it gives the part back.
///
/// Shrinking never waits and never fails. A resize that fails changes nothing.
#[derive(Debug)]
#[must_use = "a reservation ends when it is dropped"]
pub struct Reservation {
    pool: Pool,
    bytes: usize,
}

impl Reservation {
    pub(super) fn empty(pool: Pool) -> Self {
        Self { pool, bytes: 0 }
    }

    /// The size of the reservation.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Changes the size, waiting for blocks to be evicted if their memory is needed.
    ///
    /// # Errors
    ///
    /// As for [`Pool::allocate`].
    pub async fn resize(&mut self, bytes: usize) -> Result<()> {
        self.resize_by(bytes, Want::Heap).await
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
    /// [`Error::WouldWait`](crate::Error::WouldWait), and those of [`resize`](Self::resize).
    pub fn try_resize(&mut self, bytes: usize) -> Result<()> {
        block_on(self.resize_by(bytes, Want::HeapAtOnce))
    }

    /// Changes the size at once, past the limit if need be: a debt that eviction then repays.
    ///
    /// It is for memory that is already allocated and can no longer be refused.
    pub fn force_resize(&mut self, bytes: usize) {
        let account = self.pool.account();
        let old_bytes = std::mem::replace(&mut self.bytes, bytes);
        if bytes > old_bytes {
            account
                .manager
                .update(|state| state.force_reserve(account.id, bytes - old_bytes));
        } else if bytes < old_bytes {
            account
                .manager
                .update(|state| state.unreserve(account.id, old_bytes - bytes));
        }
    }

    async fn resize_by(&mut self, bytes: usize, want: fn(usize) -> Want) -> Result<()> {
        if bytes > self.bytes {
            let account = self.pool.account();
            account
                .manager
                .ask(Some(account.id), want(bytes - self.bytes))
                .await?;
            self.bytes = bytes;
        } else {
            self.force_resize(bytes);
        }
        Ok(())
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.force_resize(0);
    }
}

/// A temporary raise of a pool's guaranteed minimum. See [`Pool::claim`].
///
/// It takes no memory by itself: blocks stay until pins and reservations need their room.
#[derive(Debug)]
#[must_use = "a claim ends when it is dropped"]
pub struct Claim {
    pool: Pool,
    bytes: usize,
}

impl Claim {
    pub(super) fn take(pool: Pool, wanted_bytes: usize) -> Self {
        let account = pool.account();
        let bytes = account
            .manager
            .update(|state| state.claim(account.id, wanted_bytes));
        Self { pool, bytes }
    }

    /// By how much the minimum is raised.
    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let account = self.pool.account();
        account
            .manager
            .update(|state| state.unclaim(account.id, self.bytes));
    }
}
