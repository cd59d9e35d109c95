//! Sliding frames of a [`Fold`], in constant time a row, by the two-stacks algorithm.
//!
//! A frame is cut at a pivot. The states from each of the next starts to the pivot are computed in
//! one backward scan, and the state from the pivot on grows with the frame's end, so a result is
//! one `combine`. When the start leaves the scanned rows, or a bound goes back, the current end
//! becomes the pivot. A scan covers at most a step of rows: the tree gives the rest of the frame.
//! A frame with `EXCLUDE` has a pair of stacks for each of its ranges.

use arrow::array::ArrayRef;

use super::running::Leaves;
use super::tree::Tree;
use crate::Result;
use crate::fold::Fold;
use crate::window::bounds::{Frames, Spans};
use crate::window::buffer::{Reader, Workspace};
use crate::window::chunk::Chunk;
use crate::window::evaluator::{Evaluator, Inputs};

pub(in crate::window) struct Sliding<F: Fold> {
    frames: Frames,
    leaves: Leaves<F>,
    /// For each range of the frame, with the reader of the rows that enter it.
    stacks: Vec<(Stacks<F>, Reader<F::Leaf>)>,
    states: Vec<F::State>,
    /// The states of a range after the first.
    later_states: Vec<F::State>,
}

/// The two parts of the current frame.
struct Stacks<F: Fold> {
    /// For each of `front_len` rows from `front_start` on, the rows from it to the pivot, folded.
    front: Vec<F::State>,
    front_start: u64,
    front_len: usize,
    /// The rows from the pivot to `reach`, folded.
    back: F::State,
    reach: u64,
    at_start: Reader<F::Leaf>,
    tree: Tree<F>,
    uses_tree: bool,
    tree_frames: u64,
}

impl<F: Fold> Stacks<F> {
    fn new(space: &Workspace) -> Self {
        Self {
            front: vec![F::EMPTY; space.step_rows()],
            front_start: 0,
            front_len: 0,
            back: F::EMPTY,
            reach: 0,
            at_start: Reader::new(),
            tree: Tree::new(space),
            uses_tree: false,
            tree_frames: 0,
        }
    }

    /// Replaces `states` with those of `spans`.
    fn fold(
        &mut self,
        spans: Spans,
        at_end: &mut Reader<F::Leaf>,
        leaves: &Leaves<F>,
        states: &mut Vec<F::State>,
    ) -> Result<()> {
        states.resize(spans.len(), F::EMPTY);
        match spans
            .one_row_each(self.reach)
            .filter(|rows| rows.start >= spans.floor)
        {
            Some(rows) => self.slide_steadily(
                spans.starts,
                at_end.slice(&leaves.buffer, rows)?,
                leaves,
                states,
            ),
            None => self.slide(spans, at_end, leaves, states),
        }
    }

    /// Makes `end` the pivot, and returns the frame's state.
    #[inline]
    fn pivot(&mut self, start: u64, end: u64, leaves: &Leaves<F>) -> Result<F::State> {
        let scanned_end = end.min(start + self.front.len() as u64);
        (self.front_start, self.front_len) = (start, (scanned_end - start) as usize);
        (self.back, self.reach, self.uses_tree) = (F::EMPTY, end, scanned_end < end);
        let mut state = F::EMPTY;
        if self.uses_tree {
            state = self.tree.fold(scanned_end..end, leaves)?;
            self.tree_frames += 1;
        }
        let scanned = self.at_start.slice(&leaves.buffer, start..scanned_end)?;
        for (slot, &leaf) in self.front[..scanned.len()].iter_mut().zip(scanned).rev() {
            state = F::combine(F::lift(leaf), state);
            *slot = state;
        }
        Ok(state)
    }

    fn slide(
        &mut self,
        spans: Spans,
        at_end: &mut Reader<F::Leaf>,
        leaves: &Leaves<F>,
        states: &mut [F::State],
    ) -> Result<()> {
        let (mut back, mut reach) = (self.back, self.reach);
        for (slot, (start, end)) in states.iter_mut().zip(spans.iter()) {
            match self.front[..self.front_len].get(start.wrapping_sub(self.front_start) as usize) {
                Some(&front) if end >= reach => {
                    while reach < end {
                        back = F::combine(back, F::lift(at_end.get(&leaves.buffer, reach)?));
                        reach += 1;
                    }
                    *slot = F::combine(front, back);
                    self.tree_frames += u64::from(self.uses_tree);
                }
                _ if start == end => *slot = F::EMPTY,
                _ => (*slot, back, reach) = (self.pivot(start, end, leaves)?, F::EMPTY, end),
            }
        }
        (self.back, self.reach) = (back, reach);
        Ok(())
    }

    /// [`slide`](Self::slide) for the usual frames, which each take in one row.
    fn slide_steadily(
        &mut self,
        starts: &[u64],
        entering: &[F::Leaf],
        leaves: &Leaves<F>,
        states: &mut [F::State],
    ) -> Result<()> {
        let mut done = 0;
        while done < starts.len() {
            let (front, front_start) = (&self.front[..self.front_len], self.front_start);
            let (mut back, mut count) = (self.back, 0);
            let rows = starts[done..].iter().zip(&entering[done..]);
            for (slot, (start, &leaf)) in states[done..].iter_mut().zip(rows) {
                let Some(&front) = front.get(start.wrapping_sub(front_start) as usize) else {
                    break;
                };
                back = F::combine(back, F::lift(leaf));
                *slot = F::combine(front, back);
                count += 1;
            }
            (self.back, self.reach, done) = (back, self.reach + count, done + count as usize);
            self.tree_frames += count * u64::from(self.uses_tree);
            if let Some(&start) = starts.get(done) {
                states[done] = self.pivot(start, self.reach + 1, leaves)?;
                done += 1;
            }
        }
        Ok(())
    }
}

impl<F: Fold> Sliding<F> {
    /// For each range of the frame.
    pub const PAGES: usize =
        5 + (2 * size_of::<F::State>() + 2 * size_of::<F::Leaf>()).div_ceil(32);

    pub fn new(fold: F, inputs: Inputs, frames: Frames, ranges: usize, space: &Workspace) -> Self {
        Self {
            frames,
            leaves: Leaves::new(fold, inputs, space),
            stacks: (0..ranges)
                .map(|_| (Stacks::new(space), Reader::new()))
                .collect(),
            states: Vec::new(),
            later_states: Vec::new(),
        }
    }
}

impl<F: Fold> Evaluator for Sliding<F> {
    fn append(&mut self, chunk: &Chunk) -> Result<()> {
        self.frames.append(chunk)?;
        self.leaves.append(chunk)
    }

    fn evaluate(&mut self) -> Result<Option<ArrayRef>> {
        let ranges = self.frames.peek_ranges()?;
        self.leaves.buffer.release_before(ranges[0].floor);
        for (index, (spans, (stacks, at_end))) in
            ranges.into_iter().zip(&mut self.stacks).enumerate()
        {
            if index == 0 {
                stacks.fold(spans, at_end, &self.leaves, &mut self.states)?;
                continue;
            }
            stacks.fold(spans, at_end, &self.leaves, &mut self.later_states)?;
            for (state, &later) in self.states.iter_mut().zip(&self.later_states) {
                *state = F::combine(*state, later);
            }
        }
        self.frames.advance(self.states.len());
        self.leaves.finish(&self.states)
    }

    fn tree_frames(&self) -> u64 {
        let counts = self.stacks.iter().map(|(stacks, _)| stacks.tree_frames);
        counts.max().unwrap_or(0)
    }
}
