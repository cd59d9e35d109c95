//! A window at work: it pulls input only when no row can leave.

use std::fmt;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;
use spillring::{Pool, Reservation};

use super::Window;
use super::arrival::{Arrival, Boundaries};
use super::results::Results;
use super::tape::Space;
use crate::spool::Spool;
use crate::{Error, Result, SortKey};

/// The memory for an arrival's boundaries and one call's copy of its rows, in pages.
pub(super) const PAGES: usize = 4;

/// Counts of the work that a window has done so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct WindowMetrics {
    /// Frames, over all calls, that were computed with the help of a segment tree.
    pub tree_frames: u64,
}

/// The output of [`Window::run`]. It gives its memory back as soon as it ends or fails.
pub struct Windowed<I> {
    window: Window,
    pool: Pool,
    input: I,
    row_count: Option<u64>,
    phase: Phase,
    metrics: WindowMetrics,
}

enum Phase {
    Unstarted,
    Running(Box<Run>),
    Ended,
}

impl<I> Windowed<I> {
    pub(super) fn new(window: Window, pool: Pool, input: I) -> Self {
        Self {
            window,
            pool,
            input,
            row_count: None,
            phase: Phase::Unstarted,
            metrics: WindowMetrics::default(),
        }
    }

    /// Says how many rows the input has, before the first is read. Without partition keys,
    /// `ntile`, `percent_rank` and `cume_dist` then buffer no rows. A wrong count is an error.
    #[must_use]
    pub fn with_row_count(mut self, rows: u64) -> Self {
        if matches!(self.phase, Phase::Unstarted) {
            self.row_count = Some(rows);
        }
        self
    }

    /// The work done up to the last batch.
    pub fn metrics(&self) -> WindowMetrics {
        self.metrics
    }
}

impl<I: Iterator<Item = Result<RecordBatch>>> Windowed<I> {
    fn advance(&mut self) -> Result<Option<RecordBatch>> {
        let mut run = match std::mem::replace(&mut self.phase, Phase::Ended) {
            Phase::Unstarted => Box::new(Run::new(&self.window, &self.pool, self.row_count)?),
            Phase::Running(run) => run,
            Phase::Ended => return Ok(None),
        };
        let batch = run.next_batch(&mut self.input)?;
        self.metrics.tree_frames = run
            .results
            .iter()
            .map(|results| results.evaluator.tree_frames())
            .sum();
        if batch.is_some() {
            self.phase = Phase::Running(run);
        }
        Ok(batch)
    }
}

impl<I: Iterator<Item = Result<RecordBatch>>> Iterator for Windowed<I> {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        self.advance().transpose()
    }
}

impl<I> fmt::Debug for Windowed<I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Windowed")
            .field("window", &self.window)
            .finish_non_exhaustive()
    }
}

struct Run {
    input: SchemaRef,
    output: SchemaRef,
    kept_columns: Vec<usize>,
    /// The kept columns of the rows that have yet to leave, if any columns are kept.
    payload: Option<Spool>,
    results: Vec<Results>,
    partitions: Boundaries,
    groups: Boundaries,
    needs_peers: bool,
    /// The rows of the newest batch that the calls have yet to see.
    unseen: RecordBatch,
    batch_rows: usize,
    promised_rows: Option<u64>,
    arrived: u64,
    departed: u64,
    has_ended: bool,
    _heap: Reservation,
}

impl Run {
    fn new(window: &Window, pool: &Pool, promised_rows: Option<u64>) -> Result<Self> {
        let space = Space {
            pool: pool.clone(),
            page_bytes: window.page_bytes,
        };
        let heap = pool.reserve_blocking(window.heap_bytes())?;
        let kept = window.input.project(&window.kept_columns)?;
        let results = window.plans.iter().map(|plan| {
            Ok(Results::new(
                (plan.open)(&space)?,
                plan.field.data_type(),
                &space,
            ))
        });
        let mut partitions = Boundaries::new(window.partition_by.clone());
        if let Some(rows) = promised_rows.filter(|_| window.partition_by.is_empty()) {
            partitions.last_end = rows;
        }
        Ok(Self {
            input: window.input.clone(),
            output: window.schema(),
            kept_columns: window.kept_columns.clone(),
            payload: (!kept.fields().is_empty())
                .then(|| space.spool(kept.into()))
                .transpose()?,
            results: results.collect::<Result<_>>()?,
            partitions,
            groups: Boundaries::new(window.order_by.iter().map(SortKey::column).collect()),
            needs_peers: window.plans.iter().any(|plan| plan.needs_peers),
            unseen: RecordBatch::new_empty(window.input.clone()),
            batch_rows: space.batch_rows(),
            promised_rows,
            arrived: 0,
            departed: 0,
            has_ended: false,
            _heap: heap,
        })
    }

