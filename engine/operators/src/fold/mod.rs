//! Aggregates with a small fixed state. Each is one [`Fold`], which the window and the
//! aggregation share.
//!
//! Nothing is ever subtracted from a state: that would be wrong for ever after a NaN, or after one
//! huge value.

mod bits;
mod count;
mod dispatch;
mod exact;
mod extreme;
mod float;
mod interval;
mod moments;
mod monoid;

pub(crate) use self::count::Count;
pub(crate) use self::dispatch::{Summation, WithFold, dispatch};
pub(crate) use self::exact::ExactSum;
pub(crate) use self::float::FloatSum;
pub(crate) use self::monoid::{Fold, Rank, Total};
