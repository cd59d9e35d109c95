//! A queue of rows, addressed by their number, that may be far longer than memory.
//!
//! Rows lie in three places, oldest first: pages, the page being filled, and the newest batches as
//! they came. A reader that keeps up therefore costs no copy. No pin outlives a call.

use std::collections::VecDeque;
use std::ops::Range;

use arrow::array::{RecordBatch, RecordBatchOptions, UInt32Array};
use arrow::compute::take_arrays;
use arrow::datatypes::{Schema, SchemaRef};
use spillring::{Claim, Need, Pool, ReadGuard, Reservation};

use crate::flat::{Columns, Layout, Page, PageWriter, StoredPage, Table};
use crate::{Error, Result};

/// The most that batches kept as they came may hold, beside the newest.
const RECENT_BYTES: usize = 3 << 20;
/// Limits their number too, since each lookup walks them.
const BYTES_PER_RECENT_BATCH: usize = RECENT_BYTES / 16;
/// Where a batch that is read back is cut.
const READ_BYTES: usize = 512 << 10;
const PREFETCH_BYTES: usize = 2 << 20;

pub(crate) struct Spool {
    pool: Pool,
    layout: Layout,
    page_bytes: usize,
    /// Each with the number of its first row, as are the recent batches.
    pages: VecDeque<(u64, StoredPage)>,
    writer: PageWriter,
    pending_start: u64,
    recent: VecDeque<(u64, RecordBatch)>,
    /// Covers the writer's page, and the recent batches but for the newest, which is in transit.
    reservation: Reservation,
    /// Keeps the recent batches from using up the minimum that the operator pins from.
    claim: Claim,
    /// The most that the recent batches may hold.
    recent_bytes: usize,
    /// Rows before this one are never paged.
    released: u64,
    len: u64,
}

impl Spool {
    /// Needs two pages of the pool's minimum: one on the heap, and one pinned during a call.
    pub fn new(pool: &Pool, schema: SchemaRef, page_bytes: usize) -> Result<Self> {
        let layout = Layout::new(schema)?;
        Ok(Self {
            pool: pool.clone(),
            page_bytes,
            pages: VecDeque::new(),
            writer: PageWriter::new(pool, layout.column_count(), page_bytes),
            pending_start: 0,
            recent: VecDeque::new(),
            reservation: pool.reserve_blocking(page_bytes)?,
            claim: pool.claim(0),
            recent_bytes: RECENT_BYTES,
            released: 0,
            len: 0,
            layout,
        })
    }

    /// Keeps `bytes` more of the newest batches uncopied, for a reader that lags by that much.
    pub fn allow_lag(&mut self, bytes: usize) {
        self.recent_bytes = RECENT_BYTES + bytes;
    }

    /// The number of rows ever appended.
    pub fn len(&self) -> u64 {
        self.len
    }

    /// The number of the first row that can still be read.
    pub fn released(&self) -> u64 {
        self.released
    }

    pub fn append(&mut self, batch: &RecordBatch) -> Result<()> {
        self.layout.check(batch)?;
        if batch.num_rows() == 0 {
            return Ok(());
        }
        while !self.try_keep_recent() {
            self.page_oldest_batch()?;
        }
        self.recent.push_back((self.len, batch.clone()));
        self.len += batch.num_rows() as u64;
        Ok(())
    }

    /// Reserves for the recent batches, if they are few and the pool has that to spare.
    fn try_keep_recent(&mut self) -> bool {
        let bytes: usize = self
            .recent
            .iter()
            .map(|(_, batch)| batch.get_array_memory_size())
            .sum();
        let spare_bytes = self
            .pool
            .share_bytes()
            .saturating_sub(self.pool.minimum_bytes());
        let allowed = self.recent_bytes.min(spare_bytes / 2);
        if self.recent.len() >= self.recent_bytes / BYTES_PER_RECENT_BATCH || bytes > allowed {
            return false;
        }
        if !(bytes..=allowed).contains(&self.claim.bytes()) {
            let claim = self.pool.claim(bytes);
            if claim.bytes() < bytes {
                return false;
            }
            self.claim = claim;
        }
        self.reservation.try_resize(self.page_bytes + bytes).is_ok() || self.recent.is_empty()
    }

    fn page_oldest_batch(&mut self) -> Result<()> {
        let Some((start, batch)) = self.recent.pop_front() else {
            return Ok(());
        };
        let past = self.released.saturating_sub(start) as usize;
        let batch = batch.slice(past, batch.num_rows() - past);
        if self.writer.pending().row_count() == 0 {
            self.pending_start = start + past as u64;
        }
        let near_pages = self.prefetch_pages();
        self.layout.flatten(&batch, &mut |flat| {
            self.writer.append(flat, |page| {
                let near = self.pages.len() < near_pages;
                page.block.hint(if near { Need::Soon } else { Need::Later });
                let start = self.pending_start;
                self.pending_start += page.rows as u64;
                self.pages.push_back((start, page));
            })
        })
    }

