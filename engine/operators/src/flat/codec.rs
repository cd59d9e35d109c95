//! Turns one Arrow array into a flat column and back.
//!
//! Numbers and strings keep their bytes. Dictionaries are spelt out. Nested types go through
//! Arrow's row format.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, BinaryArray, BooleanArray, OffsetSizeTrait, StringArray,
    UInt32Array, make_array,
};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer, OffsetBuffer, ScalarBuffer};
use arrow::compute::{CastOptions, SortOptions, cast_with_options, take};
use arrow::datatypes::DataType;
use arrow::row::{RowConverter, SortField};

use super::table::ColumnBuffer;
use super::{Column, Columns, Extents};
use crate::{Error, Result};

/// A flat column that shares its bytes with an Arrow array where it can.
pub(super) struct FlatArray {
    valid: Option<Vec<u8>>,
    /// Empty when all values are `width` bytes long.
    offsets: Vec<u32>,
    width: usize,
    bytes: Buffer,
}

impl FlatArray {
    fn uniform(width: usize, bytes: Buffer) -> Self {
        Self {
            valid: None,
            offsets: Vec::new(),
            width,
            bytes,
        }
    }

    fn varying(offsets: &[impl OffsetSizeTrait], bytes: &Buffer) -> Result<Self> {
        let start = offsets[0].as_usize();
        let len = offsets[offsets.len() - 1].as_usize() - start;
        if i32::try_from(len).is_err() {
            return Err(Error::Invalid(format!(
                "a value of {len} bytes is over the limit of 1 GiB"
            )));
        }
        let bytes = bytes.slice_with_length(start, len);
        let mut lengths = offsets
            .iter()
            .zip(&offsets[1..])
            .map(|(&from, &to)| to - from);
        if let Some(width) = lengths.next()
            && lengths.fold(true, |same, length| same & (length == width))
        {
            return Ok(Self::uniform(width.as_usize(), bytes));
        }
        let offsets = offsets
            .iter()
            .map(|at| (at.as_usize() - start) as u32)
            .collect();
        Ok(Self {
            valid: None,
            offsets,
            width: 0,
            bytes,
        })
    }

    fn binary(array: &BinaryArray) -> Result<Self> {
        Self::varying(array.offsets(), array.values())
    }
}

/// A batch in flat form.
pub(crate) struct FlatBatch {
    pub(super) arrays: Vec<FlatArray>,
    pub(super) rows: usize,
}

impl Columns for FlatBatch {
    fn row_count(&self) -> usize {
        self.rows
    }

    fn column_count(&self) -> usize {
        self.arrays.len()
    }

    fn column(&self, index: usize) -> Column<'_> {
        let array = &self.arrays[index];
        let extents = match array.offsets.as_slice() {
            [] => Extents::Uniform(array.width),
            offsets => Extents::Offsets(offsets),
        };
        Column {
            valid: array.valid.as_deref(),
            extents,
            bytes: &array.bytes,
        }
    }
}

#[derive(Debug)]
pub(super) enum Codec {
    Fixed(usize),
    Boolean,
    Text,
    Binary,
    Dictionary {
        keys: DataType,
        values: DataType,
        codec: Box<Codec>,
    },
    Rows(RowConverter),
}

impl Codec {
    pub fn new(data_type: &DataType) -> Result<Self> {
        Ok(match data_type {
            DataType::Boolean => Self::Boolean,
            DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View => Self::Text,
            DataType::Binary | DataType::LargeBinary | DataType::BinaryView => Self::Binary,
            DataType::FixedSizeBinary(width) => Self::Fixed(*width as usize),
            DataType::Dictionary(keys, values) => Self::Dictionary {
                keys: (**keys).clone(),
                values: (**values).clone(),
                codec: Box::new(Self::new(values)?),
            },
            other => match other.primitive_width() {
                Some(width) => Self::Fixed(width),
                None => Self::rows(other, SortOptions::default())?,
            },
        })
    }

    /// Arrow's row format, whose bytes compare as the values do under `options`.
    pub fn rows(data_type: &DataType, options: SortOptions) -> Result<Self> {
        let field = SortField::new_with_options(data_type.clone(), options);
        Ok(Self::Rows(RowConverter::new(vec![field])?))
    }

