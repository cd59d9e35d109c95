//! A segment tree whose levels are buffers, built as far as frames reach and freed behind them.
//!
//! Level 0 is the rows from an origin on, and node `i` of each further level stands for nodes
//! `i * fanout..(i + 1) * fanout` of the one below.

use std::ops::Range;

use super::running::Leaves;
use crate::Result;
use crate::fold::Fold;
use crate::window::buffer::{Reader, SpillableBuffer, Workspace, pieces};

/// A level, and consecutive nodes of it.
pub(super) type Nodes = (usize, Range<u64>);

/// Which nodes a tree has, whatever they hold.
pub(super) struct Shape {
    pub fanout: u64,
    /// The row of node 0 of level 0.
    pub origin: u64,
    /// The rows, counted from the origin, of the ranges so far: the last start and the greatest end.
    reached: Range<u64>,
}

impl Shape {
    pub fn new(space: &Workspace) -> Self {
        Self {
            fanout: (space.step_rows() as u64 / 32).clamp(3, 32),
            origin: 0,
            reached: 0..0,
        }
    }

    /// Updates on to `rows`. Returns false if the nodes so far are of no use and must be dropped.
    pub fn move_to(&mut self, rows: &Range<u64>) -> bool {
        let built_end = self.reached.end / self.fanout * self.fanout;
        let usable =
            (self.origin + self.reached.start..self.origin + built_end).contains(&rows.start);
        if !usable {
            (self.origin, self.reached) = (rows.start, 0..0);
        }
        self.reached = rows.start - self.origin..self.reached.end.max(rows.end - self.origin);
        usable
    }

    /// For each level from 1 that has any, the nodes that must exist and the first that is still
    /// needed, by a frame or to make a node above.
    pub fn levels(&self) -> impl Iterator<Item = Range<u64>> + use<> {
        let fanout = self.fanout;
        let above = move |nodes: &Range<u64>| Some(nodes.start / fanout..nodes.end / fanout);
        std::iter::successors(Some(self.reached.clone()), above)
            .skip(1)
            .take_while(|nodes| nodes.end > 0)
            .map(move |nodes| nodes.start.min(nodes.end / fanout * fanout)..nodes.end)
    }

    /// The fewest nodes that make up `rows`, in order.
    pub fn cover(&self, rows: &Range<u64>) -> Vec<Nodes> {
        let (mut rising, mut falling) = (Vec::new(), Vec::new());
        let mut nodes = rows.start - self.origin..rows.end - self.origin;
        for level in 0.. {
            let above = nodes.start.div_ceil(self.fanout)..nodes.end / self.fanout;
            if above.is_empty() {
                rising.push((level, nodes));
                break;
            }
            rising.push((level, nodes.start..above.start * self.fanout));
            falling.push((level, above.end * self.fanout..nodes.end));
            nodes = above;
        }
        rising.extend(falling.into_iter().rev());
        rising.retain(|(_, nodes)| !nodes.is_empty());
        rising
    }
}

pub(super) struct Tree<F: Fold> {
    shape: Shape,
    space: Workspace,
    /// Level 1 and those above.
    levels: Vec<SpillableBuffer<F::State>>,
    reader: Reader<F::Leaf>,
    nodes: Vec<F::State>,
}

impl<F: Fold> Tree<F> {
    pub fn new(space: &Workspace) -> Self {
        Self {
            shape: Shape::new(space),
            space: space.divided_by(4),
            levels: Vec::new(),
            reader: Reader::new(),
            nodes: Vec::new(),
        }
    }

    /// The state of `rows`. It is quick if their start did not go back.
    #[inline(never)]
    pub fn fold(&mut self, rows: Range<u64>, leaves: &Leaves<F>) -> Result<F::State> {
        if !self.shape.move_to(&rows) {
            self.levels.iter_mut().for_each(SpillableBuffer::clear);
        }
        for (index, nodes) in self.shape.levels().enumerate() {
            self.build(index, nodes.end, leaves)?;
        }
        for (level, nodes) in self.levels.iter_mut().zip(self.shape.levels()) {
            level.release_before(nodes.start);
        }
        let (origin, mut state) = (self.shape.origin, F::EMPTY);
        for (level, nodes) in self.shape.cover(&rows) {
            state = match level {
                0 => leaves.extend(
                    state,
                    (origin + nodes.start, origin + nodes.end),
                    &mut self.reader,
                )?,
                _ => self.extend(state, level - 1, nodes)?,
            };
        }
        Ok(state)
    }

    /// Gives `levels[index]` its first `len` nodes.
    fn build(&mut self, index: usize, len: u64, leaves: &Leaves<F>) -> Result<()> {
        if index == self.levels.len() {
            self.levels.push(SpillableBuffer::new(&self.space));
        }
        let Shape { fanout, origin, .. } = self.shape;
        let missing = self.levels[index].len()..len;
        if index > 0 {
            for node in missing {
                let state = self.extend(F::EMPTY, index - 1, node * fanout..(node + 1) * fanout)?;
                self.levels[index].push(state)?;
            }
            return Ok(());
        }
        for nodes in pieces(missing, leaves.step_rows / fanout as usize) {
            let rows = origin + nodes.start * fanout..origin + nodes.end * fanout;
            for node in self
                .reader
                .slice(&leaves.buffer, rows)?
                .chunks_exact(fanout as usize)
            {
                self.levels[0].push(F::extend(F::EMPTY, node))?;
            }
        }
        Ok(())
    }

    fn extend(&mut self, state: F::State, index: usize, nodes: Range<u64>) -> Result<F::State> {
        self.levels[index].read(nodes, &mut self.nodes)?;
        Ok(self.nodes.iter().copied().fold(state, F::combine))
    }
}
