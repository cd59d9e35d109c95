//! Hash aggregation in bounded memory, for any number of groups of any size.
//!
//! Each thread aggregates into a table of its own, and partitions by key once that is full. Then
//! the partitions are finished one at a time. No state grows with its group: `DISTINCT` is an
//! aggregation of its own, percentiles are selected from stored values, and lists are made from
//! sorted rows. See [`Aggregation`].

mod boundaries;
mod budget;
mod call;
mod finish;
mod keys;
mod output;
mod plan;
mod preaggregate;
mod rows;
mod run;
mod select;
mod sorted;
mod state;
mod store;
mod stream;
mod table;

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use spillring::{Pool, Share};

use self::boundaries::Boundaries;
pub use self::call::Call;
use self::keys::Grouping;
pub use self::output::Groups;
use self::plan::{Method, Plan, Planner};
use self::run::Run;
pub use crate::function::Function;
use crate::ordinal::value_type;
use crate::{Error, Result, Sort};

/// Groups Arrow batches by some columns, and computes aggregates for each group.
///
/// The output has the keys and then a column for each call. Groups come in no particular order.
/// NULL keys are equal, -0.0 equals 0.0, and all NaNs are equal. Without keys there is one group,
/// even if there are no rows. Without calls it is `DISTINCT`.
///
/// ```
/// # use std::sync::Arc;
/// # use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
/// use spillring_operators::aggregate::{Aggregation, Call, Function};
///
/// let shops: ArrayRef = Arc::new(StringArray::from(vec!["north", "north", "north"]));
/// let buyers: ArrayRef = Arc::new(Int64Array::from(vec![7, 8, 7]));
/// let batch = RecordBatch::try_from_iter([("shop", shops), ("buyer", buyers)])?;
///
/// // select shop, count(distinct buyer) buyers ... group by shop
/// let call = Call::new("buyers", Function::Count(1)).distinct();
/// let aggregation = Aggregation::new(batch.schema(), vec![0], vec![call])?;
///
/// let runtime = spillring::Runtime::builder().with_memory_limit(16 << 20).build()?;
/// let [pool] = runtime.admit_blocking([aggregation.share()])?;
/// let mut groups = aggregation.run(&pool, vec![[Ok(batch)].into_iter()])?;
/// let first = groups.next().expect("there is a group")?;
/// assert_eq!(*first["buyers"], Int64Array::from(vec![2]));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Aggregation {
    grouping: Arc<Grouping>,
    calls: Vec<Call>,
    plan: Arc<Plan>,
    output: SchemaRef,
    threads: usize,
    limit: usize,
}

impl Aggregation {
    /// Of an aggregation that sorts nothing.
    pub(crate) const MINIMUM_BYTES: usize = budget::THREAD_BYTES;

    /// Describes an aggregation of batches with this schema by the columns `keys`, on one thread.
    ///
    /// # Errors
    ///
    /// If a column does not exist, or a function is no aggregate of its arguments' types.
    pub fn new(schema: SchemaRef, keys: Vec<usize>, calls: Vec<Call>) -> Result<Self> {
        let last = calls
            .iter()
            .flat_map(Call::columns)
            .chain(keys.clone())
            .max();
        if let Some(column) = last.filter(|&column| column >= schema.fields().len()) {
            return Err(Error::Invalid(format!("the input has no column {column}")));
        }
        let mut filters = calls
            .iter()
            .filter_map(|call| Some(schema.field(call.filter?)));
        let is_boolean = |f: &Field| {
            matches!(
                value_type(f.data_type()),
                DataType::Boolean | DataType::Null
            )
        };
        if let Some(filter) = filters.find(|filter| !is_boolean(filter)) {
            let message = format!("a FILTER must be a boolean, not {}", filter.data_type());
            return Err(Error::Invalid(message));
        }
        Self::plan(Grouping::new(schema, keys, None)?, calls)
    }

    fn plan(grouping: Grouping, calls: Vec<Call>) -> Result<Self> {
        let mut fields = grouping.fields();
        let key_types = fields.iter().map(|field| field.data_type().clone());
        let mut planner = Planner::new(grouping.input(), key_types.collect());
        calls.iter().try_for_each(|call| planner.add(call))?;
        let plan = planner.finish()?;
        let results = calls.iter().zip(&plan.main.states);
        fields.extend(
            results.map(|(call, states)| Field::new(&call.name, states.result_type(), true)),
        );
        Ok(Self {
            grouping: Arc::new(grouping),
            calls,
            plan: Arc::new(plan),
            output: Arc::new(Schema::new(fields)),
            threads: 1,
            limit: usize::MAX,
        })
    }

