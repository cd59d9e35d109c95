//! How many bytes an Arrow array takes as a flat column.
//!
//! Arrow's own figure counts whole buffers. That is too much for a slice, and far too little for
//! views and dictionaries, whose rows may all share one long value.

use arrow::array::{Array, AsArray, OffsetSizeTrait};
use arrow::datatypes::DataType;

/// A guess at a row of a type that is not worth walking.
const OTHER_ROW_BYTES: usize = 32;

/// An estimate, exact for strings and numbers.
pub(crate) fn flat_bytes(array: &dyn Array) -> usize {
    let view_bytes = |views: &[u128]| views.iter().map(|&view| view as u32 as usize).sum();
    match array.data_type() {
        DataType::Utf8 => extent(array.as_string::<i32>().offsets()).1,
        DataType::LargeUtf8 => extent(array.as_string::<i64>().offsets()).1,
        DataType::Binary => extent(array.as_binary::<i32>().offsets()).1,
        DataType::LargeBinary => extent(array.as_binary::<i64>().offsets()).1,
        DataType::Utf8View => view_bytes(array.as_string_view().views()),
        DataType::BinaryView => view_bytes(array.as_binary_view().views()),
        DataType::FixedSizeBinary(width) => array.len() * *width as usize,
        DataType::Boolean | DataType::Null => array.len(),
        DataType::List(_) => {
            let lists = array.as_list::<i32>();
            list_bytes(lists.values(), lists.offsets())
        }
        DataType::LargeList(_) => {
            let lists = array.as_list::<i64>();
            list_bytes(lists.values(), lists.offsets())
        }
        DataType::Map(..) => list_bytes(array.as_map().entries(), array.as_map().offsets()),
        DataType::FixedSizeList(..) => flat_bytes(array.as_fixed_size_list().values()),
        DataType::Struct(_) => array
            .as_struct()
            .columns()
            .iter()
            .map(|c| flat_bytes(c))
            .sum(),
        DataType::Dictionary(..) => {
            let values = array.as_any_dictionary().values();
            array.len() * flat_bytes(values).div_ceil(values.len().max(1))
        }
        other => array.len() * other.primitive_width().unwrap_or(OTHER_ROW_BYTES),
    }
}

fn list_bytes(items: &dyn Array, offsets: &[impl OffsetSizeTrait]) -> usize {
    let (start, len) = extent(offsets);
    flat_bytes(&items.slice(start, len))
}

/// The start and the length of what the offsets cover.
fn extent(offsets: &[impl OffsetSizeTrait]) -> (usize, usize) {
    let start = offsets[0].as_usize();
    (start, offsets[offsets.len() - 1].as_usize() - start)
}
