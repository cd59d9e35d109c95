//! The record of every block, and the lists that are threaded through the records.

use std::{
    num::NonZeroU32,
    ops::{Index, IndexMut},
    sync::Arc,
};

use slab::Slab;

use super::{Need, header::Header};
use crate::{memory::PoolId, tier::Stored};

/// What a block costs even while it is on disk: its slot, and its header with the allocator's due.
pub(super) const RECORD_BYTES: usize = size_of::<Slot>() + size_of::<Header>() + 24;

/// Names a block while it exists. It is reused afterwards.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct BlockId(NonZeroU32);

impl BlockId {
    fn index(self) -> usize {
        self.0.get() as usize - 1
    }
}

/// Where a block's bytes are.
///
/// ```text
/// Memory -> Writing -> Memory -> Disk -> Reading -> Arrived -> Unpacking -> Memory
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Place {
    /// In its frame. It is dirty unless it has a copy on disk.
    Memory,
    /// In its frame, which a write is reading or about to.
    Writing,
    Disk,
    Reading,
    /// In its frame as it was stored, and not yet checked.
    Arrived,
    /// Being checked by a thread that pins it.
    Unpacking,
    /// Discarded.
    Gone,
}

/// The list that a block waits in. All but the last two are kept for each pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Queue {
    /// Hinted [`Need::Later`], or read for the last time.
    Later,
    /// Read from disk, with no sign yet that it will be used again.
    Probation,
    /// The other blocks without a hint, least recently used first.
    Main,
    /// Hinted [`Need::Soon`].
    Soon,
    /// Read ahead and not yet pinned.
    Prefetched,
    /// Due to leave, but no tier would take it.
    Stuck,
    /// On disk, waiting for memory to be prefetched into.
    Wanted,
    /// On disk as well as in memory, and due to leave: its frame is there for the taking.
    Standby,
    /// May be dropped. These are ordered by benefit, in a set rather than a list.
    Discardable,
}

impl Queue {
    pub(super) const PER_POOL: usize = Self::Standby as usize;
}

/// A yes or no about a block.
#[derive(Clone, Copy, Debug)]
pub(super) enum Mark {
    /// It has no handle, and is freed once it has no pin and no IO.
    Abandoned,
    /// Chosen for eviction, and not used since.
    Leaving,
    /// Its frame is to be freed as soon as it can be, whether or not it is needed.
    Hurried,
    /// It belongs in [`Queue::Main`] rather than [`Queue::Probation`].
    Proven,
    /// Its read was a prefetch, and it has not been pinned since.
    Prefetched,
    /// Its owner asked for that prefetch.
    Declared,
    /// That prefetch was already waiting for its pin when the pool's last period ended.
    Overdue,
    /// It is in its tier's list.
    Ranked,
}

#[derive(Clone, Copy, Debug, Default)]
struct Links {
    previous: Option<BlockId>,
    next: Option<BlockId>,
}

/// What the manager knows of a block.
pub(super) struct Slot {
    pub(super) header: Arc<Header>,
    pub(super) place: Place,
    pub(super) copy: Option<Stored>,
    pub(super) queue: Option<Queue>,
    pub(super) need: Option<Need>,
    /// Orders discardable blocks by benefit per byte.
    pub(super) worth: Option<NonZeroU32>,
    /// Counts the pool's allocations.
    pub(super) sequence: u32,
    /// The block that the pool allocated next, unless it has been freed and its id reused.
    pub(super) successor: Option<BlockId>,
    /// The number of the latest read of this block, among all reads from disk.
    pub(super) last_read: Option<NonZeroU32>,
    marks: u8,
    links: [Links; 2],
}

impl Slot {
    pub(super) fn new(header: Arc<Header>, sequence: u32) -> Self {
        Self {
            header,
            place: Place::Memory,
            copy: None,
            queue: None,
            need: None,
            worth: None,
            sequence,
            successor: None,
            last_read: None,
            marks: 1 << Mark::Proven as u8,
            links: Default::default(),
        }
    }

    pub(super) fn pool(&self) -> PoolId {
        self.header.account.id
    }

    pub(super) fn bytes(&self) -> usize {
        self.header.frame_bytes()
    }

