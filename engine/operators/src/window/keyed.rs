//! One state of an aggregate for each of many partitions, whose rows come mixed together.

use std::hint::black_box;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::Schema;

use super::call::Call;
use super::chunk;
use super::frame::Exclusion;
use crate::Result;
use crate::fold::{self, Fold, WithFold};

/// States that take more than a core's own cache are loaded for a group of rows before they are used.
const CACHE_BYTES: usize = 1 << 20;
const GROUP_ROWS: usize = 128;

/// In each method, `partitions` has the number of each row's partition. They count from 0.
pub(super) trait KeyedFold: Send {
    fn add(&mut self, batch: &RecordBatch, partitions: &[usize]) -> Result<()>;

    /// Adds the rows, and gives each the result of its partition at the end of its run. Consecutive
    /// rows are in one run if they have the same number in `runs`. Without it, each row is a run.
    fn add_running(
        &mut self,
        batch: &RecordBatch,
        partitions: &[usize],
        runs: Option<&[u64]>,
    ) -> Result<ArrayRef>;

    /// The result so far of each of `partitions`.
    fn results(&self, partitions: &[usize]) -> Result<ArrayRef>;

    /// The result so far of every partition.
    fn all_results(&self) -> Result<ArrayRef>;

    fn preallocate(&mut self, partitions: usize);

    fn state_bytes(&self) -> usize;

    fn heap_bytes(&self) -> usize;
}

/// `None` unless the call is an aggregate with a state of fixed size that excludes no row.
pub(super) fn keyed_fold(call: &Call, schema: &Schema) -> Option<Box<dyn KeyedFold>> {
    let takes_every_row = !call.distinct && call.frame.exclusion == Exclusion::NoOthers;
    fold::dispatch(&call.function, schema, Start(call)).filter(|_| takes_every_row)
}

struct Start<'a>(&'a Call);

impl WithFold for Start<'_> {
    type Output = Box<dyn KeyedFold>;

    fn with<F: Fold>(self, fold: F) -> Self::Output {
        Box::new(States {
            fold,
            arguments: self.0.function.arguments(),
            filter: self.0.filter,
            states: Vec::new(),
        })
    }
}

struct States<F: Fold> {
    fold: F,
    arguments: Vec<usize>,
    filter: Option<usize>,
    states: Vec<F::State>,
}

impl<F: Fold> States<F> {
    /// The leaves of `batch`. It also gives each new partition a state.
    fn leaves(&mut self, batch: &RecordBatch, partitions: &[usize]) -> Result<Vec<F::Leaf>> {
        let count = partitions.iter().max().map_or(0, |last| last + 1);
        self.states.resize(count.max(self.states.len()), F::EMPTY);
        let present = chunk::present(batch, &self.arguments, self.filter)?;
        let arguments = batch.project(&self.arguments)?;
        self.fold
            .leaves(arguments.columns(), partitions.len(), present.as_ref())
    }

    #[inline]
    fn add_leaf(&mut self, partition: usize, leaf: F::Leaf) -> F::State {
        let state = &mut self.states[partition];
        *state = F::combine(*state, F::lift(leaf));
        *state
    }
}

impl<F: Fold> KeyedFold for States<F> {
    fn add(&mut self, batch: &RecordBatch, partitions: &[usize]) -> Result<()> {
        let leaves = self.leaves(batch, partitions)?;
        if let [only] = self.states.as_mut_slice() {
            *only = F::combine(*only, F::extend(F::EMPTY, &leaves));
            return Ok(());
        }
        for (partitions, leaves) in partitions.chunks(GROUP_ROWS).zip(leaves.chunks(GROUP_ROWS)) {
            if size_of_val(self.states.as_slice()) > CACHE_BYTES {
                // So short a loop has many cache misses under way at once.
                partitions
                    .iter()
                    .for_each(|&partition| _ = black_box(self.states[partition]));
            }
            for (&partition, &leaf) in partitions.iter().zip(leaves) {
                self.add_leaf(partition, leaf);
            }
        }
        Ok(())
    }

    fn add_running(
        &mut self,
        batch: &RecordBatch,
        partitions: &[usize],
        runs: Option<&[u64]>,
    ) -> Result<ArrayRef> {
        let leaves = self.leaves(batch, partitions)?;
        let mut results = Vec::with_capacity(partitions.len());
        for (row, (&partition, leaf)) in partitions.iter().zip(leaves).enumerate() {
            let state = self.add_leaf(partition, leaf);
            if runs.is_none_or(|runs| runs.get(row + 1) != Some(&runs[row])) {
                let earlier = &partitions[results.len()..row];
                results.extend(earlier.iter().map(|&partition| self.states[partition]));
                results.push(state);
            }
        }
        self.fold.finish(&results)
    }

    fn results(&self, partitions: &[usize]) -> Result<ArrayRef> {
        let state = |&partition: &usize| self.states.get(partition).copied().unwrap_or(F::EMPTY);
        self.fold
            .finish(&Vec::from_iter(partitions.iter().map(state)))
    }

    fn all_results(&self) -> Result<ArrayRef> {
        self.fold.finish(&self.states)
    }

    fn preallocate(&mut self, partitions: usize) {
        let missing = partitions.saturating_sub(self.states.len());
        // Where the address space is refused, the states grow as they are needed.
        let _ = self.states.try_reserve_exact(missing);
    }

    fn state_bytes(&self) -> usize {
        size_of::<F::State>()
    }

    fn heap_bytes(&self) -> usize {
        self.states.capacity() * self.state_bytes()
    }
}
