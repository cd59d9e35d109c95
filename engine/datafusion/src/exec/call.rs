//! One window function call, and the operator's function that computes it.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, FieldRef, SchemaRef};
use datafusion::common::{Result, ScalarValue};
use datafusion::functions_window::{all_default_window_functions, lead_lag, nth_value};
use datafusion::logical_expr::{
    WindowFrame, WindowFrameBound, WindowFrameUnits, WindowFunctionDefinition,
};
use datafusion::physical_expr::PhysicalSortExpr;
use datafusion::physical_expr::aggregate::AggregateExprBuilder;
use datafusion::physical_expr::expressions::Literal;
use spillring_operators::Window;
use spillring_operators::window::{Bound, Call, Exclusion, Frame, Function};

use super::function::{self, constant};
use super::operands::Operands;
use super::{Expression, foreign, frame, listed};
use crate::window_clause::Clause;

/// Everything that SQL says about a call, but for its keys.
#[derive(Clone, Debug)]
pub(crate) struct WindowCall {
    /// The output column.
    pub(crate) field: FieldRef,
    pub(crate) function: WindowFunctionDefinition,
    pub(crate) arguments: Vec<Expression>,
    pub(crate) filter: Option<Expression>,
    pub(crate) frame: WindowFrame,
    /// The expressions that replace the offsets of the frame's start and end.
    pub(crate) offsets: [Option<Expression>; 2],
    pub(crate) exclusion: Exclusion,
    /// The `ORDER BY` inside the call.
    pub(crate) order_by: Vec<PhysicalSortExpr>,
    pub(crate) distinct: bool,
    pub(crate) ignore_nulls: bool,
}

impl WindowCall {
    pub(super) fn expressions(&self) -> impl Iterator<Item = &Expression> {
        let keys = self.order_by.iter().map(|key| &key.expr);
        let others = self.offsets.iter().flatten().chain(keys);
        self.arguments.iter().chain(&self.filter).chain(others)
    }

    /// Whether it has a clause that DataFusion's own window operator lacks.
    pub(crate) fn has_added_clauses(&self) -> bool {
        self.exclusion != Exclusion::NoOthers
            || self.offsets.iter().any(Option::is_some)
            || !self.order_by.is_empty()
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
        let is_frameless = self
            .built_in()
            .is_some_and(|name| frameless.contains(&name));
        !self.order_by.is_empty() || !(self.ranks() || is_frameless)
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
        let excludes_peers = matches!(self.exclusion, Exclusion::Group | Exclusion::Ties);
        self.ranks() || self.uses_frame() && (excludes_peers || !by_position)
    }

