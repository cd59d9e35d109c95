//! Decodes plain values of text or bytes, and ends a batch at the value that fills it.
//!
//! A first pass finds where the values lie. A second copies them with moves of one fixed size, about
//! twice their mean length, so that few of them cost a call or a mispredicted branch.

use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::{ArrayRef, BinaryArray, StringArray};
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer};
use datafusion::arrow::datatypes::DataType;
use parquet::errors::Result;

use super::selection::Selection;
use crate::scan::error::corrupt;

/// The place of one value in a page.
#[derive(Clone, Copy, Default)]
pub(super) struct ValueRange {
    pub start: u32,
    pub len: u32,
}

/// A sequence of values that each start with four bytes of length. It only moves forward.
pub(super) struct PlainText {
    data: Bytes,
    /// The position of the next value, and the offset of its length.
    position: usize,
    offset: usize,
}

impl PlainText {
    pub fn new(data: Bytes) -> Self {
        Self {
            data,
            position: 0,
            offset: 0,
        }
    }

    pub fn data(&self) -> &Bytes {
        &self.data
    }

    /// Where the `wanted` values lie, as far as the one with which they reach `max_bytes`.
    pub fn locate(&mut self, wanted: &Selection, max_bytes: usize) -> Result<Vec<ValueRange>> {
        let (data, mut position, mut offset) = (&self.data[..], self.position, self.offset);
        let mut values = Vec::with_capacity(wanted.len().min(data.len() / 4));
        let mut bytes = 0;
        while values.len() < wanted.len() && bytes < max_bytes {
            let (next, mut len) = (wanted.position(values.len()), 0);
            while position <= next {
                let stated = data.get(offset..offset + 4).and_then(<[u8]>::first_chunk);
                len = u32::from_le_bytes(*stated.ok_or_else(ends_inside)?);
                offset += 4 + len as usize;
                position += 1;
            }
            bytes += len as usize;
            let start = (offset - len as usize) as u32;
            values.push(ValueRange { start, len });
        }
        if offset > data.len() {
            return Err(ends_inside());
        }
        (self.position, self.offset) = (position, offset);
        Ok(values)
    }
}

#[cold]
fn ends_inside() -> parquet::errors::ParquetError {
    corrupt("a page ends inside a value")
}

/// How many of the `values` it takes to reach `max_bytes`, or all of them.
pub(super) fn count_within(values: &[ValueRange], max_bytes: usize) -> usize {
    if total_bytes(values) < max_bytes {
        return values.len();
    }
    let mut bytes = 0;
    let before_last = values.iter().take_while(|value| {
        bytes += value.len as usize;
        bytes < max_bytes
    });
    before_last.count() + 1
}

pub(super) fn total_bytes(values: &[ValueRange]) -> usize {
    values.iter().map(|value| value.len as usize).sum()
}

/// An array of the `values` in `data`, which are one for each row.
pub(super) fn gather(
    data: &[u8],
    values: &[ValueRange],
    nulls: Option<NullBuffer>,
    data_type: &DataType,
) -> Result<ArrayRef> {
    let bytes = total_bytes(values);
    if i32::try_from(bytes).is_err() {
        return Err(corrupt(
            "a value is too large: the limit is just under 2 GiB",
        ));
    }
    let usual_len = 2 * bytes / values.len().max(1);
    let (offsets, data) = match usual_len {
        ..=16 => copy::<16>(data, values, bytes),
        17..=32 => copy::<32>(data, values, bytes),
        33..=64 => copy::<64>(data, values, bytes),
        _ => copy::<128>(data, values, bytes),
    };
    let (offsets, data) = (OffsetBuffer::new(offsets.into()), data.into());
    Ok(match data_type {
        DataType::Utf8 => Arc::new(StringArray::try_new(offsets, data, nulls)?),
        _ => Arc::new(BinaryArray::try_new(offsets, data, nulls)?),
    })
}

/// Moves `MOVE_BYTES` for each value that is no longer. The next value overwrites the excess.
#[inline(never)]
fn copy<const MOVE_BYTES: usize>(
    from: &[u8],
    values: &[ValueRange],
    bytes: usize,
) -> (Vec<i32>, Vec<u8>) {
    let (mut offsets, mut to) = (vec![0; values.len() + 1], vec![0; bytes + MOVE_BYTES]);
    let mut end = 0;
    for (offset, value) in offsets[1..].iter_mut().zip(values) {
        let (start, len) = (value.start as usize, value.len as usize);
        match from.get(start..start + MOVE_BYTES) {
            Some(padded) if len <= MOVE_BYTES => to[end..end + MOVE_BYTES].copy_from_slice(padded),
            _ => copy_exactly(&from[start..start + len], &mut to[end..end + len]),
        }
        end += len;
        *offset = end as i32;
    }
    to.truncate(bytes);
    (offsets, to)
}

/// A function of its own, or the compiler merges the two copies into one of varying length.
#[inline(never)]
fn copy_exactly(from: &[u8], to: &mut [u8]) {
    to.copy_from_slice(from);
}
