//! Aggregates that have no small state: `DISTINCT` and percentiles.
//!
//! Frames are collected into an epoch and answered together, by passes that read and write in
//! order. An epoch has several times as many rows as its first frame, so the rows that it shares
//! with the one before are a small part of its work, and output lags by a few frames' width.

mod distinct;
mod firsts;
mod ledger;
mod percentile;
mod select;

use std::ops::Range;

use arrow::array::{ArrayRef, UInt32Array};
use arrow::compute::take;
use bytemuck::{Pod, Zeroable};

pub(super) use self::distinct::{Distinct, Tally};
pub(super) use self::percentile::Percentile;
use super::arrival::Arrival;
use super::bounds::{Frames, Selection};
use super::strategy::{Evaluator, Inputs};
use super::tape::{Reader, Space, Tape};
use crate::Result;

/// The memory that one epoch's passes take while they run, in pages. Calls take turns at it.
pub(super) const SCRATCH_PAGES: usize = 28;
/// The part of that for the tails of the tapes being split into, or for a part that fits.
const WORKING_PAGES: usize = 16;
/// How many parts a pass splits its input into.
const PARTS: usize = 32;

/// A frame, among the values that count, and the number of consecutive rows that have it.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Span {
    start: u64,
    end: u64,
    rows: u64,
}

pub(super) trait Solver: Send + 'static {
    /// Takes the next values, none of them NULL.
    fn append(&mut self, values: &ArrayRef) -> Result<()>;

    fn release_before(&mut self, value: u64) -> Result<()>;

    /// Answers every span. All of them lie within `values`.
    fn solve(&mut self, spans: &Tape<Span>, values: Range<u64>) -> Result<()>;

    /// The answers to some of the spans last solved. Those before them are not asked for again.
    fn answers(&mut self, spans: Range<u64>) -> Result<ArrayRef>;
}

/// The frames that are solved together.
struct Epoch {
    spans: Tape<Span>,
    /// The newest span, which the next rows may share.
    open: Option<Span>,
    values: Range<u64>,
    /// How many more rows it takes.
    room: u64,
}

impl Epoch {
    #[inline]
    fn add(&mut self, start: u64, end: u64, least_rows: u64) -> Result<()> {
        match &mut self.open {
            Some(span) if (span.start, span.end) == (start, end) => span.rows += 1,
            Some(span) => {
                self.spans.push(std::mem::replace(
                    span,
                    Span {
                        start,
                        end,
                        rows: 1,
                    },
                ))?;
                self.values = self.values.start.min(start)..self.values.end.max(end);
            }
            None => {
                self.open = Some(Span {
                    start,
                    end,
                    rows: 1,
                });
                self.values = start..end;
                let width = end - start;
                self.room = if width <= least_rows {
                    least_rows
                } else {
                    4 * width
                };
            }
        }
        self.room = self.room.saturating_sub(1);
        Ok(())
    }
}

pub(super) struct Offline<S> {
    solver: S,
    frames: Frames,
    inputs: Inputs,
    selection: Selection,
    epoch: Epoch,
    /// While an epoch is given out: its next span, and how many of that span's rows are done.
    progress: Option<(u64, u64)>,
    reader: Reader<Span>,
    step_rows: usize,
    least_epoch_rows: u64,
}

impl<S: Solver> Offline<S> {
    pub const PAGES: usize = 8 + Selection::PAGES;

    pub fn new(solver: S, inputs: Inputs, frames: Frames, space: &Space) -> Self {
        Self {
            solver,
            selection: Selection::new(space, frames.motion()),
            frames,
            inputs,
            epoch: Epoch {
                spans: Tape::new(space),
                open: None,
                values: 0..0,
                room: 0,
            },
            progress: None,
            reader: Reader::new(),
            step_rows: space.step_rows(),
            least_epoch_rows: space.batch_rows() as u64,
        }
    }

