//! Aggregates over whole partitions whose rows come in any order.

use std::fmt;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::Schema;

use super::call::Call;
use super::keyed::{KeyedFold, keyed_fold};
use crate::{Error, Result};

/// One state for each partition and call, with the results that a [`Window`](super::Window) gives
/// for a frame that spans the partition.
///
/// It serves a host that can read its input twice, and so need not sort it. The states are on the
/// heap: the host reserves [`bytes`](Self::bytes), and sorts after all if they are too many.
pub struct Totals(Vec<Box<dyn KeyedFold>>);

impl Totals {
    /// `None` unless every call is an aggregate with a state of fixed size. The bounds of frames are
    /// ignored.
    pub fn new(schema: &Schema, calls: &[Call]) -> Option<Self> {
        let folds = calls.iter().map(|call| keyed_fold(call, schema));
        folds.collect::<Option<_>>().map(Self)
    }

    /// Adds each row of `batch` to its partition in `partitions`. They are numbered from 0.
    pub fn add(&mut self, batch: &RecordBatch, partitions: &[usize]) -> Result<()> {
        if partitions.len() != batch.num_rows() {
            return Err(Error::Invalid(
                "totals need one partition for each row".into(),
            ));
        }
        self.0
            .iter_mut()
            .try_for_each(|fold| fold.add(batch, partitions))
    }

    /// The memory that the states take.
    pub fn bytes(&self) -> usize {
        self.0.iter().map(|fold| fold.heap_bytes()).sum()
    }

    /// The memory that one partition's states take.
    pub fn partition_bytes(&self) -> usize {
        self.0.iter().map(|fold| fold.state_bytes()).sum()
    }

    /// Allocates room for this many partitions, so that states are not copied while they grow to
    /// that number. The room becomes resident only as it is used.
    pub fn preallocate(&mut self, partitions: usize) {
        (self.0.iter_mut()).for_each(|fold| fold.preallocate(partitions));
    }

    /// For each call, its result so far in each of `partitions`.
    pub fn results(&self, partitions: &[usize]) -> Result<Vec<ArrayRef>> {
        self.0.iter().map(|fold| fold.results(partitions)).collect()
    }

    /// For each call, its result in each partition.
    pub fn finish(self) -> Result<Vec<ArrayRef>> {
        self.0.into_iter().map(|fold| fold.all_results()).collect()
    }
}

impl fmt::Debug for Totals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Totals")
            .field("bytes", &self.bytes())
            .finish_non_exhaustive()
    }
}
