//! Coarser groups from the groups of a view.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{DFSchema, Result};
use datafusion::functions::core::expr_fn::coalesce;
use datafusion::functions_aggregate::average::avg_udaf;
use datafusion::functions_aggregate::bit_and_or_xor::{bit_and_udaf, bit_or_udaf, bit_xor_udaf};
use datafusion::functions_aggregate::bool_and_or::{bool_and_udaf, bool_or_udaf};
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::functions_aggregate::min_max::{max_udaf, min_udaf};
use datafusion::functions_aggregate::sum::{sum, sum_udaf};
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{Aggregate, AggregateUDF, Expr, ExprSchemable, cast, lit};

use super::content::Content;
use super::form::{Base, definition};
use super::implies;
use super::recipe::{Grouping, Recipe, Stock};
use super::walk::Site;

/// How the names of the columns that [`with_parts_of_averages`] adds begin.
pub(super) const PART: &str = "__part_";

pub(super) fn recipe(site: &Site, view: &Content) -> Option<Recipe> {
    let (input, keys) = site.grouping()?;
    let Base::Groups {
        input: source,
        keys: held_keys,
    } = &*view.form.relation.base
    else {
        return None;
    };
    // A view with HAVING has lost groups, and one without keys has a row even for no input.
    let is_whole = view.form.relation.filters.0.is_empty() && !held_keys.0.is_empty();
    let is_unordered = input.order.is_empty() && source.order.is_empty();
    if !(is_whole && is_unordered && input.base == source.base) {
        return None;
    }

    let (mut held, mut exact_keys) = (Stock(Vec::new()), Stock(Vec::new()));
    for ((atom, column), field) in view.columns().zip(view.schema.fields()) {
        let Some(expr) = definition(atom) else {
            continue;
        };
        if held_keys.0.contains(expr) && is_exact(field.data_type()) {
            exact_keys.0.push((expr, column.clone()));
        }
        held.0.push((expr, column));
    }
    let filters = exact_keys.express_all(implies::residual(&input.filters, &source.filters)?)?;
    let wanted = || {
        site.needed()
            .map(|index| (index, definition(&site.form.outputs[index])))
    };
    if keys == held_keys
        && let Some(outputs) = wanted().map(|(_, expr)| held.find(expr?)).collect()
    {
        return Some(Recipe {
            filters,
            outputs,
            ..Recipe::default()
        });
    }

    let key = |key| held.find(key).or_else(|| exact_keys.express(key));
    let keys: Vec<_> = keys.0.iter().map(key).collect::<Option<_>>()?;
    let grouping = Grouping {
        keys,
        calls: Vec::new(),
    };
    let mut rollup = Rollup {
        held,
        exact_keys,
        grouping,
    };
    let outputs = wanted().map(|(index, expr)| match expr? {
        Expr::AggregateFunction(call) => {
            rollup.call(call, site.plan.schema().field(index).data_type())
        }
        _ => Some(Grouping::column(index)),
    });
    Some(Recipe {
        filters,
        outputs: outputs.collect::<Option<_>>()?,
        grouping: Some(rollup.grouping),
        keeps_order: false,
    })
}

/// Whether the rows of a group all have the very same key. Both zeros of a float may share one.
fn is_exact(key: &DataType) -> bool {
    match key {
        DataType::Dictionary(_, values) => is_exact(values),
        DataType::Interval(_) | DataType::RunEndEncoded(..) => false,
        other => !other.is_floating() && !other.is_nested(),
    }
}

struct Rollup<'a> {
    held: Stock<'a>,
    exact_keys: Stock<'a>,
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
            && let Some(args) = self.exact_keys.express_all(&params.args)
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
        let part = self.held.find(&Expr::AggregateFunction(call.clone()))?;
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
        let divisor = match result {
            DataType::Float64 => DataType::Float64,
            // Like `avg`, decimal division adds four digits to the scale and truncates.
            DataType::Decimal128(..=28, 4..) => DataType::Decimal128(20, 0),
            _ => return None,
        };
        let value = call.params.args.first()?;
        let held = |function, value: &Expr| self.held.find(&like(call, function, value.clone()));
        let total = held(sum_udaf(), value)?;
        let count = held(count_udaf(), value).or_else(|| match value {
            Expr::Cast(cast) if *result == DataType::Float64 => held(count_udaf(), &cast.expr),
            _ => None,
        })?;
        let quotient = self.grouping.add(sum(total)) / cast(self.grouping.add(sum(count)), divisor);
        Some(cast(quotient, result.clone()))
    }
}

/// `function(value)`, over the rows that `call` takes.
fn like(call: &AggregateFunction, function: Arc<AggregateUDF>, value: Expr) -> Expr {
    let mut call = call.clone();
    (call.func, call.params.args) = (function, vec![value]);
    Expr::AggregateFunction(call)
}

/// Adds to each sum and average what an average of coarser groups is made of. The view's own
/// columns may not do: `count(*)` counts NULL values too, and a sum of integers can wrap around.
pub(super) fn with_parts_of_averages(aggregate: &Aggregate) -> Result<Aggregate> {
    let mut calls = aggregate.aggr_expr.clone();
    for call in &aggregate.aggr_expr {
        for part in parts_of_average(call.clone().unalias(), aggregate.input.schema())? {
            if calls.iter().all(|call| call.clone().unalias() != part) {
                calls.push(part.alias(format!("{PART}{}", calls.len())));
            }
        }
    }
    Aggregate::try_new(aggregate.input.clone(), aggregate.group_expr.clone(), calls)
}

fn parts_of_average(call: Expr, schema: &DFSchema) -> Result<Vec<Expr>> {
    let Expr::AggregateFunction(call) = call else {
        return Ok(Vec::new());
    };
    let is_plain = !call.params.distinct && call.params.order_by.is_empty();
    let ([value], true) = (
        &call.params.args[..],
        is_plain && [sum_udaf(), avg_udaf()].contains(&call.func),
    ) else {
        return Ok(Vec::new());
    };
    let kind = value.get_type(schema)?;
    let uncast = match value {
        Expr::Cast(cast) if !kind.is_decimal() && cast.expr.get_type(schema)?.is_integer() => {
            &cast.expr
        }
        other => other,
    };
    let averaged = match kind {
        kind if kind.is_integer() => cast(uncast.clone(), DataType::Float64),
        DataType::Float64 | DataType::Decimal128(..) => value.clone(),
        _ => return Ok(Vec::new()),
    };
    Ok(vec![
        like(&call, sum_udaf(), averaged),
        like(&call, count_udaf(), uncast.clone()),
    ])
}
