//! A caller's buffer while it is lent to the kernel.
//!
//! The buffer is boxed, asked for its bytes once, and then neither moved nor touched until the
//! request completes. That is why the safe `AsRef` and `AsMut` are all that a buffer needs.
#![allow(unsafe_code)]

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::NonNull;

use crate::{Error, Result};

/// Part of a lent buffer, laid out as the kernel's `iovec`. Valid until its [`InFlightBuffer`] completes.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(crate) struct Span {
    start: *mut u8,
    len: usize,
}

// SAFETY: a span is only an address; the buffer that it points into is `Send`.
unsafe impl Send for Span {}

impl Span {
    /// Bytes for the kernel to read.
    pub(crate) fn source<B: AsRef<[u8]>>(buffer: &mut B) -> Self {
        let bytes = (*buffer).as_ref();
        Self {
            start: bytes.as_ptr().cast_mut(),
            len: bytes.len(),
        }
    }

    /// Bytes for the kernel to fill.
    pub(crate) fn sink<B: AsMut<[u8]>>(buffer: &mut B) -> Self {
        let bytes = buffer.as_mut();
        Self {
            start: bytes.as_mut_ptr(),
            len: bytes.len(),
        }
    }

    pub(crate) fn start(self) -> *mut u8 {
        self.start
    }

    pub(crate) fn len(self) -> usize {
        self.len
    }

    pub(crate) fn addresses(self) -> Range<usize> {
        self.start.addr()..self.start.addr() + self.len
    }

    pub(crate) fn skip(self, bytes: usize) -> Self {
        assert!(bytes <= self.len);
        Self {
            start: self.start.wrapping_add(bytes),
            len: self.len - bytes,
        }
    }

    pub(crate) fn take(self, bytes: usize) -> Self {
        Self {
            start: self.start,
            len: self.len.min(bytes),
        }
    }
}

trait Submitter: Send {
    fn take_back(self: Box<Self>, result: Result<()>);
}

impl<B: Send, F: FnOnce(Result<()>, B) + Send> Submitter for (B, F) {
    fn take_back(self: Box<Self>, result: Result<()>) {
        let (buffer, on_done) = *self;
        on_done(result, buffer);
    }
}

/// A buffer and the callback that gets it back. It must not be dropped while an op
/// points into it; dropped early, as by a panic, it reports [`Error::Stopped`].
pub(crate) struct InFlightBuffer {
    /// Not a `Box`, since moving one would invalidate a span into a buffer stored inline.
    submitter: Option<NonNull<dyn Submitter>>,
    span: Span,
}

// SAFETY: this is the sole owner of the submitter, which is `Send`.
unsafe impl Send for InFlightBuffer {}

impl InFlightBuffer {
    pub(crate) fn new<B: Send + 'static>(
        buffer: B,
        span_of: fn(&mut B) -> Span,
        on_done: impl FnOnce(Result<()>, B) + Send + 'static,
    ) -> Self {
        let mut submitter = NonNull::from(Box::leak(Box::new((buffer, on_done))));
        // SAFETY: the allocation was made just above and nothing else refers to it.
        let span = span_of(unsafe { &mut submitter.as_mut().0 });
        Self {
            submitter: Some(submitter),
            span,
        }
    }

    pub(crate) fn span(&self) -> Span {
        self.span
    }

    pub(crate) fn complete(mut self, result: Result<()>) {
        self.hand_back(result);
    }

    fn hand_back(&mut self, result: Result<()>) {
        if let Some(submitter) = self.submitter.take() {
            // SAFETY: the pointer came from a leaked box, and was taken so that this runs once.
            let submitter = unsafe { Box::from_raw(submitter.as_ptr()) };
            contain(|| submitter.take_back(result));
        }
    }
}

impl Drop for InFlightBuffer {
    fn drop(&mut self) {
        self.hand_back(Err(Error::Stopped));
    }
}

/// Runs a caller's code on an IO thread, where one caller's panic must not end everyone's IO.
pub(crate) fn contain(callback: impl FnOnce()) {
    if catch_unwind(AssertUnwindSafe(callback)).is_err() {
        tracing::error!("an IO completion callback panicked");
    }
}
