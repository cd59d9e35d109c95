//! An operator's access to the budget.

use std::{any::Any, fmt, sync::Arc};

use super::{
    acquire::allocate,
    block::WriteGuard,
    reservation::{Claim, OpenPool, Reservation},
};
use crate::{
    budget::Account,
    buffer::Shard,
    error::{Error, Result},
    pages::padded,
    stats::PoolStats,
    sync::block_on,
};

/// State that a layer above the handles keeps for each runtime, and reaches through any pool.
type Extension = Arc<dyn Any + Send + Sync>;

/// An admitted operator's part of the budget, from which it takes blocks and reservations.
///
/// Pins and reservations always succeed while they add up to no more than the pool's minimum and
/// its [claims](Self::claim). Past that they succeed unless they would take memory promised to
/// another pool. They wait for the disk, never for another operator.
///
/// Clones share the pool. It closes once every clone, block, reservation and claim is dropped.
#[derive(Clone)]
pub struct Pool {
    open: Arc<OpenPool>,
    extension: Extension,
}

impl Pool {
    pub(crate) fn new(shard: Arc<Shard>, extension: Extension) -> Self {
        let open = Arc::new(OpenPool(shard));
        Self { open, extension }
    }

    pub(crate) fn account(&self) -> &Account {
        &self.open.0.account
    }

    /// Fails in a forked child, where the shard's locks must not be taken.
    pub(super) fn shard(&self) -> Result<&Arc<Shard>> {
        self.open.shard().ok_or(Error::Forked)
    }

    pub(crate) fn extension<T: Any>(&self) -> Option<&T> {
        self.extension.downcast_ref()
    }

    /// The name of the share that the pool was admitted with.
    pub fn name(&self) -> &str {
        self.account().share.name()
    }

    /// The memory that the pool was promised at admission, until it is
    /// [released](Self::release_minimum).
    pub fn minimum_bytes(&self) -> usize {
        self.account().minimum_bytes()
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
        let ledger = &self.shard()?.manager.ledger;
        loop {
            let change = ledger.share_changes.listen();
            self.account().check_live()?;
            match self.share_bytes() {
                bytes if bytes == seen_bytes => drop(change.await),
                bytes => return Ok(bytes),
            }
        }
    }

    /// Makes a block of `len` bytes, aligned to 4 KiB and pinned for writing.
    ///
    /// Its bytes are whatever an earlier block of this runtime left there, unless the runtime
    /// [zeroes blocks](crate::RuntimeBuilder::with_zeroing).
    ///
    /// # Errors
    ///
    /// If the pool may not pin so much, memory cannot be freed because no tier takes writes, or
    /// the pool is cancelled.
    pub async fn allocate(&self, len: usize) -> Result<WriteGuard> {
        let shard = self.shard()?;
        if !shard.manager.policy.zeroing {
            return allocate(shard, len).await.map(WriteGuard::of_new_block);
        }
        // The rest of the last page goes to disk with the block, so that is zeroed too.
        let mut guard = WriteGuard::of_new_block(allocate(shard, padded(len)).await?);
        guard.fill(0);
        guard.truncate(len);
        Ok(guard)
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
        Reservation::empty(&self.open)
    }

    /// A reservation of no bytes that grows *above* the minimum, for a large table that lives long.
    ///
    /// An ordinary reservation uses up the minimum, so later pins may be refused. This one leaves
    /// the minimum whole, and does not stand in the way of a lower limit. It may grow into all that
    /// the pool's share has beyond its minimum and claims. Growth waits at worst
    /// for the disk, and past that bound fails with [`Error::OverShare`].
    ///
    /// Queries may be waiting for this memory, so move the table into blocks, or shrink it, when
    /// the [share falls](Self::share_changed).
    ///
    /// ```
    /// use spillring::{Error, Runtime, Share};
    ///
    /// let runtime = Runtime::builder().with_memory_limit(16 << 20).build()?;
    /// let [pool] = runtime.admit_blocking([Share::named("join").at_least(1 << 20)])?;
    ///
    /// let mut table = pool.reservation_above_minimum();
    /// table.try_resize(14 << 20)?;
    /// assert!(matches!(table.try_resize(15 << 20), Err(Error::OverShare { .. })));
    /// let _page = pool.allocate_blocking(1 << 20)?; // the minimum is still there
    /// # Ok::<(), Error>(())
    /// ```
    pub fn reservation_above_minimum(&self) -> Reservation {
        Reservation::above_minimum(&self.open)
    }

    /// Keeps unpinned blocks out of `bytes` of memory until the pool ends, for allocations that
    /// are too brief to reserve. Pins and reservations may still use that memory, so it fails nobody.
    ///
    /// The largest request counts, up to a quarter of the pool's share.
    #[doc(hidden)]
    pub fn leave_room(&self, bytes: usize) {
        if let Some(shard) = self.open.shard() {
            shard.maintain(|state| state.leave_room(bytes));
        }
    }

    /// Raises the pool's guaranteed minimum by up to `bytes`, for a burst of work.
    ///
    /// It never waits. It gives less, or nothing, if the guarantee would pass the pool's share or
    /// the memory is promised elsewhere. Admissions wait for claims, so do not hold one for long.
    pub fn claim(&self, bytes: usize) -> Claim {
        Claim::take(&self.open, bytes)
    }

    /// Gives up the minimum, so that the blocks of a finished query can wait for their reader
    /// without keeping other queries from being admitted.
    ///
    /// From then on the pool pins [on credit](crate::Share::on_credit): a pin is never refused, so
    /// pin few blocks at a time, and briefly.
    pub fn release_minimum(&self) {
        if let Some(shard) = self.open.shard() {
            shard.manager.ledger.release_minimum(&shard.account);
        }
    }

    /// Fails the pool's waits, and its later pins, allocations and reservations, with
    /// [`Error::Cancelled`].
    ///
    /// Its queued reads and writes are withdrawn, and the memory and disk space of its blocks are
    /// freed at once, although their handles live on. Guards that exist stay valid.
    pub fn cancel(&self) {
        if let Some(shard) = self.open.shard() {
            shard.cancel(Error::Cancelled);
        }
    }

    /// [Cancels](Self::cancel) this pool and all that were admitted together with it.
    pub fn cancel_query(&self) {
        let shards = self.open.shard().map(|shard| shard.manager.shards());
        for shard in shards.iter().flat_map(|shards| shards.iter()) {
            if shard.account.query.id == self.account().query.id {
                shard.cancel(Error::Cancelled);
            }
        }
    }

    /// The pool's counters as they are now.
    pub fn stats(&self) -> PoolStats {
        self.open
            .shard()
            .map(|shard| shard.stats().0)
            .unwrap_or_default()
    }

    /// Whether the pool was cancelled, by a call or because its query had to fail.
    pub fn is_cancelled(&self) -> bool {
        self.account().is_cancelled()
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
