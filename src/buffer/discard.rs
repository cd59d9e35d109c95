//! Blocks that may be dropped: they give way to all others, in memory and on disk.

use std::num::NonZeroU32;

use super::{
    state::State,
    table::{BlockId, Place},
};

/// Finding the blocks takes a pass over all, so this fraction of them goes at a time.
const SWEEP_DIVISOR: usize = 4;

impl State {
    pub(super) fn make_discardable(&mut self, id: BlockId, benefit: f64) {
        self.dequeue(id);
        let slot = &mut self.table[id];
        // The bits of floats that are not negative sort as the floats do.
        let per_byte = (benefit / slot.bytes() as f64) as f32;
        let bits = if per_byte > 0.0 {
            per_byte.to_bits()
        } else {
            0
        };
        slot.worth = Some(NonZeroU32::MIN.saturating_add(bits));
        self.spills.may_hold_discardable = true;
        self.settle(id);
    }

    pub(super) fn keep(&mut self, id: BlockId) -> bool {
        if self.table[id].worth.is_some() {
            self.dequeue(id);
            self.table[id].worth = None;
            self.settle(id);
        }
        !self.is_discarded(id)
    }

    pub(super) fn is_discarded(&self, id: BlockId) -> bool {
        self.table[id].place == Place::Gone
    }

    /// Frees the disk space of the discardable blocks of least worth. Returns whether to try again.
    pub(super) fn discard_from_disk(&mut self) -> bool {
        if !self.spills.may_hold_discardable {
            return false;
        }
        let discardable = self
            .table
            .slots()
            .filter_map(|slot| Some((slot.worth?, slot)));
        let mut is_any = false;
        let mut stored: Vec<_> = discardable
            .inspect(|_| is_any = true)
            .filter(|(_, slot)| slot.copy.is_some())
            .filter(|(_, slot)| matches!(slot.place, Place::Disk | Place::Memory))
            .map(|(worth, slot)| (worth, slot.header.id))
            .collect();
        self.spills.may_hold_discardable = is_any;
        stored.retain(|&(_, id)| !self.table[id].header.latch.peek().pinned);
        stored.sort_unstable();
        for &(_, id) in &stored[..stored.len().div_ceil(SWEEP_DIVISOR)] {
            self.dequeue(id);
            self.drop_copy(id);
            let slot = &mut self.table[id];
            slot.need = None;
            if slot.place == Place::Disk {
                slot.place = Place::Gone;
                self.discarded_blocks += 1;
            }
            self.settle(id);
        }
        !stored.is_empty()
    }
}
