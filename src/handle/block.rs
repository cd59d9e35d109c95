//! The handle to a block, and the guard through which a block is written.

#![allow(unsafe_code)]

use std::{
    fmt,
    ops::{Deref, DerefMut},
    slice,
};

use futures::future::try_join_all;

use super::{
    guard::{PinnedBytes, ReadGuard},
    pin::Pin,
};
use crate::{
    buffer::{BlockId, BlockRef, Need, RECORD_BYTES, ShardState, latch::Access},
    error::Result,
    pages::PAGE_BYTES,
    sync::block_on,
};

/// Bytes that the runtime keeps in memory or on disk, as room allows.
///
/// Clones name the same block. Its memory and disk space are freed once every clone and guard is
/// dropped.
///
/// ```
/// use spillring::{Need, Runtime, Share};
///
/// # futures::executor::block_on(async {
/// let runtime = Runtime::builder().with_memory_limit(8 << 20).build()?;
/// let [pool] = runtime.admit([Share::named("demo").at_least(4096)]).await?;
///
/// let mut guard = pool.allocate(5).await?;
/// guard.copy_from_slice(b"hello");
/// let block = guard.unpin();
/// block.hint(Need::Later);
///
/// block.prefetch();
/// block.pin_mut().await?[0] = b'j';
/// assert_eq!(&*block.pin().await?, b"jello");
/// # Ok::<(), spillring::Error>(()) }).unwrap();
/// ```
pub struct Block(BlockRef);

impl Block {
    /// A block in memory counts as its length rounded up to a multiple of this.
    pub const UNIT_BYTES: usize = PAGE_BYTES;
    /// The size of the record that the runtime keeps for each block, even one on disk.
    pub const RECORD_BYTES: usize = RECORD_BYTES;

    fn new(header: BlockRef) -> Self {
        if !header.is_inherited() {
            header.add_handle();
        }
        Self(header)
    }

    /// The number of bytes in the block.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether the block has no bytes.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether a pin would find the block ready in memory. Unless it is pinned, that can change at
    /// any moment.
    pub fn is_resident(&self) -> bool {
        self.0.latch.is_open()
    }

    /// Keeps the block in memory for reading, and first brings it back if it is on disk.
    ///
    /// # Errors
    ///
    /// If the block cannot be read back intact, was discarded, or has a write guard; and as for
    /// [`Pool::allocate`](crate::Pool::allocate). The block is unharmed, and can be pinned again.
    pub async fn pin(&self) -> Result<ReadGuard> {
        match Pin::resident(&self.0) {
            Some(pin) => Ok(ReadGuard::new(pin)),
            None => Pin::acquire(&self.0, Access::Read)
                .await
                .map(ReadGuard::new),
        }
    }

    /// [`pin`](Self::pin), blocking the thread.
    #[inline]
    pub fn pin_blocking(&self) -> Result<ReadGuard> {
        // The branches join before the guard is made, so that it can stay in registers.
        let pin = match Pin::resident(&self.0) {
            Some(pin) => pin,
            None => self.fetch_blocking()?,
        };
        Ok(ReadGuard::new(pin))
    }

    #[cold]
    fn fetch_blocking(&self) -> Result<Pin> {
        block_on(Pin::acquire(&self.0, Access::Read))
    }

    /// Keeps the block in memory for writing. Dropping the guard unpins it, and this handle stays
    /// valid.
    ///
    /// # Errors
    ///
    /// [`Error::Pinned`](crate::Error::Pinned) if the block has any other guard, and as for
    /// [`pin`](Self::pin).
    pub async fn pin_mut(&self) -> Result<WriteGuard> {
        Pin::acquire(&self.0, Access::Write)
            .await
            .map(WriteGuard::new)
    }

    /// [`pin_mut`](Self::pin_mut), blocking the thread.
    pub fn pin_mut_blocking(&self) -> Result<WriteGuard> {
        block_on(self.pin_mut())
    }

    /// Pins all of `blocks` or none, reading those that are on disk at the same time.
    ///
    /// # Errors
    ///
    /// As for [`pin`](Self::pin).
    pub async fn pin_all(blocks: &[&Self]) -> Result<Vec<ReadGuard>> {
        try_join_all(blocks.iter().map(|block| block.pin())).await
    }