    /// Copies the recent batches into pages, so that one [`take`](Self::take) can reach any rows.
    pub fn page_all(&mut self) -> Result<()> {
        while !self.recent.is_empty() {
            self.page_oldest_batch()?;
        }
        self.claim = self.pool.claim(0);
        Ok(self.reservation.resize_blocking(self.page_bytes)?)
    }

    /// Lets go of the rows before `row`, which must not be read again.
    pub fn release_before(&mut self, row: u64) {
        self.released = self.released.max(row.min(self.len));
        let is_past = |start: u64, rows: usize| start + rows as u64 <= row;
        while self
            .pages
            .pop_front_if(|(start, page)| is_past(*start, page.rows))
            .is_some()
        {}
        if is_past(self.pending_start, self.writer.pending().row_count()) {
            self.writer.discard_pending();
        }
        while self
            .recent
            .pop_front_if(|(start, b)| is_past(*start, b.num_rows()))
            .is_some()
        {}
    }

    /// The first rows of `rows`: at least one, unless the range is empty.
    pub fn read(&self, rows: Range<u64>) -> Result<RecordBatch> {
        if rows.is_empty() {
            return Ok(RecordBatch::new_empty(self.layout.output().clone()));
        }
        if let Some((start, batch)) = self.recent_batch_of(rows.start) {
            let offset = (rows.start - start) as usize;
            let len = (rows.end - rows.start).min((batch.num_rows() - offset) as u64);
            return Ok(batch.slice(offset, len as usize));
        }
        let mut reader = Reader::new(self);
        reader.copy(rows.start..rows.end.min(self.recent_start()))?;
        self.layout.restore(reader.table)
    }

    /// The first of the named rows, NULL for `None`: at least one, unless none is named.
    pub fn take(&self, rows: &[Option<u64>]) -> Result<RecordBatch> {
        let first = rows.iter().flatten().next();
        let (source, indexes) = match first.and_then(|&row| self.recent_batch_of(row)) {
            Some((start, batch)) => (batch.clone(), indexes_within(rows, *start, batch)),
            None => self.copy_named(rows)?,
        };
        let indexes = UInt32Array::from(indexes);
        let arrays = take_arrays(source.columns(), &indexes, None)?;
        let fields = source.schema_ref().fields().iter();
        let fields: Vec<_> = fields
            .map(|field| (**field).clone().with_nullable(true))
            .collect();
        let options = RecordBatchOptions::new().with_row_count(Some(indexes.len()));
        Ok(RecordBatch::try_new_with_options(
            Schema::new(fields).into(),
            arrays,
            &options,
        )?)
    }

    /// Copies out a prefix of the named rows, and says where in the copy each one is.
    fn copy_named(&self, mut rows: &[Option<u64>]) -> Result<(RecordBatch, Vec<Option<u32>>)> {
        let mut reader = Reader::new(self);
        let mut indexes = Vec::with_capacity(rows.len());
        while let [first, rest @ ..] = rows {
            let Some(start) = *first else {
                indexes.push(None);
                rows = rest;
                continue;
            };
            let is_next = |(row, expected): &(&Option<u64>, u64)| **row == Some(*expected);
            let wanted = rows.iter().zip(start..).take_while(is_next).count();
            let before = reader.table.row_count() as u32;
            let copied = reader.copy(start..start + wanted as u64)?;
            indexes.extend((before..).take(copied).map(Some));
            if copied < wanted {
                break;
            }
            rows = &rows[copied..];
        }
        Ok((self.layout.restore(reader.table)?, indexes))
    }

    fn recent_start(&self) -> u64 {
        self.recent.front().map_or(self.len, |(start, _)| *start)
    }

    fn recent_batch_of(&self, row: u64) -> Option<&(u64, RecordBatch)> {
        let found = self.recent.iter().rfind(|(start, _)| *start <= row);
        found.filter(|_| row < self.len)
    }

    fn prefetch_pages(&self) -> usize {
        (PREFETCH_BYTES.min(self.pool.share_bytes() / 8) / self.page_bytes).clamp(2, 16)
    }
}

/// The prefix of `rows` that lies in `batch`, as indexes into it. The prefix is cut so that one long
/// value, named many times, does not make a huge batch.
fn indexes_within(rows: &[Option<u64>], start: u64, batch: &RecordBatch) -> Vec<Option<u32>> {
    let held = start..start + batch.num_rows() as u64;
    let row_bytes = batch.get_array_memory_size() / batch.num_rows();
    let most = (READ_BYTES / row_bytes.max(1)).max(batch.num_rows());
    let rows = rows
        .iter()
        .take(most)
        .take_while(|row| row.is_none_or(|row| held.contains(&row)));
    rows.map(|row| row.map(|row| (row - start) as u32))
        .collect()
}

/// Copies rows from wherever they lie into one table, pinning one page at a time.
struct Reader<'a> {
    spool: &'a Spool,
    table: Table,
    pinned: Option<(Range<u64>, ReadGuard)>,
}

