//! Which tier and folder take a block, and what each of them holds.
//!
//! This is bookkeeping alone: it does no IO and reads no clock.

use std::{ops::Range, path::PathBuf};

use super::{extent::Extent, settings::Tier, space::Space};
use crate::error::Error;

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

/// Room that was just found for a block.
#[derive(Debug)]
pub(super) struct Placed {
    pub(super) extent: Extent,
    /// To be taken from the file system before the write.
    pub(super) growth: Range<u64>,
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
    name: String,
    placed_bytes: u64,
}

/// All tiers, hottest first.
pub(super) struct Tiers {
    levels: Vec<Level>,
    folders: Vec<Folder>,
    placements: u64,
}

impl Tiers {
    pub(super) fn new(tiers: &[Tier], can_punch_holes: impl Fn(usize) -> bool) -> Self {
        let (mut levels, mut folders) = (Vec::new(), Vec::new());
        for (index, tier) in tiers.iter().enumerate() {
            let first = folders.len();
            let capacity =
                tier.capacity_bytes().unwrap_or(u64::MAX) / tier.folders().count() as u64;
            folders.extend((first..).zip(tier.folders()).map(|(number, path)| Folder {
                tier: TierId(index),
                path: path.into(),
                space: Space::new(capacity, can_punch_holes(number)),
                failed_at: None,
                fault: None,
            }));
            levels.push(Level {
                folders: first..folders.len(),
                name: tier.name().into(),
                placed_bytes: 0,
            });
        }
        Self {
            levels,
            folders,
            placements: 0,
        }
    }

    pub(super) fn ids(&self) -> impl Iterator<Item = TierId> + use<> {
        (0..self.levels.len()).map(TierId)
    }

    pub(super) fn corruption(&self, extent: Extent) -> Error {
        Error::Corrupt {
            folder: self.folders[extent.folder()].path.clone(),
        }
    }

    /// The tier that a block should go to: the hottest with room, and for a cold block, to spare.
    pub(super) fn choose(&self, bytes: u64, is_cold: bool) -> TierId {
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
    pub(super) fn has_room(&self, tier: TierId, bytes: u64, percent: u64) -> bool {
        self.folders_of(tier)
            .iter()
            .any(|Folder { space, fault, .. }| {
                let filled = space.used_bytes().saturating_add(bytes);
                fault.is_none() && filled.saturating_mul(100) <= space.capacity_bytes() * percent
            })
    }

    /// What should leave the tier. Once demotion is under way, it goes on to a lower fill.
    pub(super) fn excess_bytes(&self, tier: TierId, is_demoting: bool) -> u64 {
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

    /// Gives up free runs of `tier` that are too short for `bytes` and keep its files from growing.
    /// The caller punches them out before anything else is written.
    pub(super) fn take_fragments(&mut self, tier: TierId, bytes: u64) -> Vec<Extent> {
        let mut fragments = Vec::new();
        for index in self.levels[tier.0].folders.clone() {
            let runs = self.folders[index].space.take_fragments(bytes);
            fragments.extend(runs.into_iter().map(|run| Extent::new(index, run)));
        }
        fragments
    }

    /// Finds room in `tier` alone.
    pub(super) fn place_in(&mut self, tier: TierId, bytes: u64) -> Option<Placed> {
        let level = &mut self.levels[tier.0];
        let turn = (level.placed_bytes / STRIPE_BYTES) as usize;
        let count = level.folders.len();
        let placed = (0..count).find_map(|step| {
            let index = level.folders.start + (turn + step) % count;
            self.folders[index].place(index, bytes)
        })?;
        level.placed_bytes += bytes;
        self.placements += 1;
        let has_served_quarantine = |folder: &&mut Folder| {
            folder
                .failed_at
                .is_some_and(|at| self.placements - at >= QUARANTINE_PLACEMENTS)
        };
        self.folders
            .iter_mut()
            .filter(has_served_quarantine)
            .for_each(Folder::forgive);
        Some(placed)
    }

    pub(super) fn release(&mut self, extent: Extent) {
        self.folders[extent.folder()].space.release(extent.range());
    }

    /// Releases an extent that could not be written, and steers the next writes elsewhere.
    pub(super) fn fail(&mut self, extent: Extent, cause: spillring_io::Error) {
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
    pub(super) fn forgive(&mut self) {
        self.folders.iter_mut().for_each(Folder::forgive);
    }

    /// The free space to give back to the file system, before anything else is written.
    /// `were_read` says for each tier whether it has been read since the last call.
    pub(super) fn take_surplus(&mut self, were_read: &[bool]) -> Vec<Extent> {
        let mut surplus = Vec::new();
        for (index, folder) in self.folders.iter_mut().enumerate() {
            if were_read[folder.tier.0] {
                folder.space.mark_busy();
            }
            let runs = folder.space.take_surplus().into_iter();
            surplus.extend(runs.map(|run| Extent::new(index, run)));
        }
        surplus
    }

    /// The bytes that blocks occupy in the tier, and the bytes that its files take.
    pub(super) fn occupancy(&self, tier: TierId) -> (u64, u64) {
        let spaces = || self.folders_of(tier).iter().map(|folder| &folder.space);
        (
            spaces().map(Space::used_bytes).sum(),
            spaces().map(Space::file_bytes).sum(),
        )
    }

    fn folders_of(&self, tier: TierId) -> &[Folder] {
        &self.folders[self.levels[tier.0].folders.clone()]
    }

    /// Why no folder takes a write.
    pub(super) fn exhaustion(&self) -> Error {
        let fault = self
            .folders
            .iter()
            .rev()
            .find_map(|folder| folder.fault.clone());
        fault.unwrap_or_else(|| {
            let folder = self.folders.last().expect("there is a tier");
            Error::TierFull {
                tier: self.levels[folder.tier.0].name.clone(),
                folder: folder.path.clone(),
                used_bytes: folder.space.used_bytes(),
                query: None,
            }
        })
    }
}

impl Folder {
    fn place(&mut self, index: usize, bytes: u64) -> Option<Placed> {
        if self.fault.is_some() {
            return None;
        }
        let (range, growth) = self.space.allocate(bytes)?;
        let extent = Extent::new(index, range);
        Some(Placed { extent, growth })
    }

    fn forgive(&mut self) {
        self.space.forgive();
        self.failed_at = None;
        self.fault = None;
    }
}
