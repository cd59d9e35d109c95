//! Keeping the hot blocks on the hot tiers.
//!
//! Each tier ranks its blocks by when they were last read. Above a watermark its coldest are
//! *demoted*: copied down through the headroom, and switched over only once the copy is whole, so
//! they are readable throughout. A block that is read twice in short order is *promoted*. It is in
//! memory just then, so it merely gives up its cold copy, and its next eviction writes it higher up.

use std::{collections::VecDeque, num::NonZeroU32, sync::Arc};

use spillring_io::AlignedBuf;

use super::{
    Need,
    header::Header,
    state::State,
    table::{BlockId, Mark, Place, TierList},
};
use crate::tier::{Extent, Placed, Stored, TierId, Tiers};

#[derive(Default)]
struct Ranking {
    blocks: TierList,
    /// What is on its way down.
    leaving_bytes: u64,
    is_demoting: bool,
    /// A demotion failed. No other is tried until the tier is written to again.
    is_paused: bool,
}

pub(super) struct Migration {
    rankings: Vec<Ranking>,
    /// Demotions that have been read, for the writer to check and pass on.
    fetched: VecDeque<(Demotion, AlignedBuf)>,
    /// The buffers of all demotions. They get half of the headroom.
    pub(super) buffer_bytes: usize,
    /// Counts the reads from disk.
    reads: NonZeroU32,
}

impl Migration {
    pub(super) fn new(tiers: &Tiers) -> Self {
        let rankings = tiers.ids().map(|_| Ranking::default()).collect();
        Self {
            rankings,
            fetched: VecDeque::new(),
            buffer_bytes: 0,
            reads: NonZeroU32::MIN,
        }
    }
}

/// The move of one stored block to a colder tier.
pub(super) struct Demotion {
    pub(super) header: Arc<Header>,
    pub(super) from: Stored,
}

impl State {
    fn tier_holding(&self, id: BlockId) -> Option<TierId> {
        self.table[id]
            .copy
            .map(|copy| self.tiers.tier_of(copy.extent))
    }

    pub(super) fn unrank(&mut self, id: BlockId) {
        if let Some(tier) = self.tier_holding(id)
            && self.table[id].set(Mark::Ranked, false)
        {
            self.migration.rankings[tier.0]
                .blocks
                .remove(&mut self.table, id);
        }
    }

    fn rank(&mut self, id: BlockId, is_cold: bool) {
        self.unrank(id);
        let Some(tier) = self.tier_holding(id) else {
            return;
        };
        self.table[id].set(Mark::Ranked, true);
        let blocks = &mut self.migration.rankings[tier.0].blocks;
        if is_cold {
            blocks.push_front(&mut self.table, id);
        } else {
            blocks.push_back(&mut self.table, id);
        }
    }

    pub(super) fn rank_written(&mut self, id: BlockId) {
        self.rank(id, self.table[id].need == Some(Need::Later));
        if let Some(tier) = self.tier_holding(id) {
            self.migration.rankings[tier.0].is_paused = false;
        }
    }

    pub(super) fn rank_read(&mut self, id: BlockId) {
        self.rank(id, false);
    }

    pub(super) fn rank_by_hint(&mut self, id: BlockId, need: Need) {
        if self.table[id].is(Mark::Ranked) && need != Need::Once {
            self.rank(id, need == Need::Later);
        }
    }

    /// Promotes a block that was just read, if it came round again in fewer reads than the hotter
    /// tiers have blocks: had it been there, it would have stayed.
    pub(super) fn promote_if_hot(&mut self, id: BlockId) {
        let now = self
            .migration
            .reads
            .checked_add(1)
            .unwrap_or(NonZeroU32::MIN);
        self.migration.reads = now;
        let slot = &mut self.table[id];
        let (Some(before), Some(copy)) = (slot.last_read.replace(now), slot.copy) else {
            return;
        };
        // `Once` turns into `Later` at the pin, and a discardable block lives by its copy.
        let is_eligible =
            !matches!(slot.need, Some(Need::Once | Need::Later)) && slot.worth.is_none();
        let (tier, bytes) = (self.tiers.tier_of(copy.extent), copy.extent.bytes());
        let hotter = &self.migration.rankings[..tier.0];
        let span: usize = hotter.iter().map(|ranking| ranking.blocks.len()).sum();
        let is_hot = now.get().wrapping_sub(before.get()) as usize <= span
            || self.tiers.choose(bytes, true) < tier;
        if self.policy.tiering && is_eligible && is_hot && self.tiers.choose(bytes, false) < tier {
            self.tiers.stats_of(copy.extent).blocks_promoted += 1;
            self.drop_copy(id);
        }
    }

