//! Maps SQL's aggregates to the functions of our operators, for windows and groups alike.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::functions_aggregate::all_default_aggregate_functions;
use datafusion::logical_expr::AggregateUDF;
use datafusion::physical_expr::expressions::{CaseExpr, Literal, lit};
use spillring_operators::window::Function;

use super::Expression;
use super::operands::Operands;
use crate::aggregates;

/// The function's name, unless it is a user's, which may have taken a built-in's name.
pub(super) fn built_in(function: &AggregateUDF) -> Option<&str> {
    static BUILT_IN: LazyLock<Vec<Arc<AggregateUDF>>> =
        LazyLock::new(|| [all_default_aggregate_functions(), aggregates::added()].concat());
    let is_built_in = BUILT_IN.iter().any(|known| **known == *function);
    is_built_in.then(|| function.name())
}

pub(super) fn constant(expression: &Expression) -> Option<&ScalarValue> {
    expression.downcast_ref().map(Literal::value)
}

/// Our function for a built-in aggregate, if there is one. Adds what it reads to `operands`.
pub(super) fn aggregate(
    name: &str,
    arguments: &[Expression],
    distinct: bool,
    operands: &mut Operands,
) -> Option<Function> {
    let mut add = |argument: &Expression| operands.add(argument);
    let fraction = |x| {
        constant(x)?
            .cast_to(&DataType::Float64)
            .ok()?
            .try_into()
            .ok()
    };
    Some(match (name, arguments) {
        ("count", [x]) if !distinct && constant(x).is_some_and(|x| !x.is_null()) => {
            Function::CountRows
        }
        ("count", [x]) => Function::Count(add(x)),
        ("count_if", [x]) => {
            let if_true = CaseExpr::try_new(None, vec![(x.clone(), lit(true))], None).ok()?;
            Function::Count(add(&(Arc::new(if_true) as Expression)))
        }
        ("sum", [x]) => Function::Sum(add(x)),
        ("avg", [x]) => Function::Avg(add(x)),
        ("min", [x]) => Function::Min(add(x)),
        ("max", [x]) => Function::Max(add(x)),
        ("min_by", [x, key]) => Function::MinBy(add(x), add(key)),
        ("max_by", [x, key]) => Function::MaxBy(add(x), add(key)),
        ("var", [x]) => Function::VarSamp(add(x)),
        ("var_pop", [x]) => Function::VarPop(add(x)),
        ("stddev", [x]) => Function::StddevSamp(add(x)),
        ("stddev_pop", [x]) => Function::StddevPop(add(x)),
        ("covar_samp", [x, y]) => Function::CovarSamp(add(x), add(y)),
        ("covar_pop", [x, y]) => Function::CovarPop(add(x), add(y)),
        ("corr", [x, y]) => Function::Corr(add(x), add(y)),
        ("bool_and", [x]) => Function::BoolAnd(add(x)),
        ("bool_or", [x]) => Function::BoolOr(add(x)),
        ("bit_and", [x]) => Function::BitAnd(add(x)),
        ("bit_or", [x]) => Function::BitOr(add(x)),
        ("bit_xor", [x]) => Function::BitXor(add(x)),
        ("median", [x]) => Function::Median(add(x)),
        ("mode", [x]) => Function::Mode(add(x)),
        ("percentile_cont", [x, at]) => Function::PercentileCont {
            fraction: fraction(at)?,
            column: add(x),
        },
        ("percentile_disc", [x, at]) => Function::PercentileDisc {
            fraction: fraction(at)?,
            column: add(x),
        },
        ("array_agg", [x]) => Function::ArrayAgg(add(x)),
        ("string_agg", [x, delimiter]) => Function::StringAgg {
            delimiter: match constant(delimiter)? {
                null if null.is_null() => String::new(),
                text => text.try_as_str()??.into(),
            },
            column: add(x),
        },
        _ => return None,
    })
}
