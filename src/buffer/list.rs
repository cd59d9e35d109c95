//! Intrusive doubly linked lists, threaded through the blocks' slots.

use std::ops::IndexMut;

use super::slot::{BlockId, Links, Slot};

/// The blocks of a queue, or the vacant slots.
pub(super) type QueueList = List<0>;
/// A pool's blocks on one tier, coldest first. A block can be in one of these and a queue at once.
pub(super) type TierList = List<1>;

/// Whatever finds a slot by its id.
pub(super) trait Slots: IndexMut<BlockId, Output = Slot> {}

impl<T: IndexMut<BlockId, Output = Slot>> Slots for T {}

/// A list through the slots' `PAIR`th pair of links.
#[derive(Debug, Default)]
pub(super) struct List<const PAIR: usize> {
    front: Option<BlockId>,
    back: Option<BlockId>,
    len: usize,
}

impl<const PAIR: usize> List<PAIR> {
    pub(super) fn front(&self) -> Option<BlockId> {
        self.front
    }

    pub(super) fn back(&self) -> Option<BlockId> {
        self.back
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn push_back(&mut self, slots: &mut impl Slots, id: BlockId) {
        self.join(slots, self.back, Some(id));
        self.join(slots, Some(id), None);
        self.len += 1;
    }

    pub(super) fn push_front(&mut self, slots: &mut impl Slots, id: BlockId) {
        self.join(slots, Some(id), self.front);
        self.join(slots, None, Some(id));
        self.len += 1;
    }

    pub(super) fn remove(&mut self, slots: &mut impl Slots, id: BlockId) {
        let Links { previous, next } = slots[id].links[PAIR];
        self.join(slots, previous, next);
        self.len -= 1;
    }

    fn join(&mut self, slots: &mut impl Slots, left: Option<BlockId>, right: Option<BlockId>) {
        match left {
            Some(left) => slots[left].links[PAIR].next = right,
            None => self.front = right,
        }
        match right {
            Some(right) => slots[right].links[PAIR].previous = left,
            None => self.back = left,
        }
    }
}
