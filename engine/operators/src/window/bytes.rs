//! Values of any orderable type as strings of bytes that compare as the values do.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, BinaryViewArray, LargeBinaryArray, LargeStringArray,
};
use arrow::compute::{cast, take};
use arrow::datatypes::DataType;
use arrow::row::{RowConverter, SortField};

use super::buffer::{Reader, SpillableBuffer, Workspace};
use crate::Result;
use crate::key::canonical;
use crate::ordinal::value_type;

pub(super) struct Codec {
    value_type: DataType,
    /// For every type but strings, which are their own encoding.
    rows: Option<RowConverter>,
}

/// Encoded values. Those of NULLs are arbitrary.
pub(super) enum Encoded {
    Small(BinaryArray),
    Large(LargeBinaryArray),
    Views(BinaryViewArray),
}

impl Encoded {
    /// Appends the image of each value to `images`.
    pub fn map_into<T>(&self, images: &mut Vec<T>, image: impl Fn(&[u8]) -> T) {
        match self {
            Self::Small(values) => images.extend((0..values.len()).map(|i| image(values.value(i)))),
            Self::Large(values) => images.extend((0..values.len()).map(|i| image(values.value(i)))),
            Self::Views(values) => images.extend(values.bytes_iter().map(image)),
        }
    }

    #[inline]
    pub fn get(&self, index: usize) -> &[u8] {
        match self {
            Self::Small(values) => values.value(index),
            Self::Large(values) => values.value(index),
            Self::Views(values) => values.value(index),
        }
    }
}

impl Codec {
    pub fn supports(data_type: &DataType) -> bool {
        RowConverter::supports_fields(&[SortField::new(value_type(data_type).clone())])
    }

    pub fn new(data_type: &DataType) -> Result<Self> {
        let value_type = value_type(data_type).clone();
        let rows = match binary_type(&value_type) {
            Some(_) => None,
            None => Some(RowConverter::new(vec![SortField::new(value_type.clone())])?),
        };
        Ok(Self { value_type, rows })
    }

    pub fn encode(&self, column: &ArrayRef) -> Result<Encoded> {
        if let Some(converter) = &self.rows {
            let values = canonical(&cast(column, &self.value_type)?)?;
            return Ok(Encoded::Small(
                converter.convert_columns(&[values])?.try_into_binary()?,
            ));
        }
        if let Some(dictionary) = column.as_any_dictionary_opt() {
            // Views, so that a long value is not copied for each row that has it.
            let values = cast(dictionary.values(), &DataType::BinaryView)?;
            return Ok(Encoded::Views(
                take(&values, dictionary.keys(), None)?
                    .as_binary_view()
                    .clone(),
            ));
        }
        let values = cast(column, &self.value_type)?;
        let values = cast(
            &values,
            &binary_type(&self.value_type).unwrap_or(DataType::Binary),
        )?;
        Ok(match values.data_type() {
            DataType::Binary => Encoded::Small(values.as_binary().clone()),
            DataType::LargeBinary => Encoded::Large(values.as_binary().clone()),
            _ => Encoded::Views(values.as_binary_view().clone()),
        })
    }

    /// Decodes values, none of them NULL, to the type of the column's values.
    pub fn decode(&self, encoded: LargeBinaryArray) -> Result<ArrayRef> {
        let values: ArrayRef = match &self.rows {
            Some(converter) => {
                let parser = converter.parser();
                let rows = encoded.iter().flatten().map(|bytes| parser.parse(bytes));
                converter.convert_rows(rows)?.remove(0)
            }
            None if self.value_type.is_string() => {
                Arc::new(LargeStringArray::try_from_binary(encoded)?)
            }
            None => Arc::new(encoded),
        };
        Ok(cast(&values, &self.value_type)?)
    }
}

/// Byte strings of any length, by their number.
pub(super) struct ByteStrings {
    /// Where each begins in `bytes`, and then where the last ends.
    offsets: SpillableBuffer<u64>,
    bytes: SpillableBuffer<u8>,
}

impl ByteStrings {
    pub fn new(space: &Workspace) -> Result<Self> {
        let mut offsets = SpillableBuffer::new(space);
        offsets.push(0)?;
        Ok(Self {
            offsets,
            bytes: SpillableBuffer::new(space),
        })
    }

    /// Appends one string, which is the concatenation of `parts`.
    #[inline]
    pub fn push(&mut self, parts: &[&[u8]]) -> Result<()> {
        parts.iter().try_for_each(|part| self.bytes.extend(part))?;
        self.offsets.push(self.bytes.len())
    }

    pub fn release_before(&mut self, index: u64) -> Result<()> {
        self.bytes.release_before(self.offsets.get(index)?);
        self.offsets.release_before(index);
        Ok(())
    }
}

/// One moving point of one [`ByteStrings`].
pub(super) struct StringReader(Reader<u64>, Reader<u8>);

impl Default for StringReader {
    fn default() -> Self {
        Self(Reader::new(), Reader::new())
    }
}

impl StringReader {
    #[inline]
    pub fn get<'a>(&'a mut self, strings: &'a ByteStrings, index: u64) -> Result<&'a [u8]> {
        let offsets = self.0.slice(&strings.offsets, index..index + 2)?;
        self.1.slice(&strings.bytes, offsets[0]..offsets[1])
    }
}

fn binary_type(data_type: &DataType) -> Option<DataType> {
    match data_type {
        DataType::Utf8 | DataType::Binary => Some(DataType::Binary),
        DataType::LargeUtf8 | DataType::LargeBinary => Some(DataType::LargeBinary),
        DataType::Utf8View | DataType::BinaryView => Some(DataType::BinaryView),
        _ => None,
    }
}
