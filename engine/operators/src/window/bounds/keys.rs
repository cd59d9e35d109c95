//! The values of the ordering key, as the edges of RANGE frames search them.
//!
//! Keys are stored ascending. NULL is stored beyond the reach of any offset, on the side where the
//! order puts it, so a NULL row's frame is its peers and no other row's bound passes a NULL.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, IntervalMonthDayNanoType, IntervalUnit};

use super::edge::Side;
use super::shift::interval_ordinal;
use crate::key::canonical;
use crate::ordinal::{self, Ordinal, value_type};
use crate::window::buffer::{SpillableBuffer, Workspace};
use crate::window::chunk::Chunk;
use crate::{Error, Result, SortKey};

/// The one key that a RANGE offset applies to.
pub(super) fn only_key(order_by: &[SortKey]) -> Result<SortKey> {
    match order_by {
        &[key] => Ok(key),
        _ => Err(Error::Invalid(format!(
            "a RANGE frame with an offset needs exactly one ORDER BY key, not {}",
            order_by.len()
        ))),
    }
}

pub(super) struct Keys<K> {
    pub values: SpillableBuffer<K>,
    pub null: K,
    /// The least key at or past the edge of a row whose key is NULL.
    pub null_target: K,
    key: SortKey,
    newest: K,
}

impl<K: Ordinal> Keys<K> {
    pub fn new(key: SortKey, side: Side, space: &Workspace) -> Self {
        let null = match key.options().nulls_first {
            true => K::MIN,
            false => K::MAX.plus(K::from_i128(-1)),
        };
        Self {
            values: SpillableBuffer::new(space),
            null,
            null_target: null.plus(K::from_i128((side == Side::End).into())),
            key,
            newest: K::MIN,
        }
    }

    /// Stores the keys of `chunk`, and returns them.
    pub fn append(&mut self, chunk: &Chunk) -> Result<Vec<K>> {
        let keys = self.ascending_keys(chunk.batch.column(self.key.column()))?;
        let mut partition_starts = chunk.partitions.starts.iter();
        let mut previous = self.newest;
        for (row, &key) in chunk.rows.clone().zip(&keys) {
            if key < previous && partition_starts.find(|&&start| start >= row) != Some(&row) {
                return Err(Error::Invalid(format!(
                    "the window's input is not in the order of its ORDER BY key at row {row}"
                )));
            }
            previous = key;
        }
        self.newest = previous;
        self.values.extend(&keys)?;
        Ok(keys)
    }

    fn ascending_keys(&self, column: &ArrayRef) -> Result<Vec<K>> {
        let mut keys = if matches!(value_type(column.data_type()), DataType::Interval(_)) {
            let intervals = cast(column, &DataType::Interval(IntervalUnit::MonthDayNano))?;
            let intervals = intervals
                .as_primitive::<IntervalMonthDayNanoType>()
                .values();
            intervals
                .iter()
                .map(|&key| K::narrow(interval_ordinal(key).widen()))
                .collect()
        } else {
            ordinal::load::<K>(&canonical(column)?)?
        };
        if self.key.options().descending {
            keys.iter_mut().for_each(|key| *key = key.negated());
        }
        if let Some(nulls) = column.logical_nulls() {
            (!nulls.inner())
                .set_indices()
                .for_each(|row| keys[row] = self.null);
        }
        Ok(keys)
    }
}
