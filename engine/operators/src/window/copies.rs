//! Repeats values without letting one long value make a huge array.

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::DataType;

use crate::Result;
use crate::flat::flat_bytes;

/// The values at a prefix of `indices`: at least one, and no more than reach `most_bytes`.
pub(super) fn take_prefix(
    values: &ArrayRef,
    indices: &[u32],
    most_bytes: usize,
) -> Result<ArrayRef> {
    let len = prefix_len(values, indices, most_bytes)?;
    Ok(take(
        values,
        &UInt32Array::from(indices[..len].to_vec()),
        None,
    )?)
}

fn prefix_len(values: &ArrayRef, indices: &[u32], most_bytes: usize) -> Result<usize> {
    let data_type = values.data_type();
    if data_type.is_primitive()
        || matches!(
            data_type,
            DataType::Null | DataType::Boolean | DataType::Dictionary(..)
        )
    {
        return Ok(indices.len());
    }
    let (mut len, mut room_bytes) = (0, most_bytes);
    for run in indices.chunk_by(PartialEq::eq) {
        let bytes = value_bytes(values, run[0] as usize)?;
        if run.len() * bytes >= room_bytes {
            return Ok(len + room_bytes.div_ceil(bytes));
        }
        (len, room_bytes) = (len + run.len(), room_bytes - run.len() * bytes);
    }
    Ok(len)
}

fn value_bytes(values: &ArrayRef, index: usize) -> Result<usize> {
    Ok(match values.data_type() {
        DataType::Utf8 => values.as_string::<i32>().value_length(index) as usize,
        DataType::LargeUtf8 => values.as_string::<i64>().value_length(index) as usize,
        DataType::Utf8View => values.as_string_view().views()[index] as u32 as usize,
        // `flat_bytes` only guesses the size of these.
        DataType::ListView(_)
        | DataType::LargeListView(_)
        | DataType::Union(..)
        | DataType::RunEndEncoded(..) => {
            take(values, &UInt32Array::from(vec![index as u32]), None)?.get_buffer_memory_size()
        }
        _ => flat_bytes(&values.slice(index, 1)),
    })
}
