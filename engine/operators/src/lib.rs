//! Sort, window and aggregation operators over Arrow batches, on spillring's blocks.
//!
//! Operators are blocking code over iterators of batches, and know nothing of files: they keep rows
//! in the blocks of a [`spillring::Pool`], and the runtime decides which of those stay in memory.

#![forbid(unsafe_code)]

pub mod aggregate;
#[doc(hidden)]
pub mod distribution;
mod error;
mod flat;
mod fold;
mod foreign;
mod function;
mod hash;
pub mod join;
mod key;
mod ordinal;
mod percentile;
#[doc(hidden)]
pub mod recursion;
mod sort;
mod spool;
pub mod window;
mod workers;

pub use aggregate::Aggregation;
pub use error::{Error, Result};
pub use key::{SortKey, canonical};
pub use sort::{Sort, Sorted};
pub use window::Window;
