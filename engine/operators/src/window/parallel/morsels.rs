//! Cuts a window's ordered input into morsels, which threads can evaluate independently.
//!
//! A cut between two partitions costs nothing. If every frame is local, a partition can be cut too: the
//! morsels on both sides then overlap by the rows that their frames reach across the cut. Where no cut
//! is found the morsel simply goes on, so it has no bound on its length.

use std::ops::Range;

use arrow::array::{ArrayRef, RecordBatch, new_null_array};
use arrow::compute::concat_batches;
use arrow::datatypes::DataType;

use crate::Result;
use crate::SortKey;
use crate::window::bounds::FramePlan;
use crate::window::buffer::Workspace;
use crate::window::chunk::{Boundaries, UNKNOWN};
use crate::window::plan::WindowPlan;

/// A morsel overlaps the next by at most this part of its rows on either side of the cut.
const OVERLAP_DIVISOR: usize = 8;

/// The next rows of the newest morsel.
pub(super) struct Part {
    pub batches: Vec<RecordBatch>,
    /// The morsel's rows that are not overlap. Its end is [`UNKNOWN`] unless this part is the last.
    pub wanted: Range<u64>,
}

pub(super) struct Morsels {
    partition_by: Vec<usize>,
    order_by: Vec<SortKey>,
    /// The calls' frames, if all are local.
    frames: Option<Vec<FramePlan>>,
    space: Workspace,
    /// The rows of the newest morsel that were not given out.
    pending: Vec<RecordBatch>,
    pending_rows: usize,
    given_rows: u64,
    /// How many of the newest morsel's first rows are overlap.
    overlap_rows: u64,
}

impl Morsels {
    /// `None` if no input of this window could be cut.
    pub fn new(plan: &WindowPlan, space: &Workspace) -> Option<Self> {
        let frames = plan
            .calls
            .iter()
            .map(|call| call.frame.clone().filter(FramePlan::is_local));
        let frames: Option<Vec<_>> = frames.collect();
        (frames.is_some() || !plan.partition_by.is_empty()).then(|| Self {
            partition_by: plan.partition_by.clone(),
            order_by: plan.order_by.clone(),
            frames,
            space: space.clone(),
            pending: Vec::new(),
            pending_rows: 0,
            given_rows: 0,
            overlap_rows: 0,
        })
    }

    pub fn push(&mut self, batch: RecordBatch) {
        self.pending_rows += batch.num_rows();
        self.pending.push(batch);
    }

    pub fn pending_rows(&self) -> usize {
        self.pending_rows
    }

    /// Whether more rows might allow a cut within a partition.
    pub fn can_overlap(&self) -> bool {
        self.frames.is_some()
    }

    /// Ends the newest morsel near the end of the pending rows, if that is possible.
    pub fn cut(&mut self) -> Result<Option<Part>> {
        let (row, overlap) = match self.last_partition_start()? {
            0 => match self.overlap()? {
                Some(overlap) => (self.pending_rows - overlap, overlap),
                None => return Ok(None),
            },
            start => (start, 0),
        };
        let wanted = self.overlap_rows..self.given_rows + row as u64;
        if wanted.is_empty() {
            return Ok(None);
        }
        let batches = self.rows(0..row + overlap);
        self.pending = self.rows(row - overlap..self.pending_rows);
        self.pending_rows -= row - overlap;
        (self.given_rows, self.overlap_rows) = (0, overlap as u64);
        Ok(Some(Part { batches, wanted }))
    }

    /// All the pending rows, as a part after which the morsel goes on.
    pub fn flush(&mut self) -> Part {
        self.given_rows += std::mem::take(&mut self.pending_rows) as u64;
        Part {
            batches: std::mem::take(&mut self.pending),
            wanted: self.overlap_rows..UNKNOWN,
        }
    }

    /// All the pending rows, as the last part of the input.
    pub fn finish(&mut self) -> Part {
        Part {
            batches: self.flush().batches,
            wanted: self.overlap_rows..self.given_rows,
        }
    }

    /// The first of the pending rows that is in the partition of the last, by binary search.
    fn last_partition_start(&self) -> Result<usize> {
        let last = self.pending_rows - 1;
        let is_in_last = |row| {
            let mut partitions = Boundaries::new(self.partition_by.clone());
            partitions.find(&self.pair(row, last, &self.partition_by)?, 0, &[])?;
            Result::<_>::Ok(partitions.starts.len() == 1)
        };
        if self.partition_by.is_empty() || is_in_last(0)? {
            return Ok(0);
        }
        let (mut before, mut within) = (0, last);
        while within - before > 1 {
            let middle = before.midpoint(within);
            *(if is_in_last(middle)? {
                &mut within
            } else {
                &mut before
            }) = middle;
        }
        Ok(within)
    }

    /// An overlap that is enough for a cut that many rows before the end of the pending rows.
    fn overlap(&self) -> Result<Option<usize>> {
        let Some(frames) = &self.frames else {
            return Ok(None);
        };
        let keys: Vec<_> = self.order_by.iter().map(SortKey::column).collect();
        let separates = |first: usize, distance: usize| {
            let pair = || self.pair(first, first + distance, &keys);
            frames.iter().try_fold(true, |all, frame| {
                Result::<_>::Ok(
                    all && frame.separates(pair, distance as u64, &self.order_by, &self.space)?,
                )
            })
        };
        // The last cut is a good guess at this one.
        let mut overlap = (self.space.step_rows() / 4).max(self.overlap_rows as usize / 2);
        while overlap <= self.pending_rows / OVERLAP_DIVISOR {
            let row = self.pending_rows - overlap;
            if separates(row - overlap, overlap)? && separates(row - 1, overlap)? {
                return Ok(Some(overlap));
            }
            overlap *= 2;
        }
        Ok(None)
    }

    /// Two of the pending rows. Only `columns` have their values.
    fn pair(&self, first: usize, second: usize, columns: &[usize]) -> Result<RecordBatch> {
        let rows = [first, second]
            .into_iter()
            .flat_map(|row| self.rows(row..row + 1));
        let rows = rows
            .map(|row| only_columns(&row, |column| columns.contains(&column)))
            .collect::<Result<Vec<_>>>()?;
        Ok(concat_batches(rows[0].schema_ref(), &rows)?)
    }

    fn rows(&self, rows: Range<usize>) -> Vec<RecordBatch> {
        let mut first = 0;
        let slice = |batch: &RecordBatch| {
            let [start, end] =
                [rows.start, rows.end].map(|row| row.saturating_sub(first).min(batch.num_rows()));
            first += batch.num_rows();
            (start < end).then(|| batch.slice(start, end - start))
        };
        self.pending.iter().filter_map(slice).collect()
    }
}

/// `batch` with every column in its place, but with those that are not kept taking no memory.
pub(super) fn only_columns(
    batch: &RecordBatch,
    is_kept: impl Fn(usize) -> bool,
) -> Result<RecordBatch> {
    let column = |(index, column): (usize, &ArrayRef)| match is_kept(index) {
        true => ("", column.clone(), true),
        false => ("", new_null_array(&DataType::Null, batch.num_rows()), true),
    };
    match batch.num_columns() {
        0 => Ok(batch.clone()),
        _ => Ok(RecordBatch::try_from_iter_with_nullable(
            batch.columns().iter().enumerate().map(column),
        )?),
    }
}
