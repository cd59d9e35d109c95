//! Rows of any size, addressed by id.
//!
//! Rows lie end to end in a paged vector of bytes, each behind its length in LEB128, and a row's
//! id is its offset. So there is no index to keep, and a row may span any number of blocks.

use bytemuck::{Pod, Zeroable};

use super::block_list::{DEFAULT_BLOCK_BYTES, allowance};
use super::cursor::{Cursor, CursorMut};
use super::paged_vec::PagedVec;
use crate::sync::block_on;
use crate::{Need, Pool, Reservation, Result};

/// The address of a row in its [`RowContainer`]. Ids are ordered as their rows were appended.
///
/// An id is a plain value, so a [`PagedVec`] or another row can hold it. With another container,
/// or after a `clear`, it yields arbitrary bytes or a panic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct RowId(u64);

impl RowId {
    pub(super) const FIRST: Self = Self(0);

    fn at(offset: usize) -> Self {
        Self(offset as u64)
    }

    fn offset(self) -> usize {
        self.0 as usize
    }
}

/// Rows of bytes that are appended once and read by id, such as the build side of a join.
///
/// A reader needs one block of its pool's minimum, and room for the longest row that it reads.
///
/// ```
/// use spillring::collections::RowContainer;
/// use spillring::{Runtime, Share};
///
/// let runtime = Runtime::builder().with_memory_limit(8 << 20).build()?;
/// let [pool] = runtime.admit_blocking([Share::named("build").at_least(1 << 20)])?;
///
/// let mut rows = RowContainer::new(&pool);
/// let ids = [rows.append(b"pear")?, rows.append(b"quince")?];
/// assert_eq!(rows.reader().get(ids[1])?, b"quince");
///
/// let mut lengths = [0; 2];
/// rows.visit(&ids, |position, row| {
///     lengths[position] = row.len();
///     Ok::<_, spillring::Error>(())
/// })?;
/// assert_eq!(lengths, [4, 6]);
/// # Ok::<(), spillring::Error>(())
/// ```
#[derive(Debug)]
pub struct RowContainer {
    pub(super) bytes: PagedVec<u8>,
    rows: usize,
}

impl RowContainer {
    /// An empty container with blocks of 256 KiB.
    pub fn new(pool: &Pool) -> Self {
        Self::with_block_bytes(pool, DEFAULT_BLOCK_BYTES)
    }

    /// An empty container with blocks of the given size. Smaller ones suit scattered reads.
    pub fn with_block_bytes(pool: &Pool, block_bytes: usize) -> Self {
        Self {
            bytes: PagedVec::with_block_bytes(pool, block_bytes),
            rows: 0,
        }
    }

    /// The number of rows.
    pub fn len(&self) -> usize {
        self.rows
    }

    /// Whether there are no rows.
    pub fn is_empty(&self) -> bool {
        self.rows == 0
    }

    /// The space that the rows take, in memory or on disk.
    pub fn size_bytes(&self) -> usize {
        self.bytes.len()
    }

    /// Appends a row. On an error the container is as it was.
    pub fn append(&mut self, row: &[u8]) -> Result<RowId> {
        block_on(self.append_async(row))
    }

    /// [`append`](Self::append), without blocking the thread.
    pub async fn append_async(&mut self, row: &[u8]) -> Result<RowId> {
        let id = write_row(&mut self.bytes.cursor_mut(), row).await?;
        self.rows += 1;
        Ok(id)
    }

    /// Appends many rows with one pin for each block, and adds their ids to `ids`. On an error,
    /// the rows before it stay.
    pub fn append_all(
        &mut self,
        rows: impl IntoIterator<Item = impl AsRef<[u8]>>,
        ids: &mut impl Extend<RowId>,
    ) -> Result<()> {
        block_on(self.append_all_async(rows, ids))
    }

    /// [`append_all`](Self::append_all), without blocking the thread.
    pub async fn append_all_async(
        &mut self,
        rows: impl IntoIterator<Item = impl AsRef<[u8]>>,
        ids: &mut impl Extend<RowId>,
    ) -> Result<()> {
        let mut cursor = self.bytes.cursor_mut();
        for row in rows {
            let id = write_row(&mut cursor, row.as_ref()).await?;
            ids.extend([id]);
            self.rows += 1;
        }
        Ok(())
    }