    /// Adds frames to the epoch, and says whether it is complete.
    fn collect(&mut self) -> Result<bool> {
        while self.epoch.open.is_none() || self.epoch.room > 0 {
            let spans = self.selection.renumber(self.frames.peek()?)?;
            if self.epoch.open.is_none() {
                self.solver.release_before(spans.floor)?;
            }
            if spans.len() == 0 {
                return Ok(self.frames.is_exhausted() && self.epoch.open.is_some());
            }
            for (start, end) in spans.iter() {
                self.epoch.add(start, end, self.least_epoch_rows)?;
            }
            self.frames.advance(spans.len());
        }
        Ok(true)
    }

    fn give_out(&mut self, first: u64, mut done: u64) -> Result<ArrayRef> {
        let spans = &mut self.epoch.spans;
        let nearby = first..spans.len().min(first + self.step_rows as u64);
        let mut indices = Vec::with_capacity(self.step_rows);
        let mut next = first;
        for span in self.reader.slice(spans, nearby)? {
            let count = (span.rows - done).min((self.step_rows - indices.len()) as u64);
            indices.extend(std::iter::repeat_n((next - first) as u32, count as usize));
            done += count;
            if done < span.rows {
                break;
            }
            (next, done) = (next + 1, 0);
        }
        let answers = self.solver.answers(first..next + u64::from(done > 0))?;
        spans.release_before(next);
        self.progress = (next < spans.len()).then_some((next, done));
        if self.progress.is_none() {
            spans.clear();
        }
        Ok(take(&answers, &UInt32Array::from(indices), None)?)
    }
}

impl<S: Solver> Evaluator for Offline<S> {
    fn append(&mut self, arrival: &Arrival) -> Result<()> {
        self.frames.append(arrival)?;
        let Inputs { arguments, filter } = &self.inputs;
        let values =
            self.selection
                .keep(arrival, arrival.present(arguments, *filter)?, arguments)?;
        self.solver.append(&values[0])
    }

    fn evaluate(&mut self) -> Result<Option<ArrayRef>> {
        if self.progress.is_none() && self.collect()? {
            let Epoch {
                spans,
                open,
                values,
                ..
            } = &mut self.epoch;
            spans.extend(open.take().as_slice())?;
            let _span = tracing::debug_span!("solve window frames", frames = spans.len()).entered();
            self.solver.solve(spans, values.clone())?;
            self.progress = Some((0, 0));
        }
        self.progress
            .map(|(first, done)| self.give_out(first, done))
            .transpose()
    }
}

/// Tapes for the parts of a split, whose tails together fill the working memory.
fn parts<T: Pod>(space: &Space) -> Vec<Tape<T>> {
    let space = space.divided_by(PARTS / WORKING_PAGES);
    (0..PARTS).map(|_| Tape::new(&space)).collect()
}

/// Undoes a split: takes a value from the part that each entry of `routes` names.
fn merge<T: Pod>(routes: &Tape<u8>, parts: &[Tape<T>], space: &Space) -> Result<Tape<T>> {
    let mut merged = Tape::new(space);
    let mut readers: Vec<_> = parts.iter().map(|_| (Reader::new(), 0)).collect();
    let mut route_reader = Reader::new();
    for index in 0..routes.len() {
        let part = usize::from(route_reader.get(routes, index)?);
        let (reader, next) = &mut readers[part];
        merged.push(reader.get(&parts[part], *next)?)?;
        *next += 1;
    }
    merged.park()?;
    Ok(merged)
}

/// The values by which one frame differs from the next, as (leaving, entering) ranges.
#[inline]
fn changes(from: Range<u64>, to: Range<u64>) -> ([Range<u64>; 2], [Range<u64>; 2]) {
    let without =
        |a: &Range<u64>, b: &Range<u64>| [a.start..a.end.min(b.start), a.start.max(b.end)..a.end];
    (without(&from, &to), without(&to, &from))
}
