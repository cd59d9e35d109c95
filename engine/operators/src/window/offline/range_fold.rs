//! Aggregates of frames that jump about, by a segment tree whose upper levels are passes.
//!
//! Rows that fit in memory get an ordinary tree. More are cut into consecutive parts. A range is then
//! the end of one part, some whole parts and the start of another, and each part answers its own
//! pieces recursively.

use std::ops::Range;

use arrow::array::ArrayRef;

use super::batch::{FrameBatch, Span};
use super::driver::Solver;
use super::scratch::{PARTS, PartReader, items_in_memory, part, parts};
use super::segment_tree::{Monoid, SegmentTree};
use crate::Result;
use crate::fold::Fold;
use crate::window::buffer::{SpillableBuffer, Workspace, pieces};

pub(in crate::window) struct RangeFold<F: Fold> {
    fold: F,
    space: Workspace,
    leaves: SpillableBuffer<F::Leaf>,
    /// For each range of each frame.
    states: SpillableBuffer<F::State>,
    ranges: u64,
}

impl<F: Fold> RangeFold<F> {
    const MONOID: Monoid<F::State> = Monoid {
        empty: F::EMPTY,
        combine: F::combine,
    };

    pub fn new(fold: F, space: &Workspace) -> Self {
        Self {
            fold,
            space: space.clone(),
            leaves: SpillableBuffer::new(space),
            states: SpillableBuffer::new(space),
            ranges: 1,
        }
    }

    /// The state of each of `spans`, all of which lie within `rows`.
    fn fold_spans(
        &self,
        rows: Range<u64>,
        spans: &SpillableBuffer<Span>,
    ) -> Result<SpillableBuffer<F::State>> {
        let in_memory = items_in_memory(2 * size_of::<F::State>(), &self.space);
        let mut states = part(&self.space);
        match rows.end - rows.start {
            _ if spans.len() == 0 => {}
            len if len <= in_memory => self.fold_in_memory(rows, spans, &mut states)?,
            len => self.fold_in_parts(
                rows,
                len.div_ceil(PARTS as u64).max(in_memory),
                spans,
                &mut states,
            )?,
        }
        states.park()?;
        Ok(states)
    }

    fn fold_in_memory(
        &self,
        rows: Range<u64>,
        spans: &SpillableBuffer<Span>,
        states: &mut SpillableBuffer<F::State>,
    ) -> Result<()> {
        let mut tree = SegmentTree::new(Self::MONOID, (rows.end - rows.start) as usize);
        for (node, leaf) in tree.leaves().iter_mut().zip(self.leaves.iter(rows.clone())) {
            *node = F::lift(leaf?);
        }
        tree.build();
        spans.all().try_for_each(|span| {
            let [start, end] = span?.map(|row| (row - rows.start) as usize);
            states.push(tree.fold(start..end))
        })
    }

    fn fold_in_parts(
        &self,
        rows: Range<u64>,
        part_rows: u64,
        spans: &SpillableBuffer<Span>,
        states: &mut SpillableBuffer<F::State>,
    ) -> Result<()> {
        let bounds: Vec<_> = pieces(rows.clone(), part_rows as usize).collect();
        let part_of = |row: u64| ((row - rows.start) / part_rows) as usize;
        let first_and_last =
            |[start, end]: Span| (start < end).then(|| (part_of(start), part_of(end - 1)));

        let mut asked = parts(&self.space);
        for span in spans.all() {
            let [start, end] = span?;
            if let Some((first, last)) = first_and_last([start, end]) {
                asked[first].push([start, end.min(bounds[first].end)])?;
                if last > first {
                    asked[last].push([bounds[last].start, end])?;
                }
            }
        }
        asked.iter_mut().try_for_each(SpillableBuffer::park)?;

        let mut totals = SegmentTree::new(Self::MONOID, bounds.len());
        let mut answers = Vec::with_capacity(PARTS);
        for ((total, rows), asked) in totals.leaves().iter_mut().zip(&bounds).zip(asked) {
            for leaf in self.leaves.iter(rows.clone()) {
                *total = F::combine(*total, F::lift(leaf?));
            }
            answers.push(self.fold_spans(rows.clone(), &asked)?);
        }
        totals.build();

        let mut answers = PartReader::new(&answers);
        spans.all().try_for_each(|span| {
            states.push(match first_and_last(span?) {
                None => F::EMPTY,
                Some((first, last)) if first == last => answers.next_of(first)?,
                Some((first, last)) => {
                    let before_last =
                        F::combine(answers.next_of(first)?, totals.fold(first + 1..last));
                    F::combine(before_last, answers.next_of(last)?)
                }
            })
        })
    }
}

impl<F: Fold> Solver for RangeFold<F> {
    fn append(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        self.leaves
            .extend(&self.fold.load(arguments, arguments[0].len())?)
    }

    fn release_before(&mut self, value: u64) -> Result<()> {
        self.leaves.release_before(value);
        Ok(())
    }

    fn solve(&mut self, batch: &FrameBatch) -> Result<()> {
        self.ranges = batch.ranges as u64;
        self.states = self.fold_spans(batch.values.clone(), &batch.spans)?;
        Ok(())
    }

    fn answers(&mut self, frames: Range<u64>) -> Result<ArrayRef> {
        let states = self
            .states
            .read_next(frames.start * self.ranges..frames.end * self.ranges)?;
        let frames = states.chunks_exact(self.ranges as usize);
        let states: Vec<_> = frames
            .map(|ranges| ranges.iter().copied().fold(F::EMPTY, F::combine))
            .collect();
        self.fold.finish(&states)
    }
}
