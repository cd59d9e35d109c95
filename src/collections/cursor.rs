//! Access to a [`PagedVec`](super::PagedVec) that pins by block and not by value.
//!
//! Invariant: a cursor pins one block at most. It lets go of that before it waits for the next.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, Range};

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use super::vec_state::VecState;
use crate::sync::block_on;
use crate::{ReadGuard, Result, WriteGuard};

/// Consecutive values of one block, which stays in memory while this lives.
pub struct PinnedSlice<'a, T> {
    guard: ReadGuard,
    within_block: Range<usize>,
    vec: PhantomData<&'a [T]>,
}

impl<T> PinnedSlice<'_, T> {
    pub(super) fn new(guard: ReadGuard, within_block: Range<usize>) -> Self {
        Self {
            guard,
            within_block,
            vec: PhantomData,
        }
    }

    pub(super) fn truncated(mut self, len: usize) -> Self {
        self.within_block.end = self.within_block.start + len;
        self
    }
}

impl<T: Pod> Deref for PinnedSlice<'_, T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        &cast_slice(&self.guard)[self.within_block.clone()]
    }
}

impl<T: Pod + fmt::Debug> fmt::Debug for PinnedSlice<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.deref().fmt(f)
    }
}

/// Reads a [`PagedVec`](super::PagedVec) at any index. A read in the same block as the last one needs no pin.
#[derive(Debug)]
pub struct Cursor<'a, T> {
    vec: &'a VecState,
    guard: Option<ReadGuard>,
    /// The indexes in the pinned block; empty when there is none.
    held: Range<usize>,
    /// The index at which that block begins.
    base: usize,
    values: PhantomData<&'a T>,
}

impl<'a, T: Pod> Cursor<'a, T> {
    pub(super) fn new(vec: &'a VecState) -> Self {
        Self {
            vec,
            guard: None,
            held: 0..0,
            base: 0,
            values: PhantomData,
        }
    }

    /// The value at `index`.
    #[inline]
    pub fn get(&mut self, index: usize) -> Result<T> {
        Ok(self.slice_from(index)?[0])
    }

    /// [`get`](Self::get), without blocking the thread.
    pub async fn get_async(&mut self, index: usize) -> Result<T> {
        Ok(self.slice_from_async(index).await?[0])
    }

    /// The values from `index` to the end of its block, or of the vector: at least one.
    #[inline]
    pub fn slice_from(&mut self, index: usize) -> Result<&[T]> {
        if !self.held.contains(&index) {
            self.move_to_blocking(index)?;
        }
        let block = cast_slice(self.guard.as_deref().unwrap_or_default());
        Ok(&block[index - self.base..self.held.end - self.base])
    }

    /// [`slice_from`](Self::slice_from), without blocking the thread.
    pub async fn slice_from_async(&mut self, index: usize) -> Result<&[T]> {
        self.move_to(index).await?;
        self.slice_from(index)
    }

    /// Fills `values` with those from `start` on.
    pub fn read(&mut self, start: usize, values: &mut [T]) -> Result<()> {
        block_on(self.read_async(start, values))
    }

    /// [`read`](Self::read), without blocking the thread.
    pub async fn read_async(&mut self, start: usize, values: &mut [T]) -> Result<()> {
        let mut done = 0;
        while done < values.len() {
            let source = self.slice_from_async(start + done).await?;
            let count = source.len().min(values.len() - done);
            values[done..done + count].copy_from_slice(&source[..count]);
            done += count;
        }
        Ok(())
    }

    /// Lets go of the pinned block until the next read, as before a wait for input.
    pub fn unpin(&mut self) {
        (self.guard, self.held) = (None, 0..0);
    }

    #[cold]
    fn move_to_blocking(&mut self, index: usize) -> Result<()> {
        block_on(self.move_to(index))
    }

    /// Pins the block that holds `index`, unless it is the one that is pinned.
    async fn move_to(&mut self, index: usize) -> Result<()> {
        if self.held.contains(&index) {
            return Ok(());
        }
        self.unpin();
        let (number, held) = self.vec.block_of(index);
        self.guard = Some(self.vec.blocks.pin(number).await?);
        (self.held, self.base) = (held, number * self.vec.block_len);
        Ok(())
    }
}

/// Reads, changes and appends to a [`PagedVec`](super::PagedVec), with one block pinned.
#[derive(Debug)]
pub struct CursorMut<'a, T> {
    vec: &'a mut VecState,
    guard: Option<WriteGuard>,
    /// The indexes that the pinned block has room for; empty when there is none.
    room: Range<usize>,
    values: PhantomData<&'a mut T>,
}