    /// The call that gives the same results when the rows come in the opposite order.
    pub(crate) fn reversed(&self, input: &SchemaRef) -> Option<Self> {
        let is_window = matches!(self.function, WindowFunctionDefinition::WindowUDF(_));
        let function = match self.built_in()? {
            _ if !self.order_by.is_empty() => return None,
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
            offsets: [self.offsets[1].clone(), self.offsets[0].clone()],
            ..self.clone()
        })
    }

    fn is_own_aggregate(&self, input: &SchemaRef) -> bool {
        let own = self.own_aggregate(&mut Operands::new(input.clone()));
        use Function::{ArrayAgg, MaxBy, MinBy, StringAgg};
        own.is_some_and(|f| !matches!(f, ArrayAgg(_) | StringAgg { .. } | MinBy(..) | MaxBy(..)))
    }

    /// The operator's call, or `None` if it has none. Adds what the call reads to `operands`.
    ///
    /// `keyed` says whether the operator is given the `ORDER BY` keys.
    pub(super) fn lower(&self, operands: &mut Operands, keyed: bool) -> Result<Option<Call>> {
        let offsets = self
            .offsets
            .each_ref()
            .map(|offset| offset.as_ref().map(|offset| operands.add(offset)));
        let mut frame = frame::lower(&self.frame, offsets)?;
        if self.spans_partition() || !keyed && self.frame.units != WindowFrameUnits::Rows {
            frame = Frame::rows(Bound::Unbounded, Bound::Unbounded);
        }
        let filter = self.filter.as_ref().map(|filter| operands.add(filter));
        let order: Vec<_> = self
            .order_by
            .iter()
            .map(|key| operands.add_key(key))
            .collect();
        let is_aggregate = matches!(self.function, WindowFunctionDefinition::AggregateUDF(_));
        let call = |function| {
            let mut call = Call::new(self.field.name(), function)
                .with_frame(frame.excluding(self.exclusion))
                .with_order(order.clone());
            if self.distinct && is_aggregate {
                call = call.distinct();
            }
            if self.ignore_nulls {
                call = call.ignore_nulls();
            }
            filter.into_iter().fold(call, Call::with_filter)
        };
        if !is_aggregate {
            let function = self.positional(operands)?;
            let offset = self.row_offset().map(|offset| operands.add(offset));
            return Ok(function.map(|function| {
                offset
                    .into_iter()
                    .fold(call(function), Call::with_offset_column)
            }));
        }
        let own = self.own_aggregate(operands).map(call);
        let schema = operands.schema()?;
        if let Some(own) = own.filter(|call| Window::supports(&schema, call)) {
            return Ok(Some(own));
        }
        // Sorting each frame is costly, and of the built-in aggregates left only one depends on order.
        let ignores_order = self.built_in().is_some_and(|name| name != "any_value");
        let foreign = self.foreign(operands)?.map(call);
        Ok(foreign.map(|call| {
            if ignores_order {
                call.with_order(Vec::new())
            } else {
                call
            }
        }))
    }

    /// The offset of `lag` or `lead`, the `n` of `nth_value` or the buckets of `ntile`, unless it is a
    /// constant.
    fn row_offset(&self) -> Option<&Expression> {
        let offset = match self.built_in()? {
            "ntile" => self.arguments.first(),
            "lag" | "lead" | "nth_value" => self.arguments.get(1),
            _ => None,
        };
        offset.filter(|offset| constant(offset).is_none())
    }

    /// A ranking or value function. Arguments that DataFusion refuses are left for it to refuse.
    fn positional(&self, operands: &mut Operands) -> Result<Option<Function>> {
        let Some(name) = self.built_in() else {
            return Ok(None);
        };
        // The operator takes an offset from a column in place of the function's constant.
        let (row_offset, one) = (self.row_offset(), ScalarValue::Int64(Some(1)));
        let constant = |argument| {
            constant(argument).or_else(|| (Some(argument) == row_offset).then_some(&one))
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
            .build()?;
        let aggregate = foreign::lend(aggregate)?;
        Ok((!self.arguments.is_empty()).then(|| Function::Foreign {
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
        match self.order_by.is_empty() {
            true => write!(f, "{name}({distinct}{arguments})")?,
            false => write!(
                f,
                "{name}({distinct}{arguments} ORDER BY {})",
                listed(&self.order_by)
            )?,
        }
        if self.ignore_nulls {
            write!(f, " IGNORE NULLS")?;
        }
        if let Some(filter) = &self.filter {
            write!(f, " FILTER ({filter})")?;
        }
        if self.uses_frame() {
            let bound =
                |bound: &WindowFrameBound, offset: &Option<Expression>| match (bound, offset) {
                    (WindowFrameBound::Preceding(_), Some(offset)) => format!("{offset} PRECEDING"),
                    (_, Some(offset)) => format!("{offset} FOLLOWING"),
                    (_, None) => bound.to_string(),
                };
            let (start, end) = (
                bound(&self.frame.start_bound, &self.offsets[0]),
                bound(&self.frame.end_bound, &self.offsets[1]),
            );
            write!(f, " {} {start} TO {end}", frame::units(&self.frame))?;
            if self.exclusion != Exclusion::NoOthers {
                write!(
                    f,
                    " {}",
                    Clause::Exclude(self.exclusion).tag().to_uppercase()
                )?;
            }
        }
        Ok(())
    }
}
