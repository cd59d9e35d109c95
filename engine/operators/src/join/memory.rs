//! Divides one pool among the joins of a query by need.
//!
//! A join asks for memory once it knows the size of a table or a buffer, and may have up to two
//! thirds of what the other joins leave of the pool's share. A small table therefore takes only
//! its size, and a join that starts late always finds some memory.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use spillring::{Claim, Pool, Reservation};

use crate::Result;

/// A table or a buffer of this size is covered by the pool's minimum.
pub(super) const FLOOR_BYTES: usize = 64 << 10;
/// What one thread of a join needs: a table, a buffer, and the page that it reads or writes.
pub(super) const THREAD_BYTES: usize = 3 * FLOOR_BYTES;
/// A table's rows lie in one page, and are numbered in 32 bits.
const LARGEST_TABLE_BYTES: usize = 768 << 20;

/// A pool that any number of joins share. Clones share it too.
///
/// Its minimum should be the sum of those of the joins' [shares](super::Join::share).
#[derive(Clone, Debug)]
pub struct JoinPool {
    pool: Pool,
    granted_bytes: Arc<AtomicUsize>,
}

impl JoinPool {
    /// Lets joins run in `pool`.
    pub fn new(pool: &Pool) -> Self {
        Self {
            pool: pool.clone(),
            granted_bytes: Arc::default(),
        }
    }
}

/// One join's view of a [`JoinPool`].
#[derive(Clone, Debug)]
pub(super) struct Memory {
    shared: JoinPool,
    own_bytes: Arc<AtomicUsize>,
    threads: usize,
}

impl Memory {
    pub fn new(shared: &JoinPool, threads: usize) -> Self {
        Self {
            shared: shared.clone(),
            own_bytes: Arc::default(),
            threads,
        }
    }

    pub fn pool(&self) -> &Pool {
        &self.shared.pool
    }

    pub fn check_cancelled(&self) -> Result<()> {
        match self.pool().is_cancelled() {
            true => Err(spillring::Error::Cancelled.into()),
            false => Ok(()),
        }
    }

    /// The most that this join should hold in all.
    pub fn limit_bytes(&self) -> usize {
        let (pool, granted) = (self.pool(), self.shared.granted_bytes.load(Relaxed));
        let others = granted.saturating_sub(self.own_bytes.load(Relaxed));
        let free = pool
            .share_bytes()
            .saturating_sub(pool.minimum_bytes() + others);
        (FLOOR_BYTES + free / 3 * 2).min(LARGEST_TABLE_BYTES)
    }

    /// The most that one of its threads should hold while all of them work apart.
    pub fn thread_limit_bytes(&self) -> usize {
        (self.limit_bytes() / self.threads).max(FLOOR_BYTES)
    }

    /// Whether the pool's share has shrunk below what its joins hold.
    pub fn is_overdrawn(&self) -> bool {
        let granted = self.shared.granted_bytes.load(Relaxed);
        granted > self.pool().share_bytes() && self.own_bytes.load(Relaxed) > granted / 8
    }

    pub fn batch_bytes(&self) -> usize {
        (self.pool().share_bytes() / 16 / self.threads).clamp(128 << 10, 1 << 20)
    }

    pub fn read_ahead_bytes(&self) -> usize {
        (self.limit_bytes() / 8 / self.threads).min(4 << 20)
    }

    /// Up to `bytes`, and at least [`FLOOR_BYTES`]. It never waits.
    pub fn grant(&self, bytes: usize) -> Grant {
        let claim = self.pool().claim(bytes.saturating_sub(FLOOR_BYTES));
        self.shared.granted_bytes.fetch_add(claim.bytes(), Relaxed);
        self.own_bytes.fetch_add(claim.bytes(), Relaxed);
        Grant {
            heap: self.pool().empty_reservation(),
            claim,
            memory: self.clone(),
        }
    }

    /// All of `bytes`, if that is within `limit_bytes` and the pool can spare it.
    pub fn try_grant(&self, bytes: usize, limit_bytes: usize) -> Option<Grant> {
        let grant = (bytes <= limit_bytes).then(|| self.grant(bytes));
        grant.filter(|grant| grant.bytes() >= bytes)
    }
}

/// The right to pin or reserve some memory.
#[derive(Debug)]
pub(super) struct Grant {
    heap: Reservation,
    claim: Claim,
    memory: Memory,
}

impl Grant {
    pub fn bytes(&self) -> usize {
        FLOOR_BYTES + self.claim.bytes()
    }

    /// Accounts for a part of the grant that is spent on the heap.
    pub fn reserve(&mut self, bytes: usize) -> Result<()> {
        match self.heap.resize_blocking(bytes) {
            Err(spillring::Error::OutOfMemory { .. }) => self.heap.force_resize(bytes),
            outcome => outcome?,
        }
        Ok(())
    }
}

impl Drop for Grant {
    fn drop(&mut self) {
        let (memory, bytes) = (&self.memory, self.claim.bytes());
        memory.shared.granted_bytes.fetch_sub(bytes, Relaxed);
        memory.own_bytes.fetch_sub(bytes, Relaxed);
    }
}
