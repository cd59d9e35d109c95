//! Packs rows that arrive in batches of any size into pages of one size.

use spillring::Pool;

use super::{Columns, PAGE_ROWS, StoredPage, Table};
use crate::Result;

/// Holds at most a page's worth of rows on the heap, which its owner accounts for.
pub(crate) struct PageWriter {
    pool: Pool,
    capacity_bytes: usize,
    pending: Table,
}

impl PageWriter {
    pub fn new(pool: &Pool, column_count: usize, page_bytes: usize) -> Self {
        Self {
            pool: pool.clone(),
            capacity_bytes: StoredPage::capacity_bytes(page_bytes, column_count),
            pending: Table::new(column_count),
        }
    }

    pub fn set_page_bytes(&mut self, page_bytes: usize) {
        self.capacity_bytes = StoredPage::capacity_bytes(page_bytes, self.pending.column_count());
    }

    /// The rows that are in no page yet.
    pub fn pending(&self) -> &Table {
        &self.pending
    }

    pub fn discard_pending(&mut self) {
        self.pending.clear();
    }

    /// Hands each page that fills to `emit`. A row larger than a page gets one to itself.
    pub fn append(
        &mut self,
        source: &impl Columns,
        mut emit: impl FnMut(StoredPage),
    ) -> Result<()> {
        let (mut next, end) = (0, source.row_count());
        while next < end {
            let room_rows = PAGE_ROWS - self.pending.row_count();
            let room_bytes = self
                .capacity_bytes
                .saturating_sub(self.pending.total_bytes());
            let mut rows = source.prefix_within(next..end.min(next + room_rows), room_bytes);
            if rows.end == end {
                self.pending.append(source, rows.clone());
            } else if self.pending.row_count() > 0 {
                self.pending.append(source, rows.clone());
                self.flush()?.into_iter().for_each(&mut emit);
            } else {
                rows.end = rows.end.max(next + 1);
                emit(StoredPage::copy(&self.pool, source, rows.clone())?);
            }
            next = rows.end;
        }
        Ok(())
    }

    /// Makes a page of the pending rows, if there are any.
    pub fn flush(&mut self) -> Result<Option<StoredPage>> {
        let rows = 0..self.pending.row_count();
        if rows.is_empty() {
            return Ok(None);
        }
        let page = StoredPage::copy(&self.pool, &self.pending, rows)?;
        self.pending.clear();
        Ok(Some(page))
    }
}
