//! Random ordered tables, and random frames that suit their keys.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BooleanArray, Decimal256Array, Float64Array, Int64Array, IntervalMonthDayNanoArray,
    ListArray, RecordBatch, StringArray, StructArray, UInt32Array, new_null_array,
};
use arrow::compute::{SortColumn, SortOptions, cast, lexsort_to_indices, take, take_record_batch};
use arrow::datatypes::{DataType, Field, Int32Type, IntervalMonthDayNano, TimeUnit, i256};
use fastrand::Rng;
use spillring_operators::canonical;
use spillring_operators::window::{Bound, Exclusion, Offset};

use crate::harness::batch;

pub const ROW: usize = 0;
pub const PARTITION: usize = 1;
pub const KEY: usize = 2;
pub const FLAG: usize = 3;
pub const VALUE: usize = 4;
pub const OTHER: usize = 5;
/// Frame offsets: integers, decimals and intervals that are neither NULL nor negative.
pub const DISTANCES: [usize; 3] = [6, 7, 8];
/// Integers of either sign, and NULLs.
pub const SHIFT: usize = 9;
/// Positive integers, and NULLs.
pub const BUCKETS: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Units {
    Rows,
    Range,
    Groups,
}

#[derive(Clone, Copy, Debug)]
pub struct Extent {
    pub units: Units,
    pub start: Bound,
    pub end: Bound,
    pub exclusion: Exclusion,
}

pub struct Table {
    pub rows: RecordBatch,
    pub order: SortOptions,
    pub is_partitioned: bool,
}

pub fn pick<T: Clone>(rng: &mut Rng, options: &[T]) -> T {
    options[rng.usize(..options.len())].clone()
}

fn dictionary(values: DataType) -> DataType {
    DataType::Dictionary(DataType::Int16.into(), values.into())
}

pub fn integer_types() -> Vec<DataType> {
    use DataType::*;
    vec![
        Int8,
        Int16,
        Int32,
        Int64,
        UInt8,
        UInt32,
        UInt64,
        dictionary(Int64),
    ]
}

pub fn numeric_types() -> Vec<DataType> {
    use DataType::*;
    let others = [
        Float64,
        Float64,
        Float64,
        Float32,
        Decimal32(5, 1),
        Decimal64(9, 2),
        Decimal128(20, 2),
        Decimal256(50, 3),
    ];
    integer_types().into_iter().chain(others).collect()
}

pub fn temporal_types() -> Vec<DataType> {
    let zoned = |unit, zone: &str| DataType::Timestamp(unit, Some(zone.into()));
    vec![
        DataType::Date32,
        DataType::Timestamp(TimeUnit::Second, None),
        DataType::Timestamp(TimeUnit::Nanosecond, None),
        zoned(TimeUnit::Microsecond, "America/New_York"),
        zoned(TimeUnit::Millisecond, "Australia/Lord_Howe"),
        zoned(TimeUnit::Second, "+05:30"),
    ]
}

pub fn varying_types() -> Vec<DataType> {
    use DataType::*;
    let fields = vec![
        Field::new("n", Int64, true),
        Field::new("s", Utf8View, true),
    ];
    vec![
        Utf8,
        LargeUtf8,
        Utf8View,
        Binary,
        BinaryView,
        dictionary(Utf8),
        DataType::new_list(Int32, true),
        Struct(fields.into()),
    ]
}

pub fn all_types() -> Vec<DataType> {
    [
        numeric_types(),
        temporal_types(),
        varying_types(),
        vec![DataType::Boolean],
    ]
    .concat()
}

/// Numbers below `variety`, in some pattern, with NULLs alone and in runs.
fn numbers(rng: &mut Rng, len: usize, variety: i64) -> Vec<Option<i64>> {
    let (pattern, null_chance, gap_chance) = (
        rng.u8(..5),
        pick(rng, &[0.0, 0.0, 0.1, 0.6]),
        pick(rng, &[0.0, 0.02]),
    );
    let mut in_gap = false;
    let mut number = |row: usize| {
        in_gap ^= rng.f64() < gap_chance;
        let rising = row as i64 * variety / len as i64;
        let value = match pattern {
            0 => rising,
            1 => variety - 1 - rising,
            _ => rng.i64(0..variety),
        };
        (!in_gap && rng.f64() >= null_chance).then_some(value)
    };
    (0..len).map(&mut number).collect()
}

