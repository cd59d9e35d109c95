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

#[derive(Debug)]
struct Foreign {
    aggregate: AggregateFunctionExpr,
    can_merge: bool,
}

/// `aggregate` for a window, which merges its states if it has any.
pub(super) fn lend(aggregate: AggregateFunctionExpr) -> HostResult<Arc<dyn Aggregate>> {
    let state = aggregate.create_accumulator()?.state();
    let can_merge = state.is_ok_and(|state| !state.is_empty());
    Ok(Arc::new(Foreign {
        aggregate,
        can_merge,
    }))
}

/// `aggregate` for groups, each of which gets one accumulator and all of its rows.
pub(super) fn lend_to_groups(aggregate: AggregateFunctionExpr) -> HostResult<Arc<dyn Aggregate>> {
    // Wrong arguments are refused here, while the query is planned.
    aggregate.create_accumulator()?;
    Ok(Arc::new(Foreign {
        aggregate,
        can_merge: false,
    }))
}

impl Aggregate for Foreign {
    fn result_type(&self) -> DataType {
        self.aggregate.field().data_type().clone()
    }

    fn accumulator(&self) -> Result<Box<dyn window::Accumulator>> {
        let accumulator = self.aggregate.create_accumulator().map_err(from_host)?;
        Ok(Box::new(HostAccumulator(accumulator)))
    }

    fn can_merge(&self) -> bool {
        self.can_merge
    }
}

struct HostAccumulator(Box<dyn Accumulator>);

impl window::Accumulator for HostAccumulator {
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
