//! A vector of plain values in blocks.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Range;

use bytemuck::Pod;

use super::DEFAULT_BLOCK_BYTES;
use super::block_list::BlockList;
use super::cursor::{Cursor, CursorMut, PinnedSlice};
use crate::{Need, Pool, Result};

/// A growable vector of plain values that may be far larger than memory.
///
/// Every call pins one block at a time and lets go before it returns, so work in bulk, or through
/// a [`cursor`](Self::cursor), which keeps its block pinned from one value to the next. Scans in
/// either direction are recognised and read ahead of, however they are made.
///
/// Like a `Vec`, it panics on an index out of bounds, which includes those that were
/// [released](Self::release_before).
///
/// ```
/// use spillring::collections::PagedVec;
/// use spillring::{Runtime, Share};
///
/// let runtime = Runtime::builder().with_memory_limit(8 << 20).build()?;
/// let [pool] = runtime.admit_blocking([Share::named("squares").at_least(1 << 20)])?;
///
/// let mut squares = PagedVec::new(&pool);
/// squares.extend((0..2_000_000_u64).map(|n| n * n))?; // twice the limit
///
/// let mut cursor = squares.cursor();
/// assert_eq!(cursor.get(12)?, 144);
/// assert_eq!(cursor.get(1_000_000)?, 1_000_000_000_000);
/// # Ok::<(), spillring::Error>(())
/// ```
pub struct PagedVec<T> {
    pub(super) blocks: BlockList,
    pub(super) block_len: usize,
    /// Indexes before this one were released.
    pub(super) start: usize,
    pub(super) len: usize,
    values: PhantomData<T>,
}

impl<T: Pod> PagedVec<T> {
    /// An empty vector with blocks of 256 KiB. It takes no memory until it is written to.
    pub fn new(pool: &Pool) -> Self {
        Self::with_block_bytes(pool, DEFAULT_BLOCK_BYTES)
    }

    /// An empty vector whose blocks hold as many values as fit in `block_bytes`, and at least one.
    ///
    /// The pool's minimum must cover one block for each cursor and slice alive at once, plus one.
    pub fn with_block_bytes(pool: &Pool, block_bytes: usize) -> Self {
        const { assert!(size_of::<T>() > 0 && align_of::<T>() <= 4096) };
        let block_len = (block_bytes / size_of::<T>()).max(1);
        Self {
            blocks: BlockList::new(pool, block_len * size_of::<T>()),
            block_len,
            start: 0,
            len: 0,
            values: PhantomData,
        }
    }

    /// The index that the next value gets. Released values still count.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether nothing was appended since the vector was made or cleared.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The number of values in a block. Blocks begin at its multiples.
    pub fn block_len(&self) -> usize {
        self.block_len
    }

    /// Appends one value. For many, [`extend`](Self::extend) pins less often.
    pub fn push(&mut self, value: T) -> Result<()> {
        self.cursor_mut().push(value)
    }

    /// Appends every value of a slice, or none on an error.
    pub fn extend_from_slice(&mut self, values: &[T]) -> Result<()> {
        self.cursor_mut().extend_from_slice(values)
    }

    /// Appends the values of an iterator. On an error, those before it stay.
    pub fn extend(&mut self, values: impl IntoIterator<Item = T>) -> Result<()> {
        let mut cursor = self.cursor_mut();
        values.into_iter().try_for_each(|value| cursor.push(value))
    }

    /// Grows to `len` with copies of `value`, or shrinks to it.
    pub fn resize(&mut self, len: usize, value: T) -> Result<()> {
        self.truncate(len);
        let missing = len - self.len;
        self.cursor_mut()
            .append_with(missing, |_, room| room.fill(value))
    }

    /// Reads one value. For many, a [`cursor`](Self::cursor) pins less often.
    pub fn get(&self, index: usize) -> Result<T> {
        Ok(self.slice_from(index)?[0])
    }