    /// `GROUPING SETS`: groups once by each set, which lists positions among the keys.
    ///
    /// The keys that a set lacks are NULL in its groups. After the keys, the output has one more
    /// column: the position of each group's set, as a `UInt32`.
    pub fn with_grouping_sets(self, sets: Vec<Vec<usize>>) -> Result<Self> {
        let keys = self.grouping.columns().to_vec();
        if let Some(key) = sets.iter().flatten().find(|&&key| key >= keys.len()) {
            return Err(Error::Invalid(format!(
                "a grouping set names key {key}, which does not exist"
            )));
        }
        let grouping = Grouping::new(self.grouping.input().clone(), keys, Some(sets))?;
        Ok(Self {
            threads: self.threads,
            limit: self.limit,
            ..Self::plan(grouping, self.calls)?
        })
    }

    /// Allows this many threads, the caller's among them. A small share uses fewer.
    pub fn with_threads(self, threads: usize) -> Self {
        let threads = threads.max(1);
        Self { threads, ..self }
    }

    /// Says that any `groups` groups will do. An aggregation without calls may then stop reading.
    pub fn with_limit(self, groups: usize) -> Self {
        let limit = if self.calls.is_empty() {
            groups
        } else {
            usize::MAX
        };
        Self { limit, ..self }
    }

    /// The schema of the output.
    pub fn schema(&self) -> SchemaRef {
        self.output.clone()
    }

    /// The memory to admit this aggregation with.
    pub fn share(&self) -> Share {
        let (plan, share) = (&self.plan, Share::named("aggregate"));
        let sorts = (plan.stores.iter()).any(|store| matches!(store.method, Method::Sort(_)));
        match plan.holds_one_group() {
            true => share.at_least(budget::ONE_GROUP_BYTES).at_most(0),
            false => share
                .at_least(Self::MINIMUM_BYTES + usize::from(sorts) * Sort::MINIMUM_BYTES)
                .expecting(1 << 30),
        }
    }

    /// Drains all the inputs, on the aggregation's threads, and returns their groups.
    pub fn run<I>(&self, pool: &Pool, inputs: Vec<I>) -> Result<Groups>
    where
        I: Iterator<Item = Result<RecordBatch>> + Send,
    {
        let limits = (self.threads, self.limit);
        let (plan, grouping) = (&self.plan, &self.grouping);
        let queue = if grouping.has_finest_set() && plan.is_mergeable() {
            let keys = grouping.columns().to_vec();
            let finest = Self::new(grouping.input().clone(), keys, self.calls.clone())?;
            let groups = Run::execute(&finest.plan, &finest.grouping, limits, pool, inputs)?;
            Run::roll_up(plan, grouping, self.threads, pool, groups)?
        } else {
            Run::execute(plan, grouping, limits, pool, inputs)?
        };
        Ok(Groups::new(queue, pool, self.threads, self.schema()))
    }

    /// Aggregates an input in which each group's rows lie together, such as one that is ordered by
    /// the keys. Groups leave as they end, so the input may be endless. It takes no grouping sets.
    pub fn stream<I>(
        &self,
        pool: &Pool,
        input: I,
    ) -> impl Iterator<Item = Result<RecordBatch>> + Send + use<I>
    where
        I: Iterator<Item = Result<RecordBatch>> + Send,
    {
        let (single, pool) = (self.clone().with_threads(1), pool.clone());
        let keys = Boundaries::new(input, self.grouping.input(), self.grouping.columns());
        let keys =
            keys.and_then(
                |keys| match self.plan.key_count == self.grouping.columns().len() {
                    true => Ok(keys),
                    false => Err(Error::Invalid("grouping sets cannot be streamed".into())),
                },
            );
        stream::by_segment(keys, move |segment| single.run(&pool, vec![segment]))
    }
}

impl fmt::Debug for Aggregation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Aggregation")
            .field("grouping", &self.grouping)
            .field("calls", &self.calls)
            .finish_non_exhaustive()
    }
}