/// A column of `data_type`. Integers and decimals can lie at the ends of their range if `extreme`.
pub fn values(rng: &mut Rng, data_type: &DataType, len: usize, extreme: bool) -> ArrayRef {
    let variety = pick(rng, &[1, 3, 20, 100, 1000]);
    let variety = if data_type.primitive_width() == Some(1) {
        variety.min(100)
    } else {
        variety
    };
    let numbers = numbers(rng, len, variety);
    let each = numbers.iter().copied();
    let plain: ArrayRef = match data_type {
        DataType::Dictionary(_, inner) => values(rng, inner, len, extreme),
        DataType::Boolean => Arc::new(each.map(|n| n.map(|n| n % 7 > 0)).collect::<BooleanArray>()),
        DataType::Float32 | DataType::Float64 => {
            let specials = [
                f64::NAN,
                -f64::NAN,
                f64::INFINITY,
                f64::NEG_INFINITY,
                -0.0,
                0.0,
            ];
            let chance = pick(rng, &[0.0, 0.0, 0.03]);
            let mut float = |n| {
                if rng.f64() < chance {
                    pick(rng, &specials)
                } else {
                    (n - 9) as f64 / 2.0
                }
            };
            Arc::new(each.map(|n| n.map(&mut float)).collect::<Float64Array>())
        }
        DataType::Date32 => cast(
            &each.map(|n| n.map(|n| 19_700 + n)).collect::<Int64Array>(),
            &DataType::Int32,
        )
        .unwrap(),
        DataType::Timestamp(unit, _) => {
            // From late January 2024, over the ends of short months and changes of the clocks.
            let step = 1800 * (3 + 4000 / variety);
            let seconds = each.map(|n| n.map(|n| 1_706_400_000 + n * step));
            Arc::new(
                seconds
                    .map(|n| n.map(|n| n * ticks_per_second(*unit)))
                    .collect::<Int64Array>(),
            )
        }
        DataType::List(_) => {
            let list = |n: i64| (0..n % 4).map(move |item| (item != 1).then_some(n as i32));
            Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(
                each.map(|n| n.map(list)),
            ))
        }
        DataType::Struct(fields) => {
            let children = fields
                .iter()
                .map(|field| values(rng, field.data_type(), len, false));
            let nulls = each.map(|n| n.is_some()).collect();
            Arc::new(StructArray::new(
                fields.clone(),
                children.collect(),
                Some(nulls),
            ))
        }
        numeric if numeric.is_numeric() => exact_numbers(rng, numeric, &numbers, extreme),
        _ => {
            let prefix = pick(rng, &["", "a common prefix/", "é"]);
            let text = |n: i64| {
                format!(
                    "{prefix}{n:03}{}",
                    "x".repeat(n as usize % 5 * (n as usize % 70))
                )
            };
            Arc::new(
                each.map(|n| n.map(|n| if n == 1 { String::new() } else { text(n) }))
                    .collect::<StringArray>(),
            )
        }
    };
    cast(&plain, data_type).unwrap()
}

pub fn ticks_per_second(unit: TimeUnit) -> i64 {
    match unit {
        TimeUnit::Second => 1,
        TimeUnit::Millisecond => 1_000,
        TimeUnit::Microsecond => 1_000_000,
        TimeUnit::Nanosecond => 1_000_000_000,
    }
}

fn exact_numbers(
    rng: &mut Rng,
    data_type: &DataType,
    numbers: &[Option<i64>],
    extreme: bool,
) -> ArrayRef {
    let top = numbers
        .iter()
        .flatten()
        .max()
        .map_or(0, |&top| i128::from(top));
    let bits = 8 * data_type.primitive_width().unwrap() as u32;
    let (first, step, scale) = match data_type {
        signed if signed.is_signed_integer() && extreme => (
            pick(rng, &[-1 << (bits - 1), (1 << (bits - 1)) - 1 - top]),
            1,
            0,
        ),
        unsigned if unsigned.is_unsigned_integer() => {
            (if extreme { (1 << bits) - 1 - top } else { 0 }, 1, 0)
        }
        signed if signed.is_signed_integer() => (-9, 1, 0),
        _ => (-45, 5, 1),
    };
    let digits = numbers
        .iter()
        .map(|n| n.map(|n| i256::from_i128(first + i128::from(n) * step)));
    Arc::new(
        digits
            .collect::<Decimal256Array>()
            .with_precision_and_scale(40, scale)
            .unwrap(),
    )
}

