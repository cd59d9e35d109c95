//! Window functions over ordered batches, at any size of partition or frame.
//!
//! No partition, group of peers, frame, offset or run of NULLs has to fit in memory: what a call
//! must remember lies in blocks, and is read in order. Rows leave as soon as their results are
//! final, so frames that fit in memory spill nothing. See [`Window`].

mod bitmap;
mod bounds;
mod buffer;
mod bytes;
mod call;
mod chunk;
mod copies;
mod evaluator;
mod frame;
mod hashed;
mod keyed;
mod offline;
mod parallel;
mod plan;
mod results;
mod run;
mod serial;
mod strategy;
mod totals;

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use spillring::{Pool, Share};

pub use self::call::Call;
pub use self::evaluator::Strategy;
pub use self::frame::{Bound, Exclusion, Frame, Offset};
pub use self::hashed::HashWindowed;
use self::plan::{Folding, Planner, WindowPlan, check_columns, plan_call};
pub use self::run::{WindowMetrics, Windowed};
pub use self::totals::Totals;
pub use crate::foreign::{Accumulator, Aggregate};
pub use crate::function::Function;
use crate::{Error, Result, SortKey};

const PAGE_BYTES: std::ops::RangeInclusive<usize> = 256..=1 << 20;

/// Calls that share a partitioning and an ordering, checked and ready to run.
///
/// The input must keep each partition's rows together and in order, as a [`Sort`](crate::Sort) by
/// the partition keys and then the ordering keys does. The output has the same rows in the same
/// order. Results follow PostgreSQL, in DataFusion's types.
///
/// ```
/// use std::sync::Arc;
///
/// use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
/// use arrow::datatypes::Int64Type;
/// use spillring::Runtime;
/// use spillring_operators::SortKey;
/// use spillring_operators::window::{Bound, Call, Frame, Function, Window};
///
/// let days: ArrayRef = Arc::new(Int64Array::from(vec![1, 2, 5, 6]));
/// let sales: ArrayRef = Arc::new(Int64Array::from(vec![10, 20, 30, 40]));
/// let batch = RecordBatch::try_from_iter([("day", days), ("sales", sales)])?;
///
/// // sum(sales) over (order by day range 2 preceding)
/// let frame = Frame::range(Bound::preceding(2), Bound::CurrentRow);
/// let call = Call::new("recent", Function::Sum(1)).with_frame(frame);
/// let by_day = vec![SortKey::new(0, Default::default())];
/// let window = Window::new(batch.schema(), vec![], by_day, vec![call])?;
///
/// let runtime = Runtime::builder().with_memory_limit(16 << 20).build()?;
/// let [pool] = runtime.admit_blocking([window.share()])?;
/// let mut recent = Vec::new();
/// for output in window.run(&pool, [Ok(batch)]) {
///     recent.extend(output?["recent"].as_primitive::<Int64Type>().iter().flatten());
/// }
/// assert_eq!(recent, [10, 30, 30, 70]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Window {
    calls: Vec<Call>,
    plan: WindowPlan,
}

impl Window {
    /// Checks the calls against the input's schema, and chooses a strategy for each.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] for a column that does not exist, an offset that is negative or does not
    /// suit the ordering key, or a call that is not [supported](Self::supports).
    pub fn new(
        schema: SchemaRef,
        partition_by: Vec<usize>,
        order_by: Vec<SortKey>,
        calls: Vec<Call>,
    ) -> Result<Self> {
        check_columns(
            &schema,
            partition_by
                .iter()
                .copied()
                .chain(order_by.iter().map(SortKey::column)),
        )?;
        // Every buffer is sized from the page, so many calls still have a small minimum.
        let page_bytes = match calls.len() {
            0..=4 => 32 << 10,
            5..=12 => 16 << 10,
            13..=32 => 8 << 10,
            _ => 4 << 10,
        };
        let plan = WindowPlan {
            kept_columns: (0..schema.fields().len()).collect(),
            input: schema,
            partition_by,
            order_by,
            calls: Vec::new(),
            page_bytes,
            threads: 1,
        };
        Self { calls, plan }.planned(Folding::Incremental)
    }

    fn planned(mut self, folding: Folding) -> Result<Self> {
        let (schema, order_by) = (&self.plan.input, &self.plan.order_by);
        let plan = |call| {
            plan_call(Planner {
                schema,
                order_by,
                call,
                folding,
            })?
            .ok_or_else(|| unsupported(schema, call))
        };
        self.plan.calls = self.calls.iter().map(plan).collect::<Result<_>>()?;
        Ok(self)
    }