    fn next_batch(
        &mut self,
        input: &mut dyn Iterator<Item = Result<RecordBatch>>,
    ) -> Result<Option<RecordBatch>> {
        loop {
            if let Some(batch) = self.answer()? {
                return Ok(Some(batch));
            } else if self.has_ended {
                assert_eq!(
                    self.departed, self.arrived,
                    "every frame ends with the input"
                );
                return Ok(None);
            } else if self.unseen.num_rows() > 0 {
                self.show_next_rows()?;
            } else {
                match input.next() {
                    Some(batch) => self.receive(batch?)?,
                    None => self.end()?,
                }
            }
        }
    }

    /// The next rows that every call has a result for.
    fn answer(&mut self) -> Result<Option<RecordBatch>> {
        let _span = tracing::debug_span!("evaluate window").entered();
        let mut ready = (self.arrived - self.departed) as usize;
        for results in &mut self.results {
            ready = ready.min(results.fill()?);
        }
        (ready > 0).then(|| self.depart(ready)).transpose()
    }

    fn receive(&mut self, batch: RecordBatch) -> Result<()> {
        let types = |schema: &SchemaRef| {
            schema
                .fields()
                .iter()
                .map(|field| field.data_type().clone())
                .collect::<Vec<_>>()
        };
        if *batch.schema_ref() != self.input && types(batch.schema_ref()) != types(&self.input) {
            return Err(Error::Invalid(format!(
                "a window was made for the columns {} but got a batch of {}",
                self.input,
                batch.schema()
            )));
        }
        let rows = self.arrived + batch.num_rows() as u64;
        if self.promised_rows.is_some_and(|promised| rows > promised) {
            return Err(self.miscounted("more"));
        }
        if let Some(payload) = &mut self.payload {
            payload.append(&batch.project(&self.kept_columns)?)?;
        }
        self.unseen = batch;
        Ok(())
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

    fn end(&mut self) -> Result<()> {
        if self
            .promised_rows
            .is_some_and(|promised| self.arrived < promised)
        {
            return Err(self.miscounted("fewer"));
        }
        self.has_ended = true;
        self.partitions.close(self.arrived);
        self.groups.close(self.arrived);
        self.unseen = RecordBatch::new_empty(self.input.clone());
        self.show(&self.unseen.clone())
    }

    fn show(&mut self, batch: &RecordBatch) -> Result<()> {
        let rows = self.arrived..self.arrived + batch.num_rows() as u64;
        self.arrived = rows.end;
        let arrival = Arrival {
            batch,
            rows,
            partitions: &self.partitions,
            groups: &self.groups,
        };
        self.results
            .iter_mut()
            .try_for_each(|results| results.evaluator.append(&arrival))
    }

    /// Up to `rows` rows with their results.
    fn depart(&mut self, mut rows: usize) -> Result<RecordBatch> {
        let mut columns = Vec::with_capacity(self.output.fields().len());
        if let Some(payload) = &mut self.payload {
            let kept = payload.read(self.departed..self.departed + rows as u64)?;
            rows = kept.num_rows();
            payload.release_before(self.departed + rows as u64);
            columns.extend_from_slice(kept.columns());
        }
        for results in &mut self.results {
            columns.push(results.take(rows)?);
        }
        self.departed += rows as u64;
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        Ok(RecordBatch::try_new_with_options(
            self.output.clone(),
            columns,
            &options,
        )?)
    }

    fn miscounted(&self, comparison: &str) -> Error {
        let promised = self.promised_rows.unwrap_or_default();
        Error::Invalid(format!(
            "a window's input has {comparison} rows than the {promised} that were stated"
        ))
    }
}
