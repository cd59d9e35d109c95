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
use crate::window::arrival::Arrival;
use crate::window::bounds::Frames;
use crate::window::fold::Fold;
use crate::window::tape::{Reader, Space};

pub(in crate::window) struct Sliding<F: Fold> {
    frames: Frames,
    leaves: Leaves<F>,
    front: Front<F>,
    /// The rows from the pivot to `reach`, folded.
    back: F::State,
    reach: u64,
    at_end: Reader<F::Leaf>,
    states: Vec<F::State>,
    tree_frames: u64,
}

/// The part of the frames before the pivot.
struct Front<F: Fold> {
    /// For each of `len` rows from `start` on, the rows from it to the pivot, folded.
    states: Vec<F::State>,
    start: u64,
    len: u64,
    uses_tree: bool,
    reader: Reader<F::Leaf>,
    tree: Tree<F>,
}

impl<F: Fold> Front<F> {
    /// Makes `end` the pivot.
    #[inline]
    fn scan(&mut self, start: u64, end: u64, leaves: &Leaves<F>) -> Result<()> {
        let scanned_end = end.min(start + self.states.len() as u64);
        (self.start, self.len, self.uses_tree) = (start, scanned_end - start, scanned_end < end);
        let mut state = match self.uses_tree {
            true => self.tree.fold(scanned_end..end, leaves)?,
            false => F::EMPTY,
        };
        let scanned = self.reader.slice(&leaves.tape, start..scanned_end)?;
        for (slot, &leaf) in self.states[..scanned.len()].iter_mut().zip(scanned).rev() {
            state = F::combine(F::lift(leaf), state);
            *slot = state;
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
            front: Front {
                states: vec![F::EMPTY; space.step_rows()],
                start: 0,
                len: 0,
                uses_tree: false,
                reader: Reader::new(),
                tree: Tree::new(space),
            },
            back: F::EMPTY,
            reach: 0,
            at_end: Reader::new(),
            states: Vec::new(),
            tree_frames: 0,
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
        let front = &mut self.front;
        let (mut back, mut reach, mut tree_frames) = (self.back, self.reach, 0);
        self.states.resize(spans.len(), F::EMPTY);
        for (slot, (start, end)) in self.states.iter_mut().zip(spans.iter()) {
            if start.wrapping_sub(front.start) >= front.len || end < reach {
                if start == end {
                    *slot = F::EMPTY;
                    continue;
                }
                front.scan(start, end, &self.leaves)?;
                (back, reach) = (F::EMPTY, end);
            }
            while reach < end {
                back = F::combine(back, F::lift(self.at_end.get(&self.leaves.tape, reach)?));
                reach += 1;
            }
            *slot = F::combine(front.states[(start - front.start) as usize], back);
            tree_frames += u64::from(front.uses_tree);
        }
        (self.back, self.reach) = (back, reach);
        self.tree_frames += tree_frames;
        self.frames.advance(self.states.len());
        self.leaves.finish(&self.states)
    }

    fn tree_frames(&self) -> u64 {
        self.tree_frames
    }
}
