//! Sequences that grow at the back, are read near a few moving points, and shrink at the front.
//!
//! A [`SpillableBuffer`] keeps its newest page on the heap, so that a push costs what a `Vec`'s does, and the
//! rest in evictable blocks. Its readers copy a little at a time, so nothing stays pinned.

use std::ops::Range;

use arrow::datatypes::SchemaRef;
use bytemuck::Pod;
use spillring::Pool;
use spillring::collections::PagedVec;

use crate::Result;
use crate::spool::Spool;

/// A spool's page, in a buffer's pages.
pub(super) const SPOOL_PAGES: usize = 4;

/// Where a window keeps its data, and the size of page from which all its buffers are sized.
#[derive(Clone)]
pub(super) struct Workspace {
    pub pool: Pool,
    pub page_bytes: usize,
}

impl Workspace {
    /// The rows that a call evaluates at a time: few enough that its arrays stay in cache.
    pub fn step_rows(&self) -> usize {
        self.page_bytes / 32
    }

    /// The most rows in an output batch.
    pub fn batch_rows(&self) -> usize {
        self.page_bytes / 4
    }

    /// The size at which a call stops adding to its output.
    pub fn result_bytes(&self) -> usize {
        self.page_bytes * 8
    }

    /// A queue of rows. It takes [`SPOOL_PAGES`] of the pool's minimum, and as many while it is read.
    pub fn spool(&self, schema: SchemaRef) -> Result<Spool> {
        Spool::new(&self.pool, schema, SPOOL_PAGES * self.page_bytes)
    }

    /// The same pool with smaller pages, for buffers that are many or seldom read.
    pub fn divided_by(&self, divisor: usize) -> Self {
        Self {
            pool: self.pool.clone(),
            page_bytes: self.page_bytes / divisor,
        }
    }
}

pub(super) struct SpillableBuffer<T> {
    pages: PagedVec<T>,
    /// The values after those of `pages`: at most a page of them.
    tail: Vec<T>,
    /// The first index that may still be read.
    first: usize,
    /// Changes whenever an index in `pages` may get another value.
    generation: u64,
}

impl<T: Pod> SpillableBuffer<T> {
    pub fn new(space: &Workspace) -> Self {
        Self {
            pages: PagedVec::with_block_bytes(&space.pool, space.page_bytes),
            tail: Vec::new(),
            first: 0,
            generation: 0,
        }
    }

    /// The index that the next value gets.
    #[inline]
    pub fn len(&self) -> u64 {
        (self.pages.len() + self.tail.len()) as u64
    }

    #[inline]
    pub fn push(&mut self, value: T) -> Result<()> {
        if self.tail.len() == self.pages.block_len() {
            self.seal()?;
        }
        self.tail.push(value);
        Ok(())
    }

    #[inline]
    pub fn extend(&mut self, values: &[T]) -> Result<()> {
        if self.tail.len() + values.len() > self.pages.block_len() {
            return self.extend_past_page(values);
        }
        self.tail.extend_from_slice(values);
        Ok(())
    }

    fn extend_past_page(&mut self, values: &[T]) -> Result<()> {
        let page = self.pages.block_len();
        let (filling, rest) = values.split_at(page - self.tail.len());
        let (whole_pages, newest) = rest.split_at((rest.len() - 1) / page * page);
        self.tail.reserve_exact(filling.len());
        self.tail.extend_from_slice(filling);
        self.seal()?;
        self.pages.extend_from_slice(whole_pages)?;
        self.tail.extend_from_slice(newest);
        Ok(())
    }

    #[cold]
    fn seal(&mut self) -> Result<()> {
        self.pages.extend_from_slice(&self.tail)?;
        self.tail.clear();
        Ok(())
    }

    /// Updates the newest values to blocks too, so that the buffer takes no memory while it waits.
    pub fn park(&mut self) -> Result<()> {
        self.seal()?;
        self.tail = Vec::new();
        Ok(())
    }

    /// One value, for reads that are too scattered for a [`Reader`] to help.
    #[inline]
    pub fn get(&self, index: u64) -> Result<T> {
        match (index as usize).checked_sub(self.pages.len()) {
            Some(in_tail) => Ok(self.tail[in_tail]),
            None => Ok(self.pages.get(index as usize)?),
        }
    }

    /// The newest value, which must not have been released.
    #[inline]
    pub fn last(&mut self) -> Result<T> {
        if self.tail.is_empty() {
            self.reopen_before(self.pages.len())?;
        }
        Ok(self.tail[self.tail.len() - 1])
    }

    /// Drops the values from `len` on, which must not have been released.
    #[inline]
    pub fn truncate(&mut self, len: u64) -> Result<()> {
        match (len as usize).checked_sub(self.pages.len()) {
            Some(kept) => self.tail.truncate(kept),
            None => self.reopen_before(len as usize)?,
        }
        Ok(())
    }

