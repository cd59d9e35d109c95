//! Renumbers frames for a call that keeps only some rows, such as those that have a value.
//!
//! A row's new number is the count of kept rows before it, which a [`RankBitmap`] gives.

use arrow::array::{ArrayRef, BooleanArray};
use arrow::buffer::NullBuffer;
use arrow::compute::filter;

use super::spans::{MOST_RANGES, Motion, Spans};
use crate::Result;
use crate::window::bitmap::{RankBitmap, Word};
use crate::window::buffer::{Reader, Workspace};
use crate::window::chunk::Chunk;

pub(in crate::window) struct Selection {
    kept: KeptRows,
    /// For the starts and the ends of each range of a frame, and of the current row.
    columns: [[Positions; 2]; MOST_RANGES + 1],
    /// The renumbered floor of the last frames.
    floor: u64,
}

struct KeptRows {
    motion: Motion,
    /// How many rows were kept before any was dropped. They keep their numbers.
    prefix: u64,
    /// One bit for each row after those.
    bits: RankBitmap,
    arrived: u64,
}

/// One bound of consecutive frames, renumbered.
struct Positions {
    values: Vec<u64>,
    /// The last row that was renumbered, and its new number.
    last: (u64, u64),
    reader: Reader<Word>,
}

impl Positions {
    fn renumber(&mut self, rows: &[u64], kept: &KeptRows) -> Result<()> {
        self.values.clear();
        let rows = rows.iter().map(|&row| row.min(kept.arrived));
        if kept.prefix == kept.arrived {
            self.values.extend(rows);
            return Ok(());
        }
        for row in rows {
            if row != self.last.0 {
                let reader = Some(&mut self.reader).filter(|_| kept.motion != Motion::Arbitrary);
                self.last = (row, kept.count_before(row, reader)?);
            }
            self.values.push(self.last.1);
        }
        Ok(())
    }
}

impl KeptRows {
    #[inline(always)]
    fn count_before(&self, row: u64, reader: Option<&mut Reader<Word>>) -> Result<u64> {
        match row.checked_sub(self.prefix) {
            Some(position @ 1..) => Ok(self.prefix + self.bits.rank(position, reader)?),
            _ => Ok(row),
        }
    }
}

impl Selection {
    /// The most heap memory that it takes for frames of one range, in pages.
    pub const PAGES: usize = 3;

    pub fn new(space: &Workspace, motion: Motion) -> Self {
        let positions = |_| Positions {
            values: Vec::new(),
            last: (0, 0),
            reader: Reader::new(),
        };
        Self {
            kept: KeptRows {
                motion,
                prefix: 0,
                bits: RankBitmap::new(space),
                arrived: 0,
            },
            columns: std::array::from_fn(|_| std::array::from_fn(positions)),
            floor: 0,
        }
    }

    /// Keeps the rows of `wanted`, or all, and returns their values in `columns`.
    pub fn keep(
        &mut self,
        chunk: &Chunk,
        wanted: Option<NullBuffer>,
        columns: &[usize],
    ) -> Result<Vec<ArrayRef>> {
        let (columns, kept) = (chunk.columns(columns), &mut self.kept);
        let is_whole = kept.prefix == std::mem::replace(&mut kept.arrived, chunk.rows.end);
        if is_whole && wanted.is_none() {
            kept.prefix = kept.arrived;
            return Ok(columns);
        }
        let wanted = wanted.unwrap_or_else(|| NullBuffer::new_valid(chunk.batch.num_rows()));
        let words = wanted.inner().bit_chunks();
        words.iter().try_for_each(|word| kept.bits.push(word, 64))?;
        kept.bits
            .push(words.remainder_bits(), words.remainder_len() as u32)?;
        let wanted = BooleanArray::new(wanted.into_inner(), None);
        columns
            .iter()
            .map(|column| Ok(filter(column, &wanted)?))
            .collect()
    }

    /// [`renumber_ranges`](Self::renumber_ranges) for frames of one range.
    pub fn renumber(&mut self, spans: Spans) -> Result<Spans<'_>> {
        Ok(self.renumber_ranges(&[spans])?[0])
    }

    /// The same frames among the kept rows. Ends are cut at the rows that have arrived.
    ///
    /// Of the frames of one call, only those in the newest partition may be given again.
    pub fn renumber_ranges(&mut self, ranges: &[Spans]) -> Result<Vec<Spans<'_>>> {
        let kept = &mut self.kept;
        for ([starts, ends], spans) in self.columns.iter_mut().zip(ranges) {
            starts.renumber(spans.starts, kept)?;
            ends.renumber(spans.ends, kept)?;
        }
        let unread = if kept.motion == Motion::Cumulative {
            // The start is remembered in `Positions::last`, and only ever jumps past the end.
            let [starts, ends] = &self.columns[0];
            self.floor = starts.values.first().copied().unwrap_or(self.floor);
            ends.last.0
        } else {
            let floor = ranges.iter().map(|spans| spans.floor).min().unwrap_or(0);
            self.floor = kept.count_before(floor, None)?;
            floor
        };
        kept.bits.release_before(unread.saturating_sub(kept.prefix));
        let columns = self.columns[..ranges.len()].iter();
        Ok(columns
            .map(|[starts, ends]| Spans {
                starts: &starts.values,
                ends: &ends.values,
                floor: self.floor,
                unfinished: None,
            })
            .collect())
    }
}
