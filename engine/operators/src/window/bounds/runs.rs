//! The partition, or the group of peers, that each row belongs to.

use std::ops::Range;

use crate::Result;
use crate::window::buffer::{Reader, SpillableBuffer, Workspace};
use crate::window::chunk::{Boundaries, UNKNOWN};

const SHORT_RUN: usize = 8;

/// Consecutive runs of rows, read in order.
pub(in crate::window) struct Runs {
    /// The first row of each run.
    pub(super) marks: SpillableBuffer<u64>,
    /// The end of the newest run, or [`UNKNOWN`].
    pub(super) last_end: u64,
    /// The number of the run that holds the first row located.
    pub(super) current: u64,
    /// How many runs before the current one are kept.
    kept_behind: u64,
    reader: Reader<u64>,
    /// For each row located, the first row of its run.
    pub starts: Vec<u64>,
    /// For each row located, the row after its run, or [`UNKNOWN`].
    pub ends: Vec<u64>,
}

impl Runs {
    pub fn new(space: &Workspace, kept_behind: u64) -> Self {
        Self {
            marks: SpillableBuffer::new(space),
            last_end: UNKNOWN,
            current: 0,
            kept_behind,
            reader: Reader::new(),
            starts: Vec::new(),
            ends: Vec::new(),
        }
    }

    pub fn append(&mut self, boundaries: &Boundaries) -> Result<()> {
        self.last_end = boundaries.last_end;
        self.marks.extend(&boundaries.starts)
    }

    /// Sets `starts` and `ends` for `rows`, which are not empty, have arrived, and begin among or
    /// right after the rows last located.
    pub fn locate(&mut self, rows: Range<u64>) -> Result<()> {
        let len = (rows.end - rows.start) as usize;
        let most_runs = (self.starts.len() + len + 1) as u64;
        let nearby = self.current..self.marks.len().min(self.current + most_runs);
        let marks = self.reader.slice(&self.marks, nearby)?;
        let passed = marks.partition_point(|&mark| mark <= rows.start) - 1;
        let marks = &marks[passed..];
        let end_of = |run: usize| marks.get(run + 1).copied().unwrap_or(self.last_end);

        self.starts.clear();
        self.ends.clear();
        if marks.get(len - 1) == Some(&(rows.end - 1)) {
            // Every row is in a run of its own, as with unique keys.
            self.starts.extend_from_slice(&marks[..len]);
            self.ends.extend_from_slice(&marks[1..len]);
            self.ends.push(end_of(len - 1));
        } else {
            // Short runs are written without a branch: the next run overwrites the excess.
            self.starts.resize(len + SHORT_RUN, marks[0]);
            self.ends.resize(len + SHORT_RUN, end_of(0));
            for (run, &start) in marks
                .iter()
                .enumerate()
                .skip(1)
                .take_while(|&(_, &start)| start < rows.end)
            {
                let (first, end) = ((start - rows.start) as usize, end_of(run));
                for chunk in (first..(end.min(rows.end) - rows.start) as usize).step_by(SHORT_RUN) {
                    self.starts[chunk..chunk + SHORT_RUN].fill(start);
                    self.ends[chunk..chunk + SHORT_RUN].fill(end);
                }
            }
            self.starts.truncate(len);
            self.ends.truncate(len);
        }
        self.current += passed as u64;
        self.marks
            .release_before(self.current.saturating_sub(self.kept_behind));
        Ok(())
    }
}
