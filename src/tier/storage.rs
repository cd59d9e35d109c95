//! The tiers as threads share them: the files, the map of their space behind a lock, and counters.
//!
//! Space is placed and released in batches, so the lock is taken once for many blocks.

use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, Ordering::Relaxed};

use parking_lot::RwLock;
use spillring_io::Scheduler;

use super::{
    extent::Extent,
    files::{Files, is_in_memory},
    placement::{TierId, Tiers},
    reuse::ReuseCounter,
    seal::Seal,
    settings::{Compression, Tier},
};
use crate::{
    error::{Error, Result},
    stats::TierStats,
    sync::{LockTimer, TimedMutex},
};

const LARGEST_RELEASE_BATCH_BYTES: u64 = 1 << 20;

/// What has happened on one tier. The fields mean the same as those of [`TierStats`].
#[derive(Default)]
#[repr(align(128))]
pub(crate) struct TierCounters {
    pub(crate) bytes_written: AtomicU64,
    pub(crate) bytes_read: AtomicU64,
    pub(crate) blocks_read: AtomicU64,
    pub(crate) bytes_saved: AtomicU64,
    pub(crate) blocks_demoted: AtomicU64,
    pub(crate) blocks_promoted: AtomicU64,
    failed_writes: AtomicU64,
    /// The blocks in all pools' LRU lists for this tier.
    pub(crate) ranked_blocks: AtomicUsize,
}

struct Level {
    name: String,
    compression: Compression,
    is_in_memory: bool,
    counters: TierCounters,
    blocks_read_at_trim: AtomicU64,
}

pub(crate) struct Storage {
    pub(crate) files: Files,
    pub(crate) seal: Seal,
    /// How much freed space a pool may keep to itself before it releases that.
    pub(crate) release_batch_bytes: u64,
    /// Count the reads, and the moves in the LRU lists. They run only where blocks can migrate.
    pub(crate) read_clock: AtomicU32,
    pub(crate) rank_clock: AtomicU32,
    pub(crate) reuse: ReuseCounter,
    levels: Vec<Level>,
    tier_by_folder: Vec<TierId>,
    tiers: TimedMutex<Tiers>,
    /// Held exclusively from choosing holes until they are punched, and shared while space is
    /// placed. So a hole is never punched under a write.
    punching: RwLock<()>,
}

impl Storage {
    pub(crate) fn open(
        tiers: &[Tier],
        scheduler: Scheduler,
        seal: Seal,
        timer: &LockTimer,
    ) -> Result<Self> {
        let files = Files::open(tiers, scheduler)?;
        let placement = Tiers::new(tiers, |folder| files.can_punch_holes(folder));
        let level = |tier: &Tier| {
            let in_memory = tier.folders().find(|folder| is_in_memory(folder));
            let in_memory = in_memory.filter(|_| tier.device().is_none());
            if let Some(folder) = in_memory {
                tracing::warn!(
                    "the spill folder {} is on a file system that is held in memory, so spilling \
                     frees no memory: choose a folder on a disk",
                    folder.display()
                );
            }
            Level {
                name: tier.name().into(),
                compression: tier.compression(),
                is_in_memory: in_memory.is_some(),
                counters: TierCounters::default(),
                blocks_read_at_trim: 0.into(),
            }
        };
        let folders_of = |(index, tier): (_, &Tier)| vec![TierId(index); tier.folders().count()];
        let capacities = tiers.iter().filter_map(Tier::capacity_bytes);
        Ok(Self {
            files,
            seal,
            release_batch_bytes: capacities
                .map(|bytes| bytes / 1024)
                .fold(LARGEST_RELEASE_BATCH_BYTES, u64::min),
            read_clock: 0.into(),
            rank_clock: 0.into(),
            reuse: ReuseCounter::default(),
            levels: tiers.iter().map(level).collect(),
            tier_by_folder: tiers.iter().enumerate().flat_map(folders_of).collect(),
            tiers: TimedMutex::new(placement, timer),
            punching: RwLock::default(),
        })
    }

    pub(crate) fn tier_count(&self) -> usize {
        self.levels.len()
    }

    pub(crate) fn tier_of(&self, extent: Extent) -> TierId {
        self.tier_by_folder[extent.folder()]
    }

    pub(crate) fn compression(&self, tier: TierId) -> Compression {
        self.levels[tier.0].compression
    }

    pub(crate) fn counters(&self, tier: TierId) -> &TierCounters {
        &self.levels[tier.0].counters
    }

    pub(crate) fn counters_at(&self, extent: Extent) -> &TierCounters {
        self.counters(self.tier_of(extent))
    }

    /// The tier that a block should go to: the hottest with room, and for a cold block, to spare.
    /// No room is spared while no block is being read again.
    pub(crate) fn choose(&self, bytes: u64, is_cold: bool) -> TierId {
        match self.tier_count() {
            1 => TierId(0),
            _ => self
                .tiers
                .lock()
                .choose(bytes, is_cold && self.reuse.is_high()),
        }
    }

