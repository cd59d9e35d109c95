//! An external sort on blocks.
//!
//! [`runs`] turns the input into sorted runs of pages, by a [`sweep`] if memory is short. [`cut`]
//! splits the runs by key range and [`merge`] puts each range in order. Both phases use every thread
//! and the same [`order`]. The sort never learns whether a page was on disk: it says which ones it
//! needs next, and pins them.

mod compare;
mod cut;
mod cutoff;
mod merge;
mod order;
mod passes;
mod radix;
mod run;
mod runs;
mod sizes;
mod sweep;
mod waiting;

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use spillring::{Pool, Share};

use crate::flat::Layout;
use crate::{Error, Result, SortKey};
use compare::FlatKey;
use cutoff::Cutoff;
use merge::Merge;
use run::Run;
use sizes::Sizes;

/// Sorts Arrow batches of any total size within a pool's share of memory.
///
/// -0.0 equals 0.0, and all NaNs are equal and greatest. The order of rows with equal keys is not
/// specified.
///
/// ```
/// # use std::sync::Arc;
/// # use arrow::array::{ArrayRef, Int32Array, RecordBatch};
/// use spillring_operators::{Sort, SortKey};
///
/// let runtime = spillring::Runtime::builder().with_memory_limit(16 << 20).build()?;
/// let column: ArrayRef = Arc::new(Int32Array::from(vec![3, 1, 2]));
/// let batch = RecordBatch::try_from_iter([("n", column)])?;
///
/// let sort = Sort::new(batch.schema(), vec![SortKey::new(0, Default::default())])?;
/// let [pool] = runtime.admit_blocking([sort.share()])?;
/// let mut sorted = sort.run(&pool, vec![[Ok(batch)].into_iter()])?;
///
/// let first = sorted.next().expect("there are rows")?;
/// assert_eq!(**first.column(0), Int32Array::from(vec![1, 2, 3]));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Clone)]
pub struct Sort {
    layout: Arc<Layout>,
    stated_keys: Vec<SortKey>,
    keys: Arc<[FlatKey]>,
    threads: usize,
    expected_rows: Option<usize>,
    limit: Option<usize>,
}

/// A sort that keeps at most this many rows is unlikely to have use for much memory.
const FEW_ROWS: usize = 10_000;

impl Sort {
    pub(crate) const MINIMUM_BYTES: usize = sizes::THREAD_BYTES;

    /// Describes a sort of batches with this schema, on one thread.
    pub fn new(schema: SchemaRef, keys: Vec<SortKey>) -> Result<Self> {
        Self::on_layout(Layout::new(schema)?, keys)
    }

    fn on_layout(mut layout: Layout, stated_keys: Vec<SortKey>) -> Result<Self> {
        let keys = stated_keys
            .iter()
            .map(|key| FlatKey::new(*key, &mut layout));
        let keys = keys.collect::<Result<_>>()?;
        Ok(Self {
            layout: Arc::new(layout),
            stated_keys,
            keys,
            threads: 1,
            expected_rows: None,
            limit: None,
        })
    }

    /// Puts only these input columns in the output, in this order. A key need not be among them.
    pub fn with_kept_columns(self, columns: Vec<usize>) -> Result<Self> {
        let layout = Layout::keeping(self.layout.input().clone(), &columns)?;
        let Self {
            stated_keys,
            threads,
            expected_rows,
            limit,
            ..
        } = self;
        Ok(Self {
            threads,
            expected_rows,
            limit,
            ..Self::on_layout(layout, stated_keys)?
        })
    }

    /// Allows this many threads, the caller's among them. A small share uses fewer.
    pub fn with_threads(self, threads: usize) -> Self {
        Self {
            threads: threads.max(1),
            ..self
        }
    }

    /// Gives an estimate of the input's size, which lets a very large input merge in one pass.
    pub fn with_expected_rows(self, rows: usize) -> Self {
        Self {
            expected_rows: Some(rows),
            ..self
        }
    }

    /// Yields only the first `rows` rows, and stores few of the others.
    pub fn with_limit(self, rows: usize) -> Self {
        let limit = Some(rows);
        Self { limit, ..self }
    }

    /// The schema of the output.
    pub fn schema(&self) -> SchemaRef {
        self.layout.output().clone()
    }

    /// The memory to admit this sort with.
    pub fn share(&self) -> Share {
        let heap_bytes = self.limit.map_or(0, |_| cutoff::HEAP_BYTES);
        let share = match self.limit {
            Some(..=FEW_ROWS) => Share::named("top-k").at_most(sizes::useful_bytes(self.threads)),
            _ => Share::named("sort"),
        };
        share
            .at_least(Self::MINIMUM_BYTES + heap_bytes)
            .expecting(1 << 30)
    }

    /// Drains all the inputs, on the sort's threads, and returns their rows in order.
    pub fn run<I>(&self, pool: &Pool, inputs: Vec<I>) -> Result<Sorted>
    where
        I: Iterator<Item = Result<RecordBatch>> + Send,
    {
        let cutoff = |limit| Cutoff::new(pool, self.layout.input(), &self.stated_keys, limit);
        let cutoff = self.limit.and_then(cutoff);
        let runs = runs::build(self, pool, inputs, cutoff)?;
        let rows: usize = runs.iter().map(Run::row_count).sum();
        let rows = rows.min(self.limit.unwrap_or(rows));
        Ok(Sorted {
            row_count: rows as u64,
            rows_left: rows,
            merge: Some(FinalMerge::plan(self, pool, runs)?),
        })
    }
}

/// The merge that yields the output, and the share that it was planned for.
struct FinalMerge {
    merge: Merge<RecordBatch>,
    sort: Sort,
    pool: Pool,
    share_bytes: usize,
}

impl FinalMerge {
    fn plan(sort: &Sort, pool: &Pool, runs: Vec<Run>) -> Result<Self> {
        let runs = passes::reduce(sort, pool, runs)?;
        Ok(Self {
            share_bytes: pool.share_bytes(),
            merge: Merge::start(sort, pool, Sizes::beside(pool, &runs), runs)?,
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

/// The output of a [`Sort`], in batches of at most about a megabyte. Dropping it frees its blocks.
pub struct Sorted {
    row_count: u64,
    rows_left: usize,
    /// `None` after the last batch, an error or a panic.
    merge: Option<FinalMerge>,
}

impl Sorted {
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

fn spawn_failed(error: std::io::Error) -> Error {
    Error::External(format!("cannot start a thread for the sort: {error}").into())
}
