//! Runs an aggregation's phases on its threads, up to the point where groups can be finished.
//!
//! 1. Each thread drains inputs into its own tables and stores.
//! 2. The distinct combinations of each `DISTINCT` are finished, and consumed as the input was.
//! 3. The stores are turned into results, which go to the main tables.
//!
//! A `ROLLUP` or a `CUBE` runs twice if it can: by all its keys, and then from those groups' states.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, NullArray, RecordBatch};
use parking_lot::Mutex;
use spillring::{Claim, Pool};

use super::budget::{Budget, THREAD_BYTES, affordable_threads};
use super::finish::{Finisher, Queue};
use super::keys::Grouping;
use super::plan::{Method, Plan};
use super::preaggregate::{Aggregator, Radix};
use super::rows::Rows;
use super::select::Chunker;
use super::store::{self, RowStore};
use super::table::GroupTable;
use crate::flat::{Columns, View};
use crate::hash::Partition;
use crate::workers::Inputs;
use crate::{Result, canonical};

enum Sink {
    Rows(Box<RowStore>),
    Chunks(Box<Chunker>),
}

/// One thread's tables and stores. Each is taken away when it has had all of its rows.
struct Worker {
    main: Aggregator,
    /// By source.
    distinct: Vec<Option<Aggregator>>,
    sinks: Vec<Option<Sink>>,
}

impl Worker {
    /// Takes wide rows from a source. `is_covered` says that their groups reach the main table in
    /// some other way, so that it needs only the rows that change its states.
    fn consume(
        &mut self,
        plan: &Plan,
        source: usize,
        rows: &Rows,
        mut is_covered: bool,
    ) -> Result<()> {
        let sinks = plan.stores.iter().zip(&mut self.sinks);
        for (store, sink) in sinks.filter(|(store, _)| store.source == source) {
            let present = store.condition.evaluate(&rows.columns)?;
            is_covered |= present.is_none();
            let rows = rows.select(&store.columns).retain(present)?;
            match (sink, &store.method) {
                (Some(Sink::Rows(sink)), Method::Sort(plan)) => sink.push_arrays(&plan.rows, &rows),
                (Some(Sink::Chunks(sink)), Method::Select(plan)) => sink.push(plan, &rows),
                _ => unreachable!("a store has its own kind of sink until its source ends"),
            }?;
        }
        if is_covered && plan.main.feeds[source].is_empty() {
            return Ok(());
        }
        let columns = &plan.sources[source].columns;
        self.main.push(source, &rows.select(columns))
    }

    fn consume_input(&mut self, plan: &Plan, rows: &Rows) -> Result<()> {
        let mut is_covered = false;
        for (source, aggregator) in plan.sources.iter().zip(&mut self.distinct) {
            if let (Some(distinct), Some(aggregator)) = (&source.distinct, aggregator) {
                let present = distinct.condition.evaluate(&rows.columns)?;
                is_covered |= present.is_none();
                let mut rows = rows.select(&distinct.columns).retain(present)?;
                for column in &mut rows.columns[plan.key_count..] {
                    *column = canonical(column)?;
                }
                aggregator.push(0, &rows)?;
            }
        }
        self.consume(plan, 0, rows, is_covered)
    }

    fn merge_into_sets(
        &mut self,
        plan: &Plan,
        grouping: &Grouping,
        finest: &mut GroupTable,
        groups: Range<usize>,
    ) -> Result<()> {
        let keys = finest.keys_of(groups.clone())?;
        let exported = finest.export(groups);
        let states = &exported.columns[keys.columns.len()..];
        for in_set in grouping.keys_by_set(&keys) {
            let in_set = plan.main.keys.flatten_arrays(&in_set, keys.len)?;
            self.main.push_states(&View {
                columns: in_set.columns().chain(states.iter().copied()).collect(),
                rows: keys.len,
            })?;
        }
        Ok(())
    }
}

pub(super) struct Run<'a> {
    plan: &'a Plan,
    pool: &'a Pool,
    /// In a later phase, the work on a stage's partitions takes the place of that stage.
    budget: Budget,
    workers: Vec<Mutex<Worker>>,
    /// The pool's minimum covers one thread, and this the others.
    _claim: Claim,
}

