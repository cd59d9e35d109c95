//! Copies rows of several sources, in a given order, into a page or a table.

use std::ops::Range;

use arrow::buffer::MutableBuffer;
use spillring::Pool;

use super::column::{PaddedValue, copy_values, touch};
use super::page::{ColumnSlot, PageBuilder, Shape};
use super::table::ColumnBuffer;
use super::{Column, Columns, StoredPage, Table};
use crate::Result;

/// Values of varying length are found, loaded and copied this many at a time, in the first cache.
const GROUP_ROWS: usize = 64;
/// The most rows whose lengths are summed at a time.
const MEASURED_ROWS: usize = 256;

/// Rows named by source and row, packed into the low bits of words whose high bits are ignored.
#[derive(Clone, Copy)]
pub(crate) struct Positions<'a> {
    pub entries: &'a [u64],
    pub row_bits: u32,
    pub source_bits: u32,
}

impl<'a> Positions<'a> {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn slice(&self, range: Range<usize>) -> Self {
        Self {
            entries: &self.entries[range],
            ..*self
        }
    }

    fn chunks(self, len: usize) -> impl Iterator<Item = Self> {
        (self.entries.chunks(len)).map(move |entries| Self { entries, ..self })
    }

    #[inline]
    pub fn decode(&self, entry: u64) -> (usize, usize) {
        let source = (entry >> self.row_bits) & ((1 << self.source_bits) - 1);
        (
            source as usize,
            (entry & ((1 << self.row_bits) - 1)) as usize,
        )
    }

    #[inline]
    pub fn iter(self) -> impl ExactSizeIterator<Item = (usize, usize)> + 'a {
        self.entries.iter().map(move |&entry| self.decode(entry))
    }
}

/// One column across all the sources.
pub(crate) struct Lookup<'a> {
    columns: Vec<Column<'a>>,
    /// Each source's bytes again, densely, for the loops over uniform values.
    bytes: Vec<&'a [u8]>,
    /// Each source's validity likewise. It is empty if no row is NULL.
    valid: Vec<&'a [u8]>,
    width: Option<usize>,
    nullable: bool,
}

impl<'a> Lookup<'a> {
    fn new(columns: Vec<Column<'a>>) -> Self {
        let width = columns.first().and_then(Column::width);
        Self {
            bytes: columns.iter().map(|column| column.bytes).collect(),
            valid: Vec::from_iter(
                columns
                    .iter()
                    .map(|column| column.valid.unwrap_or_default()),
            ),
            width: width.filter(|_| columns.iter().all(|column| column.width() == width)),
            nullable: columns.iter().any(|column| column.valid.is_some()),
            columns,
        }
    }

    pub fn width(&self) -> Option<usize> {
        self.width
    }

    pub fn is_nullable(&self) -> bool {
        self.nullable
    }

    #[inline]
    pub fn is_valid(&self, (source, row): (usize, usize)) -> bool {
        self.valid[source].get(row).is_none_or(|&valid| valid != 0)
    }