    /// [`pin_all`](Self::pin_all), blocking the thread.
    pub fn pin_all_blocking(blocks: &[&Self]) -> Result<Vec<ReadGuard>> {
        block_on(Self::pin_all(blocks))
    }

    /// Says that the block is about to be pinned, so that it is read ahead, or kept if it is in
    /// memory. It never waits.
    ///
    /// A pool's prefetches start in the order of the calls, as fast as its share has room for
    /// them, so a reader may declare its whole access order at once. Those that no pin follows
    /// expire as the pool goes on with other blocks.
    pub fn prefetch(&self) {
        self.update(|state, id| state.prefetch(id));
    }

    /// Says when the block will next be pinned.
    pub fn hint(&self, need: Need) {
        self.update(|state, id| state.hint(id, need));
    }

    /// Starts to move the block out of memory although there may be room. It never waits, and a
    /// block that is pinned stays.
    pub fn evict(&self) {
        self.update(|state, id| state.evict(id));
    }

    /// Lets the runtime drop the block's bytes, before it writes any other block out. Pins then
    /// fail with [`Error::Discarded`](crate::Error::Discarded).
    ///
    /// Blocks go in order of `benefit` per byte, lowest first; its unit is the caller's. One that
    /// is hinted [`Need::Later`] is written to disk instead, and dropped only if no tier has room
    /// for it or for another block.
    pub fn make_discardable(&self, benefit: f64) {
        self.update(|state, id| state.make_discardable(id, benefit));
    }

    /// Takes back [`make_discardable`](Self::make_discardable). Returns false if it is too late.
    pub fn keep(&self) -> bool {
        self.update(|state, id| state.keep(id))
    }

    /// Whether the runtime has dropped the block's bytes.
    pub fn is_discarded(&self) -> bool {
        self.update(|state, id| state.is_discarded(id))
    }

    /// Does nothing in a forked child.
    fn update<T: Default>(&self, change: impl FnOnce(&mut ShardState, BlockId) -> T) -> T {
        if self.0.is_inherited() {
            return T::default();
        }
        self.0.owner().update(|state| change(state, self.0.id))
    }
}

impl Clone for Block {
    fn clone(&self) -> Self {
        Self::new(self.0.clone())
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        if !self.0.is_inherited() && self.0.remove_handle() {
            self.update(ShardState::abandon_block);
        }
    }
}

impl fmt::Debug for Block {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Block")
            .field("id", &self.0.id)
            .field("len", &self.len())
            .finish()
    }
}

/// Keeps a [`Block`] in memory, and is the only way to its bytes. Dropping it unpins the block.
pub struct WriteGuard {
    // Dropped first, so that a block which nobody else names is unpinned before it is freed.
    pin: Pin,
    block: Block,
    bytes: PinnedBytes,
}

impl WriteGuard {
    fn new(pin: Pin) -> Self {
        Self {
            block: Block::new(pin.block.clone()),
            bytes: PinnedBytes::of(&pin),
            pin,
        }
    }

    pub(super) fn of_new_block(header: BlockRef) -> Self {
        Self::new(Pin::adopt(header, Access::Write))
    }

    pub(crate) fn block(&self) -> &Block {
        &self.block
    }

    /// Shortens the block to `len` bytes, and frees the pages past them. It never lengthens it.
    pub fn truncate(&mut self, len: usize) {
        let block = &self.pin.block;
        if len < self.bytes.len && !block.is_inherited() {
            self.bytes.len = len;
            let shard = block.owner();
            let freed_bytes = shard.update(|state| state.truncate(block.id, len));
            shard.manager.ledger.refund(&shard.account, freed_bytes);
        }
    }

    /// Unpins the block, so that it may be written out, and returns a handle to it.
    #[must_use = "a block is freed once its last handle is dropped"]
    pub fn unpin(self) -> Block {
        self.block
    }
}

impl Deref for WriteGuard {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: as for `deref_mut`.
        unsafe { slice::from_raw_parts(self.bytes.start(), self.bytes.len) }
    }
}

impl DerefMut for WriteGuard {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: the block was ready and no IO used its frame when the guard was made. While it
        // is pinned for writing, its frame stays, no IO starts and no other pin is admitted.
        unsafe { slice::from_raw_parts_mut(self.bytes.start(), self.bytes.len) }
    }
}

impl fmt::Debug for WriteGuard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WriteGuard")
            .field("len", &self.len())
            .finish()
    }
}
