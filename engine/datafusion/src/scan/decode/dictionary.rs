//! The dictionary of a column chunk. Its values stay as they are stored, until a row asks for one.

use bytes::Bytes;
use datafusion::arrow::array::{Array, ArrayRef, UInt32Array, new_null_array};
use datafusion::arrow::datatypes::DataType;
use parquet::errors::Result;

use super::fixed::FixedWidth;
use super::selection::{Selection, set_indexes};
use super::text::{self, PlainText, ValueRange};
use crate::scan::error::corrupt;

pub(super) struct Dictionary {
    data: Bytes,
    entries: Entries,
}

enum Entries {
    Fixed(FixedWidth, usize),
    Text(Vec<ValueRange>),
}

impl Dictionary {
    /// A dictionary without a `width` holds text or bytes.
    pub fn new(data: Bytes, len: usize, width: Option<FixedWidth>) -> Result<Self> {
        let entries = match width {
            Some(width) if len * width.stored_bytes() > data.len() => {
                return Err(corrupt("a dictionary ends before its last value"));
            }
            Some(width) => Entries::Fixed(width, len),
            None => {
                let all = Selection::Range(0..len);
                Entries::Text(PlainText::new(data.clone()).locate(&all, usize::MAX)?)
            }
        };
        Ok(Self { data, entries })
    }

    pub fn len(&self) -> usize {
        match &self.entries {
            Entries::Fixed(_, len) => *len,
            Entries::Text(values) => values.len(),
        }
    }

    pub fn longest_value_bytes(&self) -> usize {
        match &self.entries {
            Entries::Fixed(width, _) => width.stored_bytes(),
            Entries::Text(values) => values.iter().map(|v| v.len as usize).max().unwrap_or(0),
        }
    }

    /// The values with these indexes, as far as the one with which text reaches `max_bytes`.
    pub fn look_up(
        &self,
        indexes: &UInt32Array,
        data_type: &DataType,
        max_bytes: usize,
    ) -> Result<ArrayRef> {
        if indexes.null_count() == indexes.len() {
            return Ok(new_null_array(data_type, indexes.len()));
        }
        let wanted = Selection::List {
            base: 0,
            offsets: indexes.values().clone(),
        };
        let nulls = indexes.nulls();
        let entries = match &self.entries {
            Entries::Fixed(width, _) => {
                return width.decode(&self.data, &wanted, nulls.cloned(), data_type);
            }
            Entries::Text(entries) => &entries[..],
        };
        let mut values = wanted.map(move |index| entries[index]);
        if let Some(nulls) = nulls {
            for &row in &set_indexes(&!nulls.inner()) {
                values[row as usize].len = 0;
            }
        }
        let rows = text::count_within(&values, max_bytes);
        let nulls = nulls.map(|nulls| nulls.slice(0, rows));
        text::gather(&self.data, &values[..rows], nulls, data_type)
    }
}
