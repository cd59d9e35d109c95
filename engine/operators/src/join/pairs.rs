//! Pairs of a probe row and a table row, and the copying of their columns into batches.

use std::ops::Range;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::take;

use super::index::NONE;
use super::side::Projection;
use crate::Result;
use crate::flat::{Columns, Extents, Table, View};

#[derive(Default)]
pub(super) struct Pairs {
    pub probe: Vec<u32>,
    pub table: Vec<u32>,
}

impl Pairs {
    /// Pairs each probe row with its entry in `heads`, unless that is [`NONE`].
    pub fn of_heads(mut heads: Vec<u32>) -> Self {
        let (mut probe, mut count) = (vec![0; heads.len()], 0);
        for row in 0..heads.len() {
            let head = heads[row];
            (probe[count], heads[count]) = (row as u32, head);
            count += usize::from(head != NONE);
        }
        let mut pairs = Self {
            probe,
            table: heads,
        };
        pairs.truncate(count);
        pairs
    }

    pub fn len(&self) -> usize {
        self.probe.len()
    }

    pub fn is_empty(&self) -> bool {
        self.probe.is_empty()
    }

    #[inline]
    pub fn push(&mut self, probe: u32, table: u32) {
        self.probe.push(probe);
        self.table.push(table);
    }

    pub fn append(&mut self, other: Self) {
        if self.is_empty() {
            *self = other;
        } else {
            self.probe.extend(other.probe);
            self.table.extend(other.table);
        }
    }

    pub fn truncate(&mut self, len: usize) {
        self.probe.truncate(len);
        self.table.truncate(len);
    }

    pub fn retain(&mut self, keep: impl Fn(u32, u32) -> bool) {
        let mut count = 0;
        for index in 0..self.len() {
            let (probe, table) = (self.probe[index], self.table[index]);
            (self.probe[count], self.table[count]) = (probe, table);
            count += usize::from(keep(probe, table));
        }
        self.truncate(count);
    }

    /// Treats each pair as a cursor, and returns up to about `limit` of the pairs that the cursors
    /// pass. Every cursor advances, so a search that needs one match can stop after any call.
    pub fn advance(&mut self, limit: usize, next: impl Fn(u32, u32) -> u32) -> Self {
        let mut passed = Self::default();
        match limit / self.len().max(1) {
            0 | 1 => {
                (passed.probe, passed.table) = (self.probe.clone(), self.table.clone());
                let cursors = self.probe.iter().zip(&mut self.table);
                cursors.for_each(|(&probe, table)| *table = next(probe, *table));
            }
            steps => {
                for (&probe, table) in self.probe.iter().zip(&mut self.table) {
                    for _ in 0..steps {
                        passed.push(probe, *table);
                        *table = next(probe, *table);
                        if *table == NONE {
                            break;
                        }
                    }
                }
            }
        }
        self.retain(|_, table| table != NONE);
        passed
    }
}

/// How many of the first rows fit in `limit_bytes`, but at least one. Row `i` is made of row
/// `rows[i]` of each source.
pub(super) fn count_within(sources: &[(View, &[u32])], limit_bytes: usize) -> usize {
    let (mut fixed_bytes, mut varying, mut count) = (0, Vec::new(), usize::MAX);
    for (view, rows) in sources {
        count = count.min(rows.len());
        for column in &view.columns {
            match column.extents {
                Extents::Uniform(width) => fixed_bytes += width,
                Extents::Offsets(offsets) => varying.push((offsets, *rows)),
            }
        }
    }
    let size = |part: Range<usize>| -> usize {
        let lengths = varying.iter().flat_map(|(offsets, rows)| {
            let length = |&row: &u32| offsets[row as usize + 1] - offsets[row as usize];
            rows[part.clone()].iter().map(length)
        });
        fixed_bytes * part.len() + lengths.map(|length| length as usize).sum::<usize>()
    };
    // Long strides first, whose sums vectorise, then single rows.
    let (mut fitting, mut bytes) = (0, 0);
    for stride in [256, 1] {
        while fitting < count {
            let end = count.min(fitting + stride);
            let more = size(fitting..end);
            if bytes + more > limit_bytes {
                break;
            }
            (fitting, bytes) = (end, bytes + more);
        }
    }
    fitting.max(1)
}

/// Some columns and rows of a table, as arrays.
pub(super) fn gather(
    projection: &Projection,
    table: &impl Columns,
    rows: &[u32],
) -> Result<Vec<ArrayRef>> {
    let mut gathered = Table::new(projection.columns.len());
    gathered.append_selected(&projection.view(table), rows);
    Ok(projection.layout.restore(gathered)?.into_parts().1)
}

/// Some columns and rows of a batch. Consecutive rows are not copied.
pub(super) fn select(
    projection: &Projection,
    batch: &RecordBatch,
    rows: &[u32],
) -> Result<Vec<ArrayRef>> {
    let arrays = projection.arrays(batch);
    let (first, last) = (rows[0] as usize, rows[rows.len() - 1] as usize);
    if first + rows.len() == last + 1 && ascend(rows) {
        return Ok(arrays.map(|array| array.slice(first, rows.len())).collect());
    }
    let rows = UInt32Array::from(rows.to_vec());
    arrays.map(|array| Ok(take(array, &rows, None)?)).collect()
}

/// Whether each row is greater than the one before, so that none repeats.
pub(super) fn ascend(rows: &[u32]) -> bool {
    let neighbours = rows.iter().zip(&rows[1..]);
    neighbours.fold(true, |all, (a, b)| all & (a < b))
}
