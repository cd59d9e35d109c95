//! Fixed-width values as signed integers that sort as they do, so one kernel serves many types.
//!
//! No value becomes its integer's least or greatest, which leaves those to stand for NULL, and
//! makes negation safe.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{Array, ArrayData, ArrayRef, AsArray, BooleanArray, Float64Array, make_array};
use arrow::buffer::{Buffer, NullBuffer};
use arrow::compute::cast;
use arrow::datatypes::{
    ArrowNativeType, DECIMAL128_MAX_PRECISION, DECIMAL256_MAX_PRECISION, DataType, Decimal128Type,
    Decimal256Type, Float64Type, i256,
};
use bytemuck::{Pod, Zeroable};

use crate::Result;

pub(crate) trait Ordinal: Pod + Ord + Send + Sync {
    const MIN: Self;
    const MAX: Self;

    /// Keeps the low bits.
    fn narrow(value: i256) -> Self;
    fn widen(self) -> i256;

    #[inline]
    fn from_i128(value: i128) -> Self {
        Self::narrow(i256::from_i128(value))
    }

    #[inline]
    fn to_i128(self) -> i128 {
        self.widen().as_i128()
    }

    #[inline]
    fn plus(self, other: Self) -> Self {
        Self::narrow(self.widen().wrapping_add(other.widen()))
    }

    #[inline]
    fn negated(self) -> Self {
        Self::narrow(self.widen().wrapping_neg())
    }
}

macro_rules! native_ordinal {
    ($integer:ty) => {
        impl Ordinal for $integer {
            const MIN: Self = <$integer>::MIN;
            const MAX: Self = <$integer>::MAX;

            #[inline]
            fn narrow(value: i256) -> Self {
                value.to_parts().0 as Self
            }

            #[inline]
            fn widen(self) -> i256 {
                i256::from_i128(self.into())
            }

            #[inline]
            fn plus(self, other: Self) -> Self {
                self.wrapping_add(other)
            }

            #[inline]
            fn negated(self) -> Self {
                self.wrapping_neg()
            }
        }
    };
}
native_ordinal!(i64);
native_ordinal!(i128);

/// An `i256` that can live in a block.
#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Wide {
    low: u128,
    high: i128,
}

impl Ord for Wide {
    fn cmp(&self, other: &Self) -> Ordering {
        (self.high, self.low).cmp(&(other.high, other.low))
    }
}

impl PartialOrd for Wide {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ordinal for Wide {
    const MIN: Self = Self {
        low: 0,
        high: i128::MIN,
    };
    const MAX: Self = Self {
        low: u128::MAX,
        high: i128::MAX,
    };

    fn narrow(value: i256) -> Self {
        let (low, high) = value.to_parts();
        Self { low, high }
    }

    fn widen(self) -> i256 {
        i256::from_parts(self.low, self.high)
    }
}

/// The narrowest [`Ordinal`] for a type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Width {
    Bits64,
    Bits128,
    Bits256,
}

impl Width {
    pub fn of(data_type: &DataType) -> Option<Self> {
        match data_type {
            DataType::Boolean | DataType::Float64 => Some(Self::Bits64),
            DataType::Interval(_) => None,
            _ => match data_type.primitive_width()? {
                ..=4 => Some(Self::Bits64),
                5..=16 => Some(Self::Bits128),
                _ => Some(Self::Bits256),
            },
        }
    }
}

/// The type of a column's values, whatever their encoding.
pub(crate) fn value_type(data_type: &DataType) -> &DataType {
    match data_type {
        DataType::Dictionary(_, values) => value_type(values),
        DataType::RunEndEncoded(_, values) => value_type(values.data_type()),
        plain => plain,
    }
}

pub(crate) fn decimal_digits(data_type: &DataType) -> Option<(u8, i8)> {
    match *data_type {
        DataType::Decimal32(precision, scale)
        | DataType::Decimal64(precision, scale)
        | DataType::Decimal128(precision, scale)
        | DataType::Decimal256(precision, scale) => Some((precision, scale)),
        _ => None,
    }
}

/// Every NaN becomes the same, greatest, integer.
#[inline]
pub(crate) fn from_float(value: f64) -> i64 {
    let value = if value.is_nan() { f64::NAN } else { value };
    flip_if_negative(value.to_bits() as i64)
}

#[inline]
pub(crate) fn to_float(ordinal: i64) -> f64 {
    f64::from_bits(flip_if_negative(ordinal) as u64)
}

#[inline]
fn flip_if_negative(bits: i64) -> i64 {
    bits ^ ((bits >> 63) & i64::MAX)
}

