//! An external sort on blocks.
//!
//! [`runs`] turns the input into sorted runs of pages, by a [`sweep`] if memory is short. [`cut`]
//! splits the runs by key range and [`merge`] puts each range in order. Both phases use every thread
//! and the same [`order`]. The sort never learns whether a page was on disk: it says which ones it
//! needs next, and pins them.

mod compare;
mod cut;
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
use merge::Merge;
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
}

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
        })
    }

    /// Puts only these input columns in the output, in this order. A key need not be among them.
    pub fn with_kept_columns(self, columns: Vec<usize>) -> Result<Self> {
        let layout = Layout::keeping(self.layout.input().clone(), &columns)?;
        let Self {
            stated_keys,
            threads,
            expected_rows,
            ..
        } = self;
        Ok(Self {
            threads,
            expected_rows,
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

    /// The schema of the output.
    pub fn schema(&self) -> SchemaRef {
        self.layout.output().clone()
    }

    /// The memory to admit this sort with.
    pub fn share(&self) -> Share {
        Share::named("sort")
            .at_least(Self::MINIMUM_BYTES)
            .expecting(1 << 30)
    }

    /// Drains all the inputs, on the sort's threads, and returns their rows in order.
    pub fn run<I>(&self, pool: &Pool, inputs: Vec<I>) -> Result<Sorted>
    where
        I: Iterator<Item = Result<RecordBatch>> + Send,
    {
        let runs = passes::reduce(self, pool, runs::build(self, pool, inputs)?)?;
        Ok(Sorted {
            row_count: runs.iter().map(|run| run.row_count() as u64).sum(),
            merge: Some(Merge::start(self, pool, Sizes::beside(pool, &runs), runs)?),
        })
    }
}

/// The output of a [`Sort`], in batches of at most about a megabyte. Dropping it frees its blocks.
pub struct Sorted {
    row_count: u64,
    /// `None` after the last batch, an error or a panic.
    merge: Option<Merge<RecordBatch>>,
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
        let mut merge = self.merge.take()?;
        let next = merge.next_part().transpose();
        if matches!(next, Some(Ok(_))) {
            self.merge = Some(merge);
        }
        next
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