    #[inline]
    pub fn get(&self, (source, row): (usize, usize)) -> Option<&'a [u8]> {
        self.columns[source].get(row)
    }

    #[inline]
    pub fn value(&self, (source, row): (usize, usize)) -> &'a [u8] {
        self.columns[source].value(row)
    }

    /// A value of a column whose width is `WIDTH`.
    #[inline]
    pub fn fixed<const WIDTH: usize>(&self, (source, row): (usize, usize)) -> [u8; WIDTH] {
        self.bytes[source].as_chunks().0[row]
    }

    /// What each row takes beside the bytes of a value of varying length.
    fn constant_bytes(&self) -> usize {
        self.width.unwrap_or(size_of::<u32>()) + usize::from(self.nullable)
    }

    /// The shape of `rows` rows whose values, if they vary in length, take `varying_bytes`.
    fn shape(&self, rows: usize, varying_bytes: usize) -> Shape {
        Shape {
            nullable: self.nullable,
            width: self.width,
            value_bytes: self.width.map_or(varying_bytes, |width| width * rows),
        }
    }

    /// The bytes of the values, if they vary in length, and otherwise zero.
    fn varying_bytes(&self, rows: Positions) -> usize {
        let len = |(source, row): (usize, usize)| self.columns[source].span(row..row + 1).len();
        self.width.map_or_else(|| rows.iter().map(len).sum(), |_| 0)
    }

    fn gather(&self, rows: Positions, slot: ColumnSlot) {
        if self.valid.iter().all(|valid| !valid.is_empty()) {
            gather_fixed::<1>(&self.valid, rows, slot.valid);
        } else {
            for (valid, at) in slot.valid.iter_mut().zip(rows.iter()) {
                *valid = u8::from(self.is_valid(at));
            }
        }
        match self.width {
            Some(0) => {}
            Some(1) => gather_fixed::<1>(&self.bytes, rows, slot.bytes),
            Some(2) => gather_fixed::<2>(&self.bytes, rows, slot.bytes),
            Some(4) => gather_fixed::<4>(&self.bytes, rows, slot.bytes),
            Some(8) => gather_fixed::<8>(&self.bytes, rows, slot.bytes),
            Some(16) => gather_fixed::<16>(&self.bytes, rows, slot.bytes),
            Some(32) => gather_fixed::<32>(&self.bytes, rows, slot.bytes),
            Some(width) => {
                for (to, at) in slot.bytes.chunks_exact_mut(width).zip(rows.iter()) {
                    to.copy_from_slice(self.value(at));
                }
            }
            None => self.gather_varying(rows, slot),
        }
    }

    fn gather_varying(&self, rows: Positions, slot: ColumnSlot) {
        let ColumnSlot { offsets, bytes, .. } = slot;
        let mean_len = bytes.len() / rows.len().max(1);
        let (mut values, mut end) = ([PaddedValue::default(); GROUP_ROWS], 0);
        offsets[0] = 0;
        for (group, ends) in rows
            .chunks(GROUP_ROWS)
            .zip(offsets[1..].chunks_mut(GROUP_ROWS))
        {
            let (values, start) = (&mut values[..group.len()], end);
            for ((value, at), (source, row)) in values.iter_mut().zip(ends).zip(group.iter()) {
                *value = self.columns[source].padded_value(row);
                end += value.len;
                *at = end as u32;
            }
            if self.columns.len() > 1 {
                touch(values);
            }
            copy_values(values.iter().copied(), mean_len, &mut bytes[start..]);
        }
    }
}

fn gather_fixed<const WIDTH: usize>(sources: &[&[u8]], rows: Positions, to: &mut [u8]) {
    let to = to.as_chunks_mut::<WIDTH>().0.iter_mut();
    if let [only] = sources {
        let from = only.as_chunks().0;
        to.zip(rows.iter())
            .for_each(|(to, (_, row))| *to = from[row]);
    } else {
        to.zip(rows.iter())
            .for_each(|(to, (source, row))| *to = sources[source].as_chunks().0[row]);
    }
}

/// Rows to gather, and the shape of each of their columns.
pub(crate) struct Part<'a> {
    rows: Positions<'a>,
    shapes: Vec<Shape>,
}

impl Part<'_> {
    pub fn len(&self) -> usize {
        self.rows.len()
    }
}

/// Random access to the rows of several sources with the same columns.
pub(crate) struct Gather<'a> {
    lookups: Vec<Lookup<'a>>,
    row_counts: Vec<usize>,
}

impl<'a> Gather<'a> {
    pub fn new(sources: &'a [impl Columns]) -> Self {
        let column_count = sources.first().map_or(0, Columns::column_count);
        let lookup = |index| Lookup::new(sources.iter().map(|s| s.column(index)).collect());
        Self {
            lookups: (0..column_count).map(lookup).collect(),
            row_counts: sources.iter().map(Columns::row_count).collect(),
        }
    }