    pub fn flatten(&self, array: &ArrayRef) -> Result<FlatArray> {
        let mut flat = match self {
            Self::Fixed(width) => {
                let data = array.to_data();
                FlatArray::uniform(*width, data.buffers()[0].slice(data.offset() * width))
            }
            Self::Boolean => {
                FlatArray::uniform(1, bits_to_bytes(array.as_boolean().values()).into())
            }
            Self::Text | Self::Binary => flatten_strings(array)?,
            Self::Dictionary { codec, .. } => {
                let dictionary = array.as_any_dictionary();
                return codec.flatten(&take(dictionary.values(), dictionary.keys(), None)?);
            }
            Self::Rows(converter) => {
                let rows = converter.convert_columns(std::slice::from_ref(array))?;
                return FlatArray::binary(&rows.try_into_binary()?);
            }
        };
        let nulls = array.nulls().filter(|nulls| nulls.null_count() > 0);
        flat.valid = nulls.map(|nulls| bits_to_bytes(nulls.inner()));
        Ok(flat)
    }

    pub fn restore(&self, column: ColumnBuffer, rows: usize, to: &DataType) -> Result<ArrayRef> {
        let bits = |bytes: &[u8]| BooleanBuffer::collect_bool(rows, |row| bytes[row] != 0);
        let nulls = column
            .view()
            .valid
            .map(|valid| NullBuffer::new(bits(valid)));
        let array: ArrayRef = match self {
            Self::Fixed(_) => {
                let data = ArrayData::builder(to.clone()).len(rows).nulls(nulls);
                make_array(
                    data.add_buffer(column.bytes.into())
                        .align_buffers(true)
                        .build()?,
                )
            }
            Self::Boolean => Arc::new(BooleanArray::new(bits(&column.bytes), nulls)),
            Self::Text => {
                let (offsets, bytes) = string_parts(column, rows);
                Arc::new(StringArray::try_new(offsets, bytes, nulls)?)
            }
            Self::Binary => {
                let (offsets, bytes) = string_parts(column, rows);
                Arc::new(BinaryArray::try_new(offsets, bytes, nulls)?)
            }
            Self::Dictionary {
                keys,
                values,
                codec,
            } => {
                let values = codec.restore(column, rows, values)?;
                let indexes = UInt32Array::new((0..rows as u32).collect(), values.logical_nulls());
                let data = convert(Arc::new(indexes), keys)?.to_data().into_builder();
                make_array(
                    data.data_type(to.clone())
                        .child_data(vec![values.to_data()])
                        .build()?,
                )
            }
            Self::Rows(converter) => {
                let (parser, column) = (converter.parser(), column.view());
                let rows = (0..rows).map(|row| parser.parse(column.value(row)));
                converter.convert_rows(rows)?.swap_remove(0)
            }
        };
        convert(array, to)
    }
}

/// A byte for each bit. A multiplication spreads eight bits at a time.
fn bits_to_bytes(bits: &BooleanBuffer) -> Vec<u8> {
    const ONES: u64 = 0x0101_0101_0101_0101;
    let spread = |bits: u8| {
        let one_in_each_byte = (u64::from(bits) * ONES) & 0x8040_2010_0804_0201;
        ((one_in_each_byte + 0x7f * ONES) >> 7 & ONES).to_le_bytes()
    };
    let packed = bits.sliced();
    let packed = packed[..bits.len().div_ceil(8)].iter();
    let mut bytes = Vec::from_iter(packed.map(|&bits| spread(bits))).into_flattened();
    bytes.truncate(bits.len());
    bytes
}

fn flatten_strings(array: &ArrayRef) -> Result<FlatArray> {
    match array.data_type() {
        DataType::Utf8 => {
            let strings = array.as_string::<i32>();
            FlatArray::varying(strings.offsets(), strings.values())
        }
        DataType::LargeUtf8 => {
            let strings = array.as_string::<i64>();
            FlatArray::varying(strings.offsets(), strings.values())
        }
        DataType::LargeBinary => {
            let strings = array.as_binary::<i64>();
            FlatArray::varying(strings.offsets(), strings.values())
        }
        DataType::Utf8View => flatten_strings(&convert(Arc::clone(array), &DataType::LargeUtf8)?),
        DataType::BinaryView => {
            flatten_strings(&convert(Arc::clone(array), &DataType::LargeBinary)?)
        }
        _ => FlatArray::binary(array.as_binary()),
    }
}

fn string_parts(mut column: ColumnBuffer, rows: usize) -> (OffsetBuffer<i32>, Buffer) {
    column.spell_out_offsets(rows);
    let offsets = ScalarBuffer::from(Buffer::from_vec(column.offsets));
    (OffsetBuffer::new(offsets), column.bytes.into())
}

/// A cast that fails where Arrow's default would put a NULL.
fn convert(array: ArrayRef, to: &DataType) -> Result<ArrayRef> {
    if array.data_type() == to {
        return Ok(array);
    }
    let options = CastOptions {
        safe: false,
        ..CastOptions::default()
    };
    Ok(cast_with_options(&array, to, &options)?)
}
