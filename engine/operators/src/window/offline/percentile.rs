//! Exact percentiles of fixed-width values over sliding frames.

use std::ops::Range;

use arrow::array::ArrayRef;
use arrow::compute::cast;

use super::batch::FrameBatch;
use super::driver::Solver;
use super::select::{RankQuery, select};
use crate::Result;
use crate::ordinal::{self, Ordinal, validity};
use crate::percentile::Percentile;
use crate::window::buffer::{Reader, SpillableBuffer, Workspace};

pub(in crate::window) struct SlidingPercentile<K> {
    percentile: Percentile,
    space: Workspace,
    values: SpillableBuffer<K>,
    /// For each frame. `K::MIN` is NULL.
    answers: SpillableBuffer<K>,
}

impl<K: Ordinal> SlidingPercentile<K> {
    pub fn new(percentile: Percentile, space: &Workspace) -> Self {
        Self {
            percentile,
            space: space.clone(),
            values: SpillableBuffer::new(space),
            answers: SpillableBuffer::new(space),
        }
    }
}

impl<K: Ordinal> Solver for SlidingPercentile<K> {
    fn append(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        let values = cast(&arguments[0], self.percentile.result_type())?;
        self.values.extend(&ordinal::load(&values)?)
    }

    fn release_before(&mut self, value: u64) -> Result<()> {
        self.values.release_before(value);
        Ok(())
    }

    fn solve(&mut self, batch: &FrameBatch) -> Result<()> {
        let mut queries = batch.spans.all().map(|span| {
            let [start, end] = span?;
            let (rank, weight) = self.percentile.position(end - start);
            Ok(RankQuery::new(
                start..end,
                rank..rank + 1 + u64::from(weight > 0.0),
            ))
        });
        let selected = select(
            &self.values,
            batch.values.clone(),
            &mut queries,
            &self.space,
        )?;
        drop(queries);

        let (mut reader, mut next) = (Reader::new(), 0);
        let mut next_value = || {
            next += 1;
            reader.get(&selected, next - 1)
        };
        self.answers.clear();
        for span in batch.spans.all() {
            let [start, end] = span?;
            let answer = match self.percentile.position(end - start) {
                _ if start == end => K::MIN,
                (_, 0.0) => next_value()?,
                (_, weight) => self
                    .percentile
                    .between(next_value()?, next_value()?, weight),
            };
            self.answers.push(answer)?;
        }
        Ok(())
    }

    fn answers(&mut self, frames: Range<u64>) -> Result<ArrayRef> {
        let answers = self.answers.read_next(frames)?;
        let nulls = validity(&answers, |&answer| answer != K::MIN);
        ordinal::store(answers.into_iter(), nulls, self.percentile.result_type())
    }
}
