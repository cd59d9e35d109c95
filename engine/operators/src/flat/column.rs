//! A borrowed flat column, and the trait of whatever holds several of them.

use std::ops::Range;

/// Where each value lies in a column's bytes.
///
/// This is a property of the data and not of its type: strings of one length are `Uniform`.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Extents<'a> {
    /// Every value has this many bytes.
    Uniform(usize),
    /// Value `i` is `offsets[i]..offsets[i + 1]`.
    Offsets(&'a [u32]),
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Column<'a> {
    /// A byte a row, zero for NULL. Absent when no row is NULL.
    pub valid: Option<&'a [u8]>,
    pub extents: Extents<'a>,
    pub bytes: &'a [u8],
}

impl<'a> Column<'a> {
    /// The part of `bytes` that these rows take.
    #[inline]
    pub fn span(&self, rows: Range<usize>) -> Range<usize> {
        match self.extents {
            Extents::Uniform(width) => rows.start * width..rows.end * width,
            Extents::Offsets(offsets) => offsets[rows.start] as usize..offsets[rows.end] as usize,
        }
    }

    /// A row's bytes, whether or not it is NULL.
    #[inline]
    pub fn value(&self, row: usize) -> &'a [u8] {
        &self.bytes[self.span(row..row + 1)]
    }

    #[inline]
    pub fn is_valid(&self, row: usize) -> bool {
        self.valid.is_none_or(|valid| valid[row] != 0)
    }

    #[inline]
    pub fn get(&self, row: usize) -> Option<&'a [u8]> {
        self.is_valid(row).then(|| self.value(row))
    }

    pub fn width(&self) -> Option<usize> {
        match self.extents {
            Extents::Uniform(width) => Some(width),
            Extents::Offsets(_) => None,
        }
    }

    /// Copies the values of `rows` end to end, for a column whose values have one width.
    pub(super) fn copy_uniform(&self, rows: &[u32], to: &mut [u8]) {
        fn copy<const WIDTH: usize>(from: &[u8], rows: &[u32], to: &mut [u8]) {
            let from = from.as_chunks::<WIDTH>().0;
            for (to, &row) in to.as_chunks_mut().0.iter_mut().zip(rows) {
                *to = from[row as usize];
            }
        }
        match self.width() {
            Some(1) => copy::<1>(self.bytes, rows, to),
            Some(2) => copy::<2>(self.bytes, rows, to),
            Some(4) => copy::<4>(self.bytes, rows, to),
            Some(8) => copy::<8>(self.bytes, rows, to),
            Some(16) => copy::<16>(self.bytes, rows, to),
            Some(32) => copy::<32>(self.bytes, rows, to),
            _ => self.copy_varying(rows, to),
        }
    }

    /// Copies the values of `rows` end to end.
    pub(super) fn copy_varying(&self, rows: &[u32], to: &mut [u8]) {
        let values = rows.iter().map(|&row| self.padded_value(row as usize));
        copy_values(values, to.len() / rows.len().max(1), to);
    }

    #[inline]
    pub(super) fn padded_value(&self, row: usize) -> PaddedValue<'a> {
        let span = self.span(row..row + 1);
        PaddedValue {
            bytes: &self.bytes[span.start..],
            len: span.len(),
        }
    }

    /// Brings the column into the cache.
    pub(super) fn warm(&self) {
        warm(self.valid.unwrap_or_default());
        if let Extents::Offsets(offsets) = self.extents {
            warm(bytemuck::cast_slice(offsets));
        }
        warm(self.bytes);
    }

    /// The column of only these rows.
    pub fn slice(&self, rows: Range<usize>) -> Self {
        let valid = self.valid.map(|valid| &valid[rows.clone()]);
        let (extents, bytes) = match self.extents {
            Extents::Uniform(_) => (self.extents, &self.bytes[self.span(rows)]),
            Extents::Offsets(offsets) => (
                Extents::Offsets(&offsets[rows.start..=rows.end]),
                self.bytes,
            ),
        };
        Self {
            valid,
            extents,
            bytes,
        }
    }

    /// What a row costs beside its value.
    pub fn overhead_bytes(&self) -> usize {
        let offset = self.width().map_or(size_of::<u32>(), |_| 0);
        usize::from(self.valid.is_some()) + offset
    }
}

/// A value of `len` bytes, with all the bytes that follow it in its column.
#[derive(Clone, Copy, Default)]
pub(super) struct PaddedValue<'a> {
    bytes: &'a [u8],
    pub len: usize,
}

