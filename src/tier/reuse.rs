//! A saturating counter that tells whether blocks are being read from disk more than once.
//!
//! Only then does it pay to keep room on a hot tier, or to move blocks down. A block that is written
//! once and read once gains as much from the hot tier as any other.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// A repeated read adds this much, and a first read takes off one.
const REPEAT_WEIGHT: u32 = 16;
/// A few repeats prove nothing: a block that was read ahead may have been evicted before its use.
const THRESHOLD: u32 = 8 * REPEAT_WEIGHT;
/// So about this many first reads in a row end a period of reuse.
const MAXIMUM: u32 = 4096;

#[derive(Default)]
pub(crate) struct ReuseCounter(AtomicU32);

impl ReuseCounter {
    /// Counts a read. Returns whether a period of reuse has begun with it.
    pub(crate) fn record(&self, is_repeat: bool) -> bool {
        let next = |count: u32| match is_repeat {
            true => (count + REPEAT_WEIGHT).min(MAXIMUM),
            false => count.saturating_sub(1),
        };
        let before = self.0.update(Relaxed, Relaxed, next);
        before < THRESHOLD && next(before) >= THRESHOLD
    }

    pub(super) fn is_high(&self) -> bool {
        self.0.load(Relaxed) >= THRESHOLD
    }
}