    pub(crate) fn has_room_below(&self, tier: TierId, bytes: u64) -> bool {
        let tiers = self.tiers.lock();
        let mut colder = tiers.ids().skip(tier.0 + 1);
        colder.any(|tier| tiers.has_room(tier, bytes, 100))
    }

    /// What should leave the tier. Once demotion is under way, it goes on to a lower fill.
    pub(crate) fn excess_bytes(&self, tier: TierId, is_demoting: bool) -> u64 {
        match self.reuse.is_high() {
            true => self.tiers.lock().excess_bytes(tier, is_demoting),
            false => 0,
        }
    }

    /// Finds room in `preferred`, else in a colder tier, else in a hotter one. It may block.
    pub(crate) fn place(&self, preferred: TierId, bytes: u64) -> Result<Extent> {
        let hotter = (0..preferred.0).rev();
        let mut order = (preferred.0..self.tier_count()).chain(hotter);
        order
            .find_map(|tier| self.place_in(TierId(tier), bytes))
            .ok_or_else(|| self.tiers.lock().exhaustion())
    }

    /// Finds room in `tier` alone, even if its free space is fragmented. It may block.
    pub(crate) fn place_in(&self, tier: TierId, bytes: u64) -> Option<Extent> {
        self.place_run(tier, bytes).or_else(|| {
            self.tiers.lock().has_room(tier, bytes, 100).then_some(())?;
            let _punching = self.punching.write();
            let mut tiers = self.tiers.lock();
            let fragments = tiers.take_fragments(tier, bytes);
            let placed = tiers.place_in(tier, bytes);
            drop(tiers);
            fragments.into_iter().for_each(|run| self.files.punch(run));
            let placed = placed?;
            self.files.prepare(&placed);
            Some(placed.extent)
        })
    }

    /// Finds room in `tier` if it has a long enough run, or can grow by one. It may block.
    pub(crate) fn place_run(&self, tier: TierId, bytes: u64) -> Option<Extent> {
        let _placing = self.punching.read();
        let placed = self.tiers.lock().place_in(tier, bytes)?;
        self.files.prepare(&placed);
        Some(placed.extent)
    }

    pub(crate) fn release(&self, extents: impl IntoIterator<Item = Extent>) {
        let mut tiers = self.tiers.lock();
        extents.into_iter().for_each(|extent| tiers.release(extent));
    }

    /// Releases an extent that could not be written, and steers the next writes elsewhere.
    pub(crate) fn fail(&self, extent: Extent, cause: spillring_io::Error) {
        tracing::warn!(%cause, "a spill write failed");
        self.counters_at(extent).failed_writes.fetch_add(1, Relaxed);
        self.tiers.lock().fail(extent, cause);
    }

    /// Gives every folder in which a write failed another try.
    pub(crate) fn forgive(&self) {
        self.tiers.lock().forgive();
    }

    pub(crate) fn corruption(&self, extent: Extent) -> Error {
        self.tiers.lock().corruption(extent)
    }

    /// Whether any file takes space from its file system.
    pub(crate) fn holds_space(&self) -> bool {
        let tiers = self.tiers.lock();
        tiers.ids().any(|tier| tiers.occupancy(tier).1 > 0)
    }

    /// Returns to the file system the free space that the next writes are unlikely to need.
    pub(crate) fn trim(&self) {
        let _punching = self.punching.write();
        let was_read = |level: &Level| {
            let blocks = level.counters.blocks_read.load(Relaxed);
            level.blocks_read_at_trim.swap(blocks, Relaxed) != blocks
        };
        let were_read = Vec::from_iter(self.levels.iter().map(was_read));
        let surplus = self.tiers.lock().take_surplus(&were_read);
        surplus.into_iter().for_each(|run| self.files.punch(run));
    }

    pub(crate) fn stats(&self) -> Vec<TierStats> {
        let of_tier = |(index, level): (usize, &Level)| {
            let (used_bytes, file_bytes) = self.tiers.lock().occupancy(TierId(index));
            let counters = &level.counters;
            TierStats {
                name: level.name.clone(),
                bytes_written: counters.bytes_written.load(Relaxed),
                bytes_read: counters.bytes_read.load(Relaxed),
                blocks_read: counters.blocks_read.load(Relaxed),
                bytes_saved: counters.bytes_saved.load(Relaxed),
                used_bytes,
                file_bytes,
                blocks_demoted: counters.blocks_demoted.load(Relaxed),
                blocks_promoted: counters.blocks_promoted.load(Relaxed),
                failed_writes: counters.failed_writes.load(Relaxed),
                is_in_memory: level.is_in_memory,
            }
        };
        self.levels.iter().enumerate().map(of_tier).collect()
    }
}
