//! Collects a call's frames into batches, has a [`Solver`] answer each batch, and gives out the rows.

use std::ops::Range;

use arrow::array::{Array, ArrayRef};

use super::batch::{CurrentRow, FrameBatch};
use crate::Result;
use crate::window::bounds::{Frames, Motion, Selection, Spans};
use crate::window::buffer::{Reader, SpillableBuffer, Workspace};
use crate::window::chunk::Chunk;
use crate::window::copies::take_prefix;
use crate::window::evaluator::{Evaluator, Inputs};

pub(in crate::window) trait Solver: Send + 'static {
    /// Takes the arguments of the next rows that count.
    fn append(&mut self, arguments: &[ArrayRef]) -> Result<()>;

    fn release_before(&mut self, value: u64) -> Result<()>;

    /// Answers every frame of `batch`.
    fn solve(&mut self, batch: &FrameBatch) -> Result<()>;

    /// The answers to the first of these frames of the last batch: at least one. Earlier frames are
    /// not asked for again.
    fn answers(&mut self, frames: Range<u64>) -> Result<ArrayRef>;

    /// Whether it works through each value that enters or leaves a frame.
    fn follows_updates(&self) -> bool {
        false
    }

    /// If it reads [`FrameBatch::current_rows`], where their offsets come from.
    fn row_offset(&self) -> Option<RowOffset> {
        None
    }
}

#[derive(Clone, Copy, Debug)]
pub(in crate::window) enum RowOffset {
    Constant(i64),
    Column(usize),
}

pub(in crate::window) struct Offline {
    solver: Box<dyn Solver>,
    frames: Frames,
    inputs: Inputs,
    selection: Selection,
    /// The offset of each row, if they come from a column.
    offsets: SpillableBuffer<i64>,
    batch: FrameBatch,
    /// While a batch is given out: its next frame, and how many of that frame's rows are done.
    progress: Option<(u64, u64)>,
    reader: Reader<u64>,
    space: Workspace,
}

impl Offline {
    /// The most heap memory that it and its solver take between batches, in pages.
    pub fn pages(ranges: usize) -> usize {
        10 + Selection::PAGES * ranges
    }

    pub fn new(
        solver: Box<dyn Solver>,
        inputs: Inputs,
        frames: Frames,
        ranges: usize,
        space: &Workspace,
    ) -> Self {
        let motion = match frames.motion() {
            // The current row can lie before the end of a cumulative frame.
            Motion::Cumulative if solver.row_offset().is_some() => Motion::Monotonic,
            motion => motion,
        };
        Self {
            solver,
            selection: Selection::new(space, motion),
            frames,
            inputs,
            offsets: SpillableBuffer::new(space),
            batch: FrameBatch::new(ranges, space),
            progress: None,
            reader: Reader::new(),
            space: space.clone(),
        }
    }

    /// Adds frames to the batch, and says whether it is complete.
    fn collect(&mut self) -> Result<bool> {
        let least_rows = self.space.batch_rows() as u64;
        while !(self.batch.is_full(least_rows)
            || self.solver.follows_updates() && self.batch.has_many_updates(least_rows))
        {
            if self.collect_step()? == 0 {
                return Ok(self.frames.is_exhausted() && !self.batch.is_empty());
            }
        }
        Ok(true)
    }

    /// Adds the next frames that are known, and returns how many they were.
    fn collect_step(&mut self) -> Result<usize> {
        let (first, row_offset) = (self.frames.next_row(), self.solver.row_offset());
        let known = self.frames.peek_ranges()?;
        let (len, count) = (known[0].len(), known.len());
        let rows: Vec<_> = row_offset
            .iter()
            .flat_map(|_| first..=first + len as u64)
            .collect();
        let own = row_offset.map(|_| Spans {
            starts: &rows[..len],
            ends: &rows[1..],
            floor: first,
            unfinished: None,
        });
        let ranges = self
            .selection
            .renumber_ranges(&known.into_iter().chain(own).collect::<Vec<_>>())?;
        if self.batch.is_empty() {
            self.solver.release_before(ranges[0].floor)?;
        }
        if len == 0 {
            return Ok(0);
        }
        let mut offsets = Vec::new();
        match row_offset {
            Some(RowOffset::Constant(offset)) => {
                offsets.resize(len, offset.max(CurrentRow::NULL + 1))
            }
            Some(RowOffset::Column(_)) => {
                self.offsets.read(first..first + len as u64, &mut offsets)?
            }
            None => {}
        }
        self.offsets.release_before(first);
        let own = ranges[count..].iter().flat_map(Spans::iter).zip(offsets);
        let current_rows: Vec<_> = own
            .map(|(own, offset)| CurrentRow {
                own: own.into(),
                offset,
            })
            .collect();
        self.batch.add(&ranges[..count], &current_rows)?;
        self.frames.advance(len);
        Ok(len)
    }

    fn give_out(&mut self, first: u64, done: u64) -> Result<ArrayRef> {
        let step_rows = self.space.step_rows();
        let nearby = first..self.batch.len().min(first + step_rows as u64);
        let repeats = self.reader.slice(&self.batch.repeats, nearby)?;
        let mut indices = Vec::with_capacity(step_rows);
        for (index, &rows) in (0..).zip(repeats) {
            let rows = rows - if index == 0 { done } else { 0 };
            let room = step_rows - indices.len();
            indices.extend(std::iter::repeat_n(index, room.min(rows as usize)));
        }
        let frames = u64::from(indices[indices.len() - 1]) + 1;
        let mut answers = self.solver.answers(first..first + frames)?;
        indices.truncate(indices.partition_point(|&index| (index as usize) < answers.len()));
        if indices.len() > answers.len() {
            answers = take_prefix(&answers, &indices, self.space.result_bytes())?;
        }

        let last = indices[answers.len() - 1];
        let given = (answers.len() - indices.partition_point(|&index| index < last)) as u64;
        let (next, done) = match given + if last == 0 { done } else { 0 } {
            all if all == repeats[last as usize] => (first + u64::from(last) + 1, 0),
            some => (first + u64::from(last), some),
        };
        self.batch.repeats.release_before(next);
        self.progress = (next < self.batch.len()).then_some((next, done));
        if self.progress.is_none() {
            self.batch.clear();
        }
        Ok(answers)
    }
}

impl Evaluator for Offline {
    fn append(&mut self, chunk: &Chunk) -> Result<()> {
        self.frames.append(chunk)?;
        if let Some(RowOffset::Column(column)) = self.solver.row_offset() {
            let stored = |offset: Option<i64>| {
                offset.map_or(CurrentRow::NULL, |offset| offset.max(CurrentRow::NULL + 1))
            };
            self.offsets.extend(
                &chunk
                    .integers(column)?
                    .into_iter()
                    .map(stored)
                    .collect::<Vec<_>>(),
            )?;
        }
        let present = self.inputs.present(chunk)?;
        self.solver.append(
            &self
                .selection
                .keep(chunk, present, &self.inputs.arguments)?,
        )
    }

    fn evaluate(&mut self) -> Result<Option<ArrayRef>> {
        if self.progress.is_none() && self.collect()? {
            self.batch.close()?;
            let _span =
                tracing::debug_span!("solve window frames", frames = self.batch.len()).entered();
            self.solver.solve(&self.batch)?;
            self.batch.spans.clear();
            self.progress = Some((0, 0));
        }
        self.progress
            .map(|(first, done)| self.give_out(first, done))
            .transpose()
    }
}
