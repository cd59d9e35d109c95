//! What a shard knows of one block.

use std::num::NonZeroU32;

use crate::tier::Stored;

/// When the owner of a block will next pin it. A hint lasts until that pin.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Need {
    /// Before most other blocks: it leaves memory last, and goes to the hottest tier with room.
    Soon,
    /// After most other blocks: it leaves memory first, the latest so hinted before the others,
    /// and goes to a colder tier if the hot one is filling up while other blocks are read repeatedly.
    Later,
    /// One more time: after that pin it leaves memory first, and the read earns it no hotter tier.
    Once,
}

/// Names a block within its pool while it exists. It is reused afterwards.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct BlockId(NonZeroU32);

impl BlockId {
    pub(super) fn at(index: usize) -> Option<Self> {
        NonZeroU32::new(u32::try_from(index + 1).ok()?).map(Self)
    }

    pub(super) fn index(self) -> usize {
        self.0.get() as usize - 1
    }
}

/// Where a block's bytes are.
///
/// ```text
/// Memory -> Writing -> Memory -> Disk -> Reading -> Arrived -> Unpacking -> Memory
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum BlockState {
    /// In its frame. It is dirty unless it has a copy on disk.
    Memory,
    /// In its frame, which a write is reading or about to.
    Writing,
    Disk,
    Reading,
    /// In its frame as it was stored, and not yet checked.
    Arrived,
    /// Being checked by a thread that pins it.
    Unpacking,
    /// Its bytes were dropped, because it was discardable or its pool was cancelled.
    Discarded,
    /// The slot holds no block.
    Vacant,
}

/// The queue that a block waits in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Queue {
    /// Hinted [`Need::Later`], or read for the last time.
    Later,
    /// Read from disk, with no sign yet that it will be used again.
    Probation,
    /// The other blocks without a hint, least recently used first.
    Main,
    /// Hinted [`Need::Soon`].
    Soon,
    /// Read ahead and not yet pinned.
    Prefetched,
    /// Chosen for eviction, but no tier would take it, or its query's quota is used up.
    Unwritable,
    /// On disk, waiting for memory to be prefetched into.
    Wanted,
    /// Chosen for eviction and on disk as well as in memory, so its frame can be taken at once.
    Standby,
    /// May be dropped. These are ordered by benefit, in a set rather than a list.
    Discardable,
}

impl Queue {
    pub(super) const COUNT: usize = Self::Discardable as usize + 1;
}

/// A yes or no about a block.
#[derive(Clone, Copy, Debug)]
pub(super) enum Flag {
    /// It has no handle, and is freed once it has no pin and no IO.
    Abandoned,
    /// Chosen for eviction, and not used since.
    Victim,
    /// Its owner asked for its eviction, so its frame is freed whether or not that is needed.
    Forced,
    /// It has shown reuse, and belongs in [`Queue::Main`] rather than [`Queue::Probation`].
    Reused,
    /// Its read was a prefetch, and it has not been pinned since.
    Prefetched,
    /// Its owner asked for that prefetch.
    Declared,
    /// That prefetch was already waiting for its pin when the pool's last period ended.
    Overdue,
    /// It is in the LRU list of its tier.
    Ranked,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Links {
    pub(super) previous: Option<BlockId>,
    pub(super) next: Option<BlockId>,
}

/// The part of a block's record that its shard's lock guards.
pub(super) struct Slot {
    pub(super) state: BlockState,
    pub(super) copy: Option<Stored>,
    pub(super) queue: Option<Queue>,
    pub(super) need: Option<Need>,
    /// Orders discardable blocks by benefit per byte.
    pub(super) worth: Option<NonZeroU32>,
    /// Counts the pool's allocations.
    pub(super) sequence: u32,
    /// The block that the pool allocated next, unless it has been freed and its id reused.
    pub(super) successor: Option<BlockId>,
    /// The number of the latest read of this block, among all reads from disk.
    pub(super) last_read: Option<NonZeroU32>,
    /// When it went to the hot end of its tier's LRU list. `None` if it went to the cold end.
    pub(super) ranked_at: Option<NonZeroU32>,
    /// One pair for its queue, and one for its tier's LRU list.
    pub(super) links: [Links; 2],
    flags: u8,
}

impl Slot {
    pub(super) fn new(sequence: u32) -> Self {
        Self {
            state: BlockState::Memory,
            copy: None,
            queue: None,
            need: None,
            worth: None,
            sequence,
            successor: None,
            last_read: None,
            ranked_at: None,
            links: Default::default(),
            flags: 1 << Flag::Reused as u8,
        }
    }

    pub(super) fn is(&self, flag: Flag) -> bool {
        self.flags & 1 << flag as u8 != 0
    }

    /// Returns what the flag was.
    pub(super) fn set(&mut self, flag: Flag, value: bool) -> bool {
        let was = self.is(flag);
        self.flags = self.flags & !(1 << flag as u8) | u8::from(value) << flag as u8;
        was
    }
}
