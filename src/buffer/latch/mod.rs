//! The one word that decides, without a lock, who may touch a block's bytes.
//!
//! 1. Pins are taken without the shard's lock only while the latch is *open*. It is opened and
//!    closed under that lock, and closed only while there are no pins.
//! 2. A writer is the only pin, and the latch stays closed while it holds it.
//! 3. The first pin pays for the block before it counts, and the last is refunded after it stops.
//! 4. Once the shard *watches* the latch, the last unpin reports to it.

#[cfg(test)]
mod model;

use std::sync::atomic::{AtomicU64, Ordering};

const LOAD: Ordering = Ordering::Acquire;
const UPDATE: Ordering = Ordering::AcqRel;

const PINS: u64 = (1 << 28) - 1;
const OPEN: u64 = 1 << 28;
const WRITER: u64 = 1 << 29;
const WATCHED: u64 = 1 << 30;
/// Pinned since the shard last looked.
const TOUCHED: u64 = 1 << 31;
/// The upper half is the time of the latest pin.
const TIME_SHIFT: u32 = 32;

/// What a pin is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    Read,
    Write,
}

/// How a pin is taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Entry {
    /// For reading, without the shard's lock.
    Unlocked,
    /// Under the shard's lock, wherever the bytes are.
    Locked(Access),
}

/// How an attempt to pin ended. A charge that turned out to be needless must be refunded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Attempt {
    First,
    Joined { paid: bool },
    Refused { paid: bool },
}

/// What the shard sees when it looks at a latch.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LatchSnapshot {
    pub(crate) pinned: bool,
    pub(crate) touched: bool,
}

/// What an unpin leaves for its caller to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Release {
    /// Other pins remain.
    Nothing,
    Refund,
    ReportAndRefund,
}

/// The atomic under a latch. A model checker puts its own in its place.
pub(crate) trait Word: From<u64> {
    fn get(&self) -> u64;
    fn replace_if(&self, old: u64, new: u64) -> Result<u64, u64>;
    fn decrement(&self) -> u64;
}

impl Word for AtomicU64 {
    #[inline]
    fn get(&self) -> u64 {
        self.load(LOAD)
    }

    #[inline]
    fn replace_if(&self, old: u64, new: u64) -> Result<u64, u64> {
        self.compare_exchange(old, new, UPDATE, LOAD)
    }

    #[inline]
    fn decrement(&self) -> u64 {
        self.fetch_sub(1, UPDATE)
    }
}

#[derive(Debug)]
pub(crate) struct Latch<W = AtomicU64>(W);

impl<W: Word> Latch<W> {
    /// The latch of a new block, which its writer holds.
    pub(crate) fn held_by_writer(now: u32) -> Self {
        Self(W::from(1 | WRITER | WATCHED | u64::from(now) << TIME_SHIFT))
    }

    pub(crate) fn is_open(&self) -> bool {
        self.0.get() & OPEN != 0
    }

    pub(crate) fn last_pin_time(&self) -> u32 {
        (self.0.get() >> TIME_SHIFT) as u32
    }

    /// Adds a pin, unless the latch refuses this kind of entry or `pay` fails.
    #[inline]
    pub(crate) fn pin(&self, entry: Entry, now: u32, mut pay: impl FnMut() -> bool) -> Attempt {
        let mut word = self.0.get();
        let mut paid = false;
        loop {
            let pins = word & PINS;
            let (admitted, next) = match entry {
                Entry::Unlocked => (word & OPEN != 0, word),
                Entry::Locked(Access::Read) => (word & WRITER == 0, word | WATCHED),
                Entry::Locked(Access::Write) => (pins == 0, word & !OPEN | WRITER | WATCHED),
            };
            // Only forgotten guards can fill the count.
            if !admitted || pins == PINS {
                return Attempt::Refused { paid };
            }
            if pins == 0 && !paid {
                if !pay() {
                    return Attempt::Refused { paid };
                }
                paid = true;
            }
            let next = u64::from(next as u32 + 1) | TOUCHED | u64::from(now) << TIME_SHIFT;
            match self.0.replace_if(word, next) {
                Ok(_) if pins == 0 => return Attempt::First,
                Ok(_) => return Attempt::Joined { paid },
                Err(newer) => word = newer,
            }
        }
    }

    #[inline]
    pub(crate) fn unpin_reader(&self) -> Release {
        match self.0.decrement() & (PINS | WATCHED) {
            1 => Release::Refund,
            word if word == WATCHED | 1 => Release::ReportAndRefund,
            _ => Release::Nothing,
        }
    }

    /// Leaves the latch closed and watched.
    pub(crate) fn unpin_writer(&self) {
        self.change(|word| (word - 1) & !WRITER);
    }

    /// Lets readers in, unless a writer holds the latch.
    pub(crate) fn open(&self) {
        self.change(|word| {
            if word & WRITER == 0 {
                word | OPEN
            } else {
                word
            }
        });
    }

    /// Shuts readers out, unless the block is pinned or has been since the last look.
    pub(crate) fn close(&self) -> bool {
        let idle = |word| word & (PINS | TOUCHED) == 0;
        idle(self.change(|word| if idle(word) { word & !OPEN } else { word }))
    }

    /// Looks, without forgetting a touch.
    pub(crate) fn peek(&self) -> LatchSnapshot {
        snapshot(self.0.get())
    }

    /// Looks, forgets the touch, and has the next last unpin reported.
    pub(crate) fn watch(&self) -> LatchSnapshot {
        snapshot(self.change(|word| word & !TOUCHED | WATCHED))
    }

    pub(crate) fn unwatch(&self) {
        self.change(|word| word & !WATCHED);
    }

    /// Returns the word as it was.
    fn change(&self, change: impl Fn(u64) -> u64) -> u64 {
        let mut word = self.0.get();
        while let Err(newer) = self.0.replace_if(word, change(word)) {
            word = newer;
        }
        word
    }
}

fn snapshot(word: u64) -> LatchSnapshot {
    LatchSnapshot {
        pinned: word & PINS != 0,
        touched: word & TOUCHED != 0,
    }
}
