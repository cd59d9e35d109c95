//! Aggregates over whole partitions whose rows come in any order.

use std::fmt;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::buffer::NullBuffer;
use arrow::datatypes::Schema;

use super::call::Call;
use super::chunk;
use super::frame::Exclusion;
use crate::fold::{self, Fold, WithFold};
use crate::{Error, Result};

/// One state for each partition and call, with the results that a [`Window`](super::Window) gives
/// for a frame that spans the partition.
///
/// It serves a host that can read its input twice, and so need not sort it. The states are on the
/// heap: the host reserves [`bytes`](Self::bytes), and sorts after all if they are too many.
pub struct Totals(Vec<Total>);

struct Total {
    arguments: Vec<usize>,
    filter: Option<usize>,
    states: Box<dyn States>,
}

impl Totals {
    /// `None` unless every call is an aggregate with a state of fixed size. The bounds of frames are
    /// ignored.
    pub fn new(schema: &Schema, calls: &[Call]) -> Option<Self> {
        let total = |call: &Call| {
            Some(Total {
                states: fold::dispatch(&call.function, schema, Start)
                    .filter(|_| !call.distinct && call.frame.exclusion == Exclusion::NoOthers)?,
                arguments: call.function.arguments(),
                filter: call.filter,
            })
        };
        calls.iter().map(total).collect::<Option<_>>().map(Self)
    }

    /// Adds each row of `batch` to its partition in `partitions`. They are numbered from 0.
    pub fn add(&mut self, batch: &RecordBatch, partitions: &[usize]) -> Result<()> {
        if partitions.len() != batch.num_rows() {
            return Err(Error::Invalid(
                "totals need one partition for each row".into(),
            ));
        }
        let count = partitions.iter().max().map_or(0, |last| last + 1);
        for total in &mut self.0 {
            let present = chunk::present(batch, &total.arguments, total.filter)?;
            let arguments = batch.project(&total.arguments)?;
            total
                .states
                .add(arguments.columns(), present.as_ref(), partitions, count)?;
        }
        Ok(())
    }

    /// The memory that the states take.
    pub fn bytes(&self) -> usize {
        self.0.iter().map(|total| total.states.bytes()).sum()
    }

    /// For each call, its result in each partition.
    pub fn finish(self) -> Result<Vec<ArrayRef>> {
        self.0
            .into_iter()
            .map(|total| total.states.finish())
            .collect()
    }
}

impl fmt::Debug for Totals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Totals")
            .field("bytes", &self.bytes())
            .finish_non_exhaustive()
    }
}

trait States: Send {
    fn add(
        &mut self,
        arguments: &[ArrayRef],
        present: Option<&NullBuffer>,
        partitions: &[usize],
        count: usize,
    ) -> Result<()>;
    fn bytes(&self) -> usize;
    fn finish(&self) -> Result<ArrayRef>;
}

struct Start;

impl WithFold for Start {
    type Output = Box<dyn States>;

    fn with<F: Fold>(self, fold: F) -> Self::Output {
        Box::new(Folded {
            fold,
            states: Vec::new(),
        })
    }
}

struct Folded<F: Fold> {
    fold: F,
    states: Vec<F::State>,
}

impl<F: Fold> States for Folded<F> {
    fn add(
        &mut self,
        arguments: &[ArrayRef],
        present: Option<&NullBuffer>,
        partitions: &[usize],
        count: usize,
    ) -> Result<()> {
        let leaves = self.fold.leaves(arguments, partitions.len(), present)?;
        self.states.resize(count.max(self.states.len()), F::EMPTY);
        if let [only] = self.states.as_mut_slice() {
            *only = F::combine(*only, F::extend(F::EMPTY, &leaves));
            return Ok(());
        }
        for (&partition, leaf) in partitions.iter().zip(leaves) {
            let state = &mut self.states[partition];
            *state = F::combine(*state, F::lift(leaf));
        }
        Ok(())
    }

    fn bytes(&self) -> usize {
        self.states.capacity() * size_of::<F::State>()
    }

    fn finish(&self) -> Result<ArrayRef> {
        self.fold.finish(&self.states)
    }
}
