//! Copies rows of several sources, in a given order, into a page or a table.

use std::ops::Range;

use arrow::buffer::MutableBuffer;
use spillring::Pool;

use super::column::copy_values;
use super::page::{ColumnSlot, PageBuilder, Shape};
use super::table::ColumnBuffer;
use super::{Column, Columns, StoredPage, Table};
use crate::Result;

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

    fn shape(&self, rows: Positions) -> Shape {
        let value_bytes = match self.width {
            Some(width) => width * rows.len(),
            None => rows.iter().map(|at| self.value(at).len()).sum(),
        };
        Shape {
            nullable: self.nullable,
            width: self.width,
            value_bytes,
        }
    }

    fn gather(&self, rows: Positions, slot: ColumnSlot) {
        for (valid, at) in slot.valid.iter_mut().zip(rows.iter()) {
            *valid = u8::from(self.is_valid(at));
        }
        match self.width {
            Some(0) => {}
            Some(1) => self.gather_fixed::<1>(rows, slot.bytes),
            Some(2) => self.gather_fixed::<2>(rows, slot.bytes),
            Some(4) => self.gather_fixed::<4>(rows, slot.bytes),
            Some(8) => self.gather_fixed::<8>(rows, slot.bytes),
            Some(16) => self.gather_fixed::<16>(rows, slot.bytes),
            Some(32) => self.gather_fixed::<32>(rows, slot.bytes),
            Some(width) => {
                for (to, at) in slot.bytes.chunks_exact_mut(width).zip(rows.iter()) {
                    to.copy_from_slice(self.value(at));
                }
            }
            None => self.gather_varying(rows, slot),
        }
    }

    fn gather_fixed<const WIDTH: usize>(&self, rows: Positions, bytes: &mut [u8]) {
        for (to, at) in bytes.as_chunks_mut().0.iter_mut().zip(rows.iter()) {
            *to = self.fixed::<WIDTH>(at);
        }
    }

    fn gather_varying(&self, rows: Positions, slot: ColumnSlot) {
        let ColumnSlot { offsets, bytes, .. } = slot;
        let values = (rows.iter()).map(|(source, row)| self.columns[source].padded_value(row));
        offsets[0] = 0;
        copy_values(values, bytes, |index, end| offsets[index + 1] = end as u32);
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

    /// How many of the first `rows` fit in `limit_bytes`, but at least one.
    pub fn count_within(&self, rows: Positions, limit_bytes: usize) -> usize {
        let constant = |l: &Lookup| l.width.unwrap_or(size_of::<u32>()) + usize::from(l.nullable);
        let row_bytes: usize = self.lookups.iter().map(constant).sum();
        let varying: Vec<_> = self.lookups.iter().filter(|l| l.width.is_none()).collect();
        let count = if varying.is_empty() {
            limit_bytes / row_bytes.max(1)
        } else {
            let mut bytes = 0;
            let fits = |&at: &(usize, usize)| {
                bytes += row_bytes + varying.iter().map(|l| l.value(at).len()).sum::<usize>();
                bytes <= limit_bytes
            };
            rows.iter().take_while(fits).count()
        };
        count.max(1).min(rows.len())
    }

    pub fn to_page(&self, pool: &Pool, rows: Positions) -> Result<StoredPage> {
        Ok(self.to_pages(pool, &[rows])?.remove(0))
    }

    /// Makes a page of each of `parts`, all pinned at once.
    ///
    /// It goes column by column, because one column of the sources may fit a cache that all of them
    /// overflow.
    pub fn to_pages(&self, pool: &Pool, parts: &[Positions]) -> Result<Vec<StoredPage>> {
        let builder = |rows: &Positions| {
            let shapes: Vec<_> = self
                .lookups
                .iter()
                .map(|lookup| lookup.shape(*rows))
                .collect();
            PageBuilder::new(pool, rows.len(), &shapes)
        };
        let mut builders = parts.iter().map(builder).collect::<Result<Vec<_>>>()?;
        let gathered_rows: usize = parts.iter().map(Positions::len).sum();
        let is_dense = gathered_rows * 4 >= self.row_counts.iter().sum();
        for (index, lookup) in self.lookups.iter().enumerate() {
            if is_dense {
                lookup.columns.iter().for_each(Column::warm);
            }
            for (builder, rows) in builders.iter_mut().zip(parts) {
                lookup.gather(*rows, builder.slot(index));
            }
        }
        Ok(builders.into_iter().map(PageBuilder::finish).collect())
    }

    /// Gathers only the first `column_count` columns.
    pub fn to_table(&self, rows: Positions, column_count: usize) -> Table {
        let gather = |lookup: &Lookup| {
            let shape = lookup.shape(rows);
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
            buffers: self.lookups[..column_count].iter().map(gather).collect(),
            rows: rows.len(),
        }
    }
}