    /// Whether a call's function is implemented for its arguments' types.
    /// [`new`](Self::new) may still find the call wrong.
    pub fn supports(schema: &Schema, call: &Call) -> bool {
        let (schema, call) = (
            Arc::new(schema.clone()),
            call.clone().with_frame(Frame::default()),
        );
        let planner = Planner {
            schema: &schema,
            order_by: &[],
            call: &call,
            folding: Folding::Incremental,
        };
        !matches!(plan_call(planner), Ok(None))
    }

    /// Passes only these input columns to the output, so that the others are never buffered.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] for a column that does not exist.
    pub fn with_kept_columns(mut self, columns: Vec<usize>) -> Result<Self> {
        check_columns(&self.plan.input, columns.iter().copied())?;
        self.plan.kept_columns = columns;
        Ok(self)
    }

    /// Sets the size of the window's smallest blocks, from 256 bytes to 1 MiB. Its batches and its
    /// minimum share grow in proportion. The default is 32 KiB, or less if there are many calls.
    #[must_use]
    pub fn with_block_bytes(mut self, bytes: usize) -> Self {
        self.plan.page_bytes = bytes
            .clamp(*PAGE_BYTES.start(), *PAGE_BYTES.end())
            .next_power_of_two();
        self
    }

    /// Allows this many threads to evaluate partitions, and ranges of one large partition, while the
    /// caller's thread reads the input. A small share uses fewer.
    ///
    /// With more than one, input is read a few megabytes ahead of the output, so keep to one for an
    /// input that can stall.
    #[must_use]
    pub fn with_threads(mut self, threads: usize) -> Self {
        self.plan.threads = threads.max(1);
        self
    }

    /// The benchmark's baseline: aggregates of fixed-width values fold each frame row by row, in
    /// memory. It is no part of the stable interface.
    #[doc(hidden)]
    pub fn folding_each_frame(self) -> Result<Self> {
        self.planned(Folding::Afresh)
    }

    /// The output's schema: the kept input columns, then one column for each call.
    pub fn schema(&self) -> SchemaRef {
        self.plan.schema()
    }

    /// How each call is evaluated.
    pub fn strategies(&self) -> Vec<Strategy> {
        self.plan.calls.iter().map(|call| call.strategy).collect()
    }

    /// The memory to ask the runtime for.
    pub fn share(&self) -> Share {
        Share::named("window")
            .at_least(self.plan.minimum_bytes())
            .expecting(self.plan.expected_bytes())
    }

    /// Computes the calls over `input`, as the result is iterated.
    pub fn run<I>(&self, pool: &Pool, input: I) -> Windowed<I::IntoIter>
    where
        I: IntoIterator<Item = Result<RecordBatch>>,
    {
        Windowed::new(self.plan.clone(), pool.clone(), input.into_iter())
    }

    /// The memory to ask the runtime for, for [`run_hashed`](Self::run_hashed).
    pub fn hashed_share(&self) -> Share {
        Share::named("hashed window")
            .at_least(self.plan.minimum_bytes() + hashed::MINIMUM_BYTES)
            .expecting(1 << 30)
    }

    /// Like [`run`](Self::run), for input in which the rows of different partitions are mixed. It
    /// partitions them by hash, and the order of its output is not specified.
    ///
    /// A single input must be in the order of the ordering keys. Several are read side by side, so
    /// they suit only calls that do not depend on the order of a partition's rows.
    pub fn run_hashed<'a, I>(&self, pool: &Pool, inputs: Vec<I>) -> HashWindowed<'a>
    where
        I: Iterator<Item = Result<RecordBatch>> + Send + 'a,
    {
        let inputs = inputs
            .into_iter()
            .map(|input| Box::new(input) as _)
            .collect();
        HashWindowed::new(self.plan.clone(), self.calls.clone(), pool.clone(), inputs)
    }
}

impl fmt::Debug for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Window")
            .field("partition_by", &self.plan.partition_by)
            .field("order_by", &self.plan.order_by)
            .field("calls", &self.calls)
            .finish_non_exhaustive()
    }
}

fn unsupported(schema: &Schema, call: &Call) -> Error {
    let arguments = call.function.arguments().into_iter();
    let types: Vec<_> = arguments
        .map(|column| schema.field(column).data_type().to_string())
        .collect();
    Error::Invalid(format!(
        "the window call {} is not supported: {:?} of {}({})",
        call.name,
        call.function,
        if call.distinct { "DISTINCT " } else { "" },
        types.join(", ")
    ))
}
