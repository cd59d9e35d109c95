//! One window function call, and the operator's function that computes it.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, FieldRef, SchemaRef};
use datafusion::common::{Result, ScalarValue};
use datafusion::functions_window::{all_default_window_functions, lead_lag, nth_value};
use datafusion::logical_expr::{WindowFrame, WindowFrameUnits, WindowFunctionDefinition};
use datafusion::physical_expr::aggregate::AggregateExprBuilder;
use datafusion::physical_expr::expressions::Literal;
use spillring_operators::Window;
use spillring_operators::window::{Bound, Call, Frame, Function};

use super::function::{self, constant};
use super::operands::Operands;
use super::{Expression, foreign, frame, listed};

/// Everything that SQL says about a call, but for its keys.
#[derive(Clone, Debug)]
pub(crate) struct WindowCall {
    /// The output column.
    pub(crate) field: FieldRef,
    pub(crate) function: WindowFunctionDefinition,
    pub(crate) arguments: Vec<Expression>,
    pub(crate) filter: Option<Expression>,
    pub(crate) frame: WindowFrame,
    pub(crate) distinct: bool,
    pub(crate) ignore_nulls: bool,
}

impl WindowCall {
    pub(super) fn expressions(&self) -> impl Iterator<Item = &Expression> {
        self.arguments.iter().chain(&self.filter)
    }

    /// Whether the window operator computes it, over rows of `input`.
    pub(crate) fn is_supported(&self, input: &SchemaRef) -> Result<bool> {
        let mut operands = Operands::new(input.clone());
        Ok(self.lower(&mut operands, true)?.is_some())
    }

    /// The function's name, unless it is a user's, which may have taken a built-in's name.
    pub(crate) fn built_in(&self) -> Option<&str> {
        match &self.function {
            WindowFunctionDefinition::AggregateUDF(f) => function::built_in(f),
            WindowFunctionDefinition::WindowUDF(f) => {
                all_default_window_functions().contains(f).then(|| f.name())
            }
        }
    }

    pub(crate) fn uses_frame(&self) -> bool {
        let frameless = ["row_number", "ntile", "lag", "lead"];
        !self.ranks()
            && self
                .built_in()
                .is_none_or(|name| !frameless.contains(&name))
    }

    fn ranks(&self) -> bool {
        let ranking = ["rank", "dense_rank", "percent_rank", "cume_dist"];
        self.built_in().is_some_and(|name| ranking.contains(&name))
    }

    pub(crate) fn spans_partition(&self) -> bool {
        self.frame.start_bound.is_unbounded() && self.frame.end_bound.is_unbounded()
    }

    /// Whether it reads the values of the `ORDER BY` keys, beyond the order that they give.
    pub(super) fn compares_keys(&self) -> bool {
        let by_position = self.frame.units == WindowFrameUnits::Rows || self.spans_partition();
        self.ranks() || self.uses_frame() && !by_position
    }

    /// The call that gives the same results when the rows come in the opposite order.
    pub(crate) fn reversed(&self, input: &SchemaRef) -> Option<Self> {
        let is_window = matches!(self.function, WindowFunctionDefinition::WindowUDF(_));
        let function = match self.built_in()? {
            "lag" => lead_lag::lead_udwf().into(),
            "lead" => lead_lag::lag_udwf().into(),
            "first_value" if is_window => nth_value::last_value_udwf().into(),
            "last_value" if is_window => nth_value::first_value_udwf().into(),
            // Our own aggregates do not depend on the order of a frame's rows.
            _ if self.is_own_aggregate(input) => self.function.clone(),
            _ => return None,
        };
        Some(Self {
            function,
            frame: self.frame.reverse(),
            ..self.clone()
        })
    }

    fn is_own_aggregate(&self, input: &SchemaRef) -> bool {
        let own = self.own_aggregate(&mut Operands::new(input.clone()));
        own.is_some_and(|f| !matches!(f, Function::ArrayAgg(_) | Function::StringAgg { .. }))
    }

    /// The operator's call, or `None` if it has none. Adds what the call reads to `operands`.
    ///
    /// `keyed` says whether the operator is given the `ORDER BY` keys.
    pub(super) fn lower(&self, operands: &mut Operands, keyed: bool) -> Result<Option<Call>> {
        let mut frame = frame::lower(&self.frame)?;
        if self.spans_partition() || !keyed && self.frame.units != WindowFrameUnits::Rows {
            frame = Frame::rows(Bound::Unbounded, Bound::Unbounded);
        }
        let filter = self.filter.as_ref().map(|filter| operands.add(filter));
        let call = |function| {
            let call = Call::new(self.field.name(), function).with_frame(frame);
            filter.into_iter().fold(call, Call::with_filter)
        };
        let own = match &self.function {
            WindowFunctionDefinition::WindowUDF(_) => self.positional(operands)?.map(|function| {
                let call = call(function);
                let reads_values = !self.arguments.is_empty() && self.function.name() != "ntile";
                if self.ignore_nulls && reads_values {
                    call.ignore_nulls()
                } else {
                    call
                }
            }),
            WindowFunctionDefinition::AggregateUDF(_) => {
                self.own_aggregate(operands).map(|function| {
                    let call = call(function);
                    if self.distinct { call.distinct() } else { call }
                })
            }
        };
        let schema = operands.schema()?;
        match own.filter(|call| Window::supports(&schema, call)) {
            Some(call) => Ok(Some(call)),
            None => Ok(self.foreign(operands)?.map(call)),
        }
    }

