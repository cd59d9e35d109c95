//! A bitmap that several threads set at once.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Bits are read for a result only after a lock or a thread's end has ordered all the writes.
#[derive(Debug)]
pub(super) struct AtomicBits(Box<[AtomicU64]>);

impl AtomicBits {
    pub fn new(bits: usize) -> Self {
        Self((0..bits.div_ceil(64)).map(|_| AtomicU64::new(0)).collect())
    }

    pub fn word_count(&self) -> usize {
        self.0.len()
    }

    #[inline]
    pub fn get(&self, bit: usize) -> bool {
        self.has_all(bit / 64, 1 << (bit % 64))
    }

    #[inline]
    pub fn set(&self, bit: usize) {
        self.set_all(bit / 64, 1 << (bit % 64));
    }

    #[inline]
    pub fn has_all(&self, word: usize, mask: u64) -> bool {
        self.0[word].load(Relaxed) & mask == mask
    }

    #[inline]
    pub fn set_all(&self, word: usize, mask: u64) {
        if !self.has_all(word, mask) {
            self.0[word].fetch_or(mask, Relaxed);
        }
    }
}
