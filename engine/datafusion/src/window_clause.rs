//! Carries the clauses of a window call that DataFusion's logical plan has no place for.
//!
//! They are `EXCLUDE`, frame offsets that are expressions, and `ORDER BY` inside the call. Each becomes
//! one more `ORDER BY` key of the window: a call of the function `window_clause`, such as
//! `window_clause('start preceding', n)`. There its expression is resolved, coerced, folded and sent to
//! a cluster like any other, and physical planning takes it out again.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use spillring_operators::window::Exclusion;

pub(crate) const FUNCTION: &str = "window_clause";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Clause {
    Exclude(Exclusion),
    /// The frame's units are `RANGE`, whatever type coercion has made of them.
    Range,
    /// The expression is the offset of the frame's start (0) or end (1).
    Preceding(usize),
    Following(usize),
    /// The expression, in the direction of its key, orders the function's arguments.
    OrderBy,
}

const TAGS: [(Clause, &str); 10] = [
    (Clause::Exclude(Exclusion::NoOthers), "exclude no others"),
    (
        Clause::Exclude(Exclusion::CurrentRow),
        "exclude current row",
    ),
    (Clause::Exclude(Exclusion::Group), "exclude group"),
    (Clause::Exclude(Exclusion::Ties), "exclude ties"),
    (Clause::Range, "range"),
    (Clause::Preceding(0), "start preceding"),
    (Clause::Following(0), "start following"),
    (Clause::Preceding(1), "end preceding"),
    (Clause::Following(1), "end following"),
    (Clause::OrderBy, "order by"),
];

impl Clause {
    /// The function's first argument.
    pub(crate) fn tag(self) -> &'static str {
        TAGS.iter()
            .find(|(clause, _)| *clause == self)
            .map_or("", |(_, tag)| tag)
    }

    pub(crate) fn from_tag(tag: &str) -> Option<Self> {
        TAGS.iter()
            .find(|(_, known)| *known == tag)
            .map(|(clause, _)| *clause)
    }

    /// The clause that `key` carries, with its expression if it has one.
    pub(crate) fn read(key: &Expr) -> Option<(Self, Option<&Expr>)> {
        match key {
            Expr::Alias(alias) => Self::read(&alias.expr),
            Expr::ScalarFunction(call) if call.func.inner().is::<Carrier>() => {
                let tag = call.args.first()?.as_literal()?.try_as_str()??;
                Some((Self::from_tag(tag)?, call.args.get(1)))
            }
            _ => None,
        }
    }
}

pub(crate) fn function() -> Arc<ScalarUDF> {
    // The optimiser neither folds a volatile call nor moves it to another operator.
    Arc::new(Carrier(Signature::variadic_any(Volatility::Volatile)).into())
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Carrier(Signature);

impl ScalarUDFImpl for Carrier {
    fn name(&self) -> &str {
        FUNCTION
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Int64)
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        plan_err!(
            "{FUNCTION} is a part of a window call, which only spillring's window operator can compute"
        )
    }
}
