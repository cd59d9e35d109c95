//! Blocks that may be dropped: they give way to all others, in memory and on disk.

use std::num::NonZeroU32;

use super::{
    shard::ShardState,
    slot::{BlockId, BlockState},
};

/// Finding the blocks on disk takes a pass over all, so this fraction of them goes at a time.
const SWEEP_DIVISOR: usize = 4;

impl ShardState {
    pub(crate) fn make_discardable(&mut self, id: BlockId, benefit: f64) {
        self.dequeue(id);
        // The bits of floats that are not negative sort as the floats do.
        let per_byte = (benefit / self.table.bytes(id) as f64) as f32;
        let bits = if per_byte > 0.0 {
            per_byte.to_bits()
        } else {
            0
        };
        self.table[id].worth = Some(NonZeroU32::MIN.saturating_add(bits));
        self.may_hold_discardable = true;
        self.settle(id);
    }

    pub(crate) fn keep(&mut self, id: BlockId) -> bool {
        if self.table[id].worth.is_some() {
            self.dequeue(id);
            self.table[id].worth = None;
            self.settle(id);
        }
        !self.is_discarded(id)
    }

    pub(crate) fn is_discarded(&self, id: BlockId) -> bool {
        self.table[id].state == BlockState::Discarded
    }

    /// Drops the discardable block of least worth, and gives its frame to the central cache.
    pub(crate) fn discard_from_memory(&mut self) {
        if let Some(&(_, id)) = self.discardable.first() {
            self.reclaim(id);
            self.flush_cache();
        }
    }

    /// Frees the disk space of the discardable blocks of least worth. Returns whether there were any.
    pub(crate) fn discard_from_disk(&mut self) -> bool {
        if !self.may_hold_discardable {
            return false;
        }
        let table = &self.table;
        let live = table
            .ids()
            .filter(|&id| table[id].state != BlockState::Vacant);
        let mut stored: Vec<_> = live.filter_map(|id| Some((table[id].worth?, id))).collect();
        self.may_hold_discardable = !stored.is_empty();
        stored.retain(|&(_, id)| {
            table[id].copy.is_some()
                && matches!(table[id].state, BlockState::Disk | BlockState::Memory)
                && !table.header(id).latch.peek().pinned
        });
        stored.sort_unstable();
        for &(_, id) in &stored[..stored.len().div_ceil(SWEEP_DIVISOR)] {
            self.dequeue(id);
            self.drop_copy(id);
            let slot = &mut self.table[id];
            slot.need = None;
            if slot.state == BlockState::Disk {
                slot.state = BlockState::Discarded;
                self.totals.discarded_blocks += 1;
            }
            self.settle(id);
        }
        self.release_extents();
        !stored.is_empty()
    }
}
