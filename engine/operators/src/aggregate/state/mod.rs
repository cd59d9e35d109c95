//! The states of one aggregate for all the groups of a hash table, stored as a column.
//!
//! A state here has a bounded size, and two states of a group can be merged. Aggregates that need
//! all of a group's values are computed elsewhere, and only their results become states.

mod fold;
mod pick;

use std::ops::Range;

use arrow::array::ArrayRef;
use arrow::buffer::NullBuffer;
use arrow::datatypes::DataType;

pub(super) use self::fold::folded;
pub(super) use self::pick::{Pick, Ranking};
use crate::Result;
use crate::flat::Column;

pub(super) trait States: Send + Sync {
    /// States of the same aggregate, for no groups.
    fn fresh(&self) -> Box<dyn States>;

    fn result_type(&self) -> DataType;

    /// What each group costs, whatever its values.
    fn group_bytes(&self) -> usize;

    /// What all groups cost beyond that.
    fn value_bytes(&self) -> usize {
        0
    }

    /// What one group costs beyond that.
    fn value_bytes_of(&self, _group: usize) -> usize {
        0
    }

    /// Adds groups that have seen no row, or with zero forgets all groups.
    fn resize(&mut self, groups: usize);

    /// Adds each row of `arguments` that is `present` to the state of its group.
    fn update(
        &mut self,
        groups: &[u32],
        arguments: &[ArrayRef],
        present: Option<&NullBuffer>,
    ) -> Result<()>;

    /// The states of `groups`, in the form that [`merge`](Self::merge) takes.
    fn export(&mut self, groups: Range<usize>) -> Column<'_>;

    fn merge(&mut self, groups: &[u32], states: Column);

    fn finish(&self, groups: Range<usize>) -> Result<ArrayRef>;
}
