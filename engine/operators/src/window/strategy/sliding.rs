//! Any frame of a [`Fold`], in constant time a row.
//!
//! A frame is cut at a pivot. The states from each of the next starts to the pivot are computed in
//! one backward scan, and the state from the pivot on grows with the frame's end, so a result is
//! one `combine`. When the start leaves the scanned rows, or a bound goes back, the current end
//! becomes the pivot. A scan covers at most a step of rows: the tree gives the rest of the frame.

use arrow::array::ArrayRef;

use super::running::Leaves;
use super::tree::Tree;
use super::{Evaluator, Inputs};
use crate::Result;
use crate::fold::Fold;
use crate::window::arrival::Arrival;
use crate::window::bounds::{Frames, Spans};
use crate::window::tape::{Reader, Space};

pub(in crate::window) struct Sliding<F: Fold> {
    frames: Frames,
    leaves: Leaves<F>,
    stacks: Stacks<F>,
    at_end: Reader<F::Leaf>,
    states: Vec<F::State>,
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
        let scanned = self.at_start.slice(&leaves.tape, start..scanned_end)?;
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
                        back = F::combine(back, F::lift(at_end.get(&leaves.tape, reach)?));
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
    pub const PAGES: usize =
        5 + (2 * size_of::<F::State>() + 2 * size_of::<F::Leaf>()).div_ceil(32);

    pub fn new(fold: F, inputs: Inputs, frames: Frames, space: &Space) -> Self {
        Self {
            frames,
            leaves: Leaves::new(fold, inputs, space),
            stacks: Stacks {
                front: vec![F::EMPTY; space.step_rows()],
                front_start: 0,
                front_len: 0,
                back: F::EMPTY,
                reach: 0,
                at_start: Reader::new(),
                tree: Tree::new(space),
                uses_tree: false,
                tree_frames: 0,
            },
            at_end: Reader::new(),
            states: Vec::new(),
        }
    }
}

impl<F: Fold> Evaluator for Sliding<F> {
    fn append(&mut self, arrival: &Arrival) -> Result<()> {
        self.frames.append(arrival)?;
        self.leaves.append(arrival)
    }

    fn evaluate(&mut self) -> Result<Option<ArrayRef>> {
        let spans = self.frames.peek()?;
        self.leaves.tape.release_before(spans.floor);
        self.states.resize(spans.len(), F::EMPTY);
        match spans
            .one_row_each(self.stacks.reach)
            .filter(|rows| rows.start >= spans.floor)
        {
            Some(rows) => {
                let entering = self.at_end.slice(&self.leaves.tape, rows)?;
                self.stacks.slide_steadily(
                    spans.starts,
                    entering,
                    &self.leaves,
                    &mut self.states,
                )?;
            }
            None => self
                .stacks
                .slide(spans, &mut self.at_end, &self.leaves, &mut self.states)?,
        }
        self.frames.advance(self.states.len());
        self.leaves.finish(&self.states)
    }

    fn tree_frames(&self) -> u64 {
        self.stacks.tree_frames
    }
}
