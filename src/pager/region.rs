//! A paged mapping that reads as a slice.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::sync::Arc;
use std::{fmt, io, slice};

use bytemuck::Pod;

use super::command::Command;
use super::kernel::Mapping;
use super::link::Link;
use crate::{Error, Result};

/// Plain values at a fixed address, paged in and out as they are used. See [`Pager::region`](super::Pager::region).
///
/// Dropping it frees its memory and disk space.
pub struct Region<T> {
    mapping: Arc<Mapping>,
    len: usize,
    link: Arc<Link>,
    values: PhantomData<T>,
}

impl<T: Pod> Region<T> {
    pub(super) fn new(link: &Arc<Link>, len: usize) -> Result<Self> {
        const { assert!(align_of::<T>() <= 4096) };
        let bytes = len.checked_mul(size_of::<T>());
        let mapping = bytes
            .and_then(|bytes| bytes.max(1).checked_next_multiple_of(link.chunk_bytes()))
            .ok_or(io::ErrorKind::OutOfMemory.into())
            .and_then(|bytes| link.map(bytes))
            .map_err(|cause| Error::system("reserve address space for a paged region", cause))?;
        let mapping = Arc::new(mapping);
        link.send(Command::Open(Arc::clone(&mapping)));
        Ok(Self {
            mapping,
            len,
            link: Arc::clone(link),
            values: PhantomData,
        })
    }

    /// The first value's address, without a borrow of the others.
    #[inline]
    pub(super) fn base(&self) -> NonNull<T> {
        self.mapping.base().cast()
    }
}

impl<T: Pod> Deref for Region<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        // SAFETY: as for `deref_mut`.
        unsafe { slice::from_raw_parts(self.base().as_ptr(), self.len) }
    }
}

impl<T: Pod> DerefMut for Region<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: the mapping is page-aligned, long enough and this region's alone, and any bytes
        // are a valid `T`. An access sees zeros at first, and later the bytes last written.
        unsafe { slice::from_raw_parts_mut(self.base().as_ptr(), self.len) }
    }
}

impl<T> Drop for Region<T> {
    fn drop(&mut self) {
        let base = self.mapping.addresses().start;
        // This fails only in a forked child, which has nothing to free.
        let _ = self.link.call(|reply| Command::Close(base, reply));
    }
}

impl<T> fmt::Debug for Region<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Region")
            .field("base", &self.mapping.base())
            .field("len", &self.len)
            .finish()
    }
}
