//! Chooses where the batches of a row group end.

use datafusion::arrow::datatypes::Schema;

use crate::scan::file::RowGroup;

/// The text of one column ends a batch here, whatever the footer has led us to expect.
const MAX_TEXT_BYTES: usize = 1280 << 10;

#[derive(Clone, Copy)]
pub(in crate::scan) struct BatchSize {
    /// A batch ends at every multiple of this many rows,
    pub(super) rows: usize,
    /// and sooner where a column of text exceeds both this and twice its usual size.
    pub(super) spare_bytes: usize,
}

impl BatchSize {
    pub fn new(group: &RowGroup, schema: &Schema, max_rows: usize, batch_bytes: usize) -> Self {
        let (mut bytes, mut varying) = (0, 0);
        for field in schema.fields() {
            let width = field.data_type().primitive_width().unwrap_or(0);
            // The width covers a column that this file lacks.
            let at_least = group.rows().saturating_mul(width);
            bytes = group
                .cost(field.name())
                .decoded_bytes
                .max(at_least)
                .saturating_add(bytes);
            varying += usize::from(width == 0);
        }
        let row_bytes = bytes.div_ceil(group.rows()).max(1);
        Self {
            rows: (batch_bytes / row_bytes).clamp(1, max_rows),
            spare_bytes: batch_bytes / 2 / varying.max(1),
        }
    }

    pub fn rows(self) -> usize {
        self.rows
    }

    /// The bytes of text with which this column ends a batch.
    pub(super) fn text_bytes(self, group: &RowGroup, column: &str) -> usize {
        let usual_bytes = group.cost(column).decoded_bytes / group.rows() * self.rows;
        (2 * usual_bytes)
            .max(self.spare_bytes)
            .clamp(1, MAX_TEXT_BYTES)
    }
}