    pub fn column(&self, index: usize) -> &Lookup<'a> {
        &self.lookups[index]
    }

    /// The number of rows in each source.
    pub fn row_counts(&self) -> &[usize] {
        &self.row_counts
    }

    /// The first of `rows` that fit in `limit_bytes`, but at least one.
    ///
    /// Lengths are summed column by column for many rows at a time, and for fewer near the limit.
    pub fn part_within<'r>(&self, rows: Positions<'r>, limit_bytes: usize) -> Part<'r> {
        let row_bytes: usize = self.lookups.iter().map(Lookup::constant_bytes).sum();
        let most = (limit_bytes / row_bytes.max(1)).max(1).min(rows.len());
        let varies = self.lookups.iter().any(|lookup| lookup.width.is_none());
        let mut sums = vec![0; self.lookups.len()];
        let (mut count, mut step) = (if varies { 0 } else { most }, MEASURED_ROWS);
        let mut more = Vec::new();
        while count < most && step > 0 {
            let end = most.min(count + step);
            let varying_bytes = |lookup: &Lookup| lookup.varying_bytes(rows.slice(count..end));
            more.clear();
            more.extend(self.lookups.iter().map(varying_bytes));
            if end == 1 || end * row_bytes + sums.iter().chain(&more).sum::<usize>() <= limit_bytes
            {
                sums.iter_mut()
                    .zip(&more)
                    .for_each(|(sum, more)| *sum += more);
                count = end;
            } else {
                step = (end - count) / 2;
            }
        }
        let shape = |(lookup, bytes): (&Lookup, usize)| lookup.shape(count, bytes);
        Part {
            rows: rows.slice(0..count),
            shapes: self.lookups.iter().zip(sums).map(shape).collect(),
        }
    }

    /// All of `rows`, which must be distinct.
    pub fn part<'r>(&self, rows: Positions<'r>) -> Part<'r> {
        if rows.len() < self.row_counts.iter().sum() {
            return self.part_within(rows, usize::MAX);
        }
        let shape = |lookup: &Lookup| {
            let sources = lookup.columns.iter().zip(&self.row_counts);
            let bytes = sources.map(|(column, &rows)| column.span(0..rows).len());
            lookup.shape(rows.len(), bytes.sum())
        };
        let shapes = self.lookups.iter().map(shape).collect();
        Part { rows, shapes }
    }

    pub fn to_page(&self, pool: &Pool, part: Part) -> Result<StoredPage> {
        Ok(self.to_pages(pool, &[part])?.remove(0))
    }

    /// Makes a page of each of `parts`, all pinned at once.
    ///
    /// It goes column by column, because one column of the sources may fit a cache that all of them
    /// overflow.
    pub fn to_pages(&self, pool: &Pool, parts: &[Part]) -> Result<Vec<StoredPage>> {
        let builder = |part: &Part| PageBuilder::new(pool, part.len(), &part.shapes);
        let mut builders = parts.iter().map(builder).collect::<Result<Vec<_>>>()?;
        let gathered_rows: usize = parts.iter().map(Part::len).sum();
        let is_dense = gathered_rows * 4 >= self.row_counts.iter().sum();
        for (index, lookup) in self.lookups.iter().enumerate() {
            // Values of varying length are touched group by group instead.
            if is_dense && lookup.width.is_some() {
                lookup.columns.iter().for_each(Column::warm);
            }
            for (builder, part) in builders.iter_mut().zip(parts) {
                lookup.gather(part.rows, builder.slot(index));
            }
        }
        Ok(builders.into_iter().map(PageBuilder::finish).collect())
    }

    /// Gathers only the first `column_count` columns.
    pub fn to_table(&self, Part { rows, shapes }: Part, column_count: usize) -> Table {
        let gather = |(lookup, shape): (&Lookup, Shape)| {
            let mut valid = vec![0; if shape.nullable { rows.len() } else { 0 }];
            let mut offsets = vec![0; shape.width.map_or(rows.len() + 1, |_| 0)];
            let mut bytes = MutableBuffer::from_len_zeroed(shape.value_bytes);
            let slot = ColumnSlot {
                offsets: &mut offsets,
                valid: &mut valid,
                bytes: &mut bytes,
            };
            lookup.gather(rows, slot);
            ColumnBuffer {
                valid,
                offsets,
                width: shape.width.unwrap_or(0),
                bytes,
            }
        };
        Table {
            buffers: self.lookups[..column_count]
                .iter()
                .zip(shapes)
                .map(gather)
                .collect(),
            rows: rows.len(),
        }
    }
}
