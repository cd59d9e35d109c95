//! Flat columns on the heap: a page being filled, a slice being merged, a batch on its way out.

use std::ops::Range;

use arrow::buffer::MutableBuffer;

use super::{Column, Columns, Extents};

/// One column of a [`Table`].
#[derive(Debug, Default)]
pub(super) struct ColumnBuffer {
    /// Empty until a column with NULLs is appended.
    pub valid: Vec<u8>,
    /// Empty while all values are `width` bytes long.
    pub offsets: Vec<u32>,
    pub width: usize,
    pub bytes: MutableBuffer,
}

impl ColumnBuffer {
    pub fn view(&self) -> Column<'_> {
        Column {
            valid: (!self.valid.is_empty()).then_some(&self.valid),
            extents: match self.offsets.as_slice() {
                [] => Extents::Uniform(self.width),
                offsets => Extents::Offsets(offsets),
            },
            bytes: &self.bytes,
        }
    }

    /// Turns a uniform column of `len` rows into one with offsets.
    pub fn spell_out_offsets(&mut self, len: usize) {
        if self.offsets.is_empty() {
            let width = self.width as u32;
            self.offsets
                .extend((0..len as u32 + 1).map(|row| row * width));
        }
    }

    /// Appends `rows` of `source` to the `len` rows held.
    fn append(&mut self, len: usize, source: Column, rows: Range<usize>) {
        if let Some(valid) = source.valid {
            self.valid.resize(len, 1);
            self.valid.extend_from_slice(&valid[rows.clone()]);
        } else if !self.valid.is_empty() {
            self.valid.resize(len + rows.len(), 1);
        }

        let span = source.span(rows.clone());
        let end = self.bytes.len() as u32;
        match source.extents {
            Extents::Uniform(width) if len == 0 => self.width = width,
            Extents::Uniform(width) if width == self.width && self.offsets.is_empty() => {}
            Extents::Uniform(width) => {
                self.spell_out_offsets(len);
                let ends = (1..=rows.len()).map(|count| end + (count * width) as u32);
                self.offsets.extend(ends);
            }
            Extents::Offsets(offsets) => {
                self.spell_out_offsets(len);
                let ends = offsets[rows.start + 1..=rows.end].iter();
                self.offsets
                    .extend(ends.map(|at| at - span.start as u32 + end));
            }
        }
        self.bytes.extend_from_slice(&source.bytes[span]);
    }

    /// Appends the named rows of `source` to the `len` rows held.
    fn append_selected(&mut self, len: usize, source: Column, rows: &[u32]) {
        if let Some(valid) = source.valid {
            self.valid.resize(len, 1);
            self.valid
                .extend(rows.iter().map(|&row| valid[row as usize]));
        } else if !self.valid.is_empty() {
            self.valid.resize(len + rows.len(), 1);
        }

        let start = self.bytes.len();
        let stays_uniform = |&width: &usize| len == 0 || self.view().width() == Some(width);
        if let Some(width) = source.width().filter(stays_uniform) {
            self.width = width;
            self.bytes.resize(start + width * rows.len(), 0);
            source.copy_uniform(rows, &mut self.bytes[start..]);
        } else {
            self.spell_out_offsets(len);
            let mut end = start;
            self.offsets.extend(rows.iter().map(|&row| {
                end += source.span(row as usize..row as usize + 1).len();
                end as u32
            }));
            self.bytes.resize(end, 0);
            source.copy_varying(rows, &mut self.bytes[start..]);
        }
    }
}

/// Growable flat columns. Callers keep a table far below the 2 GiB that its offsets can address.
#[derive(Debug)]
pub(crate) struct Table {
    pub(super) buffers: Vec<ColumnBuffer>,
    pub(super) rows: usize,
}

impl Table {
    pub fn new(column_count: usize) -> Self {
        let buffers = (0..column_count).map(|_| ColumnBuffer::default()).collect();
        Self { buffers, rows: 0 }
    }

    pub fn append(&mut self, source: &impl Columns, rows: Range<usize>) {
        if rows.is_empty() {
            return;
        }
        for (buffer, column) in self.buffers.iter_mut().zip(source.columns()) {
            buffer.append(self.rows, column, rows.clone());
        }
        self.rows += rows.len();
    }

    /// Appends the named rows of the first columns of `source`, in the order given.
    pub fn append_selected(&mut self, source: &impl Columns, rows: &[u32]) {
        if rows.is_empty() {
            return;
        }
        for (buffer, column) in self.buffers.iter_mut().zip(source.columns()) {
            buffer.append_selected(self.rows, column, rows);
        }
        self.rows += rows.len();
    }

    /// Makes room for `bytes` of rows like those held, so that the columns are not copied as they grow.
    pub fn reserve(&mut self, bytes: usize) {
        let held_bytes = self.total_bytes().max(1);
        let more = |len: usize| (len * (bytes + bytes / 8) / held_bytes).saturating_sub(len);
        for buffer in &mut self.buffers {
            buffer.valid.reserve(more(buffer.valid.len()));
            buffer.offsets.reserve(more(buffer.offsets.len()));
            buffer.bytes.reserve(more(buffer.bytes.len()));
        }
    }

    /// Drops the rows and keeps their memory for the next ones.
    pub fn clear(&mut self) {
        for buffer in &mut self.buffers {
            buffer.valid.clear();
            buffer.offsets.clear();
            buffer.bytes.clear();
        }
        self.rows = 0;
    }

    pub fn total_bytes(&self) -> usize {
        self.size_bytes(0..self.rows)
    }
}

impl Columns for Table {
    fn row_count(&self) -> usize {
        self.rows
    }

    fn column_count(&self) -> usize {
        self.buffers.len()
    }

    fn column(&self, index: usize) -> Column<'_> {
        self.buffers[index].view()
    }
}
