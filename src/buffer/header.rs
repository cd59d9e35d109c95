//! The part of a block's record that handles and guards reach without a lock.
//!
//! Headers lie in their shard's table, and are reached through a counted [`HeaderRef`].
//!
//! 1. While a header has references, they hold one strong count of its owner `O` between them, and
//!    the owner keeps the table alive.
//! 2. The table neither reuses nor frees a header that has references.

#![allow(unsafe_code)]

use std::{
    marker::PhantomData,
    ops::Deref,
    ptr::{self, NonNull},
    slice,
    sync::{
        Arc, Weak,
        atomic::{AtomicU32, AtomicUsize, Ordering::*},
    },
};

use super::{latch::Latch, slot::BlockId};
use crate::{arena::Frame, pages::padded, sync::fork};

/// The low bits of a header's address, which its alignment leaves free.
const TAG_MASK: usize = 15;

/// The latch orders every access to `address` and `len`, so relaxed loads are enough.
#[repr(align(16))]
pub(crate) struct Header<O> {
    pub(crate) latch: Latch,
    pub(crate) id: BlockId,
    /// The owner's address, as from `Arc::as_ptr`.
    owner: usize,
    references: AtomicU32,
    /// The number of public handles.
    handles: AtomicU32,
    /// Of the frame that the header owns, or zero.
    address: AtomicUsize,
    len: AtomicUsize,
    owner_type: PhantomData<fn() -> O>,
}

impl<O> Header<O> {
    /// The header of a new block with no frame yet, pinned for writing.
    pub(super) fn new(owner: &Weak<O>, id: BlockId, len: usize, now: u32) -> Self {
        Self {
            latch: Latch::held_by_writer(now),
            id,
            owner: owner.as_ptr().expose_provenance(),
            references: 0.into(),
            handles: 0.into(),
            address: 0.into(),
            len: len.into(),
            owner_type: PhantomData,
        }
    }

    pub(super) fn is_referenced(&self) -> bool {
        self.references.load(Acquire) > 0
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len.load(Relaxed)
    }

    /// What the block takes while it is in memory.
    #[inline]
    pub(crate) fn frame_bytes(&self) -> usize {
        padded(self.len())
    }

    #[inline]
    pub(crate) fn address(&self) -> usize {
        self.address.load(Relaxed)
    }

    pub(crate) fn add_handle(&self) {
        // Each handle is a reference too, so this count cannot wrap before that one does.
        self.handles.fetch_add(1, Relaxed);
    }

    /// Returns whether that was the last one.
    pub(crate) fn remove_handle(&self) -> bool {
        self.handles.fetch_sub(1, AcqRel) == 1
    }

    pub(super) fn put_frame(&self, frame: Frame) {
        assert_eq!(frame.len(), self.frame_bytes());
        let old_address = self.address.swap(frame.into_address(), Relaxed);
        assert_eq!(old_address, 0, "a block has one frame");
    }

    /// The shard calls this only for a block that no guard and no write is reading.
    pub(super) fn take_frame(&self) -> Frame {
        assert!(!self.latch.is_open(), "readers could still reach the frame");
        let address = self.address.swap(0, Relaxed);
        assert_ne!(address, 0, "the block has no frame");
        // SAFETY: `put_frame` gave up this frame, and the closed latch admits no new reader.
        unsafe { Frame::from_address(address, self.frame_bytes()) }
    }

    /// Shortens the block for its writer, and returns the pages that it no longer needs.
    pub(super) fn truncate(&self, len: usize) -> Frame {
        let old_bytes = self.frame_bytes();
        self.len.fetch_min(len, Relaxed);
        let new_bytes = self.frame_bytes();
        // SAFETY: the pages are the end of the header's frame. Only the write guard could reach
        // them, and it sees the shorter length from now on.
        unsafe {
            Frame::from_address(
                self.address.load(Relaxed) + new_bytes,
                old_bytes - new_bytes,
            )
        }
    }
}

/// A counted pointer to a header.
///
/// Its low bits hold the fork generation in which it was made. A forked child may share the header's
/// page with its parent, so there the count is left alone.
pub(crate) struct HeaderRef<O>(NonNull<Header<O>>);

// SAFETY: a header is made of atomics and constants, and gives shared access to its owner.
unsafe impl<O: Send + Sync> Send for HeaderRef<O> {}
// SAFETY: as above.
unsafe impl<O: Send + Sync> Sync for HeaderRef<O> {}

impl<O> HeaderRef<O> {
    /// # Safety
    ///
    /// The header must have been made with `owner`, and lie in a table that keeps invariant 2.
    pub(super) unsafe fn new(header: &Header<O>, owner: &Weak<O>) -> Self {
        if header.references.fetch_add(1, Relaxed) == 0 {
            let owner = owner
                .upgrade()
                .expect("a table is reached through its owner");
            std::mem::forget(owner);
        }
        let tag = fork::generation() & TAG_MASK;
        Self(NonNull::from(header).map_addr(|address| address | tag))
    }

    /// Whether this is the child of a fork, in which the header must not be changed.
    #[inline]
    pub(crate) fn is_inherited(&self) -> bool {
        (self.0.addr().get() ^ fork::generation()) & TAG_MASK != 0
    }

    #[inline]
    pub(crate) fn owner(&self) -> &O {
        // SAFETY: by invariant 1 the owner lives as long as this reference.
        unsafe { &*ptr::with_exposed_provenance(self.owner) }
    }
}

impl<O> Deref for HeaderRef<O> {
    type Target = Header<O>;

    #[inline]
    fn deref(&self) -> &Header<O> {
        // SAFETY: by invariants 1 and 2 the header stays in place as long as this reference lives.
        unsafe { &*self.0.as_ptr().map_addr(|address| address & !TAG_MASK) }
    }
}

impl<O> Clone for HeaderRef<O> {
    #[inline]
    fn clone(&self) -> Self {
        // The count must not wrap, and only forgotten references can bring it this far.
        if !self.is_inherited() && self.references.fetch_add(1, Relaxed) > u32::MAX / 2 {
            std::process::abort();
        }
        Self(self.0)
    }
}

impl<O> Drop for HeaderRef<O> {
    #[inline]
    fn drop(&mut self) {
        // Read first: once the count is down, the table may reuse the header.
        let owner: *const O = ptr::with_exposed_provenance(self.owner);
        if !self.is_inherited() && self.references.fetch_sub(1, AcqRel) == 1 {
            // SAFETY: this gives back the strong count that the first reference took.
            unsafe { Arc::decrement_strong_count(owner) };
        }
    }
}

/// The pages of a block that is being written out. Readers may share them.
pub(crate) struct Outgoing<O>(HeaderRef<O>);

impl<O> Outgoing<O> {
    /// The block must stay in the state `Writing` while this is read.
    pub(super) fn new(header: HeaderRef<O>) -> Self {
        Self(header)
    }
}

impl<O> AsRef<[u8]> for Outgoing<O> {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: a block that is being written keeps its frame, and a writer waits for the end.
        unsafe {
            slice::from_raw_parts(
                ptr::with_exposed_provenance(self.0.address()),
                self.0.frame_bytes(),
            )
        }
    }
}
