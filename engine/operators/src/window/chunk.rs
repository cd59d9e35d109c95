//! Input as the calls see it: rows numbered from the start of the input, and the rows at which
//! partitions and groups of peers begin.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, BooleanBufferBuilder, RecordBatch, make_comparator};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::kernels::cmp::distinct;
use arrow::compute::{SortOptions, cast};
use arrow::datatypes::DataType;

use crate::key::canonical;
use crate::{Result, ordinal};

/// Stands for a row that the input has not reached. It is later than every real one.
pub(super) const UNKNOWN: u64 = u64::MAX;

/// The next rows of the input. The last chunk has none, and ends the open runs.
pub(super) struct Chunk<'a> {
    pub batch: &'a RecordBatch,
    pub rows: Range<u64>,
    /// The rows of the whole input whose results are wanted. The others only lie in their frames.
    /// The end is [`UNKNOWN`] until a row after it arrives.
    pub wanted: Range<u64>,
    pub partitions: &'a Boundaries,
    /// Left empty unless some call needs peers.
    pub groups: &'a Boundaries,
}

/// Where runs of equal keys begin among a chunk's rows.
pub(super) struct Boundaries {
    pub starts: Vec<u64>,
    /// The end of the newest run, or [`UNKNOWN`].
    pub last_end: u64,
    columns: Vec<usize>,
    /// The keys of the row before the chunk.
    previous: Vec<ArrayRef>,
}

/// The rows that pass `filter` and have a value in each of `columns`. `None` means all.
pub(super) fn present(
    batch: &RecordBatch,
    columns: &[usize],
    filter: Option<usize>,
) -> Result<Option<NullBuffer>> {
    let mut present = None;
    if let Some(filter) = filter {
        let passes = cast(batch.column(filter), &DataType::Boolean)?;
        let passes = passes.as_boolean();
        present = NullBuffer::union(Some(&passes.values().clone().into()), passes.nulls());
    }
    for &column in columns {
        let nulls = batch.column(column).logical_nulls();
        present = NullBuffer::union(present.as_ref(), nulls.as_ref());
    }
    Ok(present.filter(|present| present.null_count() > 0))
}

impl Chunk<'_> {
    pub fn present(&self, columns: &[usize], filter: Option<usize>) -> Result<Option<NullBuffer>> {
        present(self.batch, columns, filter)
    }

    /// The values of an integer column. Those that `i64` cannot hold become its greatest.
    pub fn integers(&self, column: usize) -> Result<Vec<Option<i64>>> {
        let column = self.batch.column(column);
        let nulls = column.logical_nulls();
        let values = ordinal::load::<i128>(column)?.into_iter().enumerate();
        let integer = |(row, value): (usize, i128)| {
            let is_valid = nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
            is_valid.then(|| i64::try_from(value).unwrap_or(i64::MAX))
        };
        Ok(values.map(integer).collect())
    }

    pub fn columns(&self, columns: &[usize]) -> Vec<ArrayRef> {
        let column = |&index| self.batch.column(index).clone();
        columns.iter().map(column).collect()
    }
}

impl Boundaries {
    pub fn new(columns: Vec<usize>) -> Self {
        Self {
            starts: Vec::new(),
            last_end: UNKNOWN,
            columns,
            previous: Vec::new(),
        }
    }

    /// Finds the runs that begin in `batch`, which is not empty. Those of `outer` are among them.
    pub fn find(&mut self, batch: &RecordBatch, first_row: u64, outer: &[u64]) -> Result<()> {
        self.starts.clear();
        let last = batch.num_rows() - 1;
        let keys = self
            .columns
            .iter()
            .map(|&column| canonical(batch.column(column)));
        let keys = keys.collect::<Result<Vec<_>>>()?;

        let mut begins_run = first_row == 0 || outer.first() == Some(&first_row);
        for (previous, key) in self.previous.iter().zip(&keys) {
            begins_run |= make_comparator(previous, key, SortOptions::default())?(0, 0).is_ne();
        }
        self.starts.extend(begins_run.then_some(first_row));

        let mut changes = BooleanBufferBuilder::new(last);
        changes.append_n(last, false);
        for &start in outer.iter().filter(|&&start| start > first_row) {
            changes.set_bit((start - first_row - 1) as usize, true);
        }
        let mut changes = changes.finish();
        for key in &keys {
            changes = &changes | &differs_from_next(key)?;
        }
        match changes.count_set_bits() {
            all if all == last => self.starts.extend(first_row + 1..=first_row + last as u64),
            _ => self
                .starts
                .extend(changes.set_indices().map(|row| first_row + 1 + row as u64)),
        }
        self.previous = keys.iter().map(|key| key.slice(last, 1)).collect();
        Ok(())
    }

    /// Ends the newest run with the input, at `rows`.
    pub fn close(&mut self, rows: u64) {
        self.starts.clear();
        self.previous.clear();
        self.last_end = rows;
    }
}

fn differs_from_next(key: &ArrayRef) -> Result<BooleanBuffer> {
    let len = key.len() - 1;
    let flat = match key.data_type() {
        DataType::Dictionary(..) | DataType::RunEndEncoded(..) => false,
        other => !other.is_nested(),
    };
    if flat {
        return Ok(distinct(&key.slice(0, len), &key.slice(1, len))?
            .values()
            .clone());
    }
    let compare = make_comparator(key, key, SortOptions::default())?;
    Ok(BooleanBuffer::collect_bool(len, |row| {
        compare(row, row + 1).is_ne()
    }))
}
