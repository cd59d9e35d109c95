//! A batch without a schema, as it passes between the parts of an aggregation.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::buffer::NullBuffer;
use arrow::compute::{FilterBuilder, cast};
use arrow::datatypes::DataType;

use crate::Result;
use crate::flat::flat_bytes;

#[derive(Clone, Debug)]
pub(super) struct Rows {
    pub columns: Vec<ArrayRef>,
    pub len: usize,
}

impl From<RecordBatch> for Rows {
    fn from(batch: RecordBatch) -> Self {
        let (_, columns, len) = batch.into_parts();
        Self { columns, len }
    }
}

impl Rows {
    pub fn select(&self, columns: &[usize]) -> Self {
        Self {
            columns: pick(&self.columns, columns),
            len: self.len,
        }
    }

    pub fn slice(&self, rows: Range<usize>) -> Self {
        let slice = |column: &ArrayRef| column.slice(rows.start, rows.len());
        Self {
            columns: self.columns.iter().map(slice).collect(),
            len: rows.len(),
        }
    }

    /// Keeps the rows that are valid in `present`.
    pub fn retain(self, present: Option<NullBuffer>) -> Result<Self> {
        let Some(present) = present else {
            return Ok(self);
        };
        let mask = BooleanArray::new(present.into_inner(), None);
        let filter = FilterBuilder::new(&mask).optimize().build();
        let columns = self.columns.iter().map(|column| filter.filter(column));
        Ok(Self {
            columns: columns.collect::<Result<_, _>>()?,
            len: filter.count(),
        })
    }

    /// Visits the rows in pieces within both limits. A piece has at least one row.
    pub fn for_each_piece(
        &self,
        most_rows: usize,
        most_bytes: usize,
        visit: &mut impl FnMut(&Self) -> Result<()>,
    ) -> Result<()> {
        let bytes = || self.columns.iter().map(|c| flat_bytes(c)).sum::<usize>();
        if self.len > 1 && (self.len > most_rows || bytes() > most_bytes) {
            let middle = self.len / 2;
            return [0..middle, middle..self.len]
                .into_iter()
                .try_for_each(|half| {
                    self.slice(half)
                        .for_each_piece(most_rows, most_bytes, visit)
                });
        }
        if self.len > 0 { visit(self) } else { Ok(()) }
    }
}

pub(super) fn pick<T: Clone>(items: &[T], indexes: &[usize]) -> Vec<T> {
    indexes.iter().map(|&index| items[index].clone()).collect()
}

/// Which rows take part in an aggregate.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Condition {
    /// A boolean column that must be true.
    pub filter: Option<usize>,
    /// Columns that must not be NULL.
    pub required: Vec<usize>,
}

impl Condition {
    /// `None` if every row meets it.
    pub fn evaluate(&self, columns: &[ArrayRef]) -> Result<Option<NullBuffer>> {
        let mut present = None;
        if let Some(filter) = self.filter {
            let filter = cast(&columns[filter], &DataType::Boolean)?;
            let is_true = NullBuffer::new(filter.as_boolean().values().clone());
            present = NullBuffer::union(Some(&is_true), filter.nulls());
        }
        for &column in &self.required {
            present = NullBuffer::union(present.as_ref(), columns[column].logical_nulls().as_ref());
        }
        Ok(present.filter(|present| present.null_count() > 0))
    }
}
