//! Buffers that the rings keep pinned, so that they need not pin their pages for every transfer.
//!
//! A ring finds them by address. So their memory is freed only after every ring has unregistered
//! it: otherwise a later buffer at that address would be served the old pages.
#![allow(unsafe_code)]

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::AlignedBuf;
use crate::aligned::MAX_ALIGNMENT;
use crate::backend::{Command, ReactorHandle};
use crate::in_flight::Span;

/// Aligned bytes from [`Scheduler::allocate_buffers`](crate::Scheduler::allocate_buffers).
pub struct RegisteredBuf {
    span: Span,
    _region: Arc<Region>,
}

// SAFETY: a shared reference gives only shared access to bytes that this buffer alone owns.
unsafe impl Sync for RegisteredBuf {}

/// The rings of a scheduler, and the allocations that they have all been asked to register.
#[derive(Clone, Debug, Default)]
pub(crate) struct Regions(Arc<Mutex<Registry>>);

#[derive(Debug, Default)]
struct Registry {
    rings: Vec<Arc<ReactorHandle>>,
    spans: Vec<Span>,
}

/// One allocation, shared by the buffers cut from it.
struct Region {
    memory: Arc<AlignedBuf>,
    regions: Regions,
}

impl Regions {
    pub(crate) fn add_ring(&self, ring: &Arc<ReactorHandle>) {
        let mut registry = self.0.lock();
        for &span in &registry.spans {
            ring.send(Command::Register(span));
        }
        registry.rings.push(Arc::clone(ring));
    }

    pub(crate) fn allocate(&self, count: usize, len: usize) -> Vec<RegisteredBuf> {
        let stride = len
            .checked_next_multiple_of(MAX_ALIGNMENT)
            .unwrap_or(usize::MAX);
        let mut memory = AlignedBuf::zeroed(stride.saturating_mul(count));
        let whole = Span::sink(&mut memory);
        let mut registry = self.0.lock();
        for ring in &registry.rings {
            ring.send(Command::Register(whole));
        }
        registry.spans.push(whole);
        drop(registry);
        let region = Arc::new(Region {
            memory: Arc::new(memory),
            regions: self.clone(),
        });
        let buffer = |index| RegisteredBuf {
            span: whole.skip(index * stride).take(len),
            _region: Arc::clone(&region),
        };
        (0..count).map(buffer).collect()
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        let mut registry = self.regions.0.lock();
        registry
            .spans
            .retain(|span| span.start() != self.memory.as_ptr().cast_mut());
        for ring in &registry.rings {
            ring.send(Command::Free(Arc::clone(&self.memory)));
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
