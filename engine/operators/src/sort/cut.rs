//! Cuts sorted runs into slices: consecutive key ranges of about one size, which threads can then
//! put in order independently.
//!
//! The cutter looks a step ahead in every run and takes the least key that it sees there as the
//! boundary, so no run gives more than a step of rows below it. Rows that equal the boundary top the
//! slice up. The step follows the sizes that result. At most one page is pinned at a time.

use std::cmp::Ordering;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use spillring::Pool;

use super::compare::{FlatKey, first_difference};
use super::order::SCRATCH_BYTES;
use super::run::Run;
use crate::Result;
use crate::flat::{Columns, Page, StoredPage, warm};

/// Up to this many bytes of keys are read faster in sequence than by the probes of a search.
const WARM_BYTES: usize = 2048;

/// Consecutive rows of one page.
pub(super) struct Piece {
    pub page: Arc<StoredPage>,
    pub rows: Range<usize>,
}

/// Rows that come after those of every earlier slice, in the order of their runs.
#[derive(Default)]
pub(super) struct Slice {
    pub pieces: Vec<Piece>,
}

/// A copy of one row's keys.
#[derive(Default)]
struct Boundary {
    values: Vec<Option<Vec<u8>>>,
}

impl Boundary {
    fn of(keys: &[FlatKey], page: &Page, row: usize) -> Self {
        let value = |key: &FlatKey| page.column(key.column).get(row).map(<[u8]>::to_vec);
        Self {
            values: keys.iter().map(value).collect(),
        }
    }

    /// How a row compares with the boundary.
    #[inline]
    fn locate(&self, keys: &[FlatKey], page: &Page, row: usize) -> Ordering {
        first_difference(
            keys.iter().zip(&self.values).map(|(key, value)| {
                key.compare(page.column(key.column).get(row), value.as_deref())
            }),
        )
    }
}

/// What is left of a run.
struct Cursor {
    pages: VecDeque<Arc<StoredPage>>,
    /// The rows of the first page that earlier slices took.
    consumed: usize,
    /// The rows that the slice being cut takes.
    taking: usize,
    /// The rows that recent slices took, on average.
    pace: f32,
    /// How many of the first pages have been asked for.
    prefetched: usize,
}

impl Cursor {
    /// The page and the row that lie `ahead` rows on.
    fn find(&self, ahead: usize) -> Option<(&StoredPage, usize)> {
        let mut row = self.consumed + ahead;
        for page in &self.pages {
            if row < page.rows {
                return Some((page, row));
            }
            row -= page.rows;
        }
        None
    }

    /// Takes further rows while they are `wanted` and fit `room_bytes`, which it lowers. Returns
    /// false if it was the room that ran out.
    fn take_while(
        &mut self,
        room_bytes: &mut usize,
        wanted: impl Fn(&Page, usize) -> bool,
    ) -> Result<bool> {
        while let Some((stored, start)) = self.find(self.taking) {
            let guard = stored.block.pin_blocking()?;
            let page = Page::new(&guard);
            let end = gallop(start..stored.rows, |row| wanted(&page, row));
            let bytes = page.size_bytes(start..end) + (end - start) * SCRATCH_BYTES;
            if bytes > *room_bytes {
                let cost =
                    |row| page.size_bytes(start..row + 1) + (row + 1 - start) * SCRATCH_BYTES;
                let end = gallop(start..end, |row| cost(row) <= *room_bytes);
                self.taking += end - start;
                *room_bytes -= page.size_bytes(start..end) + (end - start) * SCRATCH_BYTES;
                return Ok(false);
            }
            *room_bytes -= bytes;
            self.taking += end - start;
            if end < page.row_count() {
                break;
            }
        }
        Ok(true)
    }

    fn move_taken_to(&mut self, slice: &mut Slice) {
        while self.taking > 0 {
            let page = Arc::clone(&self.pages[0]);
            let rows = self.consumed..page.rows.min(self.consumed + self.taking);
            self.taking -= rows.len();
            self.consumed = rows.end;
            if self.consumed == page.rows {
                self.pages.pop_front();
                self.consumed = 0;
                self.prefetched = self.prefetched.saturating_sub(1);
            }
            slice.pieces.push(Piece { page, rows });
        }
    }

    /// Asks for the pages that so many slices will need, if the run keeps its pace.
    fn prefetch(&mut self, slices: usize) {
        let rows = (self.pace * slices as f32) as usize;
        let mut start = 0;
        for (index, page) in self.pages.iter().enumerate() {
            if start > self.consumed + rows {
                break;
            }
            if index >= self.prefetched {
                page.block.prefetch();
                self.prefetched = index + 1;
            }
            start += page.rows;
        }
    }
}

/// The first of `rows` that is not `wanted`, given that the wanted ones come first.
fn gallop(rows: Range<usize>, wanted: impl Fn(usize) -> bool) -> usize {
    let (mut low, mut high, mut stride) = (rows.start, rows.end, 64);
    while low < high {
        let probe = low.midpoint(high).min(low + stride);
        if wanted(probe) {
            (low, stride) = (probe + 1, stride * 4);
        } else {
            high = probe;
        }
    }
    low
}

pub(super) struct Cutter {
    keys: Arc<[FlatKey]>,
    cursors: Vec<Cursor>,
    /// The most that a slice's rows and scratch words take. Any one row fits.
    slice_bytes: usize,
    step_rows: usize,
    prefetch_slices: usize,
}

