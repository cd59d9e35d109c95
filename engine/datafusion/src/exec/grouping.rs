//! What an aggregation computes in DataFusion's terms, and the operator that computes it.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, UInt64Array};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{Result, plan_err};
use datafusion::physical_expr::aggregate::{AggregateExprBuilder, AggregateFunctionExpr};
use datafusion::physical_plan::aggregates::PhysicalGroupBy;
use spillring_operators::aggregate::{Aggregation, Call, Function};

use super::operands::{Evaluator, Operands};
use super::{Expression, foreign, function, listed, to_host};

#[derive(Debug)]
pub(crate) struct Grouping {
    pub(crate) keys: PhysicalGroupBy,
    /// Each with its `FILTER`.
    pub(crate) calls: Vec<(Arc<AggregateFunctionExpr>, Option<Expression>)>,
}

impl Grouping {
    pub(super) fn expressions(&self) -> Vec<Expression> {
        let mut all = self.keys.input_exprs();
        for (call, filter) in &self.calls {
            all.extend(call.expressions());
            all.extend(call.order_bys().iter().map(|key| key.expr.clone()));
            all.extend(filter.clone());
        }
        all
    }

    /// The operator, and what it must be given of rows of `input`.
    pub(super) fn lower(&self, input: SchemaRef) -> Result<(Aggregation, Evaluator)> {
        let mut operands = Operands::new(input);
        let keys = self.keys.expr().iter().map(|(key, _)| operands.add(key));
        let keys = keys.collect();
        let calls = self.calls.iter();
        let calls = calls.map(|(call, filter)| lower_call(call, filter.as_ref(), &mut operands));
        let calls = calls.collect::<Result<_>>()?;
        let operands = operands.finish()?;
        let mut aggregation = Aggregation::new(operands.schema.clone(), keys, calls);
        if self.keys.has_grouping_set() {
            let kept = |nulled: &Vec<bool>| (0..nulled.len()).filter(|&key| !nulled[key]).collect();
            let sets = self.keys.groups().iter().map(kept).collect();
            aggregation = aggregation.and_then(|all| all.with_grouping_sets(sets));
        }
        Ok((aggregation.map_err(to_host)?, operands))
    }

    /// DataFusion's grouping id of each set: a bit for each key that the set lacks, and above those
    /// the number of equal sets that came before.
    pub(super) fn set_ids(&self) -> Option<ArrayRef> {
        let mut seen = HashMap::new();
        let ids = self.keys.groups().iter().map(|nulled| {
            let repeats = seen.entry(nulled).and_modify(|n| *n += 1).or_insert(0_u64);
            let bits = nulled.iter();
            bits.fold(*repeats, |id, &is_null| id << 1 | u64::from(is_null))
        });
        let ids = Arc::new(UInt64Array::from_iter_values(ids));
        self.keys.has_grouping_set().then_some(ids)
    }
}

fn lower_call(
    call: &AggregateFunctionExpr,
    filter: Option<&Expression>,
    operands: &mut Operands,
) -> Result<Call> {
    let (arguments, name) = (call.expressions(), function::built_in(call.fun()));
    let own = match (name, arguments.as_slice()) {
        (Some("first_value" | "any_value"), [x]) => Some(Function::FirstValue(operands.add(x))),
        (Some("last_value"), [x]) => Some(Function::LastValue(operands.add(x))),
        (Some(name), _) => function::aggregate(name, &arguments, call.is_distinct(), operands),
        (None, _) => None,
    };
    let order = call.order_bys().iter().map(|key| operands.add_key(key));
    let (order, filter): (Vec<_>, _) = (order.collect(), filter.map(|f| operands.add(f)));
    let complete = |function| {
        let mut lowered = Call::new(call.name(), function).with_order(order.clone());
        if call.is_distinct() {
            lowered = lowered.distinct();
        }
        if call.ignore_nulls() || name == Some("any_value") {
            lowered = lowered.ignore_nulls();
        }
        filter.into_iter().fold(lowered, Call::with_filter)
    };
    let schema = operands.schema()?;
    let is_supported = |own: &Call| Aggregation::new(schema, vec![], vec![own.clone()]).is_ok();
    if let Some(own) = own.map(complete).filter(is_supported) {
        return Ok(own);
    }
    if let Some("percentile_disc") = name {
        return plan_err!("a percentile must be a constant from 0 to 1");
    }

    // The operator removes duplicates, so the accumulator need not remember its values.
    let lent = AggregateExprBuilder::new(Arc::new(call.fun().clone()), arguments.clone())
        .schema(operands.source().clone())
        .alias(call.name())
        .order_by(call.order_bys().to_vec())
        .with_ignore_nulls(call.ignore_nulls())
        .build()?;
    // DataFusion gives an accumulator its ordering keys after its arguments.
    let arguments: Vec<_> = arguments.iter().map(|x| operands.add(x)).collect();
    let keys = order.iter().map(|key| key.column());
    Ok(complete(Function::Foreign {
        aggregate: foreign::lend_to_groups(lent)?,
        arguments: arguments.into_iter().chain(keys).collect(),
    }))
}

impl fmt::Display for Grouping {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "keys=[{}]", listed(self.keys.input_exprs()))?;
        if self.keys.has_grouping_set() {
            write!(f, ", sets={}", self.keys.groups().len())?;
        }
        let calls = self.calls.iter().map(|(call, _)| call.name());
        write!(f, ", calls=[{}]", listed(calls))
    }
}