impl Table {
    pub fn new(rng: &mut Rng, len: usize, key_type: &DataType, value_type: &DataType) -> Self {
        let order = SortOptions::new(rng.bool(), rng.bool());
        let is_partitioned = rng.bool();
        let partition_type = if is_partitioned {
            pick(rng, &all_types())
        } else {
            DataType::Null
        };
        let partition = match partition_type {
            DataType::Null => new_null_array(&DataType::Null, len),
            _ => values(rng, &partition_type, len, false),
        };
        let extreme = rng.bool();
        let key = values(rng, key_type, len, extreme);
        let by = |column: &ArrayRef| SortColumn {
            values: canonical(column).unwrap(),
            options: Some(order),
        };
        let sort_keys = [by(&partition), by(&key)];
        let indices: UInt32Array =
            lexsort_to_indices(&sort_keys[usize::from(!is_partitioned)..], None).unwrap();
        let most = pick(rng, &[3, 20, 400]);
        let counts = Int64Array::from_iter_values((0..len).map(|_| rng.i64(0..most)));
        let quarters = (0..len).map(|_| rng.i64(0..most) as f64 / 4.0);
        let quarters = cast(
            &Float64Array::from_iter_values(quarters),
            &DataType::Decimal128(9, 2),
        )
        .unwrap();
        let intervals =
            IntervalMonthDayNanoArray::from_iter_values((0..len).map(|_| interval(rng)));
        let [shifts, buckets] = [-most, 1].map(|least| {
            let value = |_| (rng.u8(..8) > 0).then(|| rng.i64(least..most));
            Arc::new((0..len).map(value).collect::<Int64Array>())
        });
        let rows = batch(vec![
            Arc::new(Int64Array::from_iter_values(0..len as i64)),
            take(&partition, &indices, None).unwrap(),
            take(&key, &indices, None).unwrap(),
            values(rng, &DataType::Boolean, len, false),
            values(rng, value_type, len, false),
            values(rng, &DataType::Float64, len, false),
            Arc::new(counts),
            quarters,
            Arc::new(intervals),
            shifts,
            buckets,
        ]);
        Self {
            rows,
            order,
            is_partitioned,
        }
    }

    /// Its rows in batches of random sizes. Some are empty, and some have dictionaries of their own.
    pub fn batches(&self, rng: &mut Rng) -> Vec<RecordBatch> {
        let (most, len) = (pick(rng, &[1, 3, 40, 40, 5000]), self.rows.num_rows());
        let (mut batches, mut start) = (Vec::new(), 0);
        while start < len {
            let count = rng.usize(0..=most).min(len - start);
            let indices = UInt32Array::from_iter_values(start as u32..(start + count) as u32);
            batches.push(match rng.u8(..4) {
                0 => encoded_afresh(&take_record_batch(&self.rows, &indices).unwrap()),
                _ => self.rows.slice(start, count),
            });
            start += count;
        }
        batches
    }

    /// A frame that has no exclusion and no offset from a column, about half of the time.
    pub fn extent(&self, rng: &mut Rng) -> Extent {
        use Exclusion::*;
        let exclusion = if rng.u8(..5) < 2 {
            pick(rng, &[CurrentRow, Group, Ties])
        } else {
            NoOthers
        };
        let units = pick(rng, &[Units::Rows, Units::Range, Units::Groups]);
        let mut bound = |usual: fn(Offset) -> Bound, unusual: fn(Offset) -> Bound| match (
            rng.u8(..8),
            self.offset(rng, units),
        ) {
            (0 | 1, _) => Bound::Unbounded,
            (2, _) | (_, None) => Bound::CurrentRow,
            (3, Some(offset)) => unusual(offset),
            (_, Some(offset)) => usual(offset),
        };
        let start = bound(Bound::Preceding, Bound::Following);
        Extent {
            units,
            exclusion,
            start,
            end: bound(Bound::Following, Bound::Preceding),
        }
    }

    fn offset(&self, rng: &mut Rng, units: Units) -> Option<Offset> {
        let most = pick(rng, &[2, 12, 90, 700]);
        let count = rng.i128(0..most);
        let key_type = match self.rows.column(KEY).data_type() {
            DataType::Dictionary(_, inner) => inner,
            plain => plain,
        };
        Some(match rng.u8(..12) {
            10.. if units == Units::Range && key_type.is_temporal() => Offset::Column(DISTANCES[2]),
            _ if units == Units::Range && key_type.is_temporal() => Offset::Interval(interval(rng)),
            _ if units == Units::Range && !key_type.is_numeric() => return None,
            0 => Offset::Integer(u64::MAX.into()),
            1..=3 if units == Units::Range => Offset::Float(count as f64 / 4.0),
            4..=6 if units == Units::Range => Offset::Decimal {
                value: i256::from_i128(count * 25),
                scale: 2,
            },
            10 if units == Units::Range => Offset::Column(DISTANCES[1]),
            10.. => Offset::Column(DISTANCES[0]),
            _ => Offset::Integer(count),
        })
    }
}

fn interval(rng: &mut Rng) -> IntervalMonthDayNano {
    let hours = pick(rng, &[0, 0, 1, 30]) * 3_600_000_000_000 + pick(rng, &[0, 0, 1]);
    IntervalMonthDayNano::new(pick(rng, &[0, 1, 1, 2]), pick(rng, &[0, 0, 1, 9]), hours)
}

fn encoded_afresh(rows: &RecordBatch) -> RecordBatch {
    let encode = |column: &ArrayRef| match column.data_type() {
        DataType::Dictionary(_, inner) => {
            cast(&cast(column, inner).unwrap(), column.data_type()).unwrap()
        }
        _ => column.clone(),
    };
    batch(rows.columns().iter().map(encode).collect())
}
