//! Lends DataFusion's aggregates, user-defined ones too, to our operators.

use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result as HostResult;
use datafusion::logical_expr::Accumulator;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use spillring_operators::Result;
use spillring_operators::window::{self, Aggregate};

use super::from_host;

/// Built-in sketches, whose lists stop growing.
const BOUNDED: [&str; 4] = [
    "approx_median",
    "approx_percentile_cont",
    "approx_percentile_cont_with_weight",
    "any_value",
];

#[derive(Debug)]
struct Foreign(AggregateFunctionExpr);

/// `aggregate` for the segment tree, if it has a state to merge and that state does not grow.
///
/// DataFusion has no way to declare the latter. A state that holds a list is taken to grow.
pub(super) fn lend(aggregate: AggregateFunctionExpr) -> Option<Arc<dyn Aggregate>> {
    let state = aggregate.create_accumulator().ok()?.state().ok()?;
    let bounded = match aggregate.fun().name() {
        "string_agg" => false,
        name if BOUNDED.contains(&name) => !aggregate.is_distinct(),
        _ => !state.iter().any(|part| holds_list(&part.data_type())),
    };
    (bounded && !state.is_empty()).then(|| Arc::new(Foreign(aggregate)) as _)
}

/// `aggregate` for groups, each of which gets one accumulator and all of its rows.
pub(super) fn lend_to_groups(aggregate: AggregateFunctionExpr) -> HostResult<Arc<dyn Aggregate>> {
    // Wrong arguments are refused here, while the query is planned.
    aggregate.create_accumulator()?;
    Ok(Arc::new(Foreign(aggregate)))
}

fn holds_list(data_type: &DataType) -> bool {
    match data_type {
        DataType::Struct(fields) => fields.iter().any(|field| holds_list(field.data_type())),
        DataType::FixedSizeList(item, _) => holds_list(item.data_type()),
        other => other.is_nested(),
    }
}

impl Aggregate for Foreign {
    fn result_type(&self) -> DataType {
        self.0.field().data_type().clone()
    }

    fn accumulator(&self) -> Result<Box<dyn window::Accumulator>> {
        let accumulator = self.0.create_accumulator().map_err(from_host)?;
        Ok(Box::new(Lent(accumulator)))
    }
}

struct Lent(Box<dyn Accumulator>);

impl window::Accumulator for Lent {
    fn update(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        self.0.update_batch(arguments).map_err(from_host)
    }

    fn merge(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.0.merge_batch(states).map_err(from_host)
    }

    fn size_bytes(&self) -> usize {
        self.0.size()
    }

    fn state(mut self: Box<Self>) -> Result<Vec<ArrayRef>> {
        let state = self.0.state().map_err(from_host)?;
        let arrays = state.iter().map(|part| part.to_array().map_err(from_host));
        arrays.collect()
    }

    fn finish(mut self: Box<Self>) -> Result<ArrayRef> {
        let result = self.0.evaluate().and_then(|value| value.to_array());
        result.map_err(from_host)
    }
}
