//! The memory of an offline pass, and how a pass splits input that does not fit it into parts.

use bytemuck::Pod;

use crate::Result;
use crate::window::buffer::{Reader, SpillableBuffer, Workspace};

/// The memory that one batch's passes take while they run, in pages. Calls take turns at it.
pub(in crate::window) const SCRATCH_PAGES: usize = 28;
/// The part of that for the tails of the buffers being split into, or for a part that fits.
pub(super) const WORKING_PAGES: usize = 16;
/// How many parts a pass splits its input into.
pub(super) const PARTS: usize = 32;

/// How many items of this size a pass can hold in memory.
pub(super) fn items_in_memory(item_bytes: usize, space: &Workspace) -> u64 {
    (WORKING_PAGES * space.page_bytes / item_bytes).max(1) as u64
}

/// A buffer for one part of a split. The tails of [`PARTS`] of them fill the working memory.
pub(super) fn part<T: Pod>(space: &Workspace) -> SpillableBuffer<T> {
    SpillableBuffer::new(&space.divided_by(PARTS / WORKING_PAGES))
}

pub(super) fn parts<T: Pod>(space: &Workspace) -> Vec<SpillableBuffer<T>> {
    (0..PARTS).map(|_| part(space)).collect()
}

/// Reads each part of a split in order, in any interleaving.
pub(super) struct PartReader<'a, T> {
    parts: &'a [SpillableBuffer<T>],
    next: Vec<(Reader<T>, u64)>,
}

impl<'a, T: Pod> PartReader<'a, T> {
    pub fn new(parts: &'a [SpillableBuffer<T>]) -> Self {
        let next = parts.iter().map(|_| (Reader::new(), 0)).collect();
        Self { parts, next }
    }

    #[inline]
    pub fn next_of(&mut self, part: usize) -> Result<T> {
        let (reader, next) = &mut self.next[part];
        *next += 1;
        reader.get(&self.parts[part], *next - 1)
    }
}

/// Undoes a split: takes a value from the part that each entry of `routes` names.
pub(super) fn merge<T: Pod>(
    routes: &SpillableBuffer<u8>,
    parts: &[SpillableBuffer<T>],
    space: &Workspace,
) -> Result<SpillableBuffer<T>> {
    let (mut merged, mut parts) = (SpillableBuffer::new(space), PartReader::new(parts));
    for part in routes.all() {
        merged.push(parts.next_of(part?.into())?)?;
    }
    merged.park()?;
    Ok(merged)
}
