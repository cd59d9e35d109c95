//! Decodes the columns of one row group, page by page.
//!
//! Flat text and bytes have a decoder of their own, which can end a batch at any value. All other
//! columns go through the `parquet` crate's, in steps of a number of rows that the footer suggests.

mod buffers;
mod extent;
mod hybrid;
mod pages;
mod recut;
mod snappy;
mod text;

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, new_null_array};
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::{DataType, FieldRef, Schema, SchemaRef};
use datafusion::error::Result;
use futures::{StreamExt, stream};
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use parquet::errors::Result as ParquetResult;

pub(super) use buffers::Buffers;
use pages::Chunks;
pub(super) use pages::Pace;
use text::TextDecoder;

use super::file::{RowGroup, blame, corrupt};
use super::zip::{Batches, Strand, zip};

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
    pace: Pace,
    buffers: &Arc<Buffers>,
) -> Result<Batches> {
    let strands = blame(group.file.path(), || {
        let chunks = Chunks::new(group, group.file.reopen()?, buffers, pace);
        let strands = schema.fields().iter().enumerate().map(|(place, field)| {
            let column = Column::open(&chunks, field, size)?;
            Ok(Strand {
                columns: vec![place],
                batches: stream::iter(column).boxed(),
            })
        });
        strands.collect()
    })?;
    Ok(zip(Arc::clone(schema), strands))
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
    fn open(chunks: &Chunks, field: &FieldRef, size: BatchSize) -> ParquetResult<Self> {
        let group = chunks.group();
        let decoder = match group.file.find(field.name()) {
            Some(index) => Decoder::open(chunks, index, size)?,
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
            Decoder::Absent => Some(new_null_array(field.data_type(), rows)),
            Decoder::Text(decoder) => Some(decoder.read(rows)?),
            Decoder::General(reader) => {
                let batch = reader.next().transpose()?;
                batch.and_then(|batch| batch.columns().first().cloned())
            }
        };
        let Some(mut array) = array.filter(|array| (1..=left).contains(&array.len())) else {
            return Err(corrupt("its length is not that of its row group"));
        };
        self.done_rows += array.len();
        if array.data_type() != field.data_type() {
            let exactly = CastOptions {
                safe: false,
                ..CastOptions::default()
            };
            array = cast_with_options(&array, field.data_type(), &exactly)?;
        }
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
        Some(blame(file.path(), || {
            self.read().map_err(|cause| {
                let (name, index) = (self.schema.field(0).name(), self.group.index);
                corrupt(format!("column \"{name}\" of row group {index}: {cause}"))
            })
        }))
    }
}

impl Decoder {
    fn open(chunks: &Chunks, field: usize, size: BatchSize) -> ParquetResult<Self> {
        let group = chunks.group();
        let stored = group.file.schema().field(field);
        if let DataType::Utf8 | DataType::Binary = stored.data_type()
            && let Some(leaf) = group.file.flat_leaf(field)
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
        let rows = size.rows.min(chunks.rows_within(field, size.spare_bytes)?);
        let levels = group.file.levels(field)?;
        ParquetRecordBatchReader::try_new_with_row_groups(levels, chunks, rows, None)
            .map(Self::General)
    }
}