    pub(super) fn has_demotions(&self) -> bool {
        !self.migration.fetched.is_empty() || self.next_demotion().is_some()
    }

    fn next_demotion(&self) -> Option<(TierId, BlockId)> {
        let (_, upper) = self
            .migration
            .rankings
            .split_last()
            .filter(|_| self.policy.tiering)?;
        self.tiers.ids().zip(upper).find_map(|(tier, ranking)| {
            let excess = self.tiers.excess_bytes(tier, ranking.is_demoting);
            let id = ranking
                .blocks
                .front()
                .filter(|_| !ranking.is_paused && excess > ranking.leaving_bytes)?;
            let bytes = self.table[id].copy?.extent.bytes();
            let buffered = self.migration.buffer_bytes;
            let fits =
                buffered == 0 || buffered + bytes as usize <= self.budget().headroom_bytes() / 2;
            let mut colder = self.tiers.ids().skip(tier.0 + 1);
            (fits && colder.any(|tier| self.tiers.has_room(tier, bytes, 100))).then_some((tier, id))
        })
    }

    /// The demotions to start now.
    pub(super) fn take_demotions(&mut self) -> Vec<Demotion> {
        let mut demotions = Vec::new();
        while let Some((tier, id)) = self.next_demotion() {
            // It stays out of the ranking while it moves, and for good if it is too large to.
            self.unrank(id);
            let slot = &self.table[id];
            let from = slot.copy.expect("a ranked block has a copy");
            let bytes = from.extent.bytes();
            if bytes as usize <= self.budget().headroom_bytes() / 2 {
                self.migration.buffer_bytes += bytes as usize;
                let ranking = &mut self.migration.rankings[tier.0];
                ranking.leaving_bytes += bytes;
                ranking.is_demoting = self.tiers.excess_bytes(tier, true) > ranking.leaving_bytes;
                demotions.push(Demotion {
                    header: Arc::clone(&slot.header),
                    from,
                });
            }
        }
        demotions
    }

    pub(super) fn finish_fetch(&mut self, demotion: Demotion, buffer: AlignedBuf, is_read: bool) {
        if is_read {
            self.tiers.stats_of(demotion.from.extent).bytes_read += demotion.from.extent.bytes();
            self.migration.fetched.push_back((demotion, buffer));
        } else {
            self.end_demotion(&demotion, None);
        }
    }

    pub(super) fn take_fetched(&mut self) -> Vec<(Demotion, AlignedBuf)> {
        self.migration.fetched.drain(..).collect()
    }

    /// Finds the new place for a block that was read intact, or else ends its demotion.
    pub(super) fn place_demotion(
        &mut self,
        demotion: &Demotion,
        is_intact: bool,
    ) -> Option<Placed> {
        let extent = demotion.from.extent;
        let mut colder = self.tiers.ids().skip(self.tiers.tier_of(extent).0 + 1);
        let placed = (is_intact && self.is_current(demotion))
            .then(|| colder.find_map(|tier| self.tiers.place_in(tier, extent.bytes())))
            .flatten();
        if placed.is_none() {
            self.end_demotion(demotion, None);
        }
        placed
    }

    pub(super) fn finish_demotion(
        &mut self,
        demotion: &Demotion,
        to: Extent,
        result: spillring_io::Result<()>,
    ) {
        match result {
            Ok(()) => {
                self.tiers.stats_of(to).bytes_written += to.bytes();
                self.end_demotion(demotion, Some(to));
            }
            Err(cause) => {
                self.tiers.fail(to, cause);
                self.end_demotion(demotion, None);
            }
        }
    }

    /// Whether the block is still there, and has been neither changed nor read since the start.
    fn is_current(&self, demotion: &Demotion) -> bool {
        self.table.holds(&demotion.header) && {
            let slot = &self.table[demotion.header.id];
            slot.copy == Some(demotion.from)
                && !slot.is(Mark::Ranked)
                && slot.place != Place::Reading
        }
    }

    fn end_demotion(&mut self, demotion: &Demotion, to: Option<Extent>) {
        let (id, from, is_current) = (demotion.header.id, demotion.from, self.is_current(demotion));
        self.migration.buffer_bytes -= from.extent.bytes() as usize;
        let ranking = &mut self.migration.rankings[self.tiers.tier_of(from.extent).0];
        ranking.leaving_bytes -= from.extent.bytes();
        match to {
            Some(extent) if is_current => {
                self.tiers.stats_of(from.extent).blocks_demoted += 1;
                self.tiers.release(from.extent);
                self.table[id].copy = Some(Stored { extent, ..from });
                self.rank_written(id);
            }
            Some(extent) => self.tiers.release(extent),
            None if is_current => {
                ranking.is_paused = true;
                self.rank(id, false);
            }
            None => {}
        }
    }
}