    /// Ends the buffer at `end`, with half a page in the tail: as far from sealing as from this.
    #[cold]
    fn reopen_before(&mut self, end: usize) -> Result<()> {
        let half_page = self.pages.block_len().div_ceil(2);
        let start = end.saturating_sub(half_page).max(self.first);
        self.tail.resize(end - start, T::zeroed());
        self.pages.read(start, &mut self.tail)?;
        self.pages.truncate(start);
        self.generation += 1;
        Ok(())
    }

    pub fn release_before(&mut self, index: u64) {
        self.first = self.first.max(index.min(self.len()) as usize);
        self.pages.release_before(self.first);
    }

    /// Drops every value. Indexes start at 0 again.
    pub fn clear(&mut self) {
        self.pages.clear();
        self.tail.clear();
        self.first = 0;
        self.generation += 1;
    }

    /// Replaces the contents of `values` with those of `range`.
    pub fn read(&self, range: Range<u64>, values: &mut Vec<T>) -> Result<()> {
        let (start, end, sealed) = (range.start as usize, range.end as usize, self.pages.len());
        values.clear();
        values.reserve_exact(end - start);
        if start < sealed {
            for slice in self.pages.slices(start..end.min(sealed)) {
                values.extend_from_slice(&slice?);
            }
        }
        if end > sealed {
            values.extend_from_slice(&self.tail[start.saturating_sub(sealed)..end - sealed]);
        }
        Ok(())
    }

    /// The values of `range`. Those before it are released.
    pub fn read_next(&mut self, range: Range<u64>) -> Result<Vec<T>> {
        let mut values = Vec::new();
        self.release_before(range.start);
        self.read(range, &mut values)?;
        Ok(values)
    }

    /// Every value. None may have been released.
    pub fn all(&self) -> Values<'_, T> {
        self.iter(0..self.len())
    }

    pub fn iter(&self, range: Range<u64>) -> Values<'_, T> {
        Values {
            buffer: self,
            range,
            reader: Reader::new(),
        }
    }

    fn copied_at_once(&self) -> u64 {
        self.pages.block_len().div_ceil(4) as u64
    }
}

/// One moving point of one [`SpillableBuffer`]: a copy of the values around it.
pub(super) struct Reader<T> {
    start: u64,
    values: Vec<T>,
    generation: u64,
}

impl<T: Pod> Reader<T> {
    pub fn new() -> Self {
        Self {
            start: 0,
            values: Vec::new(),
            generation: 0,
        }
    }

    /// One value of a buffer that is never truncated or cleared.
    #[inline(always)]
    pub fn get(&mut self, buffer: &SpillableBuffer<T>, index: u64) -> Result<T> {
        match self.values.get(index.wrapping_sub(self.start) as usize) {
            Some(value) => Ok(*value),
            None => self.move_to(buffer, index),
        }
    }

    #[cold]
    fn move_to(&mut self, buffer: &SpillableBuffer<T>, index: u64) -> Result<T> {
        let count = buffer.copied_at_once();
        let behind = if index < self.start { count / 2 } else { 0 };
        let start = index.saturating_sub(behind).max(buffer.first as u64);
        self.copy(buffer, start..buffer.len().min(start + count))?;
        Ok(self.values[(index - start) as usize])
    }

    #[inline(always)]
    pub fn slice<'a>(
        &'a mut self,
        buffer: &'a SpillableBuffer<T>,
        range: Range<u64>,
    ) -> Result<&'a [T]> {
        let (len, sealed) = (
            (range.end - range.start) as usize,
            buffer.pages.len() as u64,
        );
        if range.start >= sealed {
            return Ok(&buffer.tail[(range.start - sealed) as usize..][..len]);
        }
        let held = self.start..self.start + self.values.len() as u64;
        if range.start < held.start || range.end > held.end || self.generation != buffer.generation
        {
            let ahead = sealed.min(range.start + buffer.copied_at_once());
            self.copy(buffer, range.start..range.end.max(ahead))?;
        }
        Ok(&self.values[(range.start - self.start) as usize..][..len])
    }

    #[cold]
    fn copy(&mut self, buffer: &SpillableBuffer<T>, range: Range<u64>) -> Result<()> {
        (self.start, self.generation) = (range.start, buffer.generation);
        buffer.read(range, &mut self.values)
    }
}

pub(super) struct Values<'a, T> {
    buffer: &'a SpillableBuffer<T>,
    range: Range<u64>,
    reader: Reader<T>,
}

impl<T: Pod> Iterator for Values<'_, T> {
    type Item = Result<T>;

    #[inline(always)]
    fn next(&mut self) -> Option<Result<T>> {
        let index = self.range.next()?;
        Some(self.reader.get(self.buffer, index))
    }
}

/// Cuts `range` into consecutive pieces of at most `len`.
pub(super) fn pieces(range: Range<u64>, len: usize) -> impl Iterator<Item = Range<u64>> {
    let end = range.end;
    range
        .step_by(len)
        .map(move |start| start..end.min(start + len as u64))
}
