//! Decodes plain values of a fixed width: integers, floats, times and decimals.

use datafusion::arrow::array::{ArrayData, ArrayRef, make_array};
use datafusion::arrow::buffer::{Buffer, NullBuffer};
use datafusion::arrow::datatypes::{ArrowNativeType, DataType};
use parquet::basic::Type;
use parquet::errors::Result;
use parquet::schema::types::ColumnDescriptor;

use super::levels::pad_nulls;
use super::selection::Selection;

/// How a stored value becomes an Arrow value.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::scan) enum FixedWidth {
    Copy32,
    Copy64,
    Narrow32To8,
    Narrow32To16,
    Widen32To128,
    Widen64To128,
    /// A decimal in this many bytes, the most significant first.
    BigEndianTo128(usize),
}

impl FixedWidth {
    /// `None` for the rarer conversions, which are left to the `parquet` crate.
    pub fn of(column: &ColumnDescriptor, to: &DataType) -> Option<Self> {
        use DataType::*;
        Some(match (column.physical_type(), to) {
            (Type::INT32, Int8 | UInt8) => Self::Narrow32To8,
            (Type::INT32, Int16 | UInt16) => Self::Narrow32To16,
            (Type::INT32, Int32 | UInt32 | Date32 | Time32(_)) | (Type::FLOAT, Float32) => {
                Self::Copy32
            }
            (Type::INT64, Int64 | UInt64 | Time64(_) | Duration(_) | Timestamp(..))
            | (Type::DOUBLE, Float64) => Self::Copy64,
            (Type::INT32, Decimal128(..)) => Self::Widen32To128,
            (Type::INT64, Decimal128(..)) => Self::Widen64To128,
            (Type::FIXED_LEN_BYTE_ARRAY, Decimal128(..)) => match column.type_length() {
                bytes @ 1..=16 => Self::BigEndianTo128(bytes as usize),
                _ => return None,
            },
            _ => return None,
        })
    }

    pub fn stored_bytes(self) -> usize {
        match self {
            Self::Copy32 | Self::Narrow32To8 | Self::Narrow32To16 | Self::Widen32To128 => 4,
            Self::Copy64 | Self::Widen64To128 => 8,
            Self::BigEndianTo128(bytes) => bytes,
        }
    }

    /// The `wanted` values of `data`, which has them all. They are one for each row, or one for
    /// each row that is not NULL.
    pub(super) fn decode(
        self,
        data: &[u8],
        wanted: &Selection,
        nulls: Option<NullBuffer>,
        data_type: &DataType,
    ) -> Result<ArrayRef> {
        let rows = nulls.as_ref().map_or(wanted.len(), NullBuffer::len);
        let padding = nulls.as_ref().filter(|_| wanted.len() < rows);
        let (int32, int64) = (i32::from_le_bytes, i64::from_le_bytes);
        let values = match self {
            Self::Copy32 => gather(data, wanted, padding, int32),
            Self::Copy64 => gather(data, wanted, padding, int64),
            Self::Narrow32To8 => gather(data, wanted, padding, |value| int32(value) as i8),
            Self::Narrow32To16 => gather(data, wanted, padding, |value| int32(value) as i16),
            Self::Widen32To128 => gather(data, wanted, padding, |value| i128::from(int32(value))),
            Self::Widen64To128 => gather(data, wanted, padding, |value| i128::from(int64(value))),
            Self::BigEndianTo128(bytes) => {
                let values = wanted.map(move |at| big_endian(&data[at * bytes..], bytes));
                Buffer::from_vec(pad_nulls(values, padding))
            }
        };
        let array = ArrayData::builder(data_type.clone()).len(rows);
        Ok(make_array(array.add_buffer(values).nulls(nulls).build()?))
    }
}

#[inline(never)]
fn gather<const BYTES: usize, T: ArrowNativeType>(
    data: &[u8],
    wanted: &Selection,
    padding: Option<&NullBuffer>,
    convert: impl Fn([u8; BYTES]) -> T,
) -> Buffer {
    let stored = data.as_chunks().0;
    let values = match wanted {
        Selection::Range(range) => stored[range.clone()].iter().copied().map(convert).collect(),
        Selection::List { .. } => wanted.map(move |at| convert(stored[at])),
    };
    Buffer::from_vec(pad_nulls(values, padding))
}

/// The signed number in the first `bytes` of `data`.
#[inline]
fn big_endian(data: &[u8], bytes: usize) -> i128 {
    let padded = data.first_chunk().copied().unwrap_or_else(|| {
        let mut padded = [0; 16];
        padded[..bytes].copy_from_slice(&data[..bytes]);
        padded
    });
    i128::from_be_bytes(padded) >> (128 - 8 * bytes)
}