    /// A reader of single rows, which keeps the block of its last row pinned.
    pub fn reader(&self) -> RowReader<'_> {
        RowReader {
            container: self,
            cursor: self.bytes.cursor(),
            next: 0,
            joined: None,
        }
    }

    /// Calls `each` with every position in `ids` and its row.
    ///
    /// Rows come in the order in which they were appended, so that each block is loaded once
    /// while the next ones are on their way. The larger the batch, the fewer loads a row.
    pub fn visit<E: From<crate::Error>>(
        &self,
        ids: &[RowId],
        each: impl FnMut(usize, &[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        block_on(self.visit_async(ids, each))
    }

    /// [`visit`](Self::visit), without blocking the thread.
    pub async fn visit_async<E: From<crate::Error>>(
        &self,
        ids: &[RowId],
        mut each: impl FnMut(usize, &[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut order: Vec<usize> = (0..ids.len()).collect();
        order.sort_unstable_by_key(|&position| ids[position]);
        let block_bytes = self.bytes.block_len();
        let block_of = |position: &usize| ids[*position].offset() / block_bytes;
        let by_block: Vec<&[usize]> = order.chunk_by(|a, b| block_of(a) == block_of(b)).collect();

        let blocks = &self.bytes.state.blocks;
        let mut ahead = by_block.iter().skip(1);
        let mut wanted = allowance(blocks.pool(), block_bytes);
        let mut reader = self.reader();
        for &group in &by_block {
            ahead
                .by_ref()
                .take(std::mem::replace(&mut wanted, 1))
                .filter_map(|group| blocks.get(block_of(&group[0])))
                .for_each(|block| block.prefetch());
            for &position in group {
                each(position, reader.get_async(ids[position]).await?)?;
            }
        }
        Ok(())
    }

    /// Says when the rows will be read, both those held and those to come.
    pub fn hint(&mut self, need: Need) {
        self.bytes.hint(need);
    }

    /// Frees every row. The container can be filled again.
    pub fn clear(&mut self) {
        self.bytes.clear();
        self.rows = 0;
    }

    /// The id that the next row gets.
    pub(super) fn next_id(&self) -> RowId {
        RowId::at(self.bytes.len())
    }
}

/// Appends the row behind its length, or nothing.
async fn write_row(cursor: &mut CursorMut<'_, u8>, row: &[u8]) -> Result<RowId> {
    let (mut header, mut header_len, mut length) = ([0; 10], 1, row.len());
    while length >= 0x80 {
        header[header_len - 1] = length as u8 | 0x80;
        (header_len, length) = (header_len + 1, length >> 7);
    }
    header[header_len - 1] = length as u8;

    let id = RowId::at(cursor.len());
    let fill = |done: usize, room: &mut [u8]| {
        let header = &header[done.min(header_len)..header_len];
        let (for_header, for_row) = room.split_at_mut(header.len().min(room.len()));
        for_header.copy_from_slice(&header[..for_header.len()]);
        for_row.copy_from_slice(&row[done.saturating_sub(header_len)..][..for_row.len()]);
    };
    cursor.append_with(header_len + row.len(), fill).await?;
    Ok(id)
}

/// Reads the rows of a [`RowContainer`] by id, or one after another.
#[derive(Debug)]
pub struct RowReader<'a> {
    container: &'a RowContainer,
    cursor: Cursor<'a, u8>,
    /// The offset of the row after the last one read.
    next: usize,
    /// Where a row that spans blocks is put together, and the budget for that.
    joined: Option<(Vec<u8>, Reservation)>,
}

impl RowReader<'_> {
    /// The row with this id.
    pub fn get(&mut self, id: RowId) -> Result<&[u8]> {
        block_on(self.get_async(id))
    }

    /// [`get`](Self::get), without blocking the thread.
    pub async fn get_async(&mut self, id: RowId) -> Result<&[u8]> {
        let (start, length) = self.locate(id.offset()).await?;
        if length == 0 || length <= self.cursor.slice_from_async(start).await?.len() {
            self.next = start + length;
            return match length {
                0 => Ok(&[]),
                _ => Ok(&self.cursor.slice_from_async(start).await?[..length]),
            };
        }
        let (buffer, _) = match self.joined.take().filter(|(old, _)| old.len() >= length) {
            Some(large_enough) => self.joined.insert(large_enough),
            None => {
                let pool = self.container.bytes.state.blocks.pool();
                let reservation = pool.reserve(length).await?;
                self.joined.insert((vec![0; length], reservation))
            }
        };
        self.cursor.read_async(start, &mut buffer[..length]).await?;
        self.next = start + length;
        Ok(&buffer[..length])
    }

    /// The row after the one read last, or at first the first, with its id.
    pub fn next_row(&mut self) -> Result<Option<(RowId, &[u8])>> {
        block_on(self.next_row_async())
    }

    /// [`next_row`](Self::next_row), without blocking the thread.
    pub async fn next_row_async(&mut self) -> Result<Option<(RowId, &[u8])>> {
        if self.next == self.container.bytes.len() {
            return Ok(None);
        }
        let id = RowId::at(self.next);
        Ok(Some((id, self.get_async(id).await?)))
    }

    /// Gives back all its memory until the next read, as before a wait for input.
    pub fn unpin(&mut self) {
        self.cursor.unpin();
        self.joined = None;
    }

    /// Makes the row that lies `rows` after `id` the next one.
    pub(super) async fn seek(&mut self, id: RowId, rows: usize) -> Result<()> {
        self.next = id.offset();
        for _ in 0..rows {
            let (start, length) = self.locate(self.next).await?;
            self.next = start + length;
        }
        Ok(())
    }

    /// The offset and length of the bytes of the row whose header is at `offset`.
    async fn locate(&mut self, mut offset: usize) -> Result<(usize, usize)> {
        let mut length = 0;
        for shift in (0..usize::BITS).step_by(7) {
            let byte = self.cursor.get_async(offset).await?;
            offset += 1;
            length |= usize::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                break;
            }
        }
        let fits = length <= self.container.bytes.len() - offset;
        assert!(fits, "the RowId is not one of this container's");
        Ok((offset, length))
    }
}
