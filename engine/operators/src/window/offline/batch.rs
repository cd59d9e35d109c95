//! The frames that are solved together.
//!
//! A batch has several times as many rows as its frames reach beyond them. So the values that it
//! shares with the next batch are a small part of its work, and output lags by a few frames' width.

use std::ops::Range;

use crate::Result;
use crate::window::bounds::{MOST_RANGES, Ranges, Spans, Update, updates};
use crate::window::buffer::{Reader, SpillableBuffer, Workspace};

/// A range of values, as its start and its end.
pub(in crate::window) type Span = [u64; 2];

/// What a call knows about a row apart from its frame.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(in crate::window) struct CurrentRow {
    /// Its own value, or an empty range at its place if the row does not count.
    pub own: Span,
    /// Its offset, or [`CurrentRow::NULL`].
    pub offset: i64,
}

impl CurrentRow {
    pub const NULL: i64 = i64::MIN;
}

/// A frame's change from the one before, in one of its ranges.
pub(super) struct Delta {
    pub range: usize,
    pub updates: [(Update, Range<u64>); 4],
    pub is_last_range: bool,
}

/// Frames, among the values that count. Consecutive rows that have the same frame share one.
pub(in crate::window) struct FrameBatch {
    /// How many ranges each frame has.
    pub ranges: usize,
    /// The ranges of each frame in turn.
    pub spans: SpillableBuffer<Span>,
    /// For each frame, how many rows have it.
    pub repeats: SpillableBuffer<u64>,
    /// For each frame, if the call reads these. Frames are then not shared.
    pub current_rows: SpillableBuffer<CurrentRow>,
    /// Holds every frame, and the current rows.
    pub values: Range<u64>,
    /// The newest frame, and how many rows have it so far.
    newest: ([Span; MOST_RANGES], u64),
    rows: u64,
    /// How far the bounds have moved from each frame to the next, in all.
    distance: u64,
}

impl FrameBatch {
    pub fn new(ranges: usize, space: &Workspace) -> Self {
        Self {
            ranges,
            spans: SpillableBuffer::new(space),
            repeats: SpillableBuffer::new(space),
            current_rows: SpillableBuffer::new(space),
            values: 0..0,
            newest: Default::default(),
            rows: 0,
            distance: 0,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.rows == 0
    }

    /// The number of frames, once the batch is [closed](Self::close).
    pub fn len(&self) -> u64 {
        self.repeats.len()
    }

    /// Adds the frames of consecutive rows. `current_rows` has one for each, or is empty.
    pub fn add(&mut self, ranges: &[Spans], current_rows: &[CurrentRow]) -> Result<()> {
        let (starts, ends) = (ranges[0].starts, ranges[ranges.len() - 1].ends);
        let (mut low, mut high) = if self.is_empty() {
            (starts[0], ends[0])
        } else {
            (self.values.start, self.values.end)
        };
        for row in 0..starts.len() {
            let mut frame = [[0; 2]; MOST_RANGES];
            for (span, spans) in frame.iter_mut().zip(ranges) {
                *span = [spans.starts[row], spans.ends[row]];
            }
            if self.newest.1 == 0 || frame != self.newest.0 || !current_rows.is_empty() {
                self.close()?;
                self.spans.extend(&frame[..self.ranges])?;
                self.newest.0 = frame;
            }
            self.newest.1 += 1;
            (low, high) = (low.min(starts[row]), high.max(ends[row]));
        }
        for CurrentRow { own, .. } in current_rows {
            (low, high) = (low.min(own[0]), high.max(own[1]));
        }
        let distance = |bounds: &[u64]| {
            bounds
                .windows(2)
                .map(|pair| pair[0].abs_diff(pair[1]))
                .sum::<u64>()
        };
        self.distance += distance(starts) + distance(ends);
        (self.values, self.rows) = (low..high, self.rows + starts.len() as u64);
        self.current_rows.extend(current_rows)
    }

    /// Whether it has at least `least_rows`, and enough to be worth a pass over its values.
    pub fn is_full(&self, least_rows: u64) -> bool {
        let overlap = (self.values.end - self.values.start).saturating_sub(self.rows);
        self.rows >= least_rows && (overlap <= least_rows || self.rows >= 4 * overlap)
    }

    /// Whether its frames jump so far that their [`deltas`](Self::deltas) dwarf its values.
    pub fn has_many_updates(&self, least_rows: u64) -> bool {
        self.distance > 16 * (self.values.end - self.values.start).max(least_rows)
    }

    /// Ends the run of rows that share the newest frame.
    #[inline]
    pub fn close(&mut self) -> Result<()> {
        match std::mem::take(&mut self.newest.1) {
            0 => Ok(()),
            rows => self.repeats.push(rows),
        }
    }

    pub fn clear(&mut self) {
        self.spans.clear();
        self.repeats.clear();
        self.current_rows.clear();
        (self.rows, self.distance) = (0, 0);
    }

    /// Each frame, with its values numbered from the batch's first.
    pub(super) fn frames(&self) -> impl Iterator<Item = Result<Ranges>> {
        let (mut reader, count) = (Reader::new(), self.ranges as u64);
        (0..self.len()).map(move |frame| {
            let spans = reader.slice(&self.spans, frame * count..(frame + 1) * count)?;
            let relative = |[start, end]: &Span| start - self.values.start..end - self.values.start;
            Ok(std::array::from_fn(|range| {
                spans.get(range).map_or(0..0, relative)
            }))
        })
    }

    /// The updates that take an empty multiset through each frame in turn.
    pub(super) fn deltas(&self) -> impl Iterator<Item = Result<Delta>> {
        let (mut held, ranges) = (Ranges::default(), (0..self.ranges).cycle());
        self.spans.all().zip(ranges).map(move |(span, range)| {
            let [start, end] = span?;
            Ok(Delta {
                range,
                updates: updates(&mut held[range], start..end),
                is_last_range: range + 1 == self.ranges,
            })
        })
    }
}
