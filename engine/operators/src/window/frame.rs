//! Frames as the caller states them. `bounds` turns them into rows.

use arrow::datatypes::{IntervalMonthDayNano, i256};

/// The rows of its partition that a function sees from each row.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Frame {
    pub(super) units: Units,
    pub(super) start: Bound,
    pub(super) end: Bound,
    pub(super) exclusion: Exclusion,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Units {
    Rows,
    Range,
    Groups,
}

impl Frame {
    /// `ROWS BETWEEN start AND end`: offsets count rows.
    pub fn rows(start: Bound, end: Bound) -> Self {
        Self::new(Units::Rows, start, end)
    }

    /// `RANGE BETWEEN start AND end`: offsets are distances between values of the one ordering key.
    pub fn range(start: Bound, end: Bound) -> Self {
        Self::new(Units::Range, start, end)
    }

    /// `GROUPS BETWEEN start AND end`: offsets count groups of peers.
    pub fn groups(start: Bound, end: Bound) -> Self {
        Self::new(Units::Groups, start, end)
    }

    /// `EXCLUDE`: leaves some rows around the current one out of the frame.
    #[must_use]
    pub fn excluding(self, exclusion: Exclusion) -> Self {
        Self { exclusion, ..self }
    }

    fn new(units: Units, start: Bound, end: Bound) -> Self {
        Self {
            units,
            start,
            end,
            exclusion: Exclusion::NoOthers,
        }
    }

    /// The columns that its offsets are read from.
    pub(super) fn columns(&self) -> impl Iterator<Item = usize> + use<> {
        [self.start, self.end]
            .into_iter()
            .filter_map(|bound| match bound {
                Bound::Preceding(Offset::Column(column))
                | Bound::Following(Offset::Column(column)) => Some(column),
                _ => None,
            })
    }
}

/// The rows that a [`Frame`] leaves out although they are within its bounds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Exclusion {
    /// None.
    #[default]
    NoOthers,
    /// The current row.
    CurrentRow,
    /// The current row and its peers.
    Group,
    /// The current row's peers, but not the row itself.
    Ties,
}

/// SQL's default: from the partition's first row to the current row's last peer.
impl Default for Frame {
    fn default() -> Self {
        Self::range(Bound::Unbounded, Bound::CurrentRow)
    }
}

/// One end of a [`Frame`], inclusive.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Bound {
    /// The partition's first row as a start, its last row as an end.
    Unbounded,
    /// This far before the current row.
    Preceding(Offset),
    /// The current row, with its peers unless the frame is in rows.
    CurrentRow,
    /// This far after the current row.
    Following(Offset),
}

impl Bound {
    /// `count PRECEDING`.
    pub fn preceding(count: u64) -> Self {
        Self::Preceding(Offset::Integer(count.into()))
    }

    /// `count FOLLOWING`.
    pub fn following(count: u64) -> Self {
        Self::Following(Offset::Integer(count.into()))
    }
}

/// A distance from the current row. It must not be negative, and need not fit the key's type.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Offset {
    /// Rows, groups, a distance between numeric keys, or days between dates.
    Integer(i128),
    /// A distance between numeric keys.
    Float(f64),
    /// A distance between numeric keys: `value` × 10<sup>−`scale`</sup>.
    Decimal {
        /// The digits.
        value: i256,
        /// How many of them follow the point.
        scale: i8,
    },
    /// A distance between dates, timestamps, times, durations or intervals.
    Interval(IntervalMonthDayNano),
    /// The current row's value in this input column. A negative or NULL one is an error.
    Column(usize),
}
