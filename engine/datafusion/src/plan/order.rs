//! Chooses the order in which a window reads its rows.

use datafusion::arrow::compute::SortOptions;
use datafusion::common::Result;
use datafusion::physical_expr::expressions::Literal;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::ExecutionPlanProperties;

use crate::exec::{Expression, Plan, WindowCall, WindowSpec};

/// The keys that operators further up the plan will sort by.
///
/// Columns are known by name, which survives most projections. A wrong match costs only time.
#[derive(Clone, Default)]
pub(super) struct Wanted(Vec<(Vec<String>, SortOptions)>);

impl Wanted {
    /// With `keys` too, which are nearer and so count first.
    pub(super) fn and<'a>(&self, keys: impl IntoIterator<Item = &'a PhysicalSortExpr>) -> Self {
        let keys = keys.into_iter().map(|key| (names(&key.expr), key.options));
        Self(keys.chain(self.0.iter().cloned()).collect())
    }

    pub(super) fn options(&self, key: &Expression) -> Option<SortOptions> {
        let names = names(key);
        let found = self.0.iter().find(|(wanted, _)| *wanted == names);
        found.map(|(_, options)| *options)
    }
}

fn names(key: &Expression) -> Vec<String> {
    let columns = collect_columns(key);
    let mut names: Vec<_> = columns.iter().map(|c| c.name().to_owned()).collect();
    names.sort_unstable();
    names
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

fn varies(key: &&Expression) -> bool {
    !key.is::<Literal>()
}

/// The order to sort by. Partitions take the direction that is of use further up.
pub(super) fn to_sort_by(spec: &WindowSpec, wanted: &Wanted) -> Option<LexOrdering> {
    let ascending = SortOptions::new(false, false);
    let partition_by = spec
        .partition_by
        .iter()
        .map(|key| PhysicalSortExpr::new(key.clone(), wanted.options(key).unwrap_or(ascending)));
    let keys = partition_by.chain(spec.order_by.iter().cloned());
    LexOrdering::new(keys.filter(|key| varies(&&key.expr)))
}

/// `spec`, or the same window over the opposite order where that is cheaper.
///
/// It is cheaper if it saves the sort, or if frames then grow from the partition's start instead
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
    let is_shared = |key: &PhysicalSortExpr| wanted.options(&key.expr) == Some(key.options);
    let streams =
        waits(&spec) && !waits(&reversed) && !spec.order_by.first().is_some_and(is_shared);
    let saves_sort = matches!(of(input, &reversed)?, Order::Given(_));
    Ok(if streams || saves_sort {
        reversed
    } else {
        spec
    })
}
