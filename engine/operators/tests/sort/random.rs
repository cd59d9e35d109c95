//! Random arrays of many types, rich in ties, NULLs and extreme values.

use std::sync::Arc;

use arrow::array::*;
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::{cast, nullif};
use arrow::datatypes::*;
use fastrand::Rng;

pub fn types() -> Vec<DataType> {
    use DataType::*;
    let dictionary = |keys, values| Dictionary(Box::new(keys), Box::new(values));
    let pair = vec![Field::new("a", Float64, true), Field::new("b", Utf8, true)];
    vec![
        Null,
        Boolean,
        Int8,
        Int16,
        Int32,
        Int64,
        UInt8,
        UInt64,
        Float16,
        Float32,
        Float64,
        Date32,
        Timestamp(TimeUnit::Microsecond, Some("Europe/Oslo".into())),
        Interval(IntervalUnit::DayTime),
        Interval(IntervalUnit::MonthDayNano),
        Decimal128(38, 10),
        Decimal256(60, 30),
        Utf8,
        LargeUtf8,
        Utf8View,
        Binary,
        BinaryView,
        FixedSizeBinary(3),
        dictionary(Int32, Utf8),
        dictionary(Int8, Float64),
        DataType::new_list(Float32, true),
        DataType::new_list(dictionary(Int32, Utf8), true),
        Struct(pair.into()),
    ]
}

/// `spread` is roughly the number of distinct values.
pub fn array(rng: &mut Rng, data_type: &DataType, len: usize, spread: i64) -> ArrayRef {
    let values = values(rng, data_type, len, spread);
    if rng.bool() || *data_type == DataType::Null {
        return values;
    }
    let nulls: BooleanArray = (0..len).map(|_| Some(rng.u8(..6) == 0)).collect();
    nullif(&values, &nulls).unwrap()
}

fn values(rng: &mut Rng, data_type: &DataType, len: usize, spread: i64) -> ArrayRef {
    let mut number = || match rng.u8(..100) {
        0 => i64::MIN,
        1 => i64::MAX,
        _ => rng.i64(-spread..spread),
    };
    let numbers: Vec<i64> = (0..len).map(|_| number()).collect();
    let numbers = numbers.into_iter();
    let plain: ArrayRef = match data_type {
        DataType::Null => return Arc::new(NullArray::new(len)),
        DataType::Boolean => Arc::new(BooleanArray::from_iter(numbers.map(|n| Some(n > 0)))),
        DataType::Date32 => Arc::new(Int32Array::from_iter_values(numbers.map(|n| n as i32))),
        DataType::UInt64 => Arc::new(UInt64Array::from_iter_values(numbers.map(|n| n as u64))),
        DataType::Float16 | DataType::Float32 | DataType::Float64 => {
            Arc::new(Float64Array::from_iter_values(numbers.map(float)))
        }
        DataType::Interval(IntervalUnit::DayTime) => {
            let interval = |n: i64| IntervalDayTime::new(n as i32 % 3, n as i32 / 3);
            Arc::new(IntervalDayTimeArray::from_iter_values(
                numbers.map(interval),
            ))
        }
        DataType::Interval(_) => {
            let interval = |n: i64| IntervalMonthDayNano::new(n as i32 % 2, n as i32 % 5, n / 7);
            Arc::new(IntervalMonthDayNanoArray::from_iter_values(
                numbers.map(interval),
            ))
        }
        DataType::Timestamp(..) => {
            let times = TimestampMicrosecondArray::from_iter_values(numbers);
            Arc::new(times.with_data_type(data_type.clone()))
        }
        DataType::FixedSizeBinary(width) => {
            let bytes: Vec<u8> = numbers.flat_map(|n| [n as u8, (n >> 8) as u8, 7]).collect();
            Arc::new(FixedSizeBinaryArray::new(*width, bytes.into(), None))
        }
        DataType::Dictionary(_, values) => {
            let values = array(rng, values, 100, spread);
            let keys = Int32Array::from_iter_values(numbers.map(|n| n.rem_euclid(100) as i32));
            Arc::new(DictionaryArray::new(keys, values))
        }
        DataType::List(item) => {
            let offsets = OffsetBuffer::from_lengths(numbers.map(|n| n.rem_euclid(3) as usize));
            let items = array(rng, item.data_type(), offsets[len] as usize, 6);
            Arc::new(ListArray::new(item.clone(), offsets, items, None))
        }
        DataType::Struct(fields) => {
            let children = fields
                .iter()
                .map(|f| array(rng, f.data_type(), len, 6))
                .collect();
            Arc::new(StructArray::new(
                fields.clone(),
                children,
                None::<NullBuffer>,
            ))
        }
        other if other.is_numeric() => Arc::new(Int64Array::from_iter_values(numbers)),
        _ => {
            let uniform = rng.u8(..3) == 0;
            Arc::new(StringArray::from_iter_values(
                numbers.map(|n| text(n, uniform)),
            ))
        }
    };
    cast(&plain, data_type).unwrap()
}

fn float(n: i64) -> f64 {
    let odd = [
        0.0,
        -0.0,
        f64::NAN,
        -f64::NAN,
        f64::INFINITY,
        f64::NEG_INFINITY,
    ];
    odd.get(n.rem_euclid(17) as usize)
        .copied()
        .unwrap_or(n as f64 / 3.0)
}

/// Long shared prefixes, strings that are prefixes of others, and NULs that pad like absent bytes.
fn text(n: i64, uniform: bool) -> String {
    if uniform {
        return format!("{:016x}", n.wrapping_mul(0x1234_5677));
    }
    let prefix = [
        "",
        "é",
        "https://example.org/a/long/shared/prefix/of/more/than/48/bytes",
    ];
    let padding = "\0".repeat(n.rem_euclid(11) as usize);
    format!("{}{}{padding}", prefix[n.rem_euclid(3) as usize], n / 40)
}
