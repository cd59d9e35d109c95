//! Reads selected rows of any column through the `parquet` crate, which decodes every row.

use std::ops::Range;

use datafusion::arrow::array::{ArrayRef, UInt32Array};
use datafusion::arrow::compute::take;
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use parquet::basic::Type;
use parquet::errors::Result;

use super::chunks::Chunks;
use super::dictionary::Dictionary;
use super::selection::Selection;
use crate::scan::error::wrong_length;
use crate::scan::layout::Column;

pub(super) struct GeneralDecoder {
    reader: ParquetRecordBatchReader,
    rows: usize,
    /// The last batch, until its last row has been read, and its rows.
    batch: Option<ArrayRef>,
    batch_rows: Range<usize>,
}

impl GeneralDecoder {
    /// It decodes `max_rows` at a time, or fewer if values from a dictionary might pass `max_bytes`.
    pub fn open(
        chunks: &Chunks,
        column: &Column,
        leaves: Range<usize>,
        max_rows: usize,
        max_bytes: usize,
    ) -> Result<Self> {
        let step = max_rows.min(rows_within(chunks, leaves.clone(), max_bytes)?);
        let levels = &column.levels(leaves)?;
        Ok(Self {
            reader: ParquetRecordBatchReader::try_new_with_row_groups(levels, chunks, step, None)?,
            rows: chunks.group.rows(),
            batch: None,
            batch_rows: 0..0,
        })
    }

    /// Reads the first of `rows`, and those of the others that were decoded with it.
    pub fn read(&mut self, rows: &Selection) -> Result<ArrayRef> {
        while rows.position(0) >= self.batch_rows.end {
            self.batch = None;
            let (batch, start) = (self.reader.next().transpose()?, self.batch_rows.end);
            let batch = batch.filter(|batch| (1..=self.rows - start).contains(&batch.num_rows()));
            let batch = batch.ok_or_else(wrong_length)?;
            self.batch_rows = start..start + batch.num_rows();
            self.batch = batch.columns().first().cloned();
        }
        let batch = self.batch.take().ok_or_else(wrong_length)?;
        let rows = rows.within(self.batch_rows.clone());
        let array = match &rows {
            Selection::Range(range) => batch.slice(range.start, range.len()),
            list => take(&batch, &UInt32Array::from(list.map(|at| at as u32)), None)?,
        };
        self.batch = (rows.span().end < batch.len()).then_some(batch);
        Ok(array)
    }
}

/// How many rows of a column surely fit in `bytes` as far as its dictionaries of text go.
/// A footer need not tell how large those values are once they are repeated.
fn rows_within(chunks: &Chunks, leaves: Range<usize>, bytes: usize) -> Result<usize> {
    let mut row_bytes = 0;
    for leaf in leaves {
        let chunk = chunks.group.metadata().column(leaf);
        if chunk.column_type() != Type::BYTE_ARRAY {
            continue;
        }
        let mut pages = chunks.pages(leaf)?;
        if pages.peek_next_page()?.is_some_and(|page| page.is_dict)
            && let Some(page) = pages.get_next_page()?
        {
            let len = page.num_values() as usize;
            let longest = Dictionary::new(page.buffer().clone(), len, None)?.longest_value_bytes();
            let per_row = (chunk.num_values().max(1) as usize).div_ceil(chunks.group.rows());
            row_bytes = longest.saturating_mul(per_row).saturating_add(row_bytes);
        }
    }
    Ok(bytes
        .checked_div(row_bytes)
        .map_or(usize::MAX, |rows| rows.max(1)))
}