impl<'a, T: Pod> CursorMut<'a, T> {
    pub(super) fn new(vec: &'a mut VecState) -> Self {
        Self {
            vec,
            guard: None,
            room: 0..0,
            values: PhantomData,
        }
    }

    /// The length of the vector.
    pub fn len(&self) -> usize {
        self.vec.len
    }

    /// Whether the vector is empty.
    pub fn is_empty(&self) -> bool {
        self.vec.len == 0
    }

    /// The value at `index`.
    #[inline]
    pub fn get(&mut self, index: usize) -> Result<T> {
        Ok(self.slice_from(index)?[0])
    }

    /// [`get`](Self::get), without blocking the thread.
    pub async fn get_async(&mut self, index: usize) -> Result<T> {
        Ok(self.slice_from_async(index).await?[0])
    }

    /// Replaces the value at `index`.
    #[inline]
    pub fn set(&mut self, index: usize, value: T) -> Result<()> {
        self.slice_from(index)?[0] = value;
        Ok(())
    }

    /// [`set`](Self::set), without blocking the thread.
    pub async fn set_async(&mut self, index: usize, value: T) -> Result<()> {
        self.slice_from_async(index).await?[0] = value;
        Ok(())
    }

    /// The values from `index` to the end of its block, or of the vector: at least one.
    #[inline]
    pub fn slice_from(&mut self, index: usize) -> Result<&mut [T]> {
        self.vec.check_index(index);
        let remaining = self.vec.len - index;
        let room = self.room_from(index)?;
        let count = room.len().min(remaining);
        Ok(&mut room[..count])
    }

    /// [`slice_from`](Self::slice_from), without blocking the thread.
    pub async fn slice_from_async(&mut self, index: usize) -> Result<&mut [T]> {
        self.vec.check_index(index);
        self.move_to(index).await?;
        self.slice_from(index)
    }

    /// Appends a value.
    #[inline]
    pub fn push(&mut self, value: T) -> Result<()> {
        self.room_from(self.vec.len)?[0] = value;
        self.vec.len += 1;
        Ok(())
    }

    /// [`push`](Self::push), without blocking the thread.
    pub async fn push_async(&mut self, value: T) -> Result<()> {
        self.move_to(self.vec.len).await?;
        self.push(value)
    }

    /// Appends every value of a slice, or none on an error.
    pub fn extend_from_slice(&mut self, values: &[T]) -> Result<()> {
        block_on(self.extend_from_slice_async(values))
    }

    /// [`extend_from_slice`](Self::extend_from_slice), without blocking the thread.
    pub async fn extend_from_slice_async(&mut self, values: &[T]) -> Result<()> {
        self.append_with(values.len(), |done, room| {
            room.copy_from_slice(&values[done..done + room.len()]);
        })
        .await
    }

    /// Lets go of the pinned block until the next access, as before a wait for input.
    pub fn unpin(&mut self) {
        (self.guard, self.room) = (None, 0..0);
    }

    /// Appends `count` values or none. `fill` gets the number done so far and the next piece.
    pub(super) async fn append_with(
        &mut self,
        count: usize,
        mut fill: impl FnMut(usize, &mut [T]),
    ) -> Result<()> {
        let (start, mut done) = (self.vec.len, 0);
        while done < count {
            let moved = self.move_to(start + done).await;
            moved.inspect_err(|_| self.vec.free_unused_blocks())?;
            let room = self.room_from(start + done)?;
            let piece = room.len().min(count - done);
            fill(done, &mut room[..piece]);
            done += piece;
        }
        // The length changes last, so a dropped future appends nothing.
        self.vec.len += count;
        Ok(())
    }

    #[inline]
    fn room_from(&mut self, index: usize) -> Result<&mut [T]> {
        if !self.room.contains(&index) {
            self.move_to_blocking(index)?;
        }
        let block = cast_slice_mut(self.guard.as_deref_mut().unwrap_or_default());
        Ok(&mut block[index - self.room.start..])
    }

    #[cold]
    fn move_to_blocking(&mut self, index: usize) -> Result<()> {
        block_on(self.move_to(index))
    }

    /// Pins the block that has room for `index`, unless it is the one that is pinned.
    async fn move_to(&mut self, index: usize) -> Result<()> {
        if self.room.contains(&index) {
            return Ok(());
        }
        self.unpin();
        let block_len = self.vec.block_len;
        let number = index / block_len;
        self.guard = Some(self.vec.blocks.pin_mut(number).await?);
        self.room = number * block_len..(number + 1) * block_len;
        Ok(())
    }
}
