//! Checks the host's pointers, and reads and writes through them.

use std::ffi::{CStr, OsStr, c_char};
use std::os::unix::ffi::OsStrExt;
use std::ptr::NonNull;
use std::{mem, ptr, slice};

use crate::status::{Failure, Result};

/// A `struct_size` past this was most likely never set.
const LARGEST_STRUCT_BYTES: usize = 4096;

/// Refuses a NULL, by the name of its parameter.
pub(crate) fn required<T>(argument: Option<T>, name: &str) -> Result<T> {
    argument.ok_or_else(|| Failure::invalid(format_args!("{name} is NULL")))
}

/// A copy of a handle, for a call that may have a callback. The callback may free the host's handle
/// before the call returns, so the call cannot take a reference to it.
///
/// # Safety
///
/// `handle` must be NULL, or not yet freed.
pub(crate) unsafe fn cloned<T: Clone>(handle: *const T) -> Option<T> {
    // SAFETY: the caller's contract.
    unsafe { handle.as_ref() }.cloned()
}

/// A pointer that the host has lent for one call, which may finish on another thread.
#[derive(Clone)]
pub(crate) struct HostPointer<T>(*mut T);

// SAFETY: the header tells the host that a call may use its pointers on any thread until it ends.
unsafe impl<T> Send for HostPointer<T> {}
// SAFETY: a shared reference only gives out the address.
unsafe impl<T> Sync for HostPointer<T> {}

impl<T> HostPointer<T> {
    pub(crate) fn new(pointer: *const T) -> Self {
        Self(pointer.cast_mut())
    }

    pub(crate) fn get(&self) -> *mut T {
        self.0
    }
}

/// An array that the host has lent for one call. An output parameter is an array of one.
pub(crate) struct HostArray<T> {
    start: HostPointer<T>,
    len: usize,
}

impl<T> HostArray<T> {
    /// # Safety
    ///
    /// `start` must be NULL, or point to `len` values for as long as the result is used. They must
    /// be initialised if they are read, and writable if they are written.
    pub(crate) unsafe fn new(start: *const T, len: usize, name: &str) -> Result<Self> {
        let start = match len {
            0 => NonNull::dangling(),
            _ => required(NonNull::new(start.cast_mut()), name)?,
        };
        if len > isize::MAX as usize / size_of::<T>() {
            let problem = format_args!("{name} cannot have a length of {len}");
            return Err(Failure::invalid(problem));
        }
        let start = HostPointer::new(start.as_ptr());
        Ok(Self { start, len })
    }

    pub(crate) fn as_slice(&self) -> &[T] {
        // SAFETY: the contract of `new`.
        unsafe { slice::from_raw_parts(self.start.get(), self.len) }
    }

    pub(crate) fn as_mut_slice(&mut self) -> &mut [T] {
        // SAFETY: the contract of `new`.
        unsafe { slice::from_raw_parts_mut(self.start.get(), self.len) }
    }

    pub(crate) fn set(&mut self, index: usize, value: T) {
        assert!(index < self.len);
        // SAFETY: the contract of `new`, and the index is in range.
        unsafe { self.start.get().add(index).write(value) }
    }
}

/// An output parameter.
pub(crate) struct Output<T>(HostArray<T>);

impl<T> Output<T> {
    /// # Safety
    ///
    /// `place` must be NULL, or writable for as long as the result is used.
    pub(crate) unsafe fn new(place: *mut T, name: &str) -> Result<Self> {
        // SAFETY: the caller's contract.
        unsafe { HostArray::new(place, 1, name) }.map(Self)
    }

    pub(crate) fn set(&mut self, value: T) {
        self.0.set(0, value);
    }
}

impl<T> Output<*mut T> {
    /// Hands an object to the host, which frees it through a `Box` parameter.
    pub(crate) fn give(&mut self, object: T) {
        self.set(Box::into_raw(Box::new(object)));
    }
}

/// # Safety
///
/// `text` must be NULL, or a C string that outlives the result.
pub(crate) unsafe fn text<'a>(text: *const c_char) -> Option<&'a OsStr> {
    // SAFETY: the caller's contract.
    (!text.is_null()).then(|| OsStr::from_bytes(unsafe { CStr::from_ptr(text) }.to_bytes()))
}

/// The first field of a struct that can grow, which is its size in the host's header.
///
/// # Safety
///
/// `host` must point to such a struct.
pub(crate) unsafe fn struct_size<T>(host: *const T) -> Result<usize> {
    // SAFETY: the caller's contract.
    let size = unsafe { host.cast::<usize>().read() };
    if !(size_of::<usize>()..=LARGEST_STRUCT_BYTES).contains(&size)
        || !size.is_multiple_of(align_of::<T>())
    {
        let problem = format_args!("struct_size is {size}: set it to the sizeof its struct");
        return Err(Failure::invalid(problem));
    }
    Ok(size)
}

/// Reads a struct that can grow. Fields that the host's header lacks are zero, as are all fields
/// if `host` is NULL. A field that this library lacks must be zero, so that none is ignored.
///
/// # Safety
///
/// Zero bytes must be a valid `T`, and `host` must be NULL or point to `struct_size` bytes.
pub(crate) unsafe fn options<T>(host: *const T) -> Result<T> {
    // SAFETY: the caller's contract.
    let mut options: T = unsafe { mem::zeroed() };
    if host.is_null() {
        return Ok(options);
    }
    // SAFETY: the caller's contract.
    let bytes = unsafe { slice::from_raw_parts(host.cast::<u8>(), struct_size(host)?) };
    let (known, unknown) = bytes.split_at(bytes.len().min(size_of::<T>()));
    if unknown.iter().any(|&byte| byte != 0) {
        return Err(Failure::invalid(
            "an option is set that this version of the library does not have",
        ));
    }
    // SAFETY: `known` is no longer than a `T`, whose fields are integers and raw pointers.
    unsafe { ptr::copy_nonoverlapping(known.as_ptr(), (&raw mut options).cast(), known.len()) };
    Ok(options)
}
