//! The address of a block on disk.

use std::ops::Range;

use super::{codec::Codec, seal::Digest};
use crate::pages::PAGE_BYTES;

/// Whole pages of one spill file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(Rust, packed)]
pub(crate) struct Extent {
    first_page: u32,
    pages: u32,
    folder: u8,
}

impl Extent {
    pub(super) fn new(folder: usize, range: Range<u64>) -> Self {
        let pages = |bytes: u64| (bytes / PAGE_BYTES as u64) as u32;
        Self {
            first_page: pages(range.start),
            pages: pages(range.end - range.start),
            folder: folder as u8,
        }
    }

    pub(super) fn folder(self) -> usize {
        self.folder.into()
    }

    pub(super) fn offset(self) -> u64 {
        u64::from(self.first_page) * PAGE_BYTES as u64
    }

    pub(crate) fn bytes(self) -> u64 {
        u64::from(self.pages) * PAGE_BYTES as u64
    }

    pub(super) fn range(self) -> Range<u64> {
        self.offset()..self.offset() + self.bytes()
    }

    /// Cuts off the first `bytes` as an extent of their own.
    pub(crate) fn split_to(&mut self, bytes: u64) -> Self {
        let Range { start, end } = self.range();
        *self = Self::new(self.folder(), start + bytes..end);
        Self::new(self.folder(), start..start + bytes)
    }

    /// This extent and `next` as one, if `next` begins where this ends.
    pub(crate) fn join(self, next: Self) -> Option<Self> {
        let follows = self.folder == next.folder && self.range().end == next.offset();
        follows.then(|| Self::new(self.folder(), self.offset()..next.range().end))
    }
}

/// A block's copy on disk. The digest is kept in memory, so a read of the wrong place fails it too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stored {
    pub(crate) extent: Extent,
    pub(crate) codec: Option<Codec>,
    pub(crate) digest: Digest,
}
