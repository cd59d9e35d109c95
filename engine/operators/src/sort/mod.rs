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
mod output;
mod passes;
mod radix;
mod run;
mod runs;
mod sizes;
mod spec;
mod sweep;
mod waiting;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use spillring::{Pool, Share};

use self::cutoff::Cutoff;
pub use self::output::Sorted;
use self::spec::Spec;
use crate::flat::Layout;
use crate::{Result, SortKey};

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
    spec: Spec,
    keys: Vec<SortKey>,
    limit: Option<usize>,
}

/// A sort that keeps at most this many rows is unlikely to have use for much memory.
const FEW_ROWS: usize = 10_000;

impl Sort {
    pub(crate) const MINIMUM_BYTES: usize = sizes::THREAD_BYTES;

    /// Describes a sort of batches with this schema, on one thread.
    pub fn new(schema: SchemaRef, keys: Vec<SortKey>) -> Result<Self> {
        let spec = Spec::new(Layout::new(schema)?, &keys)?;
        let limit = None;
        Ok(Self { spec, keys, limit })
    }

    /// Puts only these input columns in the output, in this order. A key need not be among them.
    pub fn with_kept_columns(mut self, columns: Vec<usize>) -> Result<Self> {
        let layout = Layout::keeping(self.spec.layout.input().clone(), &columns)?;
        let Spec { layout, keys, .. } = Spec::new(layout, &self.keys)?;
        (self.spec.layout, self.spec.keys) = (layout, keys);
        Ok(self)
    }

    /// Allows this many threads, the caller's among them. A small share uses fewer.
    pub fn with_threads(mut self, threads: usize) -> Self {
        self.spec.threads = threads.max(1);
        self
    }

    /// Gives an estimate of the input's size, which lets a very large input merge in one pass.
    pub fn with_expected_rows(mut self, rows: usize) -> Self {
        self.spec.expected_rows = Some(rows);
        self
    }

    /// Yields only the first `rows` rows, and stores few of the others.
    pub fn with_limit(self, rows: usize) -> Self {
        let limit = Some(rows);
        Self { limit, ..self }
    }

    /// The schema of the output.
    pub fn schema(&self) -> SchemaRef {
        self.spec.layout.output().clone()
    }

    /// The memory to admit this sort with.
    pub fn share(&self) -> Share {
        let heap_bytes = self.limit.map_or(0, |_| cutoff::HEAP_BYTES);
        let share = match self.limit {
            Some(..=FEW_ROWS) => {
                Share::named("top-k").at_most(sizes::useful_bytes(self.spec.threads))
            }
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
        let cutoff = |limit| Cutoff::new(pool, self.spec.layout.input(), &self.keys, limit);
        let runs = runs::build(&self.spec, pool, inputs, self.limit.and_then(cutoff))?;
        Sorted::new(&self.spec, pool, runs, self.limit.unwrap_or(usize::MAX))
    }
}
