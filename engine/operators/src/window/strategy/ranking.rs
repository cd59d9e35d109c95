//! Functions of a row's position alone.

use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, Int64Array, UInt64Array};

use crate::window::bounds::{Frames, Runs};
use crate::window::buffer::{SpillableBuffer, Workspace};
use crate::window::chunk::{Chunk, UNKNOWN};
use crate::window::evaluator::Evaluator;
use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::window) enum Ranking {
    RowNumber,
    Rank,
    DenseRank,
    PercentRank,
    CumeDist,
    Ntile(u64),
    /// `ntile` with the number of buckets in this column.
    NtileOf(usize),
}

impl Ranking {
    pub fn needs_peers(self) -> bool {
        !matches!(self, Self::RowNumber | Self::Ntile(_) | Self::NtileOf(_))
    }
}

pub(in crate::window) struct Ranker {
    ranking: Ranking,
    partitions: Runs,
    groups: Runs,
    next_row: u64,
    arrived: u64,
    step_rows: u64,
    /// The dense rank or the bucket of the row before the next.
    counter: u64,
    bucket_end: u64,
    /// For [`Ranking::NtileOf`]: the buckets of each row, or zero for NULL.
    buckets: SpillableBuffer<u64>,
}

impl Ranker {
    pub const PAGES: usize = 5;

    pub fn new(ranking: Ranking, space: &Workspace) -> Self {
        Self {
            ranking,
            partitions: Runs::new(space, 0),
            groups: Runs::new(space, 0),
            next_row: 0,
            arrived: 0,
            step_rows: space.step_rows() as u64,
            counter: 0,
            bucket_end: 0,
            buckets: SpillableBuffer::new(space),
        }
    }

    /// The results of the first `len` rows located.
    fn results(&mut self, len: usize) -> Result<ArrayRef> {
        let rows = self.next_row..self.next_row + len as u64;
        let (starts, ends) = (&self.partitions.starts[..len], &self.partitions.ends[..len]);
        let partitions = starts.iter().zip(ends);
        let groups = &self.groups;
        Ok(match self.ranking {
            Ranking::RowNumber => integers(rows.zip(starts).map(|(row, start)| row - start + 1)),
            Ranking::Rank => integers(
                groups
                    .starts
                    .iter()
                    .zip(starts)
                    .map(|(group, start)| group - start + 1),
            ),
            Ranking::DenseRank => integers(rows.zip(starts).zip(&groups.starts).map(
                |((row, &start), &group)| {
                    self.counter = if row == start {
                        1
                    } else {
                        self.counter + u64::from(row == group)
                    };
                    self.counter
                },
            )),
            Ranking::PercentRank => ratios(
                partitions
                    .zip(&groups.starts)
                    .map(|((start, end), group)| (group - start, (end - start - 1).max(1))),
            ),
            Ranking::CumeDist => ratios(
                partitions
                    .zip(&groups.ends)
                    .map(|((start, end), group_end)| (group_end - start, end - start)),
            ),
            Ranking::Ntile(buckets) => {
                integers(rows.zip(partitions).map(|(row, (&start, &end))| {
                    if row == self.bucket_end {
                        let filled = if row == start { 0 } else { self.counter };
                        self.bucket_end = row + (end - row).div_ceil(buckets - filled);
                        self.counter = filled + 1;
                    }
                    self.counter
                }))
            }
            Ranking::NtileOf(_) => {
                let buckets = self.buckets.read_next(rows.clone())?;
                let rows = rows.zip(partitions).zip(buckets);
                let buckets = rows.map(|((row, (start, end)), buckets)| {
                    (buckets > 0).then(|| bucket_of(row - start, end - start, buckets))
                });
                Arc::new(buckets.collect::<UInt64Array>())
            }
        })
    }
}

/// The bucket, from 1, of the row at `index` of `rows`. The first buckets take one row more.
fn bucket_of(index: u64, rows: u64, buckets: u64) -> u64 {
    let (size, larger) = (rows / buckets, rows % buckets);
    match index.checked_sub(larger * (size + 1)) {
        None => index / (size + 1) + 1,
        Some(rest) => larger + rest / size + 1,
    }
}

fn integers(values: impl Iterator<Item = u64>) -> ArrayRef {
    Arc::new(UInt64Array::from(values.collect::<Vec<_>>()))
}

fn ratios(fractions: impl Iterator<Item = (u64, u64)>) -> ArrayRef {
    // Signed integers convert in one instruction.
    let ratio = |(part, whole): (u64, u64)| part as i64 as f64 / whole as i64 as f64;
    Arc::new(Float64Array::from(fractions.map(ratio).collect::<Vec<_>>()))
}

impl Evaluator for Ranker {
    fn append(&mut self, chunk: &Chunk) -> Result<()> {
        self.arrived = chunk.rows.end;
        if self.ranking.needs_peers() {
            self.groups.append(chunk.groups)?;
        }
        if let Ranking::NtileOf(column) = self.ranking {
            for buckets in chunk.integers(column)? {
                if let Some(buckets @ ..=0) = buckets {
                    let message = format!("ntile needs at least one bucket, not {buckets}");
                    return Err(Error::Invalid(message));
                }
                self.buckets.push(buckets.unwrap_or(0) as u64)?;
            }
        }
        self.partitions.append(chunk.partitions)
    }

    fn evaluate(&mut self) -> Result<Option<ArrayRef>> {
        let rows = self.next_row..self.arrived.min(self.next_row + self.step_rows);
        if rows.is_empty() {
            return Ok(None);
        }
        self.partitions.locate(rows.clone())?;
        if self.ranking.needs_peers() {
            self.groups.locate(rows)?;
        }
        let ended = |runs: &Runs| runs.ends.partition_point(|&end| end != UNKNOWN);
        let len = match self.ranking {
            Ranking::RowNumber | Ranking::Rank | Ranking::DenseRank => self.partitions.ends.len(),
            Ranking::PercentRank | Ranking::Ntile(_) | Ranking::NtileOf(_) => {
                ended(&self.partitions)
            }
            Ranking::CumeDist => ended(&self.partitions).min(ended(&self.groups)),
        };
        let results = (len > 0).then(|| self.results(len)).transpose()?;
        self.next_row += len as u64;
        Ok(results)
    }
}

/// `count` when every row counts.
pub(in crate::window) struct FrameSize(pub Frames);

impl Evaluator for FrameSize {
    fn append(&mut self, chunk: &Chunk) -> Result<()> {
        self.0.append(chunk)
    }

    fn evaluate(&mut self) -> Result<Option<ArrayRef>> {
        let ranges = self.0.peek_ranges()?;
        let mut sizes = vec![0; ranges[0].len()];
        for spans in ranges {
            for (size, (start, end)) in sizes.iter_mut().zip(spans.iter()) {
                *size += (end - start) as i64;
            }
        }
        self.0.advance(sizes.len());
        Ok((!sizes.is_empty()).then(|| Arc::new(Int64Array::from(sizes)) as ArrayRef))
    }
}
