//! A heap buffer fit for direct IO.

use std::fmt;
use std::ops::{Deref, DerefMut};

/// Satisfies direct IO on every volume: one that asks for more is opened buffered.
pub(crate) const MAX_ALIGNMENT: usize = 4096;
/// The sector size of a simulated disk, which is as strict about it as a real one.
pub(crate) const SIMULATED_ALIGNMENT: usize = 512;

/// Bytes that start on a 4 KiB boundary, for callers without an arena of their own.
pub struct AlignedBuf {
    storage: Vec<u8>,
    start: usize,
}

impl AlignedBuf {
    /// Allocates `len` bytes of zeros.
    pub fn zeroed(len: usize) -> Self {
        let mut storage = vec![0; len.saturating_add(MAX_ALIGNMENT)];
        let start = storage.as_ptr().addr().wrapping_neg() % MAX_ALIGNMENT;
        storage.truncate(start + len);
        Self { storage, start }
    }
}

impl Deref for AlignedBuf {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.storage[self.start..]
    }
}

impl DerefMut for AlignedBuf {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.storage[self.start..]
    }
}

impl AsRef<[u8]> for AlignedBuf {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl AsMut<[u8]> for AlignedBuf {
    fn as_mut(&mut self) -> &mut [u8] {
        self
    }
}

impl fmt::Debug for AlignedBuf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "AlignedBuf({} bytes)", self.len())
    }
}
