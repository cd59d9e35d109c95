//! Frames as ranges of row numbers.

use std::ops::Range;

/// How a frame moves from one row to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::window) enum Motion {
    /// It starts where its partition does, and its end never goes back.
    Cumulative,
    /// Neither bound ever goes back.
    Monotonic,
    /// A bound can go back a little: a month before 31 March, 01:00 is earlier than a month before
    /// 30 March, 23:00.
    NearlyMonotonic,
    /// A bound can jump anywhere in the partition, because its offset comes from a column.
    Arbitrary,
}

/// The frames of consecutive rows. No end precedes its start.
#[derive(Clone, Copy)]
pub(in crate::window) struct Spans<'a> {
    pub starts: &'a [u64],
    pub ends: &'a [u64],
    /// Neither these frames nor later ones start before this.
    pub floor: u64,
    /// Rows that the frame after these is known to begin with, though its end is not in sight.
    pub unfinished: Option<(u64, u64)>,
}

impl<'a> Spans<'a> {
    pub fn len(&self) -> usize {
        self.starts.len()
    }

    /// The rows that the frames take in, if each ends one row after the last, from `reach` on.
    pub fn one_row_each(&self, reach: u64) -> Option<Range<u64>> {
        let ends = self.ends.iter().zip(reach + 1..);
        let steady = self.ends.last() == Some(&(reach + self.len() as u64))
            && ends.fold(0, |differences, (end, expected)| {
                differences | (end ^ expected)
            }) == 0;
        steady.then(|| reach..reach + self.len() as u64)
    }

    #[inline]
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (u64, u64)> + use<'a> {
        self.starts.iter().copied().zip(self.ends.iter().copied())
    }
}

/// A frame has at most this many ranges: before the excluded rows, the current row, and after them.
pub(in crate::window) const MOST_RANGES: usize = 3;

/// The ranges of one frame, in order. Those that it does not use are empty.
pub(in crate::window) type Ranges = [Range<u64>; MOST_RANGES];

/// The frames of consecutive rows, given one [`Spans`] for each of their ranges.
pub(in crate::window) fn each_frame<'a>(ranges: &'a [Spans]) -> impl Iterator<Item = Ranges> + 'a {
    (0..ranges[0].len()).map(|row| {
        std::array::from_fn(|range| {
            ranges
                .get(range)
                .map_or(0..0, |spans| spans.starts[row]..spans.ends[row])
        })
    })
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::window) enum Update {
    Delete,
    Insert,
}

/// The rows to delete and to insert so that `held` becomes `next`, which it is then set to.
#[inline]
pub(in crate::window) fn updates(
    held: &mut Range<u64>,
    next: Range<u64>,
) -> [(Update, Range<u64>); 4] {
    let (from, to) = (std::mem::replace(held, next.clone()), next);
    [
        (Update::Delete, from.start..from.end.min(to.start)),
        (Update::Delete, from.start.max(to.end)..from.end),
        (Update::Insert, to.start..to.end.min(from.start)),
        (Update::Insert, to.start.max(from.end)..to.end),
    ]
}
