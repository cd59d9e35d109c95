//! The guard through which a block is read.

#![allow(unsafe_code)]

use std::{fmt, ops::Deref, ptr, slice};

use super::pin::Pin;

/// Where a pinned block's bytes are. A guard has its own copy, since in a forked child the block's
/// header may be shared with the parent.
pub(super) struct PinnedBytes {
    address: usize,
    pub(super) len: usize,
}

impl PinnedBytes {
    #[inline]
    pub(super) fn of(pin: &Pin) -> Self {
        Self {
            address: pin.block.address(),
            len: pin.block.len(),
        }
    }

    #[inline]
    pub(super) fn start(&self) -> *mut u8 {
        ptr::with_exposed_provenance_mut(self.address)
    }
}

/// Keeps a [`Block`](crate::Block) in memory, and reads as its bytes. Dropping it unpins the block.
pub struct ReadGuard {
    _pin: Pin,
    bytes: PinnedBytes,
}

impl ReadGuard {
    #[inline]
    pub(super) fn new(pin: Pin) -> Self {
        Self {
            bytes: PinnedBytes::of(&pin),
            _pin: pin,
        }
    }
}

impl Deref for ReadGuard {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the block was ready when the guard was made. While it is pinned for reading, its
        // frame stays and no writer is admitted.
        unsafe { slice::from_raw_parts(self.bytes.start(), self.bytes.len) }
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
