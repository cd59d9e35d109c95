//! A pool's part in keeping hot blocks on hot tiers: an LRU list of its blocks on each tier.
//!
//! The `spill` module *demotes* the coldest blocks of a tier that is nearly full. A block that is
//! read twice in short order is *promoted* here. It is in memory just then, so it merely gives up its
//! cold copy, and its next eviction writes it higher up.

use std::{
    num::NonZeroU32,
    sync::atomic::{AtomicU32, Ordering::Relaxed},
};

use super::{
    list::TierList,
    shard::{BlockRef, ShardState},
    slot::{BlockId, BlockState, Flag, Need},
};
use crate::{
    sync::Work,
    tier::{Extent, Stored, TierId},
};

fn tick(clock: &AtomicU32) -> NonZeroU32 {
    NonZeroU32::new(clock.fetch_add(1, Relaxed).wrapping_add(1)).unwrap_or(NonZeroU32::MAX)
}

impl ShardState {
    fn tier_holding(&self, id: BlockId) -> Option<TierId> {
        Some(self.manager.storage.tier_of(self.table[id].copy?.extent))
    }

    pub(super) fn unrank(&mut self, id: BlockId) {
        if self.table[id].set(Flag::Ranked, false)
            && let Some(tier) = self.tier_holding(id)
        {
            self.tier_lists[tier.0].remove(&mut self.table, id);
            self.manager
                .storage
                .counters(tier)
                .ranked_blocks
                .fetch_sub(1, Relaxed);
        }
    }

    fn rank(&mut self, id: BlockId, is_cold: bool) {
        self.unrank(id);
        let Some(tier) = self.tier_holding(id).filter(|_| self.manager.migrates()) else {
            return;
        };
        let storage = &self.manager.storage;
        storage.counters(tier).ranked_blocks.fetch_add(1, Relaxed);
        self.tier_lists
            .resize_with(storage.tier_count(), TierList::default);
        let slot = &mut self.table[id];
        slot.set(Flag::Ranked, true);
        slot.ranked_at = (!is_cold).then(|| tick(&storage.rank_clock));
        if is_cold {
            self.tier_lists[tier.0].push_front(&mut self.table, id);
        } else {
            self.tier_lists[tier.0].push_back(&mut self.table, id);
        }
    }

    pub(super) fn rank_written(&mut self, id: BlockId) {
        self.rank(id, self.table[id].need == Some(Need::Later));
    }

    pub(super) fn rank_as_hot(&mut self, id: BlockId) {
        self.rank(id, false);
    }

    pub(super) fn rank_by_hint(&mut self, id: BlockId, need: Need) {
        if self.table[id].is(Flag::Ranked) && need != Need::Once {
            self.rank(id, need == Need::Later);
        }
    }

    /// Promotes a block that was just read, if it came round again in fewer reads than the hotter
    /// tiers have blocks: had it been there, it would have stayed.
    pub(super) fn promote_if_hot(&mut self, id: BlockId) {
        if !self.manager.migrates() {
            return;
        }
        let (storage, slot) = (&self.manager.storage, &mut self.table[id]);
        let now = tick(&storage.read_clock);
        if storage.reuse.record(slot.last_read.is_some()) {
            self.manager.signal.raise(Work::Rebalance);
        }
        let (Some(before), Some(copy)) = (slot.last_read.replace(now), slot.copy) else {
            return;
        };
        let (tier, bytes) = (storage.tier_of(copy.extent), copy.extent.bytes());
        // `Once` turns into `Later` at the pin, and a discardable block lives by its copy.
        if tier.0 == 0
            || matches!(slot.need, Some(Need::Once | Need::Later))
            || slot.worth.is_some()
        {
            return;
        }
        let ranked = |tier| storage.counters(TierId(tier)).ranked_blocks.load(Relaxed);
        let span: usize = (0..tier.0).map(ranked).sum();
        let is_hot = now.get().wrapping_sub(before.get()) as usize <= span
            || storage.choose(bytes, true) < tier;
        if is_hot && storage.choose(bytes, false) < tier {
            storage.counters(tier).blocks_promoted.fetch_add(1, Relaxed);
            self.drop_copy(id);
        }
    }

    /// The age and the size on disk of the pool's coldest block on `tier`.
    pub(crate) fn coldest_on(&self, tier: TierId) -> Option<(u32, u64)> {
        let slot = &self.table[self.tier_lists.get(tier.0)?.front()?];
        let now = self.manager.storage.rank_clock.load(Relaxed);
        let age = slot
            .ranked_at
            .map_or(u32::MAX, |at| now.wrapping_sub(at.get()));
        Some((age, slot.copy?.extent.bytes()))
    }

    /// Takes that block out of its list, until its demotion ends, if it still has that size.
    pub(crate) fn begin_demotion(
        &mut self,
        tier: TierId,
        bytes: u64,
    ) -> Option<(BlockRef, Stored)> {
        let id = self.tier_lists.get(tier.0)?.front()?;
        let copy = self.table[id]
            .copy
            .filter(|copy| copy.extent.bytes() == bytes)?;
        self.unrank(id);
        Some((self.table.reference(id), copy))
    }

    /// Whether a block has been neither freed, changed nor read since its demotion began.
    pub(crate) fn is_demoting(&self, id: BlockId, from: Stored) -> bool {
        let slot = &self.table[id];
        slot.copy == Some(from) && !slot.is(Flag::Ranked) && slot.state != BlockState::Reading
    }

    /// Switches the block to its new copy, if one was written and is still wanted. Returns whether
    /// the block was still waiting for it.
    pub(crate) fn end_demotion(&mut self, id: BlockId, from: Stored, to: Option<Extent>) -> bool {
        let is_demoting = self.is_demoting(id, from);
        match to {
            Some(extent) if is_demoting => {
                let counters = self.manager.storage.counters_at(from.extent);
                counters.blocks_demoted.fetch_add(1, Relaxed);
                self.effects.released.push(from.extent);
                self.table[id].copy = Some(Stored { extent, ..from });
                self.rank_written(id);
            }
            Some(extent) => self.effects.released.push(extent),
            None if is_demoting => self.rank_as_hot(id),
            None => {}
        }
        is_demoting
    }
}
