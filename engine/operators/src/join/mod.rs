//! Joins of every kind, on equal keys, on order and on any other condition.
//!
//! All of them make a table of one side and probe it with the other. They differ in the table's
//! index: a hash table or an array for keys, a sorted index for inequalities, and none for a nested
//! loop. A join runs in three phases:
//!
//! 1. `build` writes one side to pages, in partitions if it is large.
//! 2. `route` probes the partitions that fit in memory, and stores the other probe rows.
//! 3. `tasks` joins the stored partitions pair by pair, by a `block_loop` where nothing else helps.

mod bits;
mod block_loop;
mod build;
mod codes;
mod index;
mod intervals;
mod key_filter;
mod memory;
mod output;
mod pairs;
mod plan;
mod probe;
mod publish;
mod route;
mod side;
mod sorted;
mod spec;
mod store;
mod table;
mod tasks;

use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::datatypes::SchemaRef;
use spillring::Share;

use crate::Result;
use build::BuildSide;
pub use key_filter::KeyFilter;
pub use memory::JoinPool;
use memory::{Memory, THREAD_BYTES};
pub use output::{Joined, RunningJoin};
use plan::Plan;
use route::Router;
pub use spec::{Inequality, JoinColumn, JoinKind, Side};
use spec::{Key, Residual, Spec, Subscriber};

/// The minimum of the sort that a join on order runs.
const SORT_BYTES: usize = 1 << 20;

/// Joins two inputs of any size within a pool's share of memory.
///
/// Two rows match if they satisfy all the keys, the inequalities and the filter. With none of
/// those, all rows match. -0.0 equals 0.0, and all NaNs are equal and greatest.
///
/// ```
/// # use std::sync::Arc;
/// # use arrow::array::{ArrayRef, Int32Array, RecordBatch};
/// use spillring_operators::join::{Join, JoinKind, JoinPool, Side};
///
/// let ids = |values: Vec<i32>| {
///     RecordBatch::try_from_iter([("id", Arc::new(Int32Array::from(values)) as ArrayRef)])
/// };
/// let (customers, orders) = (ids(vec![1, 2, 3])?, ids(vec![3, 1, 3])?);
/// let join = Join::new(JoinKind::Anti(Side::Left), customers.schema(), orders.schema())
///     .with_key(0, 0);
///
/// let runtime = spillring::Runtime::builder().with_memory_limit(16 << 20).build()?;
/// let [pool] = runtime.admit_blocking([join.share()])?;
/// let input = |batch| vec![std::iter::once(Ok(batch))];
/// let running = join.run(&JoinPool::new(&pool), input(customers), input(orders))?;
///
/// let without_orders = running.output().next().expect("there is one")?;
/// assert_eq!(**without_orders.column(0), Int32Array::from(vec![2]));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Join(Spec);

impl Join {
    /// Describes a join on one thread. It yields the left columns and then the right ones, or for a
    /// test of one side's rows that side's columns and then any mark.
    pub fn new(kind: JoinKind, left: SchemaRef, right: SchemaRef) -> Self {
        let mut spec = Spec {
            kind,
            schemas: [left, right],
            keys: Vec::new(),
            inequalities: Vec::new(),
            residual: None,
            output: Vec::new(),
            preferred_build: Side::Right,
            expected_rows: [None; 2],
            subscribers: Vec::new(),
            threads: 1,
        };
        for side in [Side::Left, Side::Right] {
            if spec.tested_side() != Some(side.other()) {
                let columns = 0..spec.schemas[side].fields().len();
                spec.output
                    .extend(columns.map(|at| JoinColumn::Of(side, at)));
            }
        }
        if let JoinKind::Mark(_) = kind {
            spec.output.push(JoinColumn::Mark);
        }
        Self(spec)
    }

    /// Requires a left column to equal a right column of the same type. NULL equals nothing.
    pub fn with_key(mut self, left: usize, right: usize) -> Self {
        self.0.keys.push(Key {
            columns: [left, right],
            nulls_equal: false,
        });
        self
    }