impl<'a> Run<'a> {
    /// Stops reading once a thread has `limit` groups.
    pub fn execute(
        plan: &'a Plan,
        grouping: &Grouping,
        (threads, limit): (usize, usize),
        pool: &'a Pool,
        inputs: Vec<impl Iterator<Item = Result<RecordBatch>> + Send>,
    ) -> Result<Queue> {
        let stages = plan.sources.len() + plan.stores.len();
        let run = Self::start(plan, grouping, pool, threads, stages)?;
        run.drain(grouping, limit, inputs)?;
        for source in 1..plan.sources.len() {
            run.finish_distinct(source)?;
        }
        run.finish_stores()?;
        run.into_queue()
    }

    /// Merges the `finest` groups, which have all the keys, into the groups of each set.
    pub fn roll_up(
        plan: &'a Plan,
        grouping: &Grouping,
        threads: usize,
        pool: &'a Pool,
        finest: Queue,
    ) -> Result<Queue> {
        let run = Self::start(plan, grouping, pool, threads, 2)?;
        let finest = Arc::new(finest);
        let turns = std::iter::repeat_with(|| Ok(()));
        run.on_each_thread(vec![turns], |worker, turns| {
            let mut finisher = Finisher::new(&finest, &run.budget);
            // The turns end early if another thread fails.
            for _ in turns.items() {
                let merged = finisher.next_with(|table, groups| {
                    worker.merge_into_sets(plan, grouping, table, groups)
                });
                if merged?.is_none() {
                    break;
                }
            }
            worker.main.evict_if_large()
        })?;
        run.into_queue()
    }

    fn into_queue(self) -> Result<Queue> {
        let tables = self.workers.into_iter().map(|w| w.into_inner().main);
        Queue::new(&self.plan.main, tables.collect())
    }

    /// Each thread will fill `stages` tables and stores at the same time.
    fn start(
        plan: &'a Plan,
        grouping: &Grouping,
        pool: &'a Pool,
        threads: usize,
        stages: usize,
    ) -> Result<Self> {
        let claim = pool.claim((affordable_threads(pool, threads) - 1) * THREAD_BYTES);
        let threads = match plan.holds_one_group() {
            true => threads,
            false => 1 + claim.bytes() / THREAD_BYTES,
        };
        let budget = Budget::new(pool, threads, stages);
        let radix = Radix::new(budget.fan_out());
        let worker = |_| {
            let distinct = plan.sources.iter().map(|source| {
                let table = &source.distinct.as_ref()?.table;
                Some(Aggregator::new(table, &budget, &radix))
            });
            let sinks = plan.stores.iter().map(|store| match &store.method {
                Method::Sort(plan) => {
                    Sink::Rows(RowStore::unpartitioned(&budget, &plan.rows).into())
                }
                Method::Select(plan) => Sink::Chunks(Chunker::new(plan, &budget, &radix).into()),
            });
            Mutex::new(Worker {
                main: Aggregator::new(&plan.main, &budget, &radix),
                distinct: distinct.collect(),
                sinks: sinks.map(Some).collect(),
            })
        };
        let workers: Vec<_> = (0..threads).map(worker).collect();
        for rows in grouping.groups_without_rows() {
            (workers[0].lock().main).push(plan.main.feeds.len() - 1, &rows)?;
        }
        Ok(Self {
            plan,
            pool,
            budget,
            workers,
            _claim: claim,
        })
    }

    fn on_each_thread<T, I: Iterator<Item = Result<T>> + Send>(
        &self,
        inputs: Vec<I>,
        work: impl Fn(&mut Worker, &Inputs<I>) -> Result<()> + Sync,
    ) -> Result<()> {
        let inputs = Inputs::new(inputs);
        let work = |thread: usize| work(&mut self.workers[thread].lock(), &inputs);
        inputs
            .drain("aggregate", self.workers.len(), work)
            .map(drop)
    }