    pub(super) fn is(&self, mark: Mark) -> bool {
        self.marks & 1 << mark as u8 != 0
    }

    /// Returns what the mark was.
    pub(super) fn set(&mut self, mark: Mark, value: bool) -> bool {
        let was = self.is(mark);
        self.marks = self.marks & !(1 << mark as u8) | u8::from(value) << mark as u8;
        was
    }
}

/// Every block's slot.
#[derive(Default)]
pub(super) struct Table(Slab<Slot>);

impl Table {
    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    /// The id that the next [`insert`](Self::insert) will give, unless they have run out.
    pub(super) fn next_id(&self) -> Option<BlockId> {
        u32::try_from(self.0.vacant_key() + 1)
            .ok()
            .and_then(NonZeroU32::new)
            .map(BlockId)
    }

    pub(super) fn insert(&mut self, slot: Slot) {
        self.0.insert(slot);
    }

    pub(super) fn remove(&mut self, id: BlockId) {
        self.0.remove(id.index());
        if self.0.is_empty() {
            self.0 = Slab::new();
        }
    }

    pub(super) fn get(&self, id: BlockId) -> Option<&Slot> {
        self.0.get(id.index())
    }

    pub(super) fn slots(&self) -> impl Iterator<Item = &Slot> {
        self.0.iter().map(|(_, slot)| slot)
    }

    /// Whether the header's block still exists.
    pub(super) fn holds(&self, header: &Arc<Header>) -> bool {
        self.get(header.id)
            .is_some_and(|slot| Arc::ptr_eq(&slot.header, header))
    }

    /// The block that the same pool allocated right after this one.
    pub(super) fn successor(&self, id: BlockId) -> Option<BlockId> {
        let slot = &self[id];
        let follows = |next: &Slot| {
            next.pool() == slot.pool() && next.sequence == slot.sequence.wrapping_add(1)
        };
        slot.successor
            .filter(|&next| self.get(next).is_some_and(follows))
    }
}

impl Index<BlockId> for Table {
    type Output = Slot;

    fn index(&self, id: BlockId) -> &Slot {
        &self.0[id.index()]
    }
}

impl IndexMut<BlockId> for Table {
    fn index_mut(&mut self, id: BlockId) -> &mut Slot {
        &mut self.0[id.index()]
    }
}

/// A [`Queue`]'s blocks.
pub(super) type QueueList = List<0>;
/// A tier's blocks, coldest first. A block can be in one of these and in a queue at once.
pub(super) type TierList = List<1>;

/// A doubly linked list through the slots' `LANE`th pair of links.
#[derive(Debug, Default)]
pub(super) struct List<const LANE: usize> {
    front: Option<BlockId>,
    back: Option<BlockId>,
    len: usize,
}

impl<const LANE: usize> List<LANE> {
    pub(super) fn front(&self) -> Option<BlockId> {
        self.front
    }

    pub(super) fn back(&self) -> Option<BlockId> {
        self.back
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn push_back(&mut self, table: &mut Table, id: BlockId) {
        self.splice(table, self.back, id, None);
    }

    pub(super) fn push_front(&mut self, table: &mut Table, id: BlockId) {
        self.splice(table, None, id, self.front);
    }

    pub(super) fn remove(&mut self, table: &mut Table, id: BlockId) {
        let Links { previous, next } = table[id].links[LANE];
        self.join(table, previous, next);
        self.len -= 1;
    }

    fn splice(
        &mut self,
        table: &mut Table,
        previous: Option<BlockId>,
        id: BlockId,
        next: Option<BlockId>,
    ) {
        self.join(table, previous, Some(id));
        self.join(table, Some(id), next);
        self.len += 1;
    }

    fn join(&mut self, table: &mut Table, left: Option<BlockId>, right: Option<BlockId>) {
        match left {
            Some(left) => table[left].links[LANE].next = right,
            None => self.front = right,
        }
        match right {
            Some(right) => table[right].links[LANE].previous = left,
            None => self.back = left,
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_block_on_disk_costs_little_memory() {
        assert_eq!(super::RECORD_BYTES, 128);
    }
}
