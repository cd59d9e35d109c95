//! Buffers that the ring keeps pinned, so that it need not pin their pages for every transfer.
//!
//! The ring finds them by address. So their memory is freed by the ring's thread, after it has
//! unregistered it: otherwise a later buffer at that address would be served the old pages.
#![allow(unsafe_code)]

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use crate::AlignedBuf;
use crate::aligned::MAX_ALIGNMENT;
use crate::backend::{Errand, Hub};
use crate::loan::Span;

/// Aligned bytes from [`Scheduler::allocate_buffers`](crate::Scheduler::allocate_buffers).
pub struct RegisteredBuf {
    span: Span,
    _region: Arc<Region>,
}

// SAFETY: a shared reference gives only shared access to bytes that this buffer alone owns.
unsafe impl Sync for RegisteredBuf {}

/// One allocation and one registration, shared by the buffers cut from it.
struct Region {
    memory: Option<AlignedBuf>,
    hub: Option<Arc<Hub>>,
}

pub(crate) fn allocate(hub: Option<Arc<Hub>>, count: usize, len: usize) -> Vec<RegisteredBuf> {
    let stride = len
        .checked_next_multiple_of(MAX_ALIGNMENT)
        .unwrap_or(usize::MAX);
    let mut memory = AlignedBuf::zeroed(stride.saturating_mul(count));
    let whole = Span::sink(&mut memory);
    if let Some(hub) = &hub {
        hub.send(Errand::Register(whole));
    }
    let region = Arc::new(Region {
        memory: Some(memory),
        hub,
    });
    let buffer = |index| RegisteredBuf {
        span: whole.skip(index * stride).take(len),
        _region: Arc::clone(&region),
    };
    (0..count).map(buffer).collect()
}

impl Drop for Region {
    fn drop(&mut self) {
        if let (Some(hub), Some(memory)) = (&self.hub, self.memory.take()) {
            hub.send(Errand::Free(memory));
        }
    }
}

impl Deref for RegisteredBuf {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the span is initialised, kept alive by the region and disjoint from its siblings.
        unsafe { std::slice::from_raw_parts(self.span.start(), self.span.len()) }
    }
}

impl DerefMut for RegisteredBuf {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `deref`, and `self` is borrowed exclusively.
        unsafe { std::slice::from_raw_parts_mut(self.span.start(), self.span.len()) }
    }
}

impl AsRef<[u8]> for RegisteredBuf {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl AsMut<[u8]> for RegisteredBuf {
    fn as_mut(&mut self) -> &mut [u8] {
        self
    }
}

impl fmt::Debug for RegisteredBuf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "RegisteredBuf({} bytes)", self.len())
    }
}
