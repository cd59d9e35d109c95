//! Renumbers frames for a call that keeps only some rows, such as those that have a value.

use arrow::array::{ArrayRef, BooleanArray};
use arrow::buffer::NullBuffer;
use arrow::compute::filter;

use super::{Motion, Spans};
use crate::Result;
use crate::window::arrival::Arrival;
use crate::window::tape::{Reader, Space, Tape};

pub(in crate::window) struct Selection {
    motion: Motion,
    /// How many rows were kept before any was dropped. They keep their numbers.
    prefix: u64,
    /// The number of each row that was kept after those.
    kept: Tape<u64>,
    arrived: u64,
    start: Counter,
    end: Counter,
    floor: Counter,
    starts: Vec<u64>,
    ends: Vec<u64>,
}

/// Counts the kept rows before a row that moves.
struct Counter {
    row: u64,
    count: u64,
    reader: Reader<u64>,
}

impl Counter {
    fn new() -> Self {
        Self {
            row: 0,
            count: 0,
            reader: Reader::new(),
        }
    }

    /// `least` is a count that the answer is known to reach.
    #[inline(always)]
    fn count_before(&mut self, row: u64, kept: &Tape<u64>, least: u64) -> Result<u64> {
        if row > self.row {
            self.count = self.count.max(least);
            while self.count < kept.len() && self.reader.get(kept, self.count)? < row {
                self.count += 1;
            }
        } else if row < self.row {
            while self.count > least && self.reader.get(kept, self.count - 1)? >= row {
                self.count -= 1;
            }
        }
        self.row = row;
        Ok(self.count)
    }
}

impl Selection {
    /// The most heap memory that it takes, in pages.
    pub const PAGES: usize = 3;

    pub fn new(space: &Space, motion: Motion) -> Self {
        Self {
            motion,
            prefix: 0,
            kept: Tape::new(space),
            arrived: 0,
            start: Counter::new(),
            end: Counter::new(),
            floor: Counter::new(),
            starts: Vec::new(),
            ends: Vec::new(),
        }
    }

    /// Keeps the rows of `wanted`, or all, and returns their values in `columns`.
    pub fn keep(
        &mut self,
        arrival: &Arrival,
        wanted: Option<NullBuffer>,
        columns: &[usize],
    ) -> Result<Vec<ArrayRef>> {
        let columns = arrival.columns(columns);
        let is_whole = self.prefix == std::mem::replace(&mut self.arrived, arrival.rows.end);
        let Some(wanted) = wanted else {
            match is_whole {
                true => self.prefix = self.arrived,
                false => arrival
                    .rows
                    .clone()
                    .try_for_each(|row| self.kept.push(row))?,
            }
            return Ok(columns);
        };
        for index in wanted.valid_indices() {
            self.kept.push(arrival.rows.start + index as u64)?;
        }
        let wanted = BooleanArray::new(wanted.into_inner(), None);
        columns
            .iter()
            .map(|column| Ok(filter(column, &wanted)?))
            .collect()
    }

    /// The same frames among the kept rows. Ends are cut at the rows that have arrived.
    ///
    /// Of the frames of one call, only those in the newest partition may be given again.
    pub fn renumber(&mut self, spans: Spans) -> Result<Spans<'_>> {
        self.starts.clear();
        self.ends.clear();
        if self.prefix == self.arrived {
            self.starts.extend_from_slice(spans.starts);
            self.ends
                .extend(spans.ends.iter().map(|&end| end.min(self.prefix)));
        } else if spans.len() > 0 {
            self.count(spans)?;
        }
        Ok(Spans {
            starts: &self.starts,
            ends: &self.ends,
            floor: spans.floor.min(self.prefix) + self.floor.count,
            unfinished: None,
        })
    }

    fn count(&mut self, spans: Spans) -> Result<()> {
        let Self {
            kept,
            prefix,
            floor,
            ..
        } = self;
        if self.motion != Motion::Anchored {
            floor.count_before(spans.floor, kept, 0)?;
            kept.release_before(floor.count);
        }
        for (start, end) in spans.iter() {
            let passed = if start >= self.end.row {
                self.end.count
            } else {
                0
            };
            let before = self
                .start
                .count_before(start, kept, passed.max(floor.count))?;
            let through = self.end.count_before(end.min(self.arrived), kept, before)?;
            self.starts.push(start.min(*prefix) + before);
            self.ends.push(end.min(*prefix) + through);
        }
        if self.motion == Motion::Anchored {
            // A start only ever jumps past the end, so no row before the end is read again.
            floor.count = self.starts[0] - spans.starts[0].min(*prefix);
            kept.release_before(self.end.count);
        }
        Ok(())
    }
}
