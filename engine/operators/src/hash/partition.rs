//! Radix partitioning: divides rows among partitions of pages by the top bits of their hashes.
//!
//! Each batch is ordered by partition with a counting sort, while it is in the cache, and appended
//! to one buffer. When the buffer is full, each partition's pieces are copied into pages. The
//! buffer is all that a partitioner holds on the heap, however many partitions it has.

use std::collections::VecDeque;
use std::ops::Range;

use spillring::Pool;

use crate::Result;
use crate::flat::{Columns, PAGE_ROWS, StoredPage, Table};

/// No page is larger, unless one row is.
pub(crate) const PAGE_BYTES: usize = 128 << 10;

/// Rows in pages, in the order of their arrival.
#[derive(Default)]
pub(crate) struct Partition {
    pub pages: VecDeque<StoredPage>,
    pub rows: usize,
    pub bytes: usize,
}

impl Partition {
    pub fn push(&mut self, page: StoredPage) {
        self.rows += page.rows;
        self.bytes += page.block.len();
        self.pages.push_back(page);
    }

    /// Takes over the pages of `other`.
    pub fn append(&mut self, other: Self) {
        other.pages.into_iter().for_each(|page| self.push(page));
    }

    /// Starts to read the first pages, up to `bytes` of them but at least one.
    pub fn prefetch(&self, bytes: usize) {
        self.prefetch_from(0..self.pages_within(bytes));
    }

    /// The pages in order, with the next ones on their way from the disk.
    pub fn pages(&self, read_ahead_bytes: usize) -> impl Iterator<Item = &StoredPage> {
        let ahead = self.pages_within(read_ahead_bytes);
        self.prefetch_from(0..ahead);
        (self.pages.iter().zip(ahead..)).map(|(page, ahead)| {
            self.prefetch_from(ahead..ahead + 1);
            page
        })
    }

    /// [`pages`](Self::pages), each of which is freed when the caller drops it.
    pub fn into_pages(mut self, read_ahead_bytes: usize) -> impl Iterator<Item = StoredPage> {
        let ahead = self.pages_within(read_ahead_bytes);
        self.prefetch_from(0..ahead);
        std::iter::from_fn(move || {
            self.prefetch_from(ahead..ahead + 1);
            self.pages.pop_front()
        })
    }

    fn pages_within(&self, bytes: usize) -> usize {
        let page_bytes = self.bytes / self.pages.len().max(1);
        (bytes / page_bytes.max(1)).max(1)
    }

    fn prefetch_from(&self, pages: Range<usize>) {
        let pages = pages.map_while(|index| self.pages.get(index));
        pages.for_each(|page| page.block.prefetch());
    }
}

/// Its owner accounts for [`held_bytes`](Self::held_bytes), which stays near `buffer_bytes`, and for
/// the pin of one page, which is at most half of that unless one row is larger.
pub(crate) struct Partitioner {
    pool: Pool,
    buffer_bytes: usize,
    buffer: Table,
    /// For each batch in the buffer, the row at which each partition's piece ends.
    ends: Vec<u32>,
    order: Vec<u32>,
    partitions: Vec<Partition>,
}

impl Partitioner {
    /// `fan_out` is a power of two. A page has about `buffer_bytes / fan_out` bytes.
    pub fn new(pool: &Pool, column_count: usize, fan_out: usize, buffer_bytes: usize) -> Self {
        debug_assert!(fan_out.is_power_of_two());
        Self {
            pool: pool.clone(),
            buffer_bytes,
            buffer: Table::new(column_count),
            ends: Vec::new(),
            order: Vec::new(),
            partitions: (0..fan_out).map(|_| Partition::default()).collect(),
        }
    }

    /// The partition of a hash.
    #[inline]
    pub fn partition_of(hash: u64, fan_out: usize) -> usize {
        (((hash >> 32) * fan_out as u64) >> 32) as usize
    }

    /// Follows a share that has changed.
    pub fn set_buffer_bytes(&mut self, buffer_bytes: usize) {
        self.buffer_bytes = buffer_bytes;
    }

    pub fn held_bytes(&self) -> usize {
        self.buffer.total_bytes() + size_of_val(self.ends.as_slice())
    }

    /// Adds every row of `source`, whose hashes these are.
    pub fn push(&mut self, source: &impl Columns, hashes: &[u64]) -> Result<()> {
        self.push_pieces(source, hashes, |rows| rows)
    }

