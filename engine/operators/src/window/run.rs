//! A window at work: it keeps the rows that pass through until their results are known, and reads
//! input only when no row can leave.

use std::collections::VecDeque;
use std::fmt;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;
use spillring::Pool;

use super::buffer::Workspace;
use super::parallel::Parallel;
use super::plan::WindowPlan;
use super::serial::{Progress, ResultColumns, Serial};
use crate::spool::Spool;
use crate::{Error, Result};

/// Counts of the work that a window has done so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct WindowMetrics {
    /// Frames, over all calls, that were computed with the help of a segment tree.
    pub tree_frames: u64,
}

/// The output of [`Window::run`](super::Window::run). It gives its memory back as soon as it ends or fails.
pub struct Windowed<I> {
    plan: WindowPlan,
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
    pub(super) fn new(plan: WindowPlan, pool: Pool, input: I) -> Self {
        Self {
            plan,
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
            Phase::Unstarted => Box::new(Run::new(
                &self.plan,
                &self.pool,
                self.row_count,
                &mut self.input,
            )?),
            Phase::Running(run) => run,
            Phase::Ended => return Ok(None),
        };
        let batch = run.next_batch(&mut self.input)?;
        self.metrics.tree_frames = match &run.evaluation {
            Evaluation::Serial(serial, _) => serial.tree_frames(),
            Evaluation::Parallel(parallel) => parallel.tree_frames(),
        };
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
            .field("schema", &self.plan.schema())
            .finish_non_exhaustive()
    }
}

type Batches<'a> = &'a mut dyn Iterator<Item = Result<RecordBatch>>;

enum Evaluation {
    /// With the batches that were read before it started.
    Serial(Box<Serial>, VecDeque<Option<RecordBatch>>),
    Parallel(Box<Parallel>),
}

struct Run {
    evaluation: Evaluation,
    checked: CheckedInput,
    output: SchemaRef,
    /// Results whose rows have yet to leave.
    ready: ResultColumns,
    departed: u64,
}

impl Run {
    fn new(
        plan: &WindowPlan,
        pool: &Pool,
        promised_rows: Option<u64>,
        input: Batches,
    ) -> Result<Self> {
        let space = Workspace {
            pool: pool.clone(),
            page_bytes: plan.page_bytes,
        };
        let kept = plan.input.project(&plan.kept_columns)?;
        let mut checked = CheckedInput {
            schema: plan.input.clone(),
            kept_columns: plan.kept_columns.clone(),
            payload: (!kept.fields().is_empty())
                .then(|| space.spool(kept.into()))
                .transpose()?,
            promised_rows,
            rows: 0,
        };
        let serial = |read| {
            Result::<_>::Ok(Evaluation::Serial(
                Box::new(Serial::new(plan, pool, promised_rows)?),
                read,
            ))
        };
        let evaluation = match Parallel::new(plan, pool) {
            None => serial(VecDeque::new())?,
            Some(mut parallel) => {
                checked
                    .payload
                    .iter_mut()
                    .for_each(|payload| payload.allow_lag(parallel.lag_bytes()));
                match parallel.start(&mut || checked.next(input))? {
                    Some(all) => serial(all.into_iter().map(Some).chain([None]).collect())?,
                    None => Evaluation::Parallel(Box::new(parallel)),
                }
            }
        };
        Ok(Self {
            evaluation,
            checked,
            output: plan.schema(),
            ready: ResultColumns {
                columns: Vec::new(),
                rows: 0,
            },
            departed: 0,
        })
    }

    fn next_batch(&mut self, input: Batches) -> Result<Option<RecordBatch>> {
        if self.ready.rows == 0 {
            match self.next_results(input)? {
                Some(results) => self.ready = results,
                None => return Ok(None),
            }
        }
        self.depart().map(Some)
    }

    fn next_results(&mut self, input: Batches) -> Result<Option<ResultColumns>> {
        match &mut self.evaluation {
            Evaluation::Parallel(parallel) => parallel.next(&mut || self.checked.next(input)),
            Evaluation::Serial(serial, read) => loop {
                match serial.advance()? {
                    Progress::Results(results) => return Ok(Some(results)),
                    Progress::Finished => return Ok(None),
                    Progress::NeedsInput => serial.feed(
                        read.pop_front()
                            .map_or_else(|| self.checked.next(input), Ok)?,
                    )?,
                }
            },
        }
    }

    /// The first of the rows that are ready, with their results.
    fn depart(&mut self) -> Result<RecordBatch> {
        let (mut columns, mut rows) = (
            Vec::with_capacity(self.output.fields().len()),
            self.ready.rows,
        );
        if let Some(payload) = &mut self.checked.payload {
            let kept = payload.read(self.departed..self.departed + rows as u64)?;
            rows = kept.num_rows();
            payload.release_before(self.departed + rows as u64);
            columns.extend_from_slice(kept.columns());
        }
        (self.departed, self.ready.rows) = (self.departed + rows as u64, self.ready.rows - rows);
        for results in &mut self.ready.columns {
            columns.push(results.slice(0, rows));
            *results = results.slice(rows, self.ready.rows);
        }
        if self.ready.rows == 0 {
            self.ready.columns.clear();
        }
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        Ok(RecordBatch::try_new_with_options(
            self.output.clone(),
            columns,
            &options,
        )?)
    }
}

/// Checks the input, and keeps the columns that pass through.
struct CheckedInput {
    schema: SchemaRef,
    kept_columns: Vec<usize>,
    /// The kept columns of the rows that have yet to leave, if any columns are kept.
    payload: Option<Spool>,
    promised_rows: Option<u64>,
    rows: u64,
}

impl CheckedInput {
    fn next(&mut self, input: Batches) -> Result<Option<RecordBatch>> {
        let Some(batch) = input.next().transpose()? else {
            return match self
                .promised_rows
                .is_some_and(|promised| self.rows < promised)
            {
                true => Err(self.miscounted("fewer")),
                false => Ok(None),
            };
        };
        let types = |schema: &SchemaRef| {
            schema
                .fields()
                .iter()
                .map(|field| field.data_type().clone())
                .collect::<Vec<_>>()
        };
        if *batch.schema_ref() != self.schema && types(batch.schema_ref()) != types(&self.schema) {
            return Err(Error::Invalid(format!(
                "a window was made for the columns {} but got a batch of {}",
                self.schema,
                batch.schema()
            )));
        }
        self.rows += batch.num_rows() as u64;
        if self
            .promised_rows
            .is_some_and(|promised| self.rows > promised)
        {
            return Err(self.miscounted("more"));
        }
        if let Some(payload) = &mut self.payload {
            payload.append(&batch.project(&self.kept_columns)?)?;
        }
        Ok(Some(batch))
    }

    fn miscounted(&self, comparison: &str) -> Error {
        let promised = self.promised_rows.unwrap_or_default();
        Error::Invalid(format!(
            "a window's input has {comparison} rows than the {promised} that were stated"
        ))
    }
}