    /// A ranking or value function. Arguments that DataFusion refuses are left for it to refuse.
    fn positional(&self, operands: &mut Operands) -> Result<Option<Function>> {
        let Some(name) = self.built_in() else {
            return Ok(None);
        };
        let constants: Vec<_> = self.arguments.iter().map(constant).collect();
        let mut value = || {
            let value = &self.arguments[0];
            // `lag(NULL, 1, 5)` has the type of its default.
            let typed = match value.data_type(operands.source())? {
                DataType::Null => Arc::new(Literal::new(self.field.data_type().try_into()?)),
                _ => value.clone(),
            };
            Result::<_>::Ok(operands.add(&typed))
        };
        Ok(match (name, constants.as_slice()) {
            ("row_number", _) => Some(Function::RowNumber),
            ("rank", _) => Some(Function::Rank),
            ("dense_rank", _) => Some(Function::DenseRank),
            ("percent_rank", _) => Some(Function::PercentRank),
            ("cume_dist", _) => Some(Function::CumeDist),
            ("ntile", [Some(buckets)]) => match buckets.cast_to(&DataType::UInt64) {
                Ok(ScalarValue::UInt64(Some(buckets @ 1..))) => Some(Function::Ntile(buckets)),
                _ => None,
            },
            ("first_value", [_]) => Some(Function::FirstValue(value()?)),
            ("last_value", [_]) => Some(Function::LastValue(value()?)),
            ("nth_value", [_, Some(n)]) => {
                let column = value()?;
                let n = position(n).map(|n| if n == 0 { NOWHERE } else { n });
                n.map(|n| Function::NthValue { column, n })
            }
            ("lag" | "lead", [_, rest @ ..]) if rest.iter().all(Option::is_some) => {
                let rest: Vec<_> = rest.iter().flatten().copied().collect();
                self.shift(value()?, &rest)?
            }
            _ => None,
        })
    }

    /// `lag` or `lead`, whose further arguments are an offset and a default.
    fn shift(&self, column: usize, further: &[&ScalarValue]) -> Result<Option<Function>> {
        let Some(offset) = further.first().map_or(Some(1), |offset| position(offset)) else {
            return Ok(None);
        };
        let default = match further {
            [offset, default] if !offset.is_null() && !default.is_null() => {
                Some(default.cast_to(self.field.data_type())?.to_array()?)
            }
            _ => None,
        };
        Ok(Some(match self.function.name() {
            "lag" => Function::Lag {
                column,
                offset,
                default,
            },
            _ => Function::Lead {
                column,
                offset,
                default,
            },
        }))
    }

    pub(super) fn own_aggregate(&self, operands: &mut Operands) -> Option<Function> {
        function::aggregate(self.built_in()?, &self.arguments, self.distinct, operands)
    }

    fn foreign(&self, operands: &mut Operands) -> Result<Option<Function>> {
        let WindowFunctionDefinition::AggregateUDF(function) = &self.function else {
            return Ok(None);
        };
        let aggregate = AggregateExprBuilder::new(function.clone(), self.arguments.clone())
            .schema(operands.source().clone())
            .alias(self.field.name())
            .with_ignore_nulls(self.ignore_nulls)
            .with_distinct(self.distinct)
            .build()?;
        let lent = foreign::lend(aggregate).filter(|_| !self.arguments.is_empty());
        Ok(lent.map(|aggregate| Function::Foreign {
            aggregate,
            arguments: self.arguments.iter().map(|x| operands.add(x)).collect(),
        }))
    }
}

/// A position that no partition has, so that its value is NULL.
const NOWHERE: i64 = i64::MAX;

/// A count of rows given to a function, or `None` if it is no such thing.
fn position(value: &ScalarValue) -> Option<i64> {
    if value.is_null() {
        return Some(NOWHERE);
    }
    let whole = Some(value).filter(|value| value.data_type().is_integer())?;
    whole.cast_to(&DataType::Int64).ok()?.try_into().ok()
}

impl fmt::Display for WindowCall {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let distinct = if self.distinct { "DISTINCT " } else { "" };
        let (name, arguments) = (self.function.name(), listed(&self.arguments));
        write!(f, "{name}({distinct}{arguments})")?;
        if self.ignore_nulls {
            write!(f, " IGNORE NULLS")?;
        }
        if let Some(filter) = &self.filter {
            write!(f, " FILTER ({filter})")?;
        }
        if self.uses_frame() {
            let (start, end) = (&self.frame.start_bound, &self.frame.end_bound);
            write!(f, " {} {start} TO {end}", frame::units(&self.frame))?;
        }
        Ok(())
    }
}
