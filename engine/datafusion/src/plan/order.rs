//! Chooses the order in which a window reads its rows.

use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::Schema;
use datafusion::common::Result;
use datafusion::physical_expr::expressions::{Column, Literal};
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::{ExecutionPlanProperties, StatisticsArgs, StatisticsContext};

use crate::exec::{
    Expression, Plan, WindowCall, WindowInput, WindowSpec, canonical, column, without_canonical,
};

/// The orders that operators further up the plan will need, the nearest first.
///
/// Keys are known by their column's name, which survives most projections. A wrong match costs
/// only time, since each operator checks the order that it is given.
#[derive(Clone, Default)]
pub(super) struct Wanted {
    orders: Vec<Vec<Key>>,
    /// Whether only the first rows will be read, in whatever order they come.
    is_limited: bool,
}

#[derive(Clone)]
struct Key {
    /// `None` for a computed key.
    name: Option<String>,
    /// `None` for the key of a partition, which may go either way.
    options: Option<SortOptions>,
}

impl Wanted {
    pub(super) fn and(&self, partition_by: &[Expression], order_by: &[PhysicalSortExpr]) -> Self {
        let partition_by = partition_by.iter().map(|key| (key, None));
        let order_by = order_by.iter().map(|key| (&key.expr, Some(key.options)));
        let keys = partition_by.chain(order_by).map(|(key, options)| Key {
            name: name(key).map(str::to_owned),
            options,
        });
        Self {
            orders: [vec![keys.collect()], self.orders.clone()].concat(),
            is_limited: false,
        }
    }

    pub(super) fn limited(&self) -> Self {
        Self {
            is_limited: true,
            ..self.clone()
        }
    }

    /// Whether work further up might be saved if rows of `schema` stayed in the order of `spec`.
    pub(super) fn could_use_order_of(&self, spec: &WindowSpec, schema: &Schema) -> bool {
        let first_key = spec.order_by.first().map(|key| &key.expr);
        let leads = |wanted: &Key| {
            let mut leaders = spec.partition_by.iter().chain(first_key);
            // A key that is computed or renamed further up could be any.
            wanted.over(schema).is_none() || leaders.any(|key| wanted.is(key))
        };
        self.is_limited
            || self
                .orders
                .iter()
                .filter_map(|keys| keys.first())
                .any(leads)
    }

    /// The orders that begin with the partitions of `spec`.
    fn grouped<'a>(&'a self, spec: &'a WindowSpec) -> impl Iterator<Item = &'a [Key]> {
        self.orders.iter().map(Vec::as_slice).filter(|keys| {
            let leading = keys.get(..spec.partition_by.len()).unwrap_or_default();
            let leads = |key| leading.iter().any(|wanted| wanted.is(key));
            spec.partition_by.iter().all(leads)
        })
    }

    pub(super) fn has_partitions_of(&self, spec: &WindowSpec) -> bool {
        self.grouped(spec).next().is_some()
    }

    /// An order for which one sort could serve `spec` too.
    fn shared_with<'a>(&'a self, spec: &'a WindowSpec) -> Option<&'a [Key]> {
        self.grouped(spec).find(|keys| {
            let mut pairs = keys[spec.partition_by.len()..].iter().zip(&spec.order_by);
            pairs.all(|(wanted, key)| {
                wanted.is(&key.expr) && wanted.options.is_none_or(|o| o == key.options)
            })
        })
    }
}

impl Key {
    fn is(&self, key: &Expression) -> bool {
        self.name.is_some() && self.name.as_deref() == name(key)
    }

    fn over(&self, schema: &Schema) -> Option<PhysicalSortExpr> {
        let key = column(schema, schema.index_of(self.name.as_ref()?).ok()?);
        let options = self.options.unwrap_or(ASCENDING);
        Some(PhysicalSortExpr::new(
            canonical(&key, schema).ok()?,
            options,
        ))
    }
}

/// Fewer rows are quickly sorted, and then come out in the same order in each run.
const FEWEST_HASHED_ROWS: usize = 100_000;

const ASCENDING: SortOptions = SortOptions {
    descending: false,
    nulls_first: false,
};

fn name(key: &Expression) -> Option<&str> {
    without_canonical(key).downcast_ref().map(Column::name)
}

pub(super) enum Order {
    /// The input comes in this order, or any will do.
    Given(Option<LexOrdering>),
    /// The input must be sorted.
    Missing,
}

