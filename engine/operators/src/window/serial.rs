//! Evaluates all of a window's calls over consecutive rows, on one thread.

use std::ops::Range;

use arrow::array::{ArrayRef, RecordBatch};
use spillring::{Pool, Reservation};

use super::buffer::Workspace;
use super::chunk::{Boundaries, Chunk, UNKNOWN};
use super::plan::WindowPlan;
use super::results::Results;
use crate::{Result, SortKey};

/// Every call's results for consecutive rows.
pub(super) struct ResultColumns {
    pub columns: Vec<ArrayRef>,
    pub rows: usize,
}

pub(super) enum Progress {
    Results(ResultColumns),
    NeedsInput,
    Finished,
}

pub(super) struct Serial {
    results: Vec<Results>,
    partitions: Boundaries,
    groups: Boundaries,
    needs_peers: bool,
    /// The rows of the newest batch that the calls have yet to see.
    unseen: RecordBatch,
    batch_rows: usize,
    /// The rows whose results are wanted. Only calls with local frames can skip any.
    pub wanted: Range<u64>,
    arrived: u64,
    answered: u64,
    has_ended: bool,
    _heap: Reservation,
}

impl Serial {
    /// `row_count` is the length of the input, if that is known.
    pub fn new(plan: &WindowPlan, pool: &Pool, row_count: Option<u64>) -> Result<Self> {
        let space = Workspace {
            pool: pool.clone(),
            page_bytes: plan.page_bytes,
        };
        let heap = pool.reserve_blocking(plan.heap_bytes())?;
        let results = plan.calls.iter().map(|call| {
            Ok(Results::new(
                (call.open)(&space)?,
                call.field.data_type(),
                &space,
            ))
        });
        let mut partitions = Boundaries::new(plan.partition_by.clone());
        if let Some(rows) = row_count.filter(|_| plan.partition_by.is_empty()) {
            partitions.last_end = rows;
        }
        Ok(Self {
            results: results.collect::<Result<_>>()?,
            partitions,
            groups: Boundaries::new(plan.order_by.iter().map(SortKey::column).collect()),
            needs_peers: plan.calls.iter().any(|call| call.needs_peers),
            unseen: RecordBatch::new_empty(plan.input.clone()),
            batch_rows: space.batch_rows(),
            wanted: 0..UNKNOWN,
            arrived: 0,
            answered: 0,
            has_ended: false,
            _heap: heap,
        })
    }

    pub fn tree_frames(&self) -> u64 {
        self.results
            .iter()
            .map(|results| results.evaluator.tree_frames())
            .sum()
    }

    /// Answers [`Progress::NeedsInput`] with the next batch, or with `None` at the input's end.
    pub fn feed(&mut self, batch: Option<RecordBatch>) -> Result<()> {
        if let Some(batch) = batch {
            self.unseen = batch;
            return Ok(());
        }
        self.has_ended = true;
        self.partitions.close(self.arrived);
        self.groups.close(self.arrived);
        self.unseen = RecordBatch::new_empty(self.unseen.schema());
        self.show(&self.unseen.clone())
    }

    pub fn advance(&mut self) -> Result<Progress> {
        loop {
            let unanswered = self
                .arrived
                .min(self.wanted.end)
                .saturating_sub(self.wanted.start)
                - self.answered;
            if let Some(results) = self.answer(unanswered as usize)? {
                return Ok(Progress::Results(results));
            } else if self.has_ended {
                assert_eq!(unanswered, 0, "every frame ends with the input");
                return Ok(Progress::Finished);
            } else if self.unseen.num_rows() == 0 {
                return Ok(Progress::NeedsInput);
            }
            self.show_next_rows()?;
        }
    }

    /// Up to `rows` rows that every call has a result for.
    fn answer(&mut self, mut rows: usize) -> Result<Option<ResultColumns>> {
        let _span = tracing::debug_span!("evaluate window").entered();
        for results in &mut self.results {
            rows = rows.min(results.fill()?);
        }
        if rows == 0 {
            return Ok(None);
        }
        self.answered += rows as u64;
        let columns = self.results.iter_mut().map(|results| results.take(rows));
        Ok(Some(ResultColumns {
            columns: columns.collect::<Result<_>>()?,
            rows,
        }))
    }

    fn show_next_rows(&mut self) -> Result<()> {
        let _span = tracing::debug_span!("feed window").entered();
        let len = self.unseen.num_rows().min(self.batch_rows);
        let batch = self.unseen.slice(0, len);
        self.unseen = self.unseen.slice(len, self.unseen.num_rows() - len);
        self.partitions.find(&batch, self.arrived, &[])?;
        if self.needs_peers {
            self.groups
                .find(&batch, self.arrived, &self.partitions.starts)?;
        }
        self.show(&batch)
    }

    fn show(&mut self, batch: &RecordBatch) -> Result<()> {
        let rows = self.arrived..self.arrived + batch.num_rows() as u64;
        self.arrived = rows.end;
        let chunk = Chunk {
            batch,
            rows,
            wanted: self.wanted.clone(),
            partitions: &self.partitions,
            groups: &self.groups,
        };
        self.results
            .iter_mut()
            .try_for_each(|results| results.evaluator.append(&chunk))
    }
}
