//! A page: the flat columns of some rows in one block.
//!
//! A page opens with its row count, its column count and a [`Section`] for each column. Each
//! column's offsets, validity and values follow, from a multiple of eight bytes.

use std::ops::Range;

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};
use spillring::{Block, Pool, WriteGuard};

use super::{Column, Columns, Extents};
use crate::{Error, Result};

/// The most rows in a page, which bounds the scratch memory that ordering one takes.
pub(crate) const PAGE_ROWS: usize = 8192;

/// Arrow's 32-bit offsets must be able to address what comes out of a page.
const LARGEST_PAGE_BYTES: usize = 1 << 30;
/// Copies of a smaller row fit in what the bound allows beside the limit.
const LARGE_ROW_BYTES: usize = 2 << 20;
/// A row is on the heap in the batch in which it arrives, and in the one in which it leaves.
const COPIES_IN_TRANSIT: usize = 2;
const COUNTS_BYTES: usize = size_of::<[u32; 2]>();
const ALIGNMENT: usize = 8;

/// Where a column lies in its page. An absent part is an empty range.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Section {
    width: u32,
    offsets_at: u32,
    valid_at: u32,
    bytes_at: u32,
    end: u32,
}

/// The form of a column that is about to be written.
#[derive(Clone, Copy)]
pub(super) struct Shape {
    pub nullable: bool,
    /// The length of every value, or `None` if the column needs offsets.
    pub width: Option<usize>,
    pub value_bytes: usize,
}

/// Room for one column. What its [`Shape`] lacks is empty.
pub(super) struct ColumnSlot<'a> {
    pub offsets: &'a mut [u32],
    pub valid: &'a mut [u8],
    pub bytes: &'a mut [u8],
}

/// A page that is not pinned.
pub(crate) struct StoredPage {
    pub block: Block,
    pub rows: usize,
}

impl StoredPage {
    /// The bytes of rows that a page of `page_bytes` is sure to hold.
    pub fn capacity_bytes(page_bytes: usize, column_count: usize) -> usize {
        let per_column = size_of::<Section>() + size_of::<u32>() + ALIGNMENT;
        let overhead = COUNTS_BYTES + column_count * per_column;
        page_bytes.saturating_sub(overhead).max(page_bytes / 2)
    }

    /// Copies consecutive rows into a new page.
    pub fn copy(pool: &Pool, source: &impl Columns, rows: Range<usize>) -> Result<Self> {
        Self::concat(pool, source, std::slice::from_ref(&rows))
    }

    /// Copies several ranges of rows, one after another, into a new page.
    pub fn concat(pool: &Pool, source: &impl Columns, ranges: &[Range<usize>]) -> Result<Self> {
        let ranges = || ranges.iter().cloned();
        let shape = |column: Column| Shape {
            nullable: column.valid.is_some(),
            width: column.width(),
            value_bytes: ranges().map(|rows| column.span(rows).len()).sum(),
        };
        let shapes: Vec<_> = source.columns().map(shape).collect();
        let mut builder = PageBuilder::new(pool, ranges().map(|rows| rows.len()).sum(), &shapes)?;
        for (index, column) in source.columns().enumerate() {
            let slot = builder.slot(index);
            let (mut row, mut byte) = (0, 0);
            for rows in ranges() {
                let span = column.span(rows.clone());
                if let Extents::Offsets(offsets) = column.extents {
                    let from = &offsets[rows.start..=rows.end];
                    for (to, from) in slot.offsets[row..].iter_mut().zip(from) {
                        *to = from - span.start as u32 + byte as u32;
                    }
                }
                if let Some(valid) = column.valid {
                    slot.valid[row..][..rows.len()].copy_from_slice(&valid[rows.clone()]);
                }
                slot.bytes[byte..][..span.len()].copy_from_slice(&column.bytes[span.clone()]);
                (row, byte) = (row + rows.len(), byte + span.len());
            }
        }
        Ok(builder.finish())
    }
}

/// A page that is laid out and pinned, and whose columns are yet to be written.
pub(super) struct PageBuilder {
    page: WriteGuard,
    rows: usize,
}

impl PageBuilder {
    pub fn new(pool: &Pool, rows: usize, shapes: &[Shape]) -> Result<Self> {
        let header_bytes = COUNTS_BYTES + shapes.len() * size_of::<Section>();
        let mut end = header_bytes;
        let mut sections = Vec::with_capacity(shapes.len());
        for shape in shapes {
            let offsets_at = end.next_multiple_of(ALIGNMENT);
            let valid_at = offsets_at + shape.width.map_or((rows + 1) * size_of::<u32>(), |_| 0);
            let bytes_at = valid_at + if shape.nullable { rows } else { 0 };
            end = bytes_at + shape.value_bytes;
            sections.push(Section {
                width: shape.width.unwrap_or(0) as u32,
                offsets_at: offsets_at as u32,
                valid_at: valid_at as u32,
                bytes_at: bytes_at as u32,
                end: end as u32,
            });
        }
        if end > LARGEST_PAGE_BYTES {
            return Err(Error::Invalid(format!(
                "a row of {end} bytes is over the limit of 1 GiB"
            )));
        }

        if end / rows.max(1) > LARGE_ROW_BYTES {
            pool.leave_room(COPIES_IN_TRANSIT * end / rows.max(1));
        }
        let mut page = pool.allocate_blocking(end)?;
        page[..COUNTS_BYTES].copy_from_slice(cast_slice(&[rows as u32, shapes.len() as u32]));
        page[COUNTS_BYTES..header_bytes].copy_from_slice(cast_slice(&sections));
        Ok(Self { page, rows })
    }

    pub fn slot(&mut self, index: usize) -> ColumnSlot<'_> {
        let section = Page::new(&self.page).sections[index];
        let (head, bytes) =
            self.page[..section.end as usize].split_at_mut(section.bytes_at as usize);
        let (head, valid) = head.split_at_mut(section.valid_at as usize);
        let offsets = cast_slice_mut(&mut head[section.offsets_at as usize..]);
        ColumnSlot {
            offsets,
            valid,
            bytes,
        }
    }

    pub fn finish(self) -> StoredPage {
        StoredPage {
            block: self.page.unpin(),
            rows: self.rows,
        }
    }
}

/// The contents of a pinned page.
#[derive(Clone, Copy)]
pub(crate) struct Page<'a> {
    bytes: &'a [u8],
    sections: &'a [Section],
    rows: usize,
}

impl<'a> Page<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        let (counts, rest) = bytes.split_at(COUNTS_BYTES);
        let [rows, columns]: [u32; 2] = bytemuck::pod_read_unaligned(counts);
        let sections = cast_slice(&rest[..columns as usize * size_of::<Section>()]);
        Self {
            bytes,
            sections,
            rows: rows as usize,
        }
    }
}

impl Columns for Page<'_> {
    fn row_count(&self) -> usize {
        self.rows
    }

    fn column_count(&self) -> usize {
        self.sections.len()
    }

    #[inline]
    fn column(&self, index: usize) -> Column<'_> {
        let section = &self.sections[index];
        let offsets = &self.bytes[section.offsets_at as usize..section.valid_at as usize];
        let valid = &self.bytes[section.valid_at as usize..section.bytes_at as usize];
        Column {
            valid: (!valid.is_empty()).then_some(valid),
            extents: match offsets {
                [] => Extents::Uniform(section.width as usize),
                offsets => Extents::Offsets(cast_slice(offsets)),
            },
            bytes: &self.bytes[section.bytes_at as usize..section.end as usize],
        }
    }
}
