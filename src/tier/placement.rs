//! Which tier and folder take a block, and what each of them holds.
//!
//! This is bookkeeping alone: it does no IO and reads no clock.

use std::{ops::Range, path::PathBuf};

use super::{Codec, Compression, Tier, space::Space};
use crate::{Error, Result, TierStats, pages::PAGE_BYTES};

/// A folder's number fits a byte.
pub(crate) const MAX_FOLDERS: usize = 256;
/// Above this fill, in percent, blocks that are needed later leave the rest to hotter ones.
const CROWDED_PERCENT: u64 = 85;
/// Above the first fill a tier's coldest blocks move down, until it is at the second.
const DEMOTION_PERCENT: (u64, u64) = (90, 85);
/// A tier's folders take turns of this many bytes.
const STRIPE_BYTES: u64 = 1 << 20;
/// A folder in which a write failed is tried again after this many placements.
const QUARANTINE_PLACEMENTS: u64 = 256;

/// A tier's place in the order, from 0 for the hottest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct TierId(pub(crate) usize);

/// Whole pages of one spill file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(Rust, packed)]
pub(crate) struct Extent {
    first_page: u32,
    pages: u32,
    folder: u8,
}

impl Extent {
    fn new(folder: usize, range: Range<u64>) -> Self {
        let pages = |bytes: u64| (bytes / PAGE_BYTES as u64) as u32;
        Self {
            first_page: pages(range.start),
            pages: pages(range.end - range.start),
            folder: folder as u8,
        }
    }

    pub(super) fn folder(self) -> usize {
        self.folder.into()
    }

    pub(super) fn offset(self) -> u64 {
        u64::from(self.first_page) * PAGE_BYTES as u64
    }

    pub(crate) fn bytes(self) -> u64 {
        u64::from(self.pages) * PAGE_BYTES as u64
    }

    fn range(self) -> Range<u64> {
        self.offset()..self.offset() + self.bytes()
    }
}

/// A block's copy on disk. The checksum is kept here, so a read of the wrong place fails it too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stored {
    pub(crate) extent: Extent,
    pub(crate) codec: Option<Codec>,
    pub(crate) checksum: u32,
}

/// Room that was just found for a block.
#[derive(Debug)]
pub(crate) struct Placed {
    pub(crate) extent: Extent,
    /// To be taken from the file system before the write.
    pub(super) growth: Range<u64>,
    /// To be given back to the file system before that.
    pub(super) fragments: Vec<Extent>,
}

struct Folder {
    tier: TierId,
    path: PathBuf,
    space: Space,
    /// The placement at which a write last failed here, while that is held against the folder.
    failed_at: Option<u64>,
    /// That failure, unless it was for lack of room.
    fault: Option<Error>,
}

struct Level {
    folders: Range<usize>,
    compression: Compression,
    placed_bytes: u64,
    stats: TierStats,
}

/// All tiers, hottest first.
pub(crate) struct Tiers {
    levels: Vec<Level>,
    folders: Vec<Folder>,
    placements: u64,
}

impl Tiers {
    pub(crate) fn new(tiers: &[Tier]) -> Self {
        let (mut levels, mut folders) = (Vec::new(), Vec::new());
        for (index, tier) in tiers.iter().enumerate() {
            let first = folders.len();
            let capacity =
                tier.capacity_bytes().unwrap_or(u64::MAX) / tier.folders().count() as u64;
            folders.extend(tier.folders().map(|path| Folder {
                tier: TierId(index),
                path: path.into(),
                space: Space::new(capacity),
                failed_at: None,
                fault: None,
            }));
            levels.push(Level {
                folders: first..folders.len(),
                compression: tier.compression(),
                placed_bytes: 0,
                stats: TierStats {
                    name: tier.name().into(),
                    ..TierStats::default()
                },
            });
        }
        Self {
            levels,
            folders,
            placements: 0,
        }
    }

    pub(crate) fn ids(&self) -> impl Iterator<Item = TierId> + use<> {
        (0..self.levels.len()).map(TierId)
    }

    pub(crate) fn tier_of(&self, extent: Extent) -> TierId {
        self.folders[extent.folder()].tier
    }

    pub(crate) fn compression(&self, tier: TierId) -> Compression {
        self.levels[tier.0].compression
    }

    pub(crate) fn stats_of(&mut self, extent: Extent) -> &mut TierStats {
        let tier = self.tier_of(extent);
        &mut self.levels[tier.0].stats
    }

    pub(crate) fn corruption(&self, extent: Extent) -> Error {
        Error::Corrupt {
            folder: self.folders[extent.folder()].path.clone(),
        }
    }

    /// The tier that a block should go to: the hottest with room, and for a cold block, to spare.
    pub(crate) fn choose(&self, bytes: u64, is_cold: bool) -> TierId {
        let spare = || {
            self.ids()
                .find(|&tier| self.has_room(tier, bytes, CROWDED_PERCENT))
        };
        let mut with_room = self.ids().filter(|&tier| self.has_room(tier, bytes, 100));
        let chosen = if is_cold {
            spare().or_else(|| with_room.last())
        } else {
            with_room.next()
        };
        chosen.unwrap_or(TierId(0))
    }

