//! Guards: the only way to a block's bytes.

#![allow(unsafe_code)]

use std::{
    fmt,
    ops::{Deref, DerefMut},
    slice,
    sync::Arc,
};

use super::{
    Block,
    header::Header,
    latch::{Access, Attempt, Entry, Release},
};

/// One count in a block's latch. It becomes a guard once the bytes are in memory and checked.
pub(super) struct Pin {
    header: Arc<Header>,
    access: Access,
}

impl Pin {
    /// Pins for reading without a lock, if the block is ready and its pool's allowance covers it.
    #[inline]
    pub(super) fn resident(header: &Arc<Header>) -> Option<Self> {
        let (account, bytes) = (&*header.account, header.frame_bytes());
        if account.is_cancelled() {
            return None;
        }
        let pay = || account.try_spend(bytes);
        let attempt = header
            .latch
            .pin(Entry::Unlocked, account.manager.now(), pay);
        let surplus_bytes = match attempt {
            // A writer may have shortened the block between the payment and the pin.
            Attempt::First => bytes - header.frame_bytes(),
            Attempt::Joined { paid } | Attempt::Refused { paid } => usize::from(paid) * bytes,
        };
        if surplus_bytes > 0 {
            account.manager.refund(account, surplus_bytes);
        }
        let pinned = !matches!(attempt, Attempt::Refused { .. });
        pinned.then(|| Self::adopt(Arc::clone(header), Access::Read))
    }

    /// Takes charge of a pin that is already counted.
    #[inline]
    pub(super) fn adopt(header: Arc<Header>, access: Access) -> Self {
        Self { header, access }
    }
}

impl Drop for Pin {
    #[inline]
    fn drop(&mut self) {
        let header = &self.header;
        if self.access == Access::Write {
            return header.account.manager.end_write(header);
        }
        let (account, bytes) = (&*header.account, header.frame_bytes());
        match header.latch.unpin_reader() {
            Release::Nothing => {}
            Release::Refund => account.manager.refund(account, bytes),
            Release::ReportAndRefund => account.manager.report_unpin(header, bytes),
        }
    }
}

/// Keeps a [`Block`] in memory, and reads as its bytes. Dropping it unpins the block.
pub struct ReadGuard(Pin);

impl ReadGuard {
    #[inline]
    pub(super) fn new(pin: Pin) -> Self {
        Self(pin)
    }
}

impl Deref for ReadGuard {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the block was ready when the guard was made. While it is pinned for reading, its
        // frame stays and no writer is admitted.
        unsafe { slice::from_raw_parts(self.0.header.start(), self.0.header.len()) }
    }
}

impl AsRef<[u8]> for ReadGuard {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl fmt::Debug for ReadGuard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReadGuard")
            .field("len", &self.len())
            .finish()
    }
}

/// Keeps a [`Block`] in memory, and is the only way to its bytes. Dropping it unpins the block.
pub struct WriteGuard {
    // Dropped first, so that a block which nobody else names is unpinned before it is freed.
    pin: Pin,
    block: Block,
}

impl WriteGuard {
    pub(super) fn new(pin: Pin) -> Self {
        Self {
            block: Block::new(Arc::clone(&pin.header)),
            pin,
        }
    }

    pub(crate) fn of_new_block(header: Arc<Header>) -> Self {
        Self::new(Pin::adopt(header, Access::Write))
    }

    pub(crate) fn block(&self) -> &Block {
        &self.block
    }

    /// Shortens the block to `len` bytes, and frees the pages past them. It never lengthens it.
    pub fn truncate(&mut self, len: usize) {
        let header = &self.pin.header;
        if len < header.len() {
            header
                .account
                .manager
                .update(|state| state.truncate(header, len));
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
        unsafe { slice::from_raw_parts(self.pin.header.start(), self.pin.header.len()) }
    }
}

impl DerefMut for WriteGuard {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: the block was ready and no IO used its frame when the guard was made. While it
        // is pinned for writing, its frame stays, no IO starts and no other pin is admitted.
        unsafe { slice::from_raw_parts_mut(self.pin.header.start(), self.pin.header.len()) }
    }
}

impl fmt::Debug for WriteGuard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WriteGuard")
            .field("len", &self.len())
            .finish()
    }
}

/// The pages of a block that is being written out. Readers may share them.
pub(super) struct Outgoing(Arc<Header>);

impl Outgoing {
    /// The block must stay in [`Place::Writing`](super::table::Place) while this is read.
    pub(super) fn new(header: Arc<Header>) -> Self {
        Self(header)
    }

    pub(super) fn header(&self) -> &Arc<Header> {
        &self.0
    }
}

impl AsRef<[u8]> for Outgoing {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: a block that is being written keeps its frame, and a writer waits for the end.
        unsafe { slice::from_raw_parts(self.0.start(), self.0.frame_bytes()) }
    }
}