/// Whether `input` can be read as it is. Partitions may come in any order of their keys.
pub(super) fn of(input: &Plan, spec: &WindowSpec) -> Result<Order> {
    let known = input.equivalence_properties();
    let partition_by: Vec<_> = spec.partition_by.iter().filter(varies).cloned().collect();
    let (mut keys, _) = known.find_longest_permutation(&partition_by)?;
    if keys.len() < partition_by.len() {
        return Ok(Order::Missing);
    }
    keys.extend(
        spec.order_by
            .iter()
            .filter(|key| varies(&&key.expr))
            .cloned(),
    );
    Ok(match LexOrdering::new(keys) {
        // `row_number() OVER ()` on an ordered subquery numbers the rows in that order.
        None => Order::Given(input.output_ordering().cloned()),
        Some(keys) if known.ordering_satisfy(keys.clone())? => Order::Given(Some(keys)),
        Some(_) => Order::Missing,
    })
}

/// How the window can find its partitions by hash, if that saves a large sort: `input` has the order of
/// its `ORDER BY`, or it has none.
pub(super) fn by_hash(input: &Plan, spec: &WindowSpec) -> Result<Option<WindowInput>> {
    let known = StatisticsContext::new().compute(input.as_ref(), &StatisticsArgs::new())?;
    if known
        .num_rows
        .get_value()
        .is_none_or(|&rows| rows < FEWEST_HASHED_ROWS)
    {
        return Ok(None);
    }
    let keys = spec.order_by.iter().filter(|key| varies(&&key.expr));
    let ordering = LexOrdering::new(keys.cloned());
    let is_in_order = match &ordering {
        Some(keys) => input
            .equivalence_properties()
            .ordering_satisfy(keys.clone())?,
        None => true,
    };
    Ok(is_in_order.then_some(WindowInput::Hashed(ordering)))
}

fn varies(key: &&Expression) -> bool {
    !key.is::<Literal>()
}

/// The order to sort rows of `schema` by. Where `spec` leaves a choice, which is in the order of
/// its partitions and of its ties, this is the order that is wanted further up.
pub(super) fn to_sort_by(
    spec: &WindowSpec,
    schema: &Schema,
    wanted: &Wanted,
) -> Option<LexOrdering> {
    let shared = wanted.shared_with(spec).unwrap_or_default();
    let place = |key: &Expression| shared.iter().position(|wanted| wanted.is(key));
    let mut partition_by: Vec<_> = spec.partition_by.iter().collect();
    partition_by.sort_by_key(|key| place(key));
    let partition_by = partition_by.into_iter().map(|key| {
        let options = place(key).and_then(|place| shared[place].options);
        PhysicalSortExpr::new(key.clone(), options.unwrap_or(ASCENDING))
    });
    let further = shared
        .iter()
        .skip(spec.partition_by.len() + spec.order_by.len());
    let further: Option<Vec<_>> = further.map(|key| key.over(schema)).collect();
    let keys = partition_by.chain(spec.order_by.iter().cloned());
    let keys = keys.chain(further.unwrap_or_default());
    LexOrdering::new(keys.filter(|key| varies(&&key.expr)))
}

/// `spec`, or the same window over the opposite order where that is cheaper.
///
/// It is cheaper if it saves a sort, or if frames then grow from the partition's start instead
/// of reaching its end: those stream, and these hold every row back until the last is seen.
pub(super) fn cheaper_direction(
    input: &Plan,
    spec: WindowSpec,
    wanted: &Wanted,
) -> Result<WindowSpec> {
    if matches!(of(input, &spec)?, Order::Given(_)) {
        return Ok(spec);
    }
    let calls = spec.calls.iter().map(|call| call.reversed(&input.schema()));
    let Some(calls) = calls.collect() else {
        return Ok(spec);
    };
    let reversed = WindowSpec {
        partition_by: spec.partition_by.clone(),
        order_by: spec.order_by.iter().map(|key| key.reverse()).collect(),
        calls,
    };
    let waits = |spec: &WindowSpec| {
        let to_end = |call: &WindowCall| call.uses_frame() && call.frame.end_bound.is_unbounded();
        spec.calls.iter().any(to_end)
    };
    let is_shared = |spec| wanted.shared_with(spec).is_some();
    let is_cheaper = match (is_shared(&spec), is_shared(&reversed)) {
        _ if matches!(of(input, &reversed)?, Order::Given(_)) => true,
        (forwards, backwards) if forwards != backwards => backwards,
        _ => waits(&spec) && !waits(&reversed),
    };
    Ok(if is_cheaper { reversed } else { spec })
}
