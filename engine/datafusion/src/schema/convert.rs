//! Converts an array to another type at every level of nesting. A value that the new type cannot
//! hold is an error.

use std::fmt::Write;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, FixedSizeBinaryArray, FixedSizeListArray, GenericListArray,
    IntervalMonthDayNanoArray, MapArray, OffsetSizeTrait, StringBuilder, StructArray,
    new_null_array,
};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::{
    DataType, Decimal128Type, FieldRef, IntervalMonthDayNano, IntervalMonthDayNanoType,
    IntervalUnit,
};
use datafusion::arrow::error::{ArrowError, Result};

use super::types::{INTERVAL_BYTES, list_item};

const NANOS_PER_MILLI: i64 = 1_000_000;

/// Does what Arrow's strict cast does, and more. It matches the members of structs by name, reads
/// and writes Parquet's intervals, and turns 16 bytes into the text of a UUID.
pub fn convert(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    use DataType::*;
    Ok(match (array.data_type(), to) {
        (from, _) if from == to => Arc::clone(array),
        _ if array.logical_null_count() == array.len() => new_null_array(to, array.len()),
        (Dictionary(_, values), _) => convert(&cast(array, values)?, to)?,
        (RunEndEncoded(_, values), _) => convert(&cast(array, values.data_type())?, to)?,
        (Struct(_), Struct(members)) => {
            let from = array.as_struct();
            let columns = members
                .iter()
                .map(|to| match from.column_by_name(to.name()) {
                    Some(column) => convert(column, to.data_type()),
                    None => Ok(new_null_array(to.data_type(), from.len())),
                });
            let (columns, nulls) = (columns.collect::<Result<_>>()?, from.nulls().cloned());
            let members = members.clone();
            Arc::new(StructArray::try_new_with_length(
                members,
                columns,
                nulls,
                from.len(),
            )?)
        }
        (Map(..), Map(entries, sorted)) => convert_map(array.as_map(), entries, *sorted)?,
        (FixedSizeList(_, from_len), FixedSizeList(item, len)) if from_len == len => {
            let values = convert(array.as_fixed_size_list().values(), item.data_type())?;
            let (item, nulls) = (Arc::clone(item), array.nulls().cloned());
            Arc::new(FixedSizeListArray::try_new(item, *len, values, nulls)?)
        }
        (_, List(item)) => convert_list::<i32>(array, item)?,
        (_, LargeList(item)) => convert_list::<i64>(array, item)?,
        (FixedSizeBinary(INTERVAL_BYTES), Interval(IntervalUnit::MonthDayNano)) => {
            let stored = array.as_fixed_size_binary();
            Arc::new(IntervalMonthDayNanoArray::from_unary(stored, read_interval))
        }
        (Interval(_), FixedSizeBinary(INTERVAL_BYTES)) => write_intervals(array)?,
        (FixedSizeBinary(16), Utf8) => uuids_as_text(array.as_fixed_size_binary()),
        (Int64 | UInt64, Float64) => {
            let exact = cast(array, &Decimal128(20, 0))?;
            let mut exact = exact.as_primitive::<Decimal128Type>().iter().flatten();
            if let Some(value) = exact.find(|&value| value as f64 as i128 != value) {
                return Err(ArrowError::CastError(format!(
                    "the integer {value} would be rounded to fit the floating-point numbers of \
                     other files: read them as two tables"
                )));
            }
            cast(array, to)?
        }
        _ => cast(array, to)?,
    })
}

fn cast(array: &dyn Array, to: &DataType) -> Result<ArrayRef> {
    let strict = CastOptions {
        safe: false,
        ..CastOptions::default()
    };
    cast_with_options(array, to, &strict)
}