    /// As [`with_key`](Self::with_key), but NULL equals NULL: `IS NOT DISTINCT FROM`.
    pub fn with_null_safe_key(mut self, left: usize, right: usize) -> Self {
        self.0.keys.push(Key {
            columns: [left, right],
            nulls_equal: true,
        });
        self
    }

    /// Requires a left column to compare so with a right column of the same type. With one or two
    /// inequalities the join sorts, and takes about n log n time plus its output.
    pub fn with_inequality(mut self, left: usize, inequality: Inequality, right: usize) -> Self {
        self.0.inequalities.push(([left, right], inequality));
        self
    }

    /// Requires `predicate` to be true. It is given batches of `columns` for pairs that satisfy the
    /// keys and inequalities.
    pub fn with_filter(
        mut self,
        columns: Vec<JoinColumn>,
        predicate: impl Fn(&RecordBatch) -> Result<BooleanArray> + Send + Sync + 'static,
    ) -> Self {
        let predicate = Arc::new(predicate);
        self.0.residual = Some(Residual { columns, predicate });
        self
    }

    /// Yields only these columns, in this order.
    pub fn with_output(mut self, columns: Vec<JoinColumn>) -> Self {
        self.0.output = columns;
        self
    }

    /// Names the side that is expected to be the smaller. It is the right one otherwise.
    pub fn with_smaller_side(mut self, side: Side) -> Self {
        self.0.preferred_build = side;
        self
    }

    /// Gives an estimate of a side's size, which helps to choose the number of partitions.
    pub fn with_expected_rows(mut self, side: Side, rows: usize) -> Self {
        self.0.expected_rows[side] = Some(rows);
        self
    }

    /// Allows this many threads for the build side, and plans memory for as many outputs.
    pub fn with_threads(mut self, threads: usize) -> Self {
        self.0.threads = threads.max(1);
        self
    }

    /// Calls `publish` with the values of a key on the [build side](Self::build_side), before the
    /// other side is read. Keys are numbered in the order in which they were added. If the build
    /// side has more than `most_rows` rows, the filter may be no more than a range.
    ///
    /// The filter holds memory of the join's pool for as long as it exists.
    pub fn with_key_filter(
        mut self,
        key: usize,
        most_rows: usize,
        publish: impl Fn(Arc<KeyFilter>) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        let publish = Arc::new(publish);
        self.0.subscribers.push(Subscriber {
            key,
            most_rows,
            publish,
        });
        self
    }

    /// The side that is read first: the smaller one, unless the kind of join decides.
    pub fn build_side(&self) -> Side {
        self.0.build_side()
    }

    /// The schema of the output.
    ///
    /// # Errors
    ///
    /// If the description names a column that does not exist, or conditions that its kind cannot have.
    pub fn schema(&self) -> Result<SchemaRef> {
        plan::check(&self.0)?;
        Ok(plan::schema(&self.0, &self.0.output))
    }

    /// The memory to admit this join with.
    pub fn share(&self) -> Share {
        let sort_bytes = if self.0.inequalities.is_empty() {
            0
        } else {
            SORT_BYTES
        };
        // Credit covers a row that is larger than the minimum, and a page that was made while the
        // share was larger.
        Share::named("joins")
            .at_least(self.0.threads * THREAD_BYTES + sort_bytes)
            .expecting(1 << 30)
            .on_credit()
    }

    /// Drains the build side on the join's threads. The other side is read by the outputs.
    pub fn run<I>(&self, pool: &JoinPool, left: Vec<I>, right: Vec<I>) -> Result<RunningJoin>
    where
        I: Iterator<Item = Result<RecordBatch>> + Send + 'static,
    {
        let plan = Arc::new(Plan::new(
            self.0.clone(),
            Memory::new(pool, self.0.threads),
        )?);
        let (build, probe) = match self.build_side() {
            Side::Left => (left, right),
            Side::Right => (right, left),
        };
        let router = Router::new(&plan, BuildSide::collect(&plan, build)?)?;
        let probe = probe.into_iter().map(|input| Box::new(input) as _);
        Ok(RunningJoin::new(plan, router, probe.collect()))
    }
}