/// Reads both ends of each value. So short a loop has many cache misses under way at once.
#[inline]
pub(super) fn touch(values: &[PaddedValue]) {
    let byte = |value: &PaddedValue, at| value.bytes.get(at).copied().unwrap_or(0);
    let ends = values
        .iter()
        .map(|value| byte(value, 0) | byte(value, value.len));
    std::hint::black_box(ends.fold(0, |seen, ends| seen | ends));
}

/// Copies the values end to end to the start of `to`, and may overwrite what follows them.
///
/// A value is moved with the bytes behind it, which the next value overwrites. The move has one size,
/// so short values cost no call and no mispredicted branch. A move of more than a cache line would
/// cost more in misses than it saves.
#[inline]
pub(super) fn copy_values<'a>(
    values: impl Iterator<Item = PaddedValue<'a>>,
    mean_len: usize,
    to: &mut [u8],
) {
    fn copy<'a, const MOVE_BYTES: usize>(
        values: impl Iterator<Item = PaddedValue<'a>>,
        to: &mut [u8],
    ) {
        let mut end = 0;
        for PaddedValue { bytes, len } in values {
            let room = &mut to[end..];
            match (bytes.first_chunk::<MOVE_BYTES>(), room.first_chunk_mut()) {
                (Some(padded), Some(room)) if len <= MOVE_BYTES => *room = *padded,
                _ => copy_exactly(&bytes[..len], &mut room[..len]),
            }
            end += len;
        }
    }

    /// A function of its own, or the compiler merges the two copies into one of varying length.
    #[inline(never)]
    fn copy_exactly(from: &[u8], to: &mut [u8]) {
        to.copy_from_slice(from);
    }

    match mean_len {
        ..=16 => copy::<32>(values, to),
        _ => copy::<64>(values, to),
    }
}

/// Flat columns of equal length.
pub(crate) trait Columns {
    fn row_count(&self) -> usize;

    fn column_count(&self) -> usize;

    fn column(&self, index: usize) -> Column<'_>;

    fn columns(&self) -> impl Iterator<Item = Column<'_>> {
        (0..self.column_count()).map(|index| self.column(index))
    }

    fn size_bytes(&self, rows: Range<usize>) -> usize {
        let size =
            |column: Column| column.span(rows.clone()).len() + column.overhead_bytes() * rows.len();
        self.columns().map(size).sum()
    }

    /// The longest prefix of `rows` within `limit_bytes`. It may be empty.
    fn prefix_within(&self, rows: Range<usize>, limit_bytes: usize) -> Range<usize> {
        let (mut fits, mut too_far) = (rows.start, rows.end);
        if self.size_bytes(rows.clone()) <= limit_bytes {
            return rows;
        }
        while too_far - fits > 1 {
            let end = fits.midpoint(too_far);
            if self.size_bytes(rows.start..end) <= limit_bytes {
                fits = end;
            } else {
                too_far = end;
            }
        }
        rows.start..fits
    }
}

/// Columns borrowed from any sources.
pub(crate) struct View<'a> {
    pub columns: Vec<Column<'a>>,
    pub rows: usize,
}

impl<'a> View<'a> {
    /// One row of one column.
    pub fn of_value(bytes: &'a [u8]) -> Self {
        let column = Column {
            valid: None,
            extents: Extents::Uniform(bytes.len()),
            bytes,
        };
        Self {
            columns: vec![column],
            rows: 1,
        }
    }

    /// Some consecutive columns and rows of `source`.
    pub fn of(source: &'a impl Columns, columns: Range<usize>, rows: Range<usize>) -> Self {
        let slice = |index| source.column(index).slice(rows.clone());
        Self {
            columns: columns.map(slice).collect(),
            rows: rows.len(),
        }
    }
}

impl Columns for View<'_> {
    fn row_count(&self) -> usize {
        self.rows
    }

    fn column_count(&self) -> usize {
        self.columns.len()
    }

    fn column(&self, index: usize) -> Column<'_> {
        self.columns[index]
    }
}

/// Reads bytes in sequence, which fills the cache much faster than random reads would.
pub(crate) fn warm(bytes: &[u8]) {
    const CACHE_LINE_BYTES: usize = 64;
    let lines = bytes.as_chunks::<CACHE_LINE_BYTES>().0.iter();
    std::hint::black_box(lines.fold(0, |seen, line| seen | line[0]));
}