pub(crate) fn floats(array: &dyn Array) -> Result<Float64Array> {
    Ok(cast(array, &DataType::Float64)?
        .as_primitive::<Float64Type>()
        .clone())
}

/// The ordinals of an array whose type has a [`Width`] of at most `K`. Those of NULLs are arbitrary.
pub(crate) fn load<K: Ordinal>(array: &dyn Array) -> Result<Vec<K>> {
    fn widened<T: ArrowNativeType + Into<i128>, K: Ordinal>(data: &ArrayData) -> Vec<K> {
        let values = &data.buffer::<T>(0)[..data.len()];
        values
            .iter()
            .map(|&value| K::from_i128(value.into()))
            .collect()
    }

    let array = cast(array, value_type(array.data_type()))?;
    let data = array.to_data();
    Ok(match array.data_type() {
        DataType::Null => vec![K::zeroed(); array.len()],
        DataType::Boolean => {
            let values = array.as_boolean().values();
            values
                .iter()
                .map(|value| K::from_i128(value.into()))
                .collect()
        }
        float if float.is_floating() => {
            let ordinal = |&value| K::from_i128(from_float(value).into());
            floats(&array)?.values().iter().map(ordinal).collect()
        }
        DataType::UInt8 => widened::<u8, K>(&data),
        DataType::UInt16 => widened::<u16, K>(&data),
        DataType::UInt32 => widened::<u32, K>(&data),
        DataType::UInt64 => widened::<u64, K>(&data),
        DataType::Decimal128(..) => {
            let decimals = array.as_primitive::<Decimal128Type>();
            // Arrow's check costs a call for each value. No value within 2^126 of zero can fail it.
            let high_bits = |&value: &i128| (value >> 64) as i64 ^ (value >> 127) as i64;
            let high_bits = decimals.values().iter().map(high_bits);
            if high_bits.fold(0, |all, bits| all | bits) >> 62 != 0 {
                decimals.validate_decimal_precision(DECIMAL128_MAX_PRECISION)?;
            }
            widened::<i128, K>(&data)
        }
        DataType::Decimal256(..) => {
            let decimals = array.as_primitive::<Decimal256Type>();
            decimals.validate_decimal_precision(DECIMAL256_MAX_PRECISION)?;
            decimals
                .values()
                .iter()
                .map(|&value| K::narrow(value))
                .collect()
        }
        signed => match signed.primitive_width() {
            Some(1) => widened::<i8, K>(&data),
            Some(2) => widened::<i16, K>(&data),
            Some(4) => widened::<i32, K>(&data),
            _ => widened::<i64, K>(&data),
        },
    })
}

/// The inverse of [`load`], for ordinals that fit `data_type`.
pub(crate) fn store<K: Ordinal>(
    ordinals: impl ExactSizeIterator<Item = K>,
    nulls: Option<NullBuffer>,
    data_type: &DataType,
) -> Result<ArrayRef> {
    fn buffer<T: ArrowNativeType>(values: impl Iterator<Item = T>) -> Buffer {
        Buffer::from_vec(values.collect())
    }

    if data_type.is_floating() {
        let values = ordinals.map(|ordinal| to_float(ordinal.to_i128() as i64));
        return Ok(cast(
            &Float64Array::new(values.collect(), nulls),
            data_type,
        )?);
    }
    let len = ordinals.len();
    let values = match data_type.primitive_width() {
        None => {
            let values = ordinals.map(|ordinal| ordinal != K::zeroed());
            return Ok(Arc::new(BooleanArray::new(values.collect(), nulls)));
        }
        Some(1) => buffer(ordinals.map(|ordinal| ordinal.to_i128() as i8)),
        Some(2) => buffer(ordinals.map(|ordinal| ordinal.to_i128() as i16)),
        Some(4) => buffer(ordinals.map(|ordinal| ordinal.to_i128() as i32)),
        Some(8) => buffer(ordinals.map(|ordinal| ordinal.to_i128() as i64)),
        Some(16) => buffer(ordinals.map(K::to_i128)),
        Some(_) => buffer(ordinals.map(K::widen)),
    };
    let data = ArrayData::builder(data_type.clone())
        .len(len)
        .add_buffer(values);
    Ok(make_array(data.nulls(nulls).build()?))
}

/// The validity of one result for each item.
#[inline]
pub(crate) fn validity<T>(items: &[T], is_valid: impl Fn(&T) -> bool) -> Option<NullBuffer> {
    if items.iter().all(&is_valid) {
        return None;
    }
    Some(items.iter().map(is_valid).collect())
}