    /// Whether `bytes` more would leave a working folder of the tier at most `percent` full.
    pub(crate) fn has_room(&self, tier: TierId, bytes: u64, percent: u64) -> bool {
        self.folders_of(tier)
            .iter()
            .any(|Folder { space, fault, .. }| {
                fault.is_none()
                    && (space.used_bytes() + bytes) * 100 <= space.capacity_bytes() * percent
            })
    }

    /// What should leave the tier. Once demotion is under way, it goes on to a lower fill.
    pub(crate) fn excess_bytes(&self, tier: TierId, is_demoting: bool) -> u64 {
        let percent = if is_demoting {
            DEMOTION_PERCENT.1
        } else {
            DEMOTION_PERCENT.0
        };
        let sum = |of: fn(&Space) -> u64| -> u64 {
            self.folders_of(tier)
                .iter()
                .map(|folder| of(&folder.space))
                .sum()
        };
        sum(Space::used_bytes).saturating_sub(sum(Space::capacity_bytes) * percent / 100)
    }

    /// Finds room in `preferred`, else in a colder tier, else in a hotter one.
    pub(crate) fn place(&mut self, preferred: TierId, bytes: u64) -> Result<Placed> {
        let hotter = (0..preferred.0).rev();
        let mut order = (preferred.0..self.levels.len()).chain(hotter);
        order
            .find_map(|tier| self.place_in(TierId(tier), bytes))
            .ok_or_else(|| self.exhaustion())
    }

    /// Finds room in `tier` alone.
    pub(crate) fn place_in(&mut self, tier: TierId, bytes: u64) -> Option<Placed> {
        let level = &mut self.levels[tier.0];
        let turn = (level.placed_bytes / STRIPE_BYTES) as usize;
        let count = level.folders.len();
        let placed = (0..count).find_map(|step| {
            let index = level.folders.start + (turn + step) % count;
            self.folders[index].place(index, bytes)
        })?;
        level.placed_bytes += bytes;
        self.placements += 1;
        let is_served = |folder: &&mut Folder| {
            folder
                .failed_at
                .is_some_and(|at| self.placements - at >= QUARANTINE_PLACEMENTS)
        };
        self.folders
            .iter_mut()
            .filter(is_served)
            .for_each(Folder::forgive);
        Some(placed)
    }

    pub(crate) fn release(&mut self, extent: Extent) {
        self.folders[extent.folder()].space.release(extent.range());
    }

    /// Releases an extent that could not be written, and steers the next writes elsewhere.
    pub(crate) fn fail(&mut self, extent: Extent, cause: spillring_io::Error) {
        tracing::warn!(%cause, "a spill write failed");
        self.stats_of(extent).failed_writes += 1;
        let folder = &mut self.folders[extent.folder()];
        folder.failed_at = Some(self.placements);
        if cause.is_disk_full() {
            folder.space.refuse(extent.range());
        } else {
            folder.space.release(extent.range());
            folder.fault = Some(Error::io(cause));
        }
    }

    /// Gives every folder another try.
    pub(crate) fn forgive(&mut self) {
        self.folders.iter_mut().for_each(Folder::forgive);
    }

    pub(crate) fn has_surplus(&self) -> bool {
        self.folders.iter().any(|folder| folder.space.has_surplus())
    }

    /// The free space to give back to the file system, before anything else is written.
    pub(crate) fn take_surplus(&mut self) -> Vec<Extent> {
        let mut surplus = Vec::new();
        for (index, folder) in self.folders.iter_mut().enumerate() {
            surplus.extend(
                folder
                    .space
                    .take_surplus()
                    .into_iter()
                    .map(|run| Extent::new(index, run)),
            );
        }
        surplus
    }

    pub(crate) fn stats(&self) -> Vec<TierStats> {
        let of_tier = |tier: TierId| {
            let spaces = || self.folders_of(tier).iter().map(|folder| &folder.space);
            TierStats {
                used_bytes: spaces().map(Space::used_bytes).sum(),
                file_bytes: spaces().map(Space::file_bytes).sum(),
                ..self.levels[tier.0].stats.clone()
            }
        };
        self.ids().map(of_tier).collect()
    }

    fn folders_of(&self, tier: TierId) -> &[Folder] {
        &self.folders[self.levels[tier.0].folders.clone()]
    }

    /// Why no folder takes a write.
    fn exhaustion(&self) -> Error {
        let fault = self
            .folders
            .iter()
            .rev()
            .find_map(|folder| folder.fault.clone());
        fault.unwrap_or_else(|| {
            let folder = self.folders.last().expect("there is a tier");
            Error::TierFull {
                tier: self.levels[folder.tier.0].stats.name.clone(),
                folder: folder.path.clone(),
                used_bytes: folder.space.used_bytes(),
            }
        })
    }
}

impl Folder {
    fn place(&mut self, index: usize, bytes: u64) -> Option<Placed> {
        if self.fault.is_some() {
            return None;
        }
        let mut fragments = Vec::new();
        let (range, growth) = self.space.allocate(bytes).or_else(|| {
            fragments = self.space.take_fragments(bytes);
            self.space.allocate(bytes)
        })?;
        let fragments = fragments
            .into_iter()
            .map(|run| Extent::new(index, run))
            .collect();
        Some(Placed {
            extent: Extent::new(index, range),
            growth,
            fragments,
        })
    }

    fn forgive(&mut self) {
        self.space.forgive();
        self.failed_at = None;
        self.fault = None;
    }
}
