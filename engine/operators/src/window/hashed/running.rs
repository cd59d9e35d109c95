//! Running aggregates and ranks from a hash table of states, with no row moved or stored.
//!
//! A row's peers have the same `ORDER BY` keys, so they lie in one run of consecutive rows, and a row
//! waits only for the end of its run. When the table is full, rows of the partitions that it lacks are
//! set aside for hash partitioning.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, RecordBatchOptions, UInt32Array, UInt64Array};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, UInt32Type};
use spillring::Pool;

use super::numbering::Numbering;
use crate::function::Function;
use crate::spool::Spool;
use crate::window::buffer::Workspace;
use crate::window::call::Call;
use crate::window::chunk::Boundaries;
use crate::window::frame::{Bound, Units};
use crate::window::keyed::{KeyedFold, keyed_fold};
use crate::window::plan::WindowPlan;
use crate::{Result, SortKey};

enum RunningCall {
    /// Its frame ends with the current row.
    ToRow(Box<dyn KeyedFold>),
    /// Its frame ends with the current row's last peer.
    ToPeers(Box<dyn KeyedFold>),
    Ranking(fn(&Ranks) -> u64),
}

/// The position of a partition's newest row.
#[derive(Clone, Copy, Default)]
struct Ranks {
    row_number: u64,
    rank: u64,
    dense_rank: u64,
    run: u64,
}

impl RunningCall {
    fn new(call: &Call, plan: &WindowPlan) -> Option<Self> {
        let (frame, fold) = (call.frame, || keyed_fold(call, &plan.input));
        Some(match (&call.function, frame.start, frame.end) {
            (Function::RowNumber, ..) => Self::Ranking(|ranks| ranks.row_number),
            (Function::Rank, ..) => Self::Ranking(|ranks| ranks.rank),
            (Function::DenseRank, ..) => Self::Ranking(|ranks| ranks.dense_rank),
            (_, Bound::Unbounded, Bound::CurrentRow) if frame.units == Units::Rows => {
                Self::ToRow(fold()?)
            }
            (_, Bound::Unbounded, Bound::CurrentRow) => Self::ToPeers(fold()?),
            // Without an ordering, the whole input is one run.
            (_, Bound::Unbounded, Bound::Unbounded) if plan.order_by.is_empty() => {
                Self::ToPeers(fold()?)
            }
            _ => return None,
        })
    }

    fn state_bytes(&self) -> usize {
        match self {
            Self::ToRow(fold) | Self::ToPeers(fold) => fold.state_bytes(),
            Self::Ranking(_) => size_of::<Ranks>(),
        }
    }
}

pub(super) struct RunningStates {
    calls: Vec<RunningCall>,
    ranks: Vec<Ranks>,
    partitions: Numbering,
    kept_columns: Vec<usize>,
    output: SchemaRef,
    /// The rows that have yet to leave, with the number of their partition as a last column.
    waiting: Spool,
    waiting_schema: SchemaRef,
    /// Present if a call depends on peers. Without it each batch is a run.
    runs: Option<Boundaries>,
    /// The first row of each run that has waiting rows, and then the input's end once it is known.
    run_starts: VecDeque<u64>,
    departed: u64,
    /// The rows before this one are in the states of the calls that wait for peers.
    added: u64,
    /// The first row of the newest batch, which waits for the next so that it can leave in one piece.
    newest_batch: u64,
    has_ended: bool,
}

impl RunningStates {
    /// `None` unless every call is a ranking or an aggregate from the partition's start.
    pub fn new(plan: &WindowPlan, calls: &[Call], pool: &Pool) -> Result<Option<Self>> {
        let Some(calls) = calls
            .iter()
            .map(|call| RunningCall::new(call, plan))
            .collect::<Option<Vec<_>>>()
        else {
            return Ok(None);
        };
        let space = Workspace {
            pool: pool.clone(),
            page_bytes: plan.page_bytes,
        };
        let number = Arc::new(Field::new("partition", DataType::UInt32, false));
        let waiting_schema = Arc::new(Schema::new([&plan.input.fields()[..], &[number]].concat()));
        let needs_runs = calls
            .iter()
            .zip(&plan.calls)
            .any(|(call, plan)| plan.needs_peers || matches!(call, RunningCall::ToPeers(_)));
        Ok(Some(Self {
            ranks: Vec::new(),
            waiting: space.spool(waiting_schema.clone())?,
            waiting_schema,
            partitions: Numbering::new(
                plan,
                calls.iter().map(RunningCall::state_bytes).sum(),
                space,
            )?,
            calls,
            kept_columns: plan.kept_columns.clone(),
            output: plan.schema(),
            runs: needs_runs
                .then(|| Boundaries::new(plan.order_by.iter().map(SortKey::column).collect())),
            run_starts: VecDeque::new(),
            departed: 0,
            added: 0,
            newest_batch: 0,
            has_ended: false,
        }))
    }

    /// The rows that were set aside, in their order.
    pub fn into_overflow(self) -> Option<impl Iterator<Item = Result<RecordBatch>> + Send> {
        let (mut spool, mut next) = (self.partitions.into_overflow()?, 0);
        Some(std::iter::from_fn(move || {
            spool.release_before(next);
            (next < spool.len()).then(|| {
                spool
                    .read(next..spool.len())
                    .inspect(|batch| next += batch.num_rows() as u64)
            })
        }))
    }

