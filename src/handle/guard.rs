//! The guard through which a block is read.

#![allow(unsafe_code)]

use std::{fmt, ops::Deref, slice};

use super::pin::Pin;

/// Keeps a [`Block`](crate::Block) in memory, and reads as its bytes. Dropping it unpins the block.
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
        unsafe { slice::from_raw_parts(self.0.block.start(), self.0.block.len()) }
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
