//! `DISTINCT` aggregates that work on the ranks of their values.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array};
use arrow::datatypes::DataType;

use super::batch::FrameBatch;
use super::driver::Solver;
use super::rank_totals::RankUpdates;
use super::ranks::{Numbering, StoredColumns, by_columns};
use super::segment_tree::Monoid;
use super::wavelet::{Queries, Statistic};
use crate::Result;
use crate::fold::Fold;
use crate::window::buffer::{Reader, SpillableBuffer, Workspace};

/// Any fold of each frame's distinct values.
pub(in crate::window) struct DistinctFold<F: Fold> {
    fold: F,
    space: Workspace,
    arguments: StoredColumns,
    /// For each frame.
    states: SpillableBuffer<F::State>,
}

impl<F: Fold> DistinctFold<F> {
    pub fn new(fold: F, types: &[DataType], space: &Workspace) -> Result<Self> {
        Ok(Self {
            fold,
            space: space.clone(),
            arguments: StoredColumns::new(types, space)?,
            states: SpillableBuffer::new(space),
        })
    }
}

impl<F: Fold> Solver for DistinctFold<F> {
    fn append(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        self.arguments.append(arguments)
    }

    fn release_before(&mut self, value: u64) -> Result<()> {
        self.arguments.spool.release_before(value);
        Ok(())
    }

    fn solve(&mut self, batch: &FrameBatch) -> Result<()> {
        let (count, mut leaves) = (
            self.arguments.types().len(),
            SpillableBuffer::new(&self.space),
        );
        let mut keep =
            |values: &[ArrayRef]| leaves.extend(&self.fold.load(values, values[0].len())?);
        let ranks = self.arguments.number(
            batch.values.clone(),
            &by_columns(count),
            Numbering::Dense,
            (count, &mut keep),
            &self.space,
        )?;
        let mut reader = Reader::new();
        let mut leaf = |rank: u64, _, near: &Range<u64>| {
            Ok(F::lift(
                reader.slice(&leaves, near.clone())?[(rank - near.start) as usize],
            ))
        };
        let monoid = Monoid {
            empty: F::EMPTY,
            combine: F::combine,
        };
        self.states = RankUpdates::new(batch, ranks, leaves.len(), &self.space)?
            .frame_totals(monoid, &mut leaf)?;
        Ok(())
    }

    fn answers(&mut self, frames: Range<u64>) -> Result<ArrayRef> {
        self.fold.finish(&self.states.read_next(frames)?)
    }

    fn follows_updates(&self) -> bool {
        true
    }
}

/// `count(DISTINCT x)` over frames of one range that jump about: the rows of a frame whose last
/// earlier equal lies before the frame.
pub(in crate::window) struct DistinctCount {
    space: Workspace,
    values: StoredColumns,
    /// For each frame.
    counts: SpillableBuffer<u64>,
}

impl DistinctCount {
    pub fn new(types: &[DataType], space: &Workspace) -> Result<Self> {
        Ok(Self {
            space: space.clone(),
            values: StoredColumns::new(types, space)?,
            counts: SpillableBuffer::new(space),
        })
    }
}

impl Solver for DistinctCount {
    fn append(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        self.values.append(arguments)
    }

    fn release_before(&mut self, value: u64) -> Result<()> {
        self.values.spool.release_before(value);
        Ok(())
    }

    fn solve(&mut self, batch: &FrameBatch) -> Result<()> {
        let previous = self.values.number(
            batch.values.clone(),
            &by_columns(1),
            Numbering::PreviousEqual,
            (0, &mut |_| Ok(())),
            &self.space,
        )?;
        let mut queries = Queries::new(Statistic::CountLess, 1, &self.space);
        for frame in batch.frames() {
            let frame = frame?;
            queries.push(frame[0].start + 1, &frame)?;
        }
        self.counts = queries.answer(&previous, previous.len() + 1)?;
        Ok(())
    }

    fn answers(&mut self, frames: Range<u64>) -> Result<ArrayRef> {
        let counts = self.counts.read_next(frames)?.into_iter();
        Ok(Arc::new(Int64Array::from_iter_values(
            counts.map(|count| count as i64),
        )))
    }
}
