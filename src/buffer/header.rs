//! The part of a block that handles and guards reach without the manager's lock.

#![allow(unsafe_code)]

use std::{
    ptr,
    sync::{
        Arc,
        atomic::{AtomicU32, AtomicUsize, Ordering::*},
    },
};

use super::{latch::Latch, table::BlockId};
use crate::{
    memory::{Account, Frame},
    pages::padded,
};

/// The latch orders every access to `address` and `len`, so relaxed loads are enough.
pub(crate) struct Header {
    pub(super) latch: Latch,
    pub(super) account: Arc<Account>,
    pub(super) id: BlockId,
    /// The number of [`Block`](super::Block)s.
    handles: AtomicU32,
    /// Of the frame that the header owns, or zero.
    address: AtomicUsize,
    len: AtomicUsize,
}

impl Header {
    /// The header of a new block, pinned for writing.
    pub(super) fn new(
        account: Arc<Account>,
        id: BlockId,
        len: usize,
        frame: Frame,
        now: u32,
    ) -> Self {
        let header = Self {
            latch: Latch::held_by_writer(now),
            account,
            id,
            handles: 0.into(),
            address: 0.into(),
            len: len.into(),
        };
        header.put_frame(frame);
        header
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len.load(Relaxed)
    }

    /// What the block takes while it is in memory.
    #[inline]
    pub(super) fn frame_bytes(&self) -> usize {
        padded(self.len())
    }

    #[inline]
    pub(super) fn start(&self) -> *mut u8 {
        ptr::with_exposed_provenance_mut(self.address.load(Relaxed))
    }

    pub(super) fn add_handle(&self) {
        // The count must not wrap, and only forgotten handles can bring it this far.
        if self.handles.fetch_add(1, Relaxed) > u32::MAX / 2 {
            std::process::abort();
        }
    }

    /// Returns whether that was the last one.
    pub(super) fn remove_handle(&self) -> bool {
        self.handles.fetch_sub(1, AcqRel) == 1
    }

    pub(super) fn put_frame(&self, frame: Frame) {
        assert_eq!(frame.bytes().len(), self.frame_bytes());
        assert_eq!(
            self.address.swap(frame.into_address(), Relaxed),
            0,
            "a block has one frame"
        );
    }

    /// The manager calls this only for a block that no guard and no write is reading.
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