impl Cutter {
    pub fn new(
        keys: Arc<[FlatKey]>,
        runs: Vec<Run>,
        slice_bytes: usize,
        prefetch_bytes: usize,
    ) -> Self {
        let rows: usize = runs.iter().map(Run::row_count).sum();
        let bytes: usize = runs.iter().map(Run::size_bytes).sum();
        let row_bytes = bytes / rows.max(1) + SCRATCH_BYTES;
        let pace = slice_bytes as f32 / (row_bytes * runs.len().max(1)) as f32;
        let prefetch_slices = (prefetch_bytes / slice_bytes).max(2) + 1;
        let open = |run: Run| {
            let pages = run.pages.into_iter().map(Arc::new).collect();
            let mut cursor = Cursor {
                pages,
                consumed: 0,
                taking: 0,
                pace,
                prefetched: 0,
            };
            cursor.prefetch(prefetch_slices);
            cursor
        };
        let cursors = runs.into_iter().map(open).collect();
        Self {
            keys,
            cursors,
            slice_bytes,
            step_rows: (pace as usize).max(1),
            prefetch_slices,
        }
    }

    pub fn next_slice(&mut self) -> Result<Option<Slice>> {
        self.cursors.retain(|cursor| !cursor.pages.is_empty());
        if self.cursors.is_empty() {
            return Ok(None);
        }
        // With a step of one row nothing lies below the boundary, so this ends.
        let taken_bytes = loop {
            match self.try_cut()? {
                Some(bytes) => break bytes,
                None => self.step_rows = (self.step_rows / 2).max(1),
            }
        };
        // Aim well below the limit, since a slice that passes it must be cut again.
        let scaled = self.step_rows * (self.slice_bytes / 4 * 3) / taken_bytes.max(1);
        self.step_rows = self
            .step_rows
            .midpoint(scaled.min(3 * self.step_rows) + 1)
            .max(1);

        let mut slice = Slice::default();
        for cursor in &mut self.cursors {
            cursor.pace += (cursor.taking as f32 - cursor.pace) / 4.0;
            cursor.move_taken_to(&mut slice);
            cursor.prefetch(self.prefetch_slices);
        }
        Ok(Some(slice))
    }

    /// The rows that are in no slice yet, as runs. Every slice must have been dropped.
    pub fn take_rest(&mut self, pool: &Pool) -> Result<Vec<Run>> {
        let cursors = self.cursors.drain(..).filter(|c| !c.pages.is_empty());
        let rest = |cursor: Cursor| {
            let pages = cursor.pages.into_iter().map(Arc::into_inner);
            let mut pages: Vec<_> = pages.map(|page| page.expect("no slice is left")).collect();
            if cursor.consumed > 0 {
                let guard = pages[0].block.pin_blocking()?;
                let rows = cursor.consumed..pages[0].rows;
                let unread = StoredPage::copy(pool, &Page::new(&guard), rows)?;
                drop(guard);
                pages[0] = unread;
            }
            Ok(Run { pages })
        };
        cursors.map(rest).collect()
    }

    /// Marks the rows of the next slice and returns their size, or `None` if they are too many.
    fn try_cut(&mut self) -> Result<Option<usize>> {
        let boundary = self.least_key_a_step_ahead()?;
        let keys = &*self.keys;
        let locate = |page: &Page, row| {
            boundary
                .as_ref()
                .map_or(Ordering::Less, |boundary| boundary.locate(keys, page, row))
        };
        let mut room_bytes = self.slice_bytes;
        self.cursors.iter_mut().for_each(|cursor| cursor.taking = 0);
        for cursor in &mut self.cursors {
            if !cursor.take_while(&mut room_bytes, |page, row| locate(page, row).is_lt())? {
                return Ok(None);
            }
        }
        // Ties come from all runs alike, if they have them, which keeps each run's pace steady.
        for portion_bytes in [room_bytes / self.cursors.len(), room_bytes] {
            if room_bytes <= self.slice_bytes / 2 {
                break;
            }
            for cursor in &mut self.cursors {
                let mut left_bytes = portion_bytes.min(room_bytes);
                room_bytes -= left_bytes;
                cursor.take_while(&mut left_bytes, |page, row| locate(page, row).is_eq())?;
                room_bytes += left_bytes;
            }
        }
        Ok(Some(self.slice_bytes - room_bytes))
    }

    /// The search for the boundary is the merge's one serial part, and mostly waits for memory.
    fn warm_keys(&self, page: &Page, rows: Range<usize>) {
        if let Some(column) = self.keys.first().map(|key| page.column(key.column))
            && let span = column.span(rows)
            && span.len() <= WARM_BYTES
        {
            warm(&column.bytes[span]);
        }
    }

    /// `None` if every run ends within a step.
    fn least_key_a_step_ahead(&self) -> Result<Option<Boundary>> {
        // The step suits the densest run. Starting there spares the others from reading that far.
        let densest = self.cursors.iter().max_by(|a, b| a.pace.total_cmp(&b.pace));
        let mut least: Option<Boundary> = None;
        for cursor in densest.into_iter().chain(&self.cursors) {
            if cursor.find(self.step_rows - 1).is_none() {
                continue;
            }
            let mut row = cursor.consumed + self.step_rows - 1;
            for stored in &cursor.pages {
                let guard = stored.block.pin_blocking()?;
                let (page, last) = (Page::new(&guard), row.min(stored.rows - 1));
                self.warm_keys(&page, (last + 1).saturating_sub(self.step_rows)..last + 1);
                let is_below = |least: &Boundary| least.locate(&self.keys, &page, last).is_lt();
                if !least.as_ref().is_none_or(is_below) {
                    break;
                }
                if last == row {
                    least = Some(Boundary::of(&self.keys, &page, row));
                    break;
                }
                row -= stored.rows;
            }
        }
        Ok(least)
    }
}