    /// Pins the values from `index` to the end of its block, or of the vector: at least one.
    pub fn slice_from(&self, index: usize) -> Result<PinnedSlice<'_, T>> {
        let (number, held) = self.block_of(index);
        let guard = self.blocks.pin(number)?;
        let base = number * self.block_len;
        Ok(PinnedSlice::new(guard, index - base..held.end - base))
    }

    /// The values of `range` as one pinned slice for each block that it touches.
    pub fn slices(&self, range: Range<usize>) -> impl Iterator<Item = Result<PinnedSlice<'_, T>>> {
        self.check_range(&range);
        let mut next = range.start;
        std::iter::from_fn(move || {
            let index = next;
            (index < range.end).then(|| {
                next = self.block_of(index).1.end.min(range.end);
                Ok(self.slice_from(index)?.truncated(next - index))
            })
        })
    }

    /// Fills `values` with those from `start` on.
    pub fn read(&self, start: usize, values: &mut [T]) -> Result<()> {
        self.cursor().read(start, values)
    }

    /// Overwrites the values from `start` on, which must exist already.
    pub fn write(&mut self, start: usize, mut values: &[T]) -> Result<()> {
        let end = start + values.len();
        self.check_range(&(start..end));
        let mut cursor = self.cursor_mut();
        while !values.is_empty() {
            let room = cursor.slice_from(end - values.len())?;
            let (now, later) = values.split_at(room.len().min(values.len()));
            room[..now.len()].copy_from_slice(now);
            values = later;
        }
        Ok(())
    }

    /// A reader of any index, which keeps the block of its last read pinned.
    pub fn cursor(&self) -> Cursor<'_, T> {
        Cursor::new(self)
    }

    /// A cursor that also sets and appends. Each block that it visits counts as changed, and is
    /// written again when evicted.
    pub fn cursor_mut(&mut self) -> CursorMut<'_, T> {
        CursorMut::new(self)
    }

    /// Starts to load the blocks of `range`, for a jump that no scan would foretell. Indexes
    /// that the vector does not hold are ignored.
    pub fn prefetch(&self, range: Range<usize>) {
        let (start, end) = (range.start.max(self.start), range.end.min(self.len));
        if start < end {
            (start / self.block_len..end.div_ceil(self.block_len))
                .filter_map(|number| self.blocks.get(number))
                .for_each(|block| block.prefetch());
        }
    }

    /// Says when the values will be read, both those held and those to come.
    pub fn hint(&mut self, need: Need) {
        self.blocks.hint(need);
    }

    /// Gives up the values before `index` and frees their blocks. Later ones keep their indexes.
    pub fn release_before(&mut self, index: usize) {
        self.start = self.start.max(index.min(self.len));
        self.blocks.release_before(self.start / self.block_len);
    }

    /// Drops the values from `len` on, which must not lie among the released.
    pub fn truncate(&mut self, len: usize) {
        if len < self.len {
            self.check_range(&(len..self.len));
            self.len = len;
            self.blocks.truncate(len.div_ceil(self.block_len));
        }
    }

    /// Frees every block. Indexes start at 0 again.
    pub fn clear(&mut self) {
        self.blocks.clear();
        (self.start, self.len) = (0, 0);
    }

    /// The number of the block that holds `index`, and all the indexes that this block holds.
    #[track_caller]
    pub(super) fn block_of(&self, index: usize) -> (usize, Range<usize>) {
        self.check_index(index);
        let number = index / self.block_len;
        let base = number * self.block_len;
        let held = base.max(self.start)..(base + self.block_len).min(self.len);
        (number, held)
    }

    #[inline]
    #[track_caller]
    pub(super) fn check_index(&self, index: usize) {
        self.check_range(&(index..index.wrapping_add(1)));
    }

    #[inline]
    #[track_caller]
    fn check_range(&self, range: &Range<usize>) {
        assert!(
            self.start <= range.start && range.start <= range.end && range.end <= self.len,
            "{range:?} is out of bounds of a PagedVec that holds {:?}",
            self.start..self.len
        );
    }
}

impl<T> fmt::Debug for PagedVec<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PagedVec")
            .field("holds", &(self.start..self.len))
            .field("block_len", &self.block_len)
            .finish()
    }
}
