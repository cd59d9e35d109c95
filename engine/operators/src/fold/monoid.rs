//! What every aggregate with a fixed state provides: a monoid over the rows.

use arrow::array::ArrayRef;
use arrow::buffer::NullBuffer;
use arrow::datatypes::DataType;
use bytemuck::Pod;

use crate::Result;

/// An associative way to reduce rows to a state.
pub(crate) trait Fold: Clone + Send + Sync + 'static {
    /// What is stored of each row.
    type Leaf: Pod + Send + Sync;
    type State: Pod + Send + Sync;

    /// The leaf of a row that is NULL or filtered out. It lifts to `EMPTY`.
    const ABSENT: Self::Leaf;
    const EMPTY: Self::State;

    fn result_type(&self) -> DataType;

    /// One leaf for each of `rows` rows. Those of NULLs are arbitrary.
    fn load(&self, arguments: &[ArrayRef], rows: usize) -> Result<Vec<Self::Leaf>>;

    fn lift(leaf: Self::Leaf) -> Self::State;

    fn combine(earlier: Self::State, later: Self::State) -> Self::State;

    /// One result for each state.
    fn finish(&self, states: &[Self::State]) -> Result<ArrayRef>;

    /// The leaves of `rows` rows, of which only those in `present` count.
    fn leaves(
        &self,
        arguments: &[ArrayRef],
        rows: usize,
        present: Option<&NullBuffer>,
    ) -> Result<Vec<Self::Leaf>> {
        let mut leaves = self.load(arguments, rows)?;
        if let Some(present) = present {
            (!present.inner())
                .set_indices()
                .for_each(|row| leaves[row] = Self::ABSENT);
        }
        Ok(leaves)
    }

    #[inline]
    fn extend(state: Self::State, leaves: &[Self::Leaf]) -> Self::State {
        leaves
            .iter()
            .fold(state, |state, &leaf| Self::combine(state, Self::lift(leaf)))
    }
}

/// Whether a sum is divided by its count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Total {
    Sum,
    Average,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rank {
    Least,
    Greatest,
}
