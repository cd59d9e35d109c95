//! Ownership of a run of pages.

#![allow(unsafe_code)]

use std::{ops::Range, ptr, slice};

/// Whole pages that belong to the holder alone, until it gives them back to their cache.
///
/// Whatever holds a frame also keeps that cache alive.
#[derive(Debug)]
pub(crate) struct Frame {
    address: usize,
    len: usize,
}

impl Frame {
    /// Takes ownership of mapped pages that the arena has just removed from its free sets.
    pub(super) fn over(range: Range<u64>) -> Self {
        Self {
            address: range.start as usize,
            len: (range.end - range.start) as usize,
        }
    }

    pub(super) fn into_range(self) -> Range<u64> {
        self.address as u64..(self.address + self.len) as u64
    }

    /// Gives up the frame for its address.
    pub(crate) fn into_address(self) -> usize {
        self.address
    }

    /// Undoes [`into_address`](Self::into_address).
    ///
    /// # Safety
    ///
    /// The pages must be part of a frame that was given up, and nothing else may still use them.
    pub(crate) unsafe fn from_address(address: usize, len: usize) -> Self {
        Self { address, len }
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// Cuts off the first `len` bytes, which are whole pages, as a frame of their own.
    pub(crate) fn split_to(&mut self, len: usize) -> Self {
        assert!(len <= self.len);
        let address = self.address;
        self.address += len;
        self.len -= len;
        Self { address, len }
    }

    /// Joins a frame that lies just before or after this one, or else hands it back.
    pub(super) fn merge(&mut self, other: Self) -> Result<(), Self> {
        if self.address + self.len != other.address && other.address + other.len != self.address {
            return Err(other);
        }
        self.address = self.address.min(other.address);
        self.len += other.len;
        Ok(())
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        // SAFETY: the pages are mapped, hence initialised, and nothing else writes to them.
        unsafe { slice::from_raw_parts(ptr::with_exposed_provenance(self.address), self.len) }
    }

    pub(crate) fn bytes_mut(&mut self) -> &mut [u8] {
        let start = ptr::with_exposed_provenance_mut(self.address);
        // SAFETY: the pages are mapped, hence initialised, and nothing else uses them.
        unsafe { slice::from_raw_parts_mut(start, self.len) }
    }
}
