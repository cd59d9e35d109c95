//! An edge is one side of a call's frames: the first row within each, or the first row after it.

use std::ops::Range;

use super::runs::Runs;
use crate::Result;
use crate::window::chunk::Chunk;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Side {
    Start,
    End,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Direction {
    Preceding,
    Following,
}

/// The rows whose bounds are wanted.
pub(super) struct Step<'a> {
    pub rows: Range<u64>,
    /// Located at `rows`.
    pub partitions: &'a Runs,
    /// How many rows of input there are so far.
    pub arrived: u64,
}

pub(super) trait Edge: Send {
    fn append(&mut self, _chunk: &Chunk) -> Result<()> {
        Ok(())
    }

    /// Gives `positions` the edge of each of the step's rows. It holds what the last call left
    /// for those rows, which may be kept.
    ///
    /// An edge that more input could move must be left out, or be past `step.arrived`.
    fn resolve(&mut self, step: &Step, positions: &mut Vec<u64>) -> Result<()>;

    /// If the edge can go back, a row that it will not precede from the last step's first row on.
    fn floor(&self) -> Option<u64> {
        None
    }
}
