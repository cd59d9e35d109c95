//! Roll-up: answers an aggregate from a view that has finer groups, by aggregating again.
//!
//! Counts are summed, an average is a sum of sums over a sum of counts, and `sum`, `min`, `max` and
//! the bitwise and boolean aggregates are applied to their own partial results.

use datafusion::arrow::datatypes::DataType;
use datafusion::functions::core::expr_fn::coalesce;
use datafusion::functions_aggregate::average::avg_udaf;
use datafusion::functions_aggregate::bit_and_or_xor::{bit_and_udaf, bit_or_udaf, bit_xor_udaf};
use datafusion::functions_aggregate::bool_and_or::{bool_and_udaf, bool_or_udaf};
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::functions_aggregate::min_max::{max_udaf, min_udaf};
use datafusion::functions_aggregate::sum::{sum, sum_udaf};
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{Expr, cast, lit};

use super::averages::with_function;
use super::compensation::{CompensationPlan, Grouping, ViewColumns};
use super::normal_form::{Base, definition};
use super::stored_plan::StoredPlan;
use super::subplan::Subplan;
use super::subsumption;

pub(super) fn find(subplan: &Subplan, view: &StoredPlan) -> Option<CompensationPlan> {
    let (input, keys) = subplan.grouping()?;
    let Base::Groups {
        input: source,
        keys: view_keys,
    } = &*view.form.relation.base
    else {
        return None;
    };
    // A view with HAVING has lost groups, and one without keys has a row even for no input.
    let has_all_groups = view.form.relation.filters.0.is_empty() && !view_keys.0.is_empty();
    let is_unordered = input.order.is_empty() && source.order.is_empty();
    if !(has_all_groups && is_unordered && input.base == source.base) {
        return None;
    }

    let (mut stored, mut exact_keys) = (ViewColumns(Vec::new()), ViewColumns(Vec::new()));
    for ((atom, column), field) in view.columns().zip(view.schema.fields()) {
        let Some(expr) = definition(atom) else {
            continue;
        };
        if view_keys.0.contains(expr) && is_exact(field.data_type()) {
            exact_keys.0.push((expr, column.clone()));
        }
        stored.0.push((expr, column));
    }
    let filters =
        exact_keys.rewrite_all(subsumption::residual(&input.filters, &source.filters)?)?;
    let wanted = || {
        subplan
            .needed()
            .map(|index| (index, definition(&subplan.form.outputs[index])))
    };
    if keys == view_keys
        && let Some(outputs) = wanted().map(|(_, expr)| stored.find(expr?)).collect()
    {
        return Some(CompensationPlan {
            filters,
            outputs,
            ..CompensationPlan::default()
        });
    }

    let key = |key| stored.find(key).or_else(|| exact_keys.rewrite(key));
    let keys: Vec<_> = keys.0.iter().map(key).collect::<Option<_>>()?;
    let grouping = Grouping {
        keys,
        calls: Vec::new(),
    };
    let mut rollup = Rollup {
        stored,
        exact_keys,
        grouping,
    };
    let outputs = wanted().map(|(index, expr)| match expr? {
        Expr::AggregateFunction(call) => {
            rollup.call(call, subplan.plan.schema().field(index).data_type())
        }
        _ => Some(Grouping::column(index)),
    });
    Some(CompensationPlan {
        filters,
        outputs: outputs.collect::<Option<_>>()?,
        grouping: Some(rollup.grouping),
        keeps_order: false,
    })
}

/// Whether all rows of a group have an identical key. That is false of floats, for example,
/// where 0.0 and -0.0 share a group.
fn is_exact(key: &DataType) -> bool {
    match key {
        DataType::Dictionary(_, values) => is_exact(values),
        DataType::Interval(_) | DataType::RunEndEncoded(..) => false,
        other => !other.is_floating() && !other.is_nested(),
    }
}

struct Rollup<'a> {
    stored: ViewColumns<'a>,
    exact_keys: ViewColumns<'a>,
    grouping: Grouping,
}

impl Rollup<'_> {
    fn call(&mut self, call: &AggregateFunction, result: &DataType) -> Option<Expr> {
        let (function, params) = (&call.func, &call.params);
        let is_extreme = [min_udaf(), max_udaf()].contains(function);
        // DataFusion treats NaN and infinities differently in extremes with and without groups.
        if !params.order_by.is_empty()
            || (is_extreme && result.is_floating() && self.grouping.keys.is_empty())
        {
            return None;
        }
        let ignores_repeats = is_extreme
            || (params.distinct && [count_udaf(), sum_udaf(), avg_udaf()].contains(function));
        if ignores_repeats
            && params.filter.is_none()
            && let Some(args) = self.exact_keys.rewrite_all(&params.args)
        {
            let mut call = call.clone();
            call.params.args = args;
            return Some(self.grouping.add(Expr::AggregateFunction(call)));
        }
        if params.distinct {
            return None;
        }
        if *function == avg_udaf() {
            return self.average(call, result);
        }
        let part = self.stored.find(&Expr::AggregateFunction(call.clone()))?;
        let merges_itself = || {
            let bits = [bit_and_udaf(), bit_or_udaf(), bit_xor_udaf()];
            bits.contains(function) || [bool_and_udaf(), bool_or_udaf()].contains(function)
        };
        if *function == count_udaf() {
            Some(coalesce(vec![self.grouping.add(sum(part)), lit(0_i64)]))
        } else if *function == sum_udaf() && result.is_decimal() {
            Some(cast(self.grouping.add(sum(part)), result.clone()))
        } else if *function == sum_udaf() || is_extreme || merges_itself() {
            Some(self.grouping.add(function.call(vec![part])))
        } else {
            None
        }
    }

    /// The sum is NULL where the count is 0, and then so is the quotient.
    fn average(&mut self, call: &AggregateFunction, result: &DataType) -> Option<Expr> {
        let (dividend, divisor) = match *result {
            DataType::Float64 => (DataType::Float64, DataType::Float64),
            // Decimal division adds four digits to the scale and truncates. An average is rounded,
            // so the quotient gets a fifth digit, which the last cast rounds away.
            DataType::Decimal128(..=28, scale @ 4..) => (
                DataType::Decimal128(38, scale - 3),
                DataType::Decimal128(20, 0),
            ),
            _ => return None,
        };
        let value = call.params.args.first()?;
        let stored = |function, value: &Expr| {
            self.stored
                .find(&with_function(call, function, value.clone()))
        };
        let total = stored(sum_udaf(), value)?;
        let count = stored(count_udaf(), value).or_else(|| match value {
            Expr::Cast(cast) if *result == DataType::Float64 => stored(count_udaf(), &cast.expr),
            _ => None,
        })?;
        let total = cast(self.grouping.add(sum(total)), dividend);
        let quotient = total / cast(self.grouping.add(sum(count)), divisor);
        Some(cast(quotient, result.clone()))
    }
}
