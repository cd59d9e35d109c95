//! What a shard tells the other threads about itself, so that they need not take its lock.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// How readily a pool gives up its next victim, most readily first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Rank {
    Later,
    Unhinted,
    Soon,
    /// A prefetched block, or any block of a pool whose writes are failing.
    LastResort,
}

/// What the evictor lacked at the end of its last pass, and so wants to be woken for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Shortage {
    Nothing,
    /// Victims that are hinted `Later`.
    LaterVictims,
    AnyVictims,
    /// Victims, and any memory that becomes free: a prefetch is waiting.
    AnyMemory,
}

/// A shard at one moment. Sizes are of frames, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Summary {
    /// All its frames and reservations.
    pub(crate) used: usize,
    /// Its local cache, which is not part of `used`.
    pub(crate) cached: usize,
    pub(crate) standby: usize,
    /// Victims from when they are chosen until their writes end.
    pub(crate) writing: usize,
    /// The part of `writing` that no worker has taken yet.
    pub(crate) queued: usize,
    pub(crate) reading: usize,
    pub(crate) unwritable: usize,
    /// The next block to prefetch, if only memory is lacking for it.
    pub(crate) prefetch: usize,
    pub(crate) rank: Option<Rank>,
    /// Of its least valuable discardable block in memory.
    pub(crate) least_worth: Option<u32>,
}

const WORDS: usize = 10;

impl Summary {
    /// The memory that stays unless more victims are chosen.
    pub(crate) fn staying(&self) -> usize {
        self.used.saturating_sub(self.standby + self.writing)
    }

    /// Whether no memory is on its way out of the pool, and none could be.
    pub(crate) fn is_exhausted(&self) -> bool {
        self.cached + self.standby + self.writing + self.reading == 0
            && self.rank.is_none()
            && self.least_worth.is_none()
    }

    /// Whether the change from `old` is one that an evictor with this shortage waits for.
    pub(super) fn feeds(&self, old: &Self, shortage: Shortage) -> bool {
        let new_rank = self
            .rank
            .filter(|&rank| old.rank.is_none_or(|old| rank < old));
        let has_new_victims = new_rank.is_some() || self.least_worth != old.least_worth;
        match shortage {
            Shortage::Nothing => false,
            Shortage::LaterVictims => new_rank == Some(Rank::Later),
            Shortage::AnyVictims => has_new_victims,
            Shortage::AnyMemory => {
                has_new_victims || self.used < old.used || self.standby > old.standby
            }
        }
    }

    fn to_words(self) -> [usize; WORDS] {
        [
            self.used,
            self.cached,
            self.standby,
            self.writing,
            self.queued,
            self.reading,
            self.unwritable,
            self.prefetch,
            self.rank.map_or(0, |rank| rank as usize + 1),
            self.least_worth.unwrap_or(0) as usize,
        ]
    }

    fn from_words(words: [usize; WORDS]) -> Self {
        let [
            used,
            cached,
            standby,
            writing,
            queued,
            reading,
            unwritable,
            prefetch,
            rank,
            worth,
        ] = words;
        let ranks = [Rank::Later, Rank::Unhinted, Rank::Soon, Rank::LastResort];
        Self {
            used,
            cached,
            standby,
            writing,
            queued,
            reading,
            unwritable,
            prefetch,
            rank: rank.checked_sub(1).map(|index| ranks[index]),
            least_worth: Some(worth as u32).filter(|&worth| worth > 0),
        }
    }
}

/// A summary that one thread stores and any thread loads.
///
/// A load may mix two versions. That is harmless: after a store the shard wakes whoever waits, and
/// they look again.
#[derive(Default)]
pub(super) struct PublishedSummary([AtomicUsize; WORDS]);

impl PublishedSummary {
    pub(super) fn store(&self, summary: Summary) {
        for (cell, word) in self.0.iter().zip(summary.to_words()) {
            cell.store(word, Relaxed);
        }
    }

    pub(super) fn load(&self) -> Summary {
        Summary::from_words(self.0.each_ref().map(|cell| cell.load(Relaxed)))
    }
}
