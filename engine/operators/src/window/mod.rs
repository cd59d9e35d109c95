//! Window functions over ordered batches, at any size of partition or frame.
//!
//! No partition, group of peers, frame, offset or run of NULLs has to fit in memory: what a call
//! must remember lies in blocks, and is read in order. Rows leave as soon as their results are
//! final, so frames that fit in memory spill nothing. See [`Window`].

mod arrival;
mod bounds;
mod bytes;
mod call;
mod frame;
mod offline;
mod plan;
mod results;
mod run;
mod strategy;
mod tape;
mod totals;

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use spillring::{Pool, Share};

pub use self::call::Call;
pub use self::frame::{Bound, Frame, Offset};
use self::plan::{Folding, Plan, Planner};
pub use self::run::{WindowMetrics, Windowed};
pub use self::strategy::Strategy;
use self::tape::SPOOL_PAGES;
pub use self::totals::Totals;
pub use crate::foreign::{Accumulator, Aggregate};
pub use crate::function::Function;
use crate::{Error, Result, SortKey};

/// What the runtime rounds a pinned block up to.
const BLOCK_UNIT_BYTES: usize = 4 << 10;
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
    input: SchemaRef,
    partition_by: Vec<usize>,
    order_by: Vec<SortKey>,
    calls: Vec<Call>,
    plans: Vec<Plan>,
    kept_columns: Vec<usize>,
    page_bytes: usize,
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
        let window = Self {
            kept_columns: (0..schema.fields().len()).collect(),
            input: schema,
            partition_by,
            order_by,
            calls,
            plans: Vec::new(),
            page_bytes,
        };
        window.planned(Folding::Incremental)
    }

    fn planned(mut self, folding: Folding) -> Result<Self> {
        let plan = |call| {
            let planner = Planner {
                schema: &self.input,
                order_by: &self.order_by,
                call,
                folding,
            };
            planner
                .plan()?
                .ok_or_else(|| unsupported(&self.input, call))
        };
        self.plans = self.calls.iter().map(plan).collect::<Result<_>>()?;
        Ok(self)
    }

    /// Whether a call's function is implemented for its arguments' types, and with `DISTINCT` if
    /// it has that. [`new`](Self::new) may still find the call wrong.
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
        !matches!(planner.plan(), Ok(None))
    }

    /// Passes only these input columns to the output, so that the others are never buffered.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] for a column that does not exist.
    pub fn with_kept_columns(mut self, columns: Vec<usize>) -> Result<Self> {
        check_columns(&self.input, columns.iter().copied())?;
        self.kept_columns = columns;
        Ok(self)
    }

    /// Sets the size of the window's smallest blocks, from 256 bytes to 1 MiB. Its batches and its
    /// minimum share grow in proportion. The default is 32 KiB, or less if there are many calls.
    #[must_use]
    pub fn with_block_bytes(mut self, bytes: usize) -> Self {
        self.page_bytes = bytes
            .clamp(*PAGE_BYTES.start(), *PAGE_BYTES.end())
            .next_power_of_two();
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
        let kept = self
            .kept_columns
            .iter()
            .map(|&column| self.input.field(column));
        let fields = kept
            .chain(self.plans.iter().map(|plan| &plan.field))
            .cloned();
        Arc::new(Schema::new_with_metadata(
            fields.collect::<Vec<_>>(),
            self.input.metadata().clone(),
        ))
    }

    /// How each call is evaluated.
    pub fn strategies(&self) -> Vec<Strategy> {
        self.plans.iter().map(|plan| plan.strategy).collect()
    }

    /// The memory to ask the runtime for.
    pub fn share(&self) -> Share {
        let spool_pages = SPOOL_PAGES
            + self
                .plans
                .iter()
                .map(|plan| plan.spool_pages)
                .sum::<usize>();
        let pinned_bytes = (SPOOL_PAGES * self.page_bytes).max(2 * BLOCK_UNIT_BYTES);
        let minimum_bytes = self.heap_bytes() + spool_pages * self.page_bytes + pinned_bytes;
        Share::named("window")
            .at_least(minimum_bytes)
            .expecting(16 << 20)
    }

    /// What a run reserves for the buffers of its calls.
    fn heap_bytes(&self) -> usize {
        let calls: usize = self
            .plans
            .iter()
            .map(|plan| plan.heap_pages + results::PAGES)
            .sum();
        let partitions = self
            .plans
            .iter()
            .any(|plan| plan.strategy == Strategy::Partitioning);
        (run::PAGES
            + calls
            + if partitions {
                offline::SCRATCH_PAGES
            } else {
                0
            })
            * self.page_bytes
    }

    /// Computes the calls over `input`, as the result is iterated.
    pub fn run<I>(&self, pool: &Pool, input: I) -> Windowed<I::IntoIter>
    where
        I: IntoIterator<Item = Result<RecordBatch>>,
    {
        Windowed::new(self.clone(), pool.clone(), input.into_iter())
    }
}

impl fmt::Debug for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Window")
            .field("partition_by", &self.partition_by)
            .field("order_by", &self.order_by)
            .field("calls", &self.calls)
            .finish_non_exhaustive()
    }
}

fn check_columns(schema: &Schema, mut columns: impl Iterator<Item = usize>) -> Result<()> {
    let count = schema.fields().len();
    match columns.find(|&column| column >= count) {
        Some(column) => Err(Error::Invalid(format!(
            "a window names column {column} of an input that has {count}"
        ))),
        None => Ok(()),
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
