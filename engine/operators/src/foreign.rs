//! The traits through which a host lends its own aggregates.

use std::fmt::Debug;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;

use crate::Result;

/// An aggregate of the caller's.
///
/// A window merges partial states, and keeps to its memory if they do not grow with their rows. An
/// aggregation gives each group's rows to one accumulator.
pub trait Aggregate: Debug + Send + Sync {
    /// The type of its result.
    fn result_type(&self) -> DataType;

    /// An accumulator that has seen no row.
    fn accumulator(&self) -> Result<Box<dyn Accumulator>>;

    /// Whether its states can be merged. If not, a window gives all the rows of each frame to a new
    /// accumulator.
    fn can_merge(&self) -> bool {
        true
    }
}

/// The state of an [`Aggregate`]. It is given a frame's rows and states in the frame's order.
pub trait Accumulator: Send {
    /// Adds rows, given as one array for each argument.
    fn update(&mut self, arguments: &[ArrayRef]) -> Result<()>;

    /// Adds states, given as the concatenated results of [`state`](Self::state).
    fn merge(&mut self, states: &[ArrayRef]) -> Result<()>;

    /// The memory that the state holds. An aggregation counts it against its share.
    fn size_bytes(&self) -> usize {
        0
    }

    /// The state, as arrays of one row, whose types are the same on every call.
    fn state(self: Box<Self>) -> Result<Vec<ArrayRef>>;

    /// The result, as an array of one row.
    fn finish(self: Box<Self>) -> Result<ArrayRef>;
}
