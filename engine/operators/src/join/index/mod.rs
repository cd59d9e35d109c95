//! The indexes that lead from a probe row to the rows of a table that may match it.
//!
//! Each gives a probe row its first candidate, and for a candidate the next one, until [`NONE`].

mod interval;
mod key;
mod words;

pub(super) use interval::IntervalIndex;
pub(super) use key::KeyIndex;
pub(super) use words::NONE;