    /// Adds the `selected` rows, which ascend. `hashes` has a hash for every row of `source`.
    pub fn push_selected(
        &mut self,
        source: &impl Columns,
        hashes: &[u64],
        selected: &[u32],
    ) -> Result<()> {
        let position = |row| selected.partition_point(|&at| (at as usize) < row);
        self.push_pieces(source, hashes, |rows| {
            let selected = selected[position(rows.start)..position(rows.end)].iter();
            selected.map(|&row| row as usize)
        })
    }

    /// Cuts `source` so that no piece takes the buffer far past its size.
    fn push_pieces<I: Iterator<Item = usize> + Clone>(
        &mut self,
        source: &impl Columns,
        hashes: &[u64],
        select: impl Fn(Range<usize>) -> I,
    ) -> Result<()> {
        let (mut next, end) = (0, source.row_count());
        while next < end {
            let piece = source.prefix_within(next..end, self.buffer_bytes / 4);
            let piece = next..piece.end.max(next + 1);
            next = piece.end;
            self.push_piece(source, hashes, select(piece));
            if self.held_bytes() >= self.buffer_bytes / 8 * 7 {
                self.flush()?;
            }
        }
        Ok(())
    }

    fn push_piece(
        &mut self,
        source: &impl Columns,
        hashes: &[u64],
        rows: impl Iterator<Item = usize> + Clone,
    ) {
        let (fan_out, first) = (self.partitions.len(), self.ends.len());
        self.ends.resize(first + fan_out, 0);
        let cursors = &mut self.ends[first..];
        let partition = |row: usize| Self::partition_of(hashes[row], fan_out);
        rows.clone().for_each(|row| cursors[partition(row)] += 1);
        let mut total = 0;
        for cursor in cursors.iter_mut() {
            (*cursor, total) = (total, total + *cursor);
        }
        self.order.resize(total as usize, 0);
        for row in rows {
            let cursor = &mut cursors[partition(row)];
            self.order[*cursor as usize] = row as u32;
            *cursor += 1;
        }
        let held_rows = self.buffer.row_count() as u32;
        cursors.iter_mut().for_each(|end| *end += held_rows);
        let is_first_growth = self.buffer.total_bytes() < self.buffer_bytes / 16;
        self.buffer.append_selected(source, &self.order);
        if is_first_growth && self.buffer.total_bytes() >= self.buffer_bytes / 16 {
            self.buffer.reserve(self.buffer_bytes);
        }
    }

    /// Moves the buffer's rows into pages.
    pub fn flush(&mut self) -> Result<()> {
        let fan_out = self.partitions.len();
        let page_bytes = (self.buffer_bytes / 2).min(PAGE_BYTES);
        let page_bytes = StoredPage::capacity_bytes(page_bytes, self.buffer.column_count());
        let mut ranges = Vec::new();
        for (index, partition) in self.partitions.iter_mut().enumerate() {
            let (mut room_rows, mut room_bytes) = (PAGE_ROWS, page_bytes);
            for at in (index..self.ends.len()).step_by(fan_out) {
                let mut next = at.checked_sub(1).map_or(0, |at| self.ends[at] as usize);
                let end = self.ends[at] as usize;
                while next < end {
                    let wanted = next..end.min(next + room_rows);
                    let mut rows = self.buffer.prefix_within(wanted, room_bytes);
                    if ranges.is_empty() {
                        rows.end = rows.end.max(next + 1);
                    }
                    next = rows.end;
                    room_rows -= rows.len();
                    room_bytes = room_bytes.saturating_sub(self.buffer.size_bytes(rows.clone()));
                    ranges.push(rows);
                    if next < end {
                        partition.push(StoredPage::concat(&self.pool, &self.buffer, &ranges)?);
                        ranges.clear();
                        (room_rows, room_bytes) = (PAGE_ROWS, page_bytes);
                    }
                }
            }
            if !ranges.is_empty() {
                partition.push(StoredPage::concat(&self.pool, &self.buffer, &ranges)?);
                ranges.clear();
            }
        }
        self.buffer.clear();
        self.ends.clear();
        Ok(())
    }

    /// Flushes, and gives the buffer's memory back to the allocator.
    pub fn release(&mut self) -> Result<()> {
        self.flush()?;
        self.buffer = Table::new(self.buffer.column_count());
        Ok(())
    }

    pub fn finish(mut self) -> Result<Vec<Partition>> {
        self.flush()?;
        Ok(self.partitions)
    }
}