fn convert_list<O: OffsetSizeTrait>(array: &ArrayRef, item: &FieldRef) -> Result<ArrayRef> {
    let own_item = Arc::clone(list_item(array.data_type()).unwrap_or(item));
    let list = cast(
        array,
        &GenericListArray::<O>::DATA_TYPE_CONSTRUCTOR(own_item),
    )?;
    let list = list.as_list::<O>();
    let (offsets, values) = trim(list.offsets(), list.values());
    let (values, nulls) = (convert(&values, item.data_type())?, list.nulls().cloned());
    let list = GenericListArray::try_new(Arc::clone(item), offsets, values, nulls)?;
    Ok(Arc::new(list))
}

fn convert_map(map: &MapArray, entries: &FieldRef, sorted: bool) -> Result<ArrayRef> {
    let DataType::Struct(parts) = entries.data_type() else {
        return cast(map, &DataType::Map(Arc::clone(entries), sorted));
    };
    let (offsets, stored) = trim(map.offsets(), map.entries());
    let columns = stored.as_struct().columns().iter().zip(parts);
    let columns = columns.map(|(column, to)| convert(column, to.data_type()));
    let pairs = StructArray::try_new(parts.clone(), columns.collect::<Result<_>>()?, None)?;
    let (entries, nulls) = (Arc::clone(entries), map.nulls().cloned());
    let map = MapArray::try_new(entries, offsets, pairs, nulls, sorted)?;
    Ok(Arc::new(map))
}

/// Leaves out the values that lie outside a slice of a list.
fn trim<O: OffsetSizeTrait>(
    offsets: &OffsetBuffer<O>,
    values: &dyn Array,
) -> (OffsetBuffer<O>, ArrayRef) {
    let (start, end) = (offsets[0].as_usize(), offsets[offsets.len() - 1].as_usize());
    let rebased = OffsetBuffer::from_lengths(offsets.lengths());
    (rebased, values.slice(start, end - start))
}

fn read_interval(bytes: &[u8]) -> IntervalMonthDayNano {
    let (parts, _) = bytes.as_chunks();
    IntervalMonthDayNano::new(
        i32::from_le_bytes(parts[0]),
        i32::from_le_bytes(parts[1]),
        i64::from(u32::from_le_bytes(parts[2])) * NANOS_PER_MILLI,
    )
}

fn write_intervals(array: &dyn Array) -> Result<ArrayRef> {
    let store = |interval: IntervalMonthDayNano| {
        let parts = [
            u32::try_from(interval.months).ok()?,
            u32::try_from(interval.days).ok()?,
            u32::try_from(interval.nanoseconds / NANOS_PER_MILLI).ok()?,
        ];
        (interval.nanoseconds % NANOS_PER_MILLI == 0).then(|| parts.map(u32::to_le_bytes))
    };
    let intervals = cast(array, &DataType::Interval(IntervalUnit::MonthDayNano))?;
    let mut bytes = Vec::<u8>::with_capacity(array.len() * INTERVAL_BYTES as usize);
    for interval in intervals.as_primitive::<IntervalMonthDayNanoType>() {
        let stored = store(interval.unwrap_or_default()).ok_or_else(|| {
            ArrowError::CastError(
                "a Parquet interval is not negative, and has whole milliseconds that make less \
                 than 49 days: cast the column to varchar"
                    .to_owned(),
            )
        })?;
        bytes.extend(stored.as_flattened());
    }
    let nulls = array.nulls().cloned();
    let stored = FixedSizeBinaryArray::try_new(INTERVAL_BYTES, bytes.into(), nulls)?;
    Ok(Arc::new(stored))
}

fn uuids_as_text(uuids: &FixedSizeBinaryArray) -> ArrayRef {
    let mut text = StringBuilder::with_capacity(uuids.len(), uuids.len() * 36);
    for uuid in uuids {
        for (index, byte) in uuid.unwrap_or_default().iter().enumerate() {
            let dash = if matches!(index, 4 | 6 | 8 | 10) {
                "-"
            } else {
                ""
            };
            // Writing to a builder cannot fail.
            let _ = write!(text, "{dash}{byte:02x}");
        }
        text.append_option(uuid.map(|_| ""));
    }
    Arc::new(text.finish())
}
