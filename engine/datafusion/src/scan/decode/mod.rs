//! Decodes the columns of one row group, page by page.
//!
//! Flat text and bytes have a decoder of their own, which can end a batch at any value. All other
//! columns go through the `parquet` crate's, in steps of a number of rows that the footer suggests.

mod buffers;
mod chunks;
mod header;
mod hybrid;
mod pages;
mod snappy;
mod splitter;
mod text;

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, new_null_array};
use datafusion::arrow::datatypes::{DataType, FieldRef, Schema, SchemaRef};
use datafusion::error::Result;
use futures::{StreamExt, stream};
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use parquet::basic::Type;
use parquet::errors::Result as ParquetResult;

pub(super) use buffers::Buffers;
use chunks::Chunks;
use text::{TextDecoder, split_values};

use super::error::{corrupt, in_file, message};
use super::file::RowGroup;
use super::layout;
use super::source::Extent;
use super::zip::{Batches, ColumnStream, zip};
use crate::schema::convert;

/// Where the batches of a row group end.
#[derive(Clone, Copy)]
pub(super) struct BatchSize {
    /// At every multiple of this many rows,
    rows: usize,
    /// and sooner where a column of text exceeds both this and twice its usual size.
    spare_bytes: usize,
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
}

/// Streams the columns of `schema`, which has at least one.
pub(super) fn decode(
    group: &RowGroup,
    schema: &SchemaRef,
    size: BatchSize,
    buffers: &Arc<Buffers>,
) -> Result<Batches> {
    let streams = in_file(&group.file.source, || {
        let file = group.file.source.open()?;
        let streams = schema.fields().iter().enumerate().map(|(place, field)| {
            let column = Column::open(group, &file, buffers, field, size)?;
            Ok(ColumnStream {
                columns: vec![place],
                batches: stream::iter(column).boxed(),
            })
        });
        streams.collect()
    })?;
    Ok(zip(Arc::clone(schema), streams))
}

/// Yields exactly the rows of its group, or an error, in batches of one column.
struct Column {
    group: RowGroup,
    schema: SchemaRef,
    decoder: Decoder,
    step_rows: usize,
    done_rows: usize,
}

enum Decoder {
    Absent,
    Text(Box<TextDecoder>),
    General(ParquetRecordBatchReader),
}

impl Column {
    fn open(
        group: &RowGroup,
        file: &Extent,
        buffers: &Arc<Buffers>,
        field: &FieldRef,
        size: BatchSize,
    ) -> ParquetResult<Self> {
        let decoder = match group.column(field.name()) {
            Some(column) => {
                let chunks = Chunks {
                    group,
                    file,
                    buffers,
                    first_leaf: column.leaves.start,
                };
                Decoder::open(&chunks, column, size)?
            }
            None => Decoder::Absent,
        };
        Ok(Self {
            group: group.clone(),
            schema: Arc::new(Schema::new([Arc::clone(field)])),
            decoder,
            step_rows: size.rows,
            done_rows: 0,
        })
    }

    fn read(&mut self) -> ParquetResult<RecordBatch> {
        let field = self.schema.field(0);
        let left = self.group.rows() - self.done_rows;
        let rows = left.min(self.step_rows - self.done_rows % self.step_rows);
        let array: Option<ArrayRef> = match &mut self.decoder {
            Decoder::Absent => Some(match self.group.file.partition_value(field.name()) {
                Some(value) => value.to_array_of_size(rows).map_err(corrupt)?,
                None => new_null_array(field.data_type(), rows),
            }),
            Decoder::Text(decoder) => Some(decoder.read(rows)?),
            Decoder::General(reader) => {
                let batch = reader.next().transpose()?;
                batch.and_then(|batch| batch.columns().first().cloned())
            }
        };
        let Some(array) = array.filter(|array| (1..=left).contains(&array.len())) else {
            return Err(corrupt("its length is not that of its row group"));
        };
        self.done_rows += array.len();
        let array = convert(&array, field.data_type())?;
        Ok(RecordBatch::try_new(Arc::clone(&self.schema), vec![array])?)
    }
}

impl Iterator for Column {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.done_rows == self.group.rows() {
            return None;
        }
        let file = Arc::clone(&self.group.file);
        Some(in_file(&file.source, || {
            self.read().map_err(|cause| {
                let cause = message(cause);
                let (name, index) = (self.schema.field(0).name(), self.group.index);
                corrupt(format!("column \"{name}\" of row group {index}: {cause}"))
            })
        }))
    }
}

impl Decoder {
    fn open(chunks: &Chunks, column: &layout::Column, size: BatchSize) -> ParquetResult<Self> {
        let (group, stored) = (chunks.group, &column.field);
        if let DataType::Utf8 | DataType::Binary = stored.data_type()
            && let Some(leaf) = column.flat_leaf()
            && let chunk = group.metadata().column(leaf)
            && TextDecoder::understands(chunk)
        {
            let average = group.cost(stored.name()).decoded_bytes / group.rows();
            let usual_bytes = average * size.rows;
            return Ok(Self::Text(Box::new(TextDecoder::new(
                chunks.pages(leaf)?,
                chunk,
                stored.data_type(),
                usual_bytes,
                (2 * usual_bytes).max(size.spare_bytes),
            ))));
        }
        let rows = size
            .rows
            .min(rows_within(chunks, column, size.spare_bytes)?);
        let levels = &column.levels(column.leaves.clone())?;
        ParquetRecordBatchReader::try_new_with_row_groups(levels, chunks, rows, None)
            .map(Self::General)
    }
}

/// How many rows of a column surely fit in `bytes` as far as its dictionaries of text go.
/// A footer need not tell how large those values are once they are repeated.
fn rows_within(chunks: &Chunks, column: &layout::Column, bytes: usize) -> ParquetResult<usize> {
    let mut row_bytes = 0;
    for leaf in column.leaves.clone() {
        let chunk = chunks.group.metadata().column(leaf);
        if chunk.column_type() != Type::BYTE_ARRAY {
            continue;
        }
        let mut pages = chunks.pages(leaf)?;
        if pages.peek_next_page()?.is_some_and(|page| page.is_dict)
            && let Some(page) = pages.get_next_page()?
        {
            let values = split_values(page.buffer(), page.num_values() as usize)?;
            let longest = values.iter().map(|value| value.len()).max().unwrap_or(0);
            let per_row = (chunk.num_values().max(1) as usize).div_ceil(chunks.group.rows());
            row_bytes = longest.saturating_mul(per_row).saturating_add(row_bytes);
        }
    }
    Ok(bytes
        .checked_div(row_bytes)
        .map_or(usize::MAX, |rows| rows.max(1)))
}
