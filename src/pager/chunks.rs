//! Where each chunk of each region is, and the moves between those places.
//!
//! Invariants:
//! 1. A chunk that was never written has no copy, and holds zeros.
//! 2. A present chunk is write-protected unless it is dirty, and has no copy if it is. So a clean
//!    chunk's copy is current, and dropping its pages loses nothing.
//! 3. A dirty chunk is write-protected before it is copied. A later write waits as a fault, and is
//!    served after the eviction.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use super::kernel::{Access, Mapping};
use crate::{Block, Error, WriteGuard};

/// Names a chunk by its region's address and its number there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ChunkId {
    pub(super) region: usize,
    pub(super) number: usize,
}

#[derive(Debug, Default)]
pub(super) enum Place {
    #[default]
    Out,
    /// Waits for its turn to come in.
    Queued,
    Loading,
    Clean,
    Dirty,
    /// Could not be read back, and raises SIGBUS.
    Lost(Box<Error>),
}

#[derive(Debug, Default)]
pub(super) struct Chunk {
    pub(super) place: Place,
    pub(super) copy: Option<Block>,
    /// Whether it is to come in dirty, because a write is known or likely to follow.
    pub(super) for_writing: bool,
    /// When each thread that waits for it faulted.
    pub(super) faults: Vec<Instant>,
    /// The guards that keep it in memory.
    pub(super) holds: u32,
}

impl Chunk {
    pub(super) fn is_present(&self) -> bool {
        matches!(self.place, Place::Clean | Place::Dirty)
    }

    /// Whether somebody waits for it, or it is only expected to be used.
    pub(super) fn is_demanded(&self) -> bool {
        !self.faults.is_empty() || self.holds > 0
    }
}

/// The chunks of one pager that have ever been used.
pub(super) struct Chunks {
    chunk_bytes: usize,
    regions: BTreeMap<usize, Arc<Mapping>>,
    chunks: BTreeMap<ChunkId, Chunk>,
    /// The present chunks, in the order in which they came in.
    present: VecDeque<ChunkId>,
    zeros: Vec<u8>,
}

impl Chunks {
    pub(super) fn new(chunk_bytes: usize) -> Self {
        Self {
            chunk_bytes,
            regions: BTreeMap::new(),
            chunks: BTreeMap::new(),
            present: VecDeque::new(),
            zeros: vec![0; chunk_bytes],
        }
    }

    pub(super) fn open(&mut self, mapping: Arc<Mapping>) {
        self.regions.insert(mapping.addresses().start, mapping);
    }

    pub(super) fn close(&mut self, region: usize) {
        self.regions.remove(&region);
        self.chunks.retain(|id, _| id.region != region);
        self.present.retain(|id| id.region != region);
    }

    /// The chunks under `addresses`, which are none unless those begin in a region.
    pub(super) fn under(&self, addresses: &Range<usize>) -> impl Iterator<Item = ChunkId> + use<> {
        let region = self.regions.range(..=addresses.start).next_back();
        let mapped = region.map_or(0..0, |(_, mapping)| mapping.addresses());
        let (region, end) = (mapped.start, addresses.end.min(mapped.end));
        let numbers = if addresses.start < end {
            (addresses.start - region) / self.chunk_bytes..(end - region).div_ceil(self.chunk_bytes)
        } else {
            0..0
        };
        numbers.map(move |number| ChunkId { region, number })
    }

    pub(super) fn exists(&self, id: ChunkId) -> bool {
        let mapping = self.regions.get(&id.region);
        mapping.is_some_and(|mapping| id.number < mapping.addresses().len() / self.chunk_bytes)
    }

    pub(super) fn get(&mut self, id: ChunkId) -> &mut Chunk {
        self.chunks.entry(id).or_default()
    }

    pub(super) fn present_count(&self) -> usize {
        self.present.len()
    }

    pub(super) fn held_count(&self) -> usize {
        let held = self.present.iter().filter(|id| self.chunks[id].holds > 0);
        held.count()
    }

    /// Maps an absent chunk with the bytes of its copy, or zeros, and wakes its threads.
    pub(super) fn bring_in(&mut self, id: ChunkId, contents: Option<&[u8]>) -> io::Result<()> {
        let chunk = self.chunks.entry(id).or_default();
        let (access, place) = if std::mem::take(&mut chunk.for_writing) {
            chunk.copy = None;
            (Access::Write, Place::Dirty)
        } else {
            (Access::Read, Place::Clean)
        };
        chunk.place = place;
        self.present.push_back(id);
        let (mapping, range) = self.locate(id);
        mapping.fill(range.start, contents.unwrap_or(&self.zeros), access)
    }

    /// Lets a present chunk be accessed, and wakes its threads.
    pub(super) fn allow(&mut self, id: ChunkId, access: Access) -> io::Result<()> {
        if access == Access::Read {
            let (mapping, range) = self.locate(id);
            return mapping.wake(&range);
        }
        let chunk = self.get(id);
        (chunk.place, chunk.copy) = (Place::Dirty, None);
        let (mapping, range) = self.locate(id);
        mapping.allow(&range, Access::Write)
    }

    /// The present chunk that came in first among those that pass `test` and no guard holds.
    /// The kernel does not report accesses to present pages, so age is all there is to go by.
    pub(super) fn oldest(&self, test: impl Fn(&Chunk) -> bool) -> Option<ChunkId> {
        let eligible = |chunk: &Chunk| chunk.holds == 0 && test(chunk);
        let mut present = self.present.iter().copied();
        present.find(|id| eligible(&self.chunks[id]))
    }

    /// Copies a dirty chunk into `block`, which makes it clean.
    pub(super) fn save(&mut self, id: ChunkId, mut block: WriteGuard) -> io::Result<()> {
        let (mapping, range) = self.locate(id);
        mapping.allow(&range, Access::Read)?;
        mapping.copy_out(range.start, &mut block)?;
        let chunk = self.get(id);
        (chunk.place, chunk.copy) = (Place::Clean, Some(block.unpin()));
        Ok(())
    }

    /// Gives a clean chunk's pages back.
    pub(super) fn release(&mut self, id: ChunkId) -> io::Result<()> {
        let place = std::mem::take(&mut self.get(id).place);
        assert!(
            matches!(place, Place::Clean),
            "released a chunk that is {place:?}"
        );
        if let Some(index) = self.present.iter().position(|&other| other == id) {
            self.present.remove(index);
        }
        let (mapping, range) = self.locate(id);
        mapping.release(&range)
    }

    /// Gives up on an absent chunk.
    pub(super) fn lose(&mut self, id: ChunkId, error: Error) -> io::Result<()> {
        let chunk = self.get(id);
        (chunk.place, chunk.copy) = (Place::Lost(Box::new(error)), None);
        let (mapping, range) = self.locate(id);
        mapping.poison(&range)
    }

    fn locate(&self, id: ChunkId) -> (&Mapping, Range<usize>) {
        let start = id.number * self.chunk_bytes;
        (&self.regions[&id.region], start..start + self.chunk_bytes)
    }
}
