//! Type inference and parsing for values that are written as text.
//!
//! Every value of a column goes into its `profile`. The decimal mark is chosen for each file
//! (`marks`), and then a type that holds all the values of the table (`infer`). Where two readings
//! both fit and disagree, the column is refused until a flag decides.

mod cell;
mod column;
mod infer;
mod marks;
mod number;
mod profile;
mod time;

pub(super) use self::cell::Cell;
pub(super) use self::column::{ColumnBuilder, ColumnFormat};
pub(super) use self::infer::{Conventions, Overrides};
pub(super) use self::marks::choose_marks;
pub(super) use self::number::DecimalMark;
pub(super) use self::profile::{ColumnProfile, Location};
pub(super) use self::time::DateOrder;
