//! Cuts record batches by the bytes that their values take once written out.

use std::ops::Range;

use datafusion::arrow::array::{Array, AsArray, GenericListArray, OffsetSizeTrait, RecordBatch};
use datafusion::arrow::datatypes::DataType;

/// What readers and writers aim to hold at once.
pub const PIECE_BYTES: usize = 512 << 10;

/// The most rows that a reader puts in a batch.
pub const PIECE_ROWS: usize = 8192;

/// Slices of `batch` in order, each a single row or at most [`PIECE_BYTES`].
pub fn pieces(batch: RecordBatch) -> impl Iterator<Item = RecordBatch> {
    let mut start = 0;
    std::iter::from_fn(move || {
        let mut rows = (batch.num_rows() - start).min(PIECE_ROWS);
        while rows > 0 {
            let piece = batch.slice(start, rows);
            let bytes = value_bytes_of(&piece);
            if rows == 1 || bytes <= PIECE_BYTES {
                start += rows;
                return Some(piece);
            }
            rows = (rows * PIECE_BYTES / bytes).clamp(1, rows * 7 / 8);
        }
        None
    })
}

pub(crate) fn value_bytes_of(batch: &RecordBatch) -> usize {
    batch.columns().iter().map(|c| value_bytes(c)).sum()
}

/// Ranges that cover rows of these sizes in order, each a single row or at most [`PIECE_BYTES`].
pub(crate) fn cut_by_bytes(row_bytes: Vec<usize>) -> impl Iterator<Item = Range<usize>> {
    let mut end = 0;
    std::iter::from_fn(move || {
        let (start, mut bytes) = (end, *row_bytes.get(end)?);
        let fits = |&&next: &&usize| {
            bytes = bytes.saturating_add(next);
            bytes <= PIECE_BYTES
        };
        end += 1 + row_bytes[start + 1..].iter().take_while(fits).count();
        Some(start..end)
    })
}

/// Adds the size of each row's value to `totals`.
pub(crate) fn add_row_bytes(array: &dyn Array, totals: &mut [usize]) {
    let mut add = |bytes: &dyn Fn(usize) -> usize| {
        let rows = totals.iter_mut().enumerate();
        rows.for_each(|(row, total)| *total += bytes(row));
    };
    if let Some(width) = array.data_type().primitive_width() {
        add(&|_| width);
    } else if let Some(text) = array.as_string_opt::<i32>() {
        add(&|row| text.value_length(row) as usize);
    } else if let Some(text) = array.as_string_view_opt() {
        add(&|row| text.views()[row] as u32 as usize);
    } else if let Some(dictionary) = array.as_any_dictionary_opt() {
        let mut sizes = vec![0; dictionary.values().len()];
        add_row_bytes(dictionary.values(), &mut sizes);
        if !sizes.is_empty() {
            let keys = dictionary.normalized_keys();
            add(&|row| sizes[keys[row]]);
        }
    } else {
        add(&|row| value_bytes(&array.slice(row, 1)));
    }
}

/// Counts a shared value each time that it is used, and nothing outside the slice.
fn value_bytes(array: &dyn Array) -> usize {
    let views = |views: &[u128]| views.iter().map(|&view| 16 + view as u32 as usize).sum();
    match array.data_type() {
        DataType::Utf8View => views(array.as_string_view().views()),
        DataType::BinaryView => views(array.as_binary_view().views()),
        DataType::List(_) => list_bytes(array.as_list::<i32>()),
        DataType::LargeList(_) => list_bytes(array.as_list::<i64>()),
        DataType::FixedSizeList(..) => value_bytes(array.as_fixed_size_list().values()),
        DataType::Struct(_) => array
            .as_struct()
            .columns()
            .iter()
            .map(|c| value_bytes(c))
            .sum(),
        DataType::Map(..) => {
            let map = array.as_map();
            let (first, last) = (map.offsets()[0], map.offsets()[map.len()]);
            value_bytes(&map.entries().slice(first as usize, (last - first) as usize))
        }
        DataType::Dictionary(..) => {
            let values = array.as_any_dictionary().values();
            array.len() * (4 + value_bytes(values) / values.len().max(1))
        }
        _ => array.to_data().get_slice_memory_size().unwrap_or(0),
    }
}

fn list_bytes<O: OffsetSizeTrait>(list: &GenericListArray<O>) -> usize {
    let first = list.offsets()[0].as_usize();
    let last = list.offsets()[list.len()].as_usize();
    list.len() * size_of::<O>() + value_bytes(&list.values().slice(first, last - first))
}
