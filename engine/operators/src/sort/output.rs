//! The sorted rows, as the last merge yields them.

use std::fmt;

use arrow::array::RecordBatch;
use spillring::Pool;

use super::merge::Merge;
use super::passes;
use super::run::{Run, sizes_beside};
use super::spec::Spec;
use crate::Result;

/// The merge that yields the output, and the share that it was planned for.
struct FinalMerge {
    merge: Merge<RecordBatch>,
    sort: Spec,
    pool: Pool,
    share_bytes: usize,
}

impl FinalMerge {
    fn plan(sort: &Spec, pool: &Pool, runs: Vec<Run>) -> Result<Self> {
        let runs = passes::reduce(sort, pool, runs)?;
        Ok(Self {
            share_bytes: pool.share_bytes(),
            merge: Merge::start(sort, pool, sizes_beside(pool, &runs), runs)?,
            sort: sort.clone(),
            pool: pool.clone(),
        })
    }

    /// With less than half of its share a merge would read each page many times, so it plans again.
    fn next(mut self) -> Result<Option<(RecordBatch, Self)>> {
        if self.pool.share_bytes() < self.share_bytes / 2 {
            self.merge.stop();
        }
        if let Some(batch) = self.merge.next_part()? {
            return Ok(Some((batch, self)));
        }
        let runs = self.merge.into_rest(&self.pool)?;
        match runs.is_empty() {
            true => Ok(None),
            false => Self::plan(&self.sort, &self.pool, runs)?.next(),
        }
    }
}

/// The output of a [`Sort`](crate::Sort), in batches of at most about a megabyte. Dropping it frees its blocks.
pub struct Sorted {
    row_count: u64,
    rows_left: usize,
    /// `None` after the last batch, an error or a panic.
    merge: Option<FinalMerge>,
}

impl Sorted {
    /// Starts to merge `runs`, of which it yields at most `limit` rows.
    pub(super) fn new(sort: &Spec, pool: &Pool, runs: Vec<Run>, limit: usize) -> Result<Self> {
        let rows = limit.min(runs.iter().map(Run::row_count).sum());
        Ok(Self {
            row_count: rows as u64,
            rows_left: rows,
            merge: Some(FinalMerge::plan(sort, pool, runs)?),
        })
    }

    /// The number of rows in all the batches, those already yielded included.
    pub fn row_count(&self) -> u64 {
        self.row_count
    }
}

impl Iterator for Sorted {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        let merge = self.merge.take().filter(|_| self.rows_left > 0)?;
        Some(merge.next().transpose()?.map(|(batch, merge)| {
            let rows = batch.num_rows().min(self.rows_left);
            self.rows_left -= rows;
            self.merge = Some(merge);
            batch.slice(0, rows)
        }))
    }
}

impl fmt::Debug for Sorted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sorted")
            .field("row_count", &self.row_count)
            .finish_non_exhaustive()
    }
}
