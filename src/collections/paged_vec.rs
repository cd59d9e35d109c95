//! A vector of plain values in blocks.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Range;

use bytemuck::Pod;

use super::block_list::{BlockList, DEFAULT_BLOCK_BYTES};
use super::cursor::{Cursor, CursorMut, PinnedSlice};
use super::vec_state::VecState;
use crate::sync::block_on;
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
    pub(super) state: VecState,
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
            state: VecState {
                blocks: BlockList::new(pool, block_len * size_of::<T>()),
                block_len,
                start: 0,
                len: 0,
            },
            values: PhantomData,
        }
    }

    /// The index that the next value gets. Released values still count.
    pub fn len(&self) -> usize {
        self.state.len
    }

    /// Whether nothing was appended since the vector was made or cleared.
    pub fn is_empty(&self) -> bool {
        self.state.len == 0
    }

    /// The number of values in a block. Blocks begin at its multiples.
    pub fn block_len(&self) -> usize {
        self.state.block_len
    }

    /// Appends one value. For many, [`extend`](Self::extend) pins less often.
    pub fn push(&mut self, value: T) -> Result<()> {
        block_on(self.push_async(value))
    }

    /// [`push`](Self::push), without blocking the thread.
    pub async fn push_async(&mut self, value: T) -> Result<()> {
        self.cursor_mut().push_async(value).await
    }

    /// Appends every value of a slice, or none on an error.
    pub fn extend_from_slice(&mut self, values: &[T]) -> Result<()> {
        block_on(self.extend_from_slice_async(values))
    }

    /// [`extend_from_slice`](Self::extend_from_slice), without blocking the thread.
    pub async fn extend_from_slice_async(&mut self, values: &[T]) -> Result<()> {
        self.cursor_mut().extend_from_slice_async(values).await
    }

    /// Appends the values of an iterator. On an error, those before it stay.
    pub fn extend(&mut self, values: impl IntoIterator<Item = T>) -> Result<()> {
        let mut cursor = self.cursor_mut();
        values.into_iter().try_for_each(|value| cursor.push(value))
    }

    /// [`extend`](Self::extend), without blocking the thread.
    pub async fn extend_async(&mut self, values: impl IntoIterator<Item = T>) -> Result<()> {
        let mut cursor = self.cursor_mut();
        for value in values {
            cursor.push_async(value).await?;
        }
        Ok(())
    }

    /// Grows to `len` with copies of `value`, or shrinks to it.
    pub fn resize(&mut self, len: usize, value: T) -> Result<()> {
        block_on(self.resize_async(len, value))
    }

    /// [`resize`](Self::resize), without blocking the thread.
    pub async fn resize_async(&mut self, len: usize, value: T) -> Result<()> {
        self.truncate(len);
        let missing = len - self.state.len;
        self.cursor_mut()
            .append_with(missing, |_, room| room.fill(value))
            .await
    }

    /// Reads one value. For many, a [`cursor`](Self::cursor) pins less often.
    pub fn get(&self, index: usize) -> Result<T> {
        block_on(self.get_async(index))
    }

    /// [`get`](Self::get), without blocking the thread.
    pub async fn get_async(&self, index: usize) -> Result<T> {
        Ok(self.slice_from_async(index).await?[0])
    }

    /// Pins the values from `index` to the end of its block, or of the vector: at least one.
    pub fn slice_from(&self, index: usize) -> Result<PinnedSlice<'_, T>> {
        block_on(self.slice_from_async(index))
    }

    /// [`slice_from`](Self::slice_from), without blocking the thread.
    pub async fn slice_from_async(&self, index: usize) -> Result<PinnedSlice<'_, T>> {
        let (number, held) = self.state.block_of(index);
        let guard = self.state.blocks.pin(number).await?;
        let base = number * self.state.block_len;
        Ok(PinnedSlice::new(guard, index - base..held.end - base))
    }

    /// The values of `range` as one pinned slice for each block that it touches.
    pub fn slices(&self, range: Range<usize>) -> impl Iterator<Item = Result<PinnedSlice<'_, T>>> {
        self.state.check_range(&range);
        let mut next = range.start;
        std::iter::from_fn(move || {
            let index = next;
            (index < range.end).then(|| {
                next = self.state.block_of(index).1.end.min(range.end);
                Ok(self.slice_from(index)?.truncated(next - index))
            })
        })
    }

    /// Fills `values` with those from `start` on.
    pub fn read(&self, start: usize, values: &mut [T]) -> Result<()> {
        block_on(self.read_async(start, values))
    }

    /// [`read`](Self::read), without blocking the thread.
    pub async fn read_async(&self, start: usize, values: &mut [T]) -> Result<()> {
        self.cursor().read_async(start, values).await
    }

    /// Overwrites the values from `start` on, which must exist already.
    pub fn write(&mut self, start: usize, values: &[T]) -> Result<()> {
        block_on(self.write_async(start, values))
    }

    /// [`write`](Self::write), without blocking the thread.
    pub async fn write_async(&mut self, start: usize, mut values: &[T]) -> Result<()> {
        let end = start + values.len();
        self.state.check_range(&(start..end));
        let mut cursor = self.cursor_mut();
        while !values.is_empty() {
            let room = cursor.slice_from_async(end - values.len()).await?;
            let (now, later) = values.split_at(room.len().min(values.len()));
            room[..now.len()].copy_from_slice(now);
            values = later;
        }
        Ok(())
    }

    /// A reader of any index, which keeps the block of its last read pinned.
    pub fn cursor(&self) -> Cursor<'_, T> {
        Cursor::new(&self.state)
    }

    /// A cursor that also sets and appends. Each block that it visits counts as changed, and is
    /// written again when evicted.
    pub fn cursor_mut(&mut self) -> CursorMut<'_, T> {
        CursorMut::new(&mut self.state)
    }

    /// Starts to load the blocks of `range`, for a jump that no scan would foretell. Indexes
    /// that the vector does not hold are ignored.
    pub fn prefetch(&self, range: Range<usize>) {
        let (start, end) = (
            range.start.max(self.state.start),
            range.end.min(self.state.len),
        );
        if start < end {
            (start / self.state.block_len..end.div_ceil(self.state.block_len))
                .filter_map(|number| self.state.blocks.get(number))
                .for_each(|block| block.prefetch());
        }
    }

    /// Says when the values will be read, both those held and those to come.
    pub fn hint(&mut self, need: Need) {
        self.state.blocks.hint(need);
    }

    /// Gives up the values before `index` and frees their blocks. Later ones keep their indexes.
    pub fn release_before(&mut self, index: usize) {
        self.state.start = self.state.start.max(index.min(self.state.len));
        self.state
            .blocks
            .release_before(self.state.start / self.state.block_len);
    }

    /// Drops the values from `len` on, which must not lie among the released.
    pub fn truncate(&mut self, len: usize) {
        if len < self.state.len {
            self.state.check_range(&(len..self.state.len));
            self.state.len = len;
            self.state.free_unused_blocks();
        }
    }

    /// Frees every block. Indexes start at 0 again.
    pub fn clear(&mut self) {
        self.state.blocks.clear();
        (self.state.start, self.state.len) = (0, 0);
    }
}

impl<T> fmt::Debug for PagedVec<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PagedVec")
            .field("holds", &(self.state.start..self.state.len))
            .field("block_len", &self.state.block_len)
            .finish()
    }
}