    pub fn next(
        &mut self,
        input: &mut dyn Iterator<Item = Result<RecordBatch>>,
    ) -> Result<Option<RecordBatch>> {
        loop {
            let complete = self.run_starts.back().copied().unwrap_or(0);
            if self.departed < complete.min(self.newest_batch) {
                return self.depart(complete).map(Some);
            } else if self.has_ended {
                return Ok(None);
            }
            self.newest_batch = self.waiting.len();
            match input.next() {
                Some(batch) => self.receive(batch?)?,
                None => {
                    self.has_ended = true;
                    self.run_starts.push_back(self.waiting.len());
                }
            }
        }
    }

    fn receive(&mut self, batch: RecordBatch) -> Result<()> {
        let (batch, numbers) = self.partitions.number(batch)?;
        match &mut self.runs {
            _ if numbers.is_empty() => return Ok(()),
            Some(runs) => {
                runs.find(&batch, self.waiting.len(), &[])?;
                self.run_starts.extend(&runs.starts);
            }
            None => self.run_starts.push_back(self.waiting.len()),
        }
        let columns = [batch.columns(), &[Arc::new(UInt32Array::from(numbers))]].concat();
        self.waiting
            .append(&RecordBatch::try_new(self.waiting_schema.clone(), columns)?)
    }

    /// The next rows with their results. Every run before `complete` has ended.
    fn depart(&mut self, complete: u64) -> Result<RecordBatch> {
        let first = self.departed;
        let mut batch = self.waiting.read(
            first..if first < self.added {
                self.added
            } else {
                complete
            },
        )?;
        if first >= self.added {
            let whole_runs = self
                .run_starts
                .partition_point(|&start| start <= first + batch.num_rows() as u64)
                - 1;
            match whole_runs {
                0 => self.add_ahead(self.run_starts[1])?,
                _ => batch = batch.slice(0, (self.run_starts[whole_runs] - first) as usize),
            }
        }
        let (partitions, is_added) = (partition_numbers(&batch), first < self.added);
        self.departed += batch.num_rows() as u64;
        self.waiting.release_before(self.departed);

        // Each row's run, as one more than the number of its first row.
        let mut runs = Vec::with_capacity(partitions.len());
        while runs.len() < partitions.len() {
            let (start, end) = (self.run_starts[0], self.run_starts[1]);
            runs.resize((end.min(self.departed) - first) as usize, start + 1);
            self.run_starts.pop_front_if(|_| end <= self.departed);
        }
        let ranks = self.rank(&partitions, &runs);
        let mut columns: Vec<_> = self
            .kept_columns
            .iter()
            .map(|&column| batch.column(column).clone())
            .collect();
        for call in &mut self.calls {
            columns.push(match call {
                RunningCall::ToRow(fold) => fold.add_running(&batch, &partitions, None)?,
                RunningCall::ToPeers(fold) if is_added => fold.results(&partitions)?,
                RunningCall::ToPeers(fold) => fold.add_running(&batch, &partitions, Some(&runs))?,
                RunningCall::Ranking(result) => {
                    Arc::new(UInt64Array::from_iter_values(ranks.iter().map(*result))) as ArrayRef
                }
            });
        }
        let options = RecordBatchOptions::new().with_row_count(Some(partitions.len()));
        Ok(RecordBatch::try_new_with_options(
            self.output.clone(),
            columns,
            &options,
        )?)
    }

    /// Adds a run that spans several batches to the states, before any of its rows can leave.
    fn add_ahead(&mut self, end: u64) -> Result<()> {
        self.added = self.departed;
        while self.added < end {
            let batch = self.waiting.read(self.added..end)?;
            let partitions = partition_numbers(&batch);
            for call in &mut self.calls {
                if let RunningCall::ToPeers(fold) = call {
                    fold.add(&batch, &partitions)?;
                }
            }
            self.added += batch.num_rows() as u64;
        }
        Ok(())
    }

    /// The ranks of each row, if a call reads them.
    fn rank(&mut self, partitions: &[usize], runs: &[u64]) -> Vec<Ranks> {
        if !self
            .calls
            .iter()
            .any(|call| matches!(call, RunningCall::Ranking(_)))
        {
            return Vec::new();
        }
        self.ranks.resize(self.partitions.count(), Ranks::default());
        let rank = |(&partition, &run): (&usize, &u64)| {
            let ranks = &mut self.ranks[partition];
            ranks.row_number += 1;
            if ranks.run != run {
                (ranks.rank, ranks.dense_rank, ranks.run) =
                    (ranks.row_number, ranks.dense_rank + 1, run);
            }
            *ranks
        };
        partitions.iter().zip(runs).map(rank).collect()
    }
}

fn partition_numbers(waiting: &RecordBatch) -> Vec<usize> {
    let numbers = waiting
        .column(waiting.num_columns() - 1)
        .as_primitive::<UInt32Type>();
    numbers
        .values()
        .iter()
        .map(|&number| number as usize)
        .collect()
}
