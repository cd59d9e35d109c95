//! The handle to a block, and the way from a handle to a guard.

use std::{fmt, sync::Arc};

use futures::future::try_join_all;

use super::{
    ReadGuard, Want, WriteGuard, block_on, guard::Pin, header::Header, latch::Access,
    load::PinStep, state::State,
};
use crate::Result;

/// When the owner of a block will next pin it. A hint lasts until that pin.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Need {
    /// Before most other blocks: it leaves memory last, and goes to the hottest tier with room.
    Soon,
    /// After most other blocks: it leaves memory first, the latest so hinted before the others,
    /// and goes to a colder tier if the hot one is filling up.
    Later,
    /// One more time: after that pin it leaves memory first, and the read earns it no hotter tier.
    Once,
}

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
pub struct Block(Arc<Header>);

impl Block {
    pub(super) fn new(header: Arc<Header>) -> Self {
        header.add_handle();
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
            None => self.acquire(Access::Read).await.map(ReadGuard::new),
        }
    }

    /// [`pin`](Self::pin), blocking the thread.
    #[inline]
    pub fn pin_blocking(&self) -> Result<ReadGuard> {
        match Pin::resident(&self.0) {
            Some(pin) => Ok(ReadGuard::new(pin)),
            None => self.fetch_blocking(),
        }
    }

    #[cold]
    fn fetch_blocking(&self) -> Result<ReadGuard> {
        block_on(self.acquire(Access::Read)).map(ReadGuard::new)
    }

    /// Keeps the block in memory for writing. Dropping the guard unpins it, and this handle stays
    /// valid.
    ///
    /// # Errors
    ///
    /// [`Error::Pinned`](crate::Error::Pinned) if the block has any other guard, and as for
    /// [`pin`](Self::pin).
    pub async fn pin_mut(&self) -> Result<WriteGuard> {
        self.acquire(Access::Write).await.map(WriteGuard::new)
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
        self.update(|state| state.prefetch(self.0.id));
    }

    /// Says when the block will next be pinned.
    pub fn hint(&self, need: Need) {
        self.update(|state| state.hint(self.0.id, need));
    }

    /// Starts to move the block out of memory although there may be room. It never waits, and a
    /// block that is pinned stays.
    pub fn evict(&self) {
        self.update(|state| state.evict_now(self.0.id));
    }

    /// Lets the runtime drop the block's bytes, before it writes any other block out. Pins then
    /// fail with [`Error::Discarded`](crate::Error::Discarded).
    ///
    /// Blocks go in order of `benefit` per byte, lowest first; its unit is the caller's. One that
    /// is hinted [`Need::Later`] is written to disk instead, and dropped only if no tier has room
    /// for it or for another block.
    pub fn make_discardable(&self, benefit: f64) {
        self.update(|state| state.make_discardable(self.0.id, benefit));
    }

    /// Takes back [`make_discardable`](Self::make_discardable). Returns false if it is too late.
    pub fn keep(&self) -> bool {
        self.update(|state| state.keep(self.0.id))
    }

    /// Whether the runtime has dropped the block's bytes.
    pub fn is_discarded(&self) -> bool {
        let manager = &self.0.account.manager;
        manager.inspect(|state| state.is_discarded(self.0.id))
    }

    fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        self.0.account.manager.update(change)
    }

    /// Pins the block wherever it is, then follows it until it is ready for `access`.
    async fn acquire(&self, access: Access) -> Result<Pin> {
        let (account, id) = (&self.0.account, self.0.id);
        let mut step = self.update(|state| state.begin_pin(id, access))?;
        let pin = Pin::adopt(Arc::clone(&self.0), access);
        loop {
            step = match step {
                PinStep::Ready => return Ok(pin),
                PinStep::Wait => {
                    account
                        .manager
                        .ask(Some(account.id), Want::Turn(id, access))
                        .await?;
                    self.update(|state| state.continue_pin(id, access))
                }
                PinStep::Unpack(mut arrival) => {
                    let intact = arrival.unpack();
                    self.update(|state| {
                        let unpacked = state.finish_unpack(id, arrival, intact);
                        unpacked.map(|()| state.continue_pin(id, access))
                    })?
                }
            };
        }
    }
}

impl Clone for Block {
    fn clone(&self) -> Self {
        Self::new(Arc::clone(&self.0))
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        if self.0.remove_handle() {
            self.update(|state| state.abandon_block(&self.0));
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