impl<'a> Reader<'a> {
    fn new(spool: &'a Spool) -> Self {
        Self {
            spool,
            table: Table::new(spool.layout.column_count()),
            pinned: None,
        }
    }

    /// Copies until the table is full, and returns how many rows that was.
    fn copy(&mut self, rows: Range<u64>) -> Result<usize> {
        let spool = self.spool;
        let mut next = rows.start;
        while next < rows.end && self.table.total_bytes() < READ_BYTES {
            let room = spool.layout.batch_rows() - self.table.row_count();
            let wanted = ((rows.end - next) as usize).min(room);
            if wanted == 0 {
                break;
            }
            next += self.copy_some(next, wanted)? as u64;
        }
        Ok((next - rows.start) as usize)
    }

    /// Copies up to `wanted` rows from the one place that holds `row`.
    fn copy_some(&mut self, row: u64, wanted: usize) -> Result<usize> {
        let (spool, before) = (self.spool, self.table.row_count());
        let within = |start: u64, len: usize| {
            let offset = (row - start) as usize;
            offset..len.min(offset + wanted)
        };
        let pending = spool.writer.pending();
        if let Some((start, batch)) = spool.recent_batch_of(row) {
            let rows = within(*start, batch.num_rows());
            spool
                .layout
                .flatten(&batch.slice(rows.start, rows.len()), &mut |flat| {
                    self.table.append(flat, 0..flat.row_count());
                    Ok(())
                })?;
        } else if row.wrapping_sub(spool.pending_start) < pending.row_count() as u64 {
            self.table
                .append(pending, within(spool.pending_start, pending.row_count()));
        } else {
            let (held, guard) = match self.pinned.take().filter(|(held, _)| held.contains(&row)) {
                Some(pinned) => pinned,
                None => self.pin_page_of(row)?,
            };
            let page = Page::new(&guard);
            self.table
                .append(&page, within(held.start, page.row_count()));
            self.pinned = Some((held, guard));
        }
        Ok(self.table.row_count() - before)
    }

    fn pin_page_of(&self, row: u64) -> Result<(Range<u64>, ReadGuard)> {
        let pages = &self.spool.pages;
        let index = pages.partition_point(|(start, page)| start + page.rows as u64 <= row);
        let Some((start, page)) = pages.get(index).filter(|(start, _)| *start <= row) else {
            return Err(Error::Invalid(format!("row {row} is not in the spool")));
        };
        for (_, ahead) in pages.range(index + 1..).take(self.spool.prefetch_pages()) {
            ahead.block.prefetch();
        }
        Ok((*start..start + page.rows as u64, page.block.pin_blocking()?))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{ArrayRef, AsArray, StringArray};
    use spillring::{Runtime, Share};

    use super::*;

    fn text(row: u64) -> Option<String> {
        (row % 7 != 3).then(|| row.to_string().repeat(row as usize % 40))
    }

    fn texts(batch: &RecordBatch) -> Vec<Option<String>> {
        batch
            .column(0)
            .as_string::<i32>()
            .iter()
            .map(|text| text.map(String::from))
            .collect()
    }

    #[test]
    fn rows_read_back_from_wherever_they_lie() {
        let runtime = Runtime::builder()
            .with_memory_limit(2 << 20)
            .build()
            .unwrap();
        let [pool] = runtime
            .admit_blocking([Share::named("spool").at_least(64 << 10)])
            .unwrap();
        let batch = |rows: Range<u64>| {
            let column: ArrayRef = Arc::new(rows.map(text).collect::<StringArray>());
            RecordBatch::try_from_iter_with_nullable([("text", column, true)]).unwrap()
        };
        for seed in 0..4 {
            println!("seed {seed}");
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut spool = Spool::new(&pool, batch(0..0).schema(), 4096 << seed).unwrap();
            let mut first = 0;
            for _ in 0..200 {
                let most = rng.choice([3, 900]).unwrap();
                spool
                    .append(&batch(spool.len()..spool.len() + rng.u64(1..most)))
                    .unwrap();
                if rng.u8(..60) == 0 {
                    first = rng.u64(first..spool.len());
                    spool.release_before(first);
                }

                let start = rng.u64(first..spool.len());
                let read = spool.read(start..spool.len().min(start + 300)).unwrap();
                assert!(read.num_rows() > 0);
                assert_eq!(
                    texts(&read),
                    texts(&batch(start..start + read.num_rows() as u64))
                );

                let mut named: Vec<_> = (start..spool.len()).take(50).map(Some).collect();
                named.extend((0..9).map(|_| rng.bool().then(|| rng.u64(first..spool.len()))));
                named.rotate_right(rng.usize(..9));
                let taken = texts(&spool.take(&named).unwrap());
                assert!(!taken.is_empty());
                assert!(
                    taken
                        .into_iter()
                        .zip(named)
                        .all(|(got, row)| got == row.and_then(text))
                );
            }
        }
    }
}
