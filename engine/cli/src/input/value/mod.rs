//! Gives types to values that are written as text.
//!
//! A column's type is chosen after every one of its values has been seen, and is one that holds
//! them all. Where two readings both fit and disagree, the column is refused until a flag decides.

mod column;
mod evidence;
mod number;
mod time;
mod verdict;

pub(super) use self::column::{ColumnBuilder, Reading};
pub(super) use self::evidence::{Evidence, Place};
pub(super) use self::number::DecimalMark;
pub(super) use self::time::DateOrder;
pub(super) use self::verdict::Conventions;

/// One value as a file spells it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Cell<'a> {
    pub(super) text: &'a str,
    pub(super) quoted: bool,
}

fn parse_boolean(text: &str) -> Option<bool> {
    [("true", true), ("false", false)]
        .into_iter()
        .find_map(|(word, value)| text.eq_ignore_ascii_case(word).then_some(value))
}
