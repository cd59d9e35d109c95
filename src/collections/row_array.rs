//! An append-only array of rows, read in order from any index.

use super::block_list::DEFAULT_BLOCK_BYTES;
use super::paged_vec::PagedVec;
use super::row_container::{RowContainer, RowId, RowReader};
use crate::sync::block_on;
use crate::{Need, Pool, Result};

/// The index knows every so many rows, and a new cursor steps over the others.
const ROWS_PER_MARK: usize = 64;
const INDEX_BLOCK_BYTES: usize = 4 << 10;

/// Rows of bytes in order of arrival, such as a window's partition or a merge join's equal keys.
///
/// It does no IO while it fits in the budget. An operator that would rather leave the memory to
/// its other structures sets a threshold in [rows](Self::with_resident_rows) or
/// [bytes](Self::with_resident_bytes): blocks that fill up past it go straight to disk.
///
/// A pinned cursor needs one block of the pool's minimum, and room for the longest row it reads.
///
/// ```
/// use spillring::collections::RowArray;
/// use spillring::{Runtime, Share};
///
/// let runtime = Runtime::builder().with_memory_limit(8 << 20).build()?;
/// let [pool] = runtime.admit_blocking([Share::named("partition").at_least(1 << 20)])?;
///
/// let mut rows = RowArray::new(&pool);
/// for day in ["mon", "tue", "wed"] {
///     rows.push(day.as_bytes())?;
/// }
/// let (mut current, mut lead) = (rows.cursor(0)?, rows.cursor(2)?);
/// assert_eq!(current.next_row()?, Some(&b"mon"[..]));
/// assert_eq!(lead.next_row()?, Some(&b"wed"[..]));
/// assert_eq!(lead.next_row()?, None);
/// # Ok::<(), spillring::Error>(())
/// ```
#[derive(Debug)]
pub struct RowArray {
    rows: RowContainer,
    /// The ids of rows `ROWS_PER_MARK`, twice that, and so on.
    marks: PagedVec<RowId>,
    resident_rows: usize,
    resident_bytes: usize,
    /// The full blocks that have been kept or sent to disk.
    settled_blocks: usize,
}

impl RowArray {
    /// An empty array with blocks of 256 KiB.
    pub fn new(pool: &Pool) -> Self {
        Self::with_block_bytes(pool, DEFAULT_BLOCK_BYTES)
    }

    /// An empty array with blocks of the given size.
    pub fn with_block_bytes(pool: &Pool, block_bytes: usize) -> Self {
        Self {
            rows: RowContainer::with_block_bytes(pool, block_bytes),
            marks: PagedVec::with_block_bytes(pool, INDEX_BLOCK_BYTES.min(block_bytes)),
            resident_rows: usize::MAX,
            resident_bytes: usize::MAX,
            settled_blocks: 0,
        }
    }

    /// Sends the blocks that fill up after the first `rows` rows straight to disk.
    #[must_use]
    pub fn with_resident_rows(mut self, rows: usize) -> Self {
        self.resident_rows = rows;
        self
    }

    /// Sends the blocks that fill up after the first `bytes` straight to disk.
    #[must_use]
    pub fn with_resident_bytes(mut self, bytes: usize) -> Self {
        self.resident_bytes = bytes;
        self
    }

    /// The number of rows.
    pub fn len(&self) -> usize {
        self.rows.len()
    }

    /// Whether there are no rows.
    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// The space that the rows take, in memory or on disk.
    pub fn size_bytes(&self) -> usize {
        self.rows.size_bytes()
    }

    /// Appends a row. On an error the array is as it was.
    pub fn push(&mut self, row: &[u8]) -> Result<()> {
        block_on(self.push_async(row))
    }

    /// [`push`](Self::push), without blocking the thread.
    pub async fn push_async(&mut self, row: &[u8]) -> Result<()> {
        if self.marks.len() < self.len() / ROWS_PER_MARK {
            self.marks.push_async(self.rows.next_id()).await?;
        }
        self.rows.append_async(row).await?;

        let full_blocks = self.size_bytes() / self.rows.bytes.block_len();
        if self.len() > self.resident_rows || self.size_bytes() > self.resident_bytes {
            (self.settled_blocks..full_blocks)
                .filter_map(|number| self.rows.bytes.state.blocks.get(number))
                .for_each(|block| block.evict());
        }
        self.settled_blocks = full_blocks;
        Ok(())
    }

    /// A cursor over the rows from `index` on, which are none if that is past the end. It pins
    /// nothing until it is read.
    pub fn cursor(&self, index: usize) -> Result<RowCursor<'_>> {
        block_on(self.cursor_async(index))
    }

    /// [`cursor`](Self::cursor), without blocking the thread.
    pub async fn cursor_async(&self, index: usize) -> Result<RowCursor<'_>> {
        let mut reader = self.rows.reader();
        match index / ROWS_PER_MARK {
            _ if index >= self.len() => reader.seek(self.rows.next_id(), 0).await?,
            0 => reader.seek(RowId::FIRST, index).await?,
            mark => {
                reader
                    .seek(self.marks.get_async(mark - 1).await?, index % ROWS_PER_MARK)
                    .await?
            }
        }
        reader.unpin();
        Ok(RowCursor(reader))
    }

    /// Says when the rows will be read, both those held and those to come.
    pub fn hint(&mut self, need: Need) {
        self.rows.hint(need);
    }

    /// Frees every row. The array can be filled again, under the same thresholds.
    pub fn clear(&mut self) {
        self.rows.clear();
        self.marks.clear();
        self.settled_blocks = 0;
    }
}

/// Reads a [`RowArray`] in order, while the blocks ahead of it are fetched.
#[derive(Debug)]
pub struct RowCursor<'a>(RowReader<'a>);

impl RowCursor<'_> {
    /// The next row, or `None` at the end.
    pub fn next_row(&mut self) -> Result<Option<&[u8]>> {
        block_on(self.next_row_async())
    }

    /// [`next_row`](Self::next_row), without blocking the thread.
    pub async fn next_row_async(&mut self) -> Result<Option<&[u8]>> {
        Ok(self.0.next_row_async().await?.map(|(_, row)| row))
    }

    /// Gives back all its memory until the next read. Any number of such cursors can wait.
    pub fn unpin(&mut self) {
        self.0.unpin();
    }
}
