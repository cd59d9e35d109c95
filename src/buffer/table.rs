//! The records of one pool's blocks: a header and a slot for each, found by id.

#![allow(unsafe_code)]

use std::{
    ops::{Index, IndexMut},
    sync::{Arc, Weak},
};

use super::{
    header::{Header, HeaderRef},
    list::QueueList,
    slot::{BlockId, BlockState, Slot},
};
use crate::arena::{RecordArray, RecordStore};

/// What a block costs even while it is on disk.
pub(crate) const RECORD_BYTES: usize = 128;
const _: () = assert!(size_of::<Header<()>>() + size_of::<Slot>() <= RECORD_BYTES);

/// It must be a part of its owner `O`, so that it lives as long as any [`HeaderRef`].
pub(super) struct Table<O> {
    owner: Weak<O>,
    headers: RecordArray<Header<O>>,
    slots: RecordArray<Slot>,
    vacant: QueueList,
}

impl<O> Table<O> {
    pub(super) fn new(owner: Weak<O>, store: &Arc<RecordStore>) -> Self {
        Self {
            owner,
            headers: RecordArray::new(store),
            slots: RecordArray::new(store),
            vacant: QueueList::default(),
        }
    }

    /// The number of blocks.
    pub(super) fn len(&self) -> usize {
        self.slots.len() - self.vacant.len()
    }

    pub(super) fn page_count(&self) -> usize {
        self.headers.page_count() + self.slots.page_count()
    }

    /// Adds a block that has no frame yet and is pinned for writing, unless the ids have run out.
    pub(super) fn insert(&mut self, len: usize, now: u32, sequence: u32) -> Option<BlockId> {
        let ends = [self.vacant.back(), self.vacant.front()];
        let is_reusable = |id: &BlockId| !self.header(*id).is_referenced();
        if let Some(id) = ends.into_iter().flatten().find(is_reusable) {
            self.vacant.remove(&mut self.slots, id);
            self.headers[id.index()] = Header::new(&self.owner, id, len, now);
            self.slots[id] = Slot::new(sequence);
            return Some(id);
        }
        let id = BlockId::at(self.slots.len())?;
        self.headers.push(Header::new(&self.owner, id, len, now));
        self.slots.push(Slot::new(sequence));
        Some(id)
    }

    /// Ends a block that has no frame, no copy and no queue.
    pub(super) fn remove(&mut self, id: BlockId) {
        self.slots[id].state = BlockState::Vacant;
        self.vacant.push_back(&mut self.slots, id);
    }

    /// Frees the pages of a table that has no blocks left.
    pub(super) fn shrink(&mut self) {
        if self.len() == 0 && self.ids().all(|id| !self.header(id).is_referenced()) {
            self.headers.clear();
            self.slots.clear();
            self.vacant = QueueList::default();
        }
    }

    /// The id of every slot, vacant or not.
    pub(super) fn ids(&self) -> impl Iterator<Item = BlockId> + use<O> {
        (0..self.slots.len()).filter_map(BlockId::at)
    }

    pub(super) fn header(&self, id: BlockId) -> &Header<O> {
        &self.headers[id.index()]
    }

    /// What the block takes while it is in memory.
    pub(super) fn bytes(&self, id: BlockId) -> usize {
        self.header(id).frame_bytes()
    }

    pub(super) fn reference(&self, id: BlockId) -> HeaderRef<O> {
        // SAFETY: `insert` made the header with this owner, and it and `shrink` both leave
        // referenced headers alone. The table is dropped only with its owner.
        unsafe { HeaderRef::new(self.header(id), &self.owner) }
    }

    /// The block that the pool allocated right after this one.
    pub(super) fn successor(&self, id: BlockId) -> Option<BlockId> {
        let sequence = self[id].sequence.wrapping_add(1);
        let follows = |next: &Slot| next.state != BlockState::Vacant && next.sequence == sequence;
        self[id].successor.filter(|&next| follows(&self[next]))
    }
}

impl Index<BlockId> for RecordArray<Slot> {
    type Output = Slot;

    fn index(&self, id: BlockId) -> &Slot {
        &self[id.index()]
    }
}

impl IndexMut<BlockId> for RecordArray<Slot> {
    fn index_mut(&mut self, id: BlockId) -> &mut Slot {
        &mut self[id.index()]
    }
}

impl<O> Index<BlockId> for Table<O> {
    type Output = Slot;

    fn index(&self, id: BlockId) -> &Slot {
        &self.slots[id]
    }
}

impl<O> IndexMut<BlockId> for Table<O> {
    fn index_mut(&mut self, id: BlockId) -> &mut Slot {
        &mut self.slots[id]
    }
}
