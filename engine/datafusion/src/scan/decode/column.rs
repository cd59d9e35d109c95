//! Reads selected rows of one column of a row group, with whichever decoder suits it.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, UInt32Array, UInt64Array, new_null_array};
use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::error::Result;
use parquet::errors::Result as ParquetResult;

use super::batch_size::BatchSize;
use super::chunks::Chunks;
use super::flat::{FlatDecoder, Values};
use super::general::GeneralDecoder;
use super::selection::Selection;
use crate::scan::error::{corrupt, in_file, message};
use crate::scan::layout::Column;
use crate::schema::convert;

/// It only moves forward. Its errors name the file, the column and the row group.
pub(super) struct ColumnReader {
    chunks: Chunks,
    /// The table's field, whose type may be wider than the file's.
    field: FieldRef,
    /// The leaves to read, if `field` is only a part of a struct.
    pub leaves: Option<Range<usize>>,
    size: BatchSize,
    text_bytes: usize,
    /// `None` until the first read.
    decoder: Option<Decoder>,
}

enum Decoder {
    Flat(FlatDecoder),
    General(GeneralDecoder),
}

impl ColumnReader {
    pub fn new(chunks: Chunks, field: FieldRef, size: BatchSize) -> Self {
        Self {
            text_bytes: size.text_bytes(&chunks.group, field.name()),
            chunks,
            field,
            leaves: None,
            size,
            decoder: None,
        }
    }

    /// Reads the first of `rows`, and as many of the others as suit one batch.
    pub fn read(&mut self, rows: &Selection) -> Result<Values> {
        if let Some(first) = self.chunks.group.numbers_from(self.field.name()) {
            return Ok(row_numbers(rows, first, self.field.data_type()).into());
        }
        let mut decoder = self.decoder.take();
        let values = self.in_column(|column| {
            if decoder.is_none()
                && let Some(leaf) = column.flat_leaf()
            {
                let flat = FlatDecoder::open(&self.chunks, leaf, column.field.data_type())?;
                decoder = flat.map(Decoder::Flat);
            }
            loop {
                match &mut decoder {
                    Some(Decoder::General(general)) => return general.read(rows).map(Values::from),
                    Some(Decoder::Flat(flat)) => {
                        if let Some(values) = flat.read(rows, self.text_bytes)? {
                            return Ok(values);
                        }
                    }
                    None => {}
                }
                let BatchSize { rows, spare_bytes } = self.size;
                let leaves = self.leaves.as_ref().unwrap_or(&column.leaves).clone();
                let general =
                    GeneralDecoder::open(&self.chunks, column, leaves, rows, spare_bytes)?;
                decoder = Some(Decoder::General(general));
            }
        });
        self.decoder = decoder;
        if let Some(values) = values? {
            return Ok(values);
        }
        let constant = self.chunks.group.file.partition_value(self.field.name());
        Ok(Values::from(match constant {
            Some(value) => value.to_array_of_size(rows.len())?,
            None => new_null_array(self.field.data_type(), rows.len()),
        }))
    }

    /// The first of `values` in the table's type, and as many of the others as suit one batch.
    pub fn materialize(&self, values: &Values) -> Result<ArrayRef> {
        let array = self.in_column(|column| {
            let stored = match &values.dictionary {
                Some(dictionary) => {
                    let indexes = values.array.as_primitive();
                    &dictionary.look_up(indexes, column.field.data_type(), self.text_bytes)?
                }
                None => &values.array,
            };
            Ok(convert(stored, self.field.data_type())?)
        });
        Ok(array?.unwrap_or_else(|| values.array.clone()))
    }

    pub fn field(&self) -> &FieldRef {
        &self.field
    }

    /// `None` if the file lacks the column.
    fn in_column<T>(&self, work: impl FnOnce(&Column) -> ParquetResult<T>) -> Result<Option<T>> {
        let (group, name) = (&self.chunks.group, self.field.name());
        in_file(&group.file.source, || {
            group.column(name).map(work).transpose().map_err(|cause| {
                let (cause, index) = (message(cause), group.index);
                corrupt(format!("column \"{name}\" of row group {index}: {cause}"))
            })
        })
    }
}

fn row_numbers(rows: &Selection, first: u64, data_type: &DataType) -> ArrayRef {
    let number = |row| first + row as u64;
    match data_type {
        DataType::UInt32 => Arc::new(UInt32Array::from(rows.map(|row| number(row) as u32))),
        _ => Arc::new(UInt64Array::from(rows.map(number))),
    }
}