    fn drain(
        &self,
        grouping: &Grouping,
        limit: usize,
        inputs: Vec<impl Iterator<Item = Result<RecordBatch>> + Send>,
    ) -> Result<()> {
        self.on_each_thread(inputs, |worker, inputs| {
            for batch in inputs.batches() {
                let (position, batch) = batch?;
                grouping.widen(self.plan, position, batch, |rows| {
                    worker.consume_input(self.plan, rows)
                })?;
                if worker.main.table().len() >= limit {
                    inputs.stop();
                }
            }
            // Tables that will have to be merged move to partitions here, on all threads at once.
            if self.workers.len() > 1 || self.plan.sources.len() > 2 {
                let mut distinct = worker.distinct.iter_mut().flatten();
                distinct.try_for_each(Aggregator::evict_if_large)?;
                worker.main.evict_if_large()?;
            }
            Ok(())
        })
    }

    fn finish_distinct(&self, source: usize) -> Result<()> {
        let Some(distinct) = &self.plan.sources[source].distinct else {
            return Ok(());
        };
        let workers = self.workers.iter();
        let tables = workers.filter_map(|worker| worker.lock().distinct[source].take());
        let queue = Arc::new(Queue::new(&distinct.table, tables.collect())?);
        let finishers = self.workers.iter().map(|_| {
            let mut finisher = Finisher::new(&queue, &self.budget);
            std::iter::from_fn(move || finisher.next_rows().transpose())
        });
        self.on_each_thread(finishers.collect(), |worker, finishers| {
            finishers.items().try_for_each(|rows| {
                let Rows { columns, len } = rows?;
                let unused: ArrayRef = Arc::new(NullArray::new(len));
                let mut wide = vec![unused; self.plan.position + 1 + self.plan.key_count];
                (distinct.columns.iter().zip(columns)).for_each(|(&at, column)| wide[at] = column);
                worker.consume(self.plan, source, &Rows { columns: wide, len }, true)
            })
        })
    }

    fn finish_stores(&self) -> Result<()> {
        let stores = (0..self.plan.stores.len()).map(|store| self.close_store(store));
        let stores = stores.collect::<Result<Vec<_>>>()?;
        for (index, mut partitions) in stores.into_iter().enumerate() {
            let feed = self.plan.sources.len() + index;
            partitions.retain(|partition| partition.rows > 0);
            match &self.plan.stores[index].method {
                Method::Select(plan) => {
                    let partitions = partitions.into_iter().map(Ok);
                    self.on_each_thread(vec![partitions], |worker, partitions| {
                        let mut budget = self.budget.clone();
                        budget.note_held(usize::MAX);
                        let emit = &mut |rows: &Rows| worker.main.push(feed, rows);
                        (partitions.items()).try_for_each(|part| plan.select(&budget, part?, emit))
                    })?;
                }
                Method::Sort(plan) => {
                    let Some(rows) = partitions.pop() else {
                        continue;
                    };
                    for worker in &self.workers {
                        worker.lock().main.evict_if_large()?;
                    }
                    let results = plan.reduce(self.pool, self.workers.len(), rows)?;
                    let ahead_bytes = self.budget.read_ahead_bytes();
                    let results = store::batches(&plan.results, results, ahead_bytes);
                    self.on_each_thread(vec![results], |worker, results| {
                        (results.items()).try_for_each(|rows| worker.main.push(feed, &rows?.into()))
                    })?;
                }
            }
        }
        Ok(())
    }

    /// Every thread's partitions of a store, merged.
    fn close_store(&self, store: usize) -> Result<Vec<Partition>> {
        let mut merged = Vec::new();
        for worker in &self.workers {
            let own = match worker.lock().sinks[store].take() {
                Some(Sink::Rows(sink)) => sink.finish()?,
                Some(Sink::Chunks(sink)) => sink.finish()?,
                None => continue,
            };
            merged.resize_with(own.len(), Partition::default);
            (merged.iter_mut().zip(own)).for_each(|(merged, own)| merged.append(own));
        }
        Ok(merged)
    }
}
