//! The traits through which a host lends its own aggregates.

use std::fmt::Debug;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;

use crate::Result;

/// An aggregate whose partial states can be merged, and do not grow with their rows.
pub trait Aggregate: Debug + Send + Sync {
    /// The type of its result.
    fn result_type(&self) -> DataType;

    /// An accumulator that has seen no row.
    fn accumulator(&self) -> Result<Box<dyn Accumulator>>;
}

/// The state of an [`Aggregate`]. It is given a frame's rows and states in the frame's order.
pub trait Accumulator: Send {
    /// Adds rows, given as one array for each argument.
    fn update(&mut self, arguments: &[ArrayRef]) -> Result<()>;

    /// Adds states, given as the concatenated results of [`state`](Self::state).
    fn merge(&mut self, states: &[ArrayRef]) -> Result<()>;

    /// The state, as arrays of one row, whose types are the same on every call.
    fn state(self: Box<Self>) -> Result<Vec<ArrayRef>>;

    /// The result, as an array of one row.
    fn finish(self: Box<Self>) -> Result<ArrayRef>;
}
