//! Makes integer `+`, `-` and `*` fail on overflow, where DataFusion's wrap.
//!
//! Each operator becomes a call of a checked function. That happens after DataFusion's own rules,
//! which so still simplify and push down plain operators. Only constants are changed before them,
//! because those rules would fold them with wrapping arithmetic.
//!
//! Decimals are checked in any case. They take the same route for the speed of [`decimals`].

use std::fmt::Display;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, ArrowPrimitiveType, AsArray, PrimitiveArray, downcast_integer,
};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result, ScalarValue, exec_err, internal_err};
use datafusion::logical_expr::type_coercion::binary::BinaryTypeCoercer;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{
    BinaryExpr, ColumnarValue, Expr, ExprSchemable, LogicalPlan, Operator, ReturnFieldArgs,
    ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};
use num_traits::ops::overflowing::{OverflowingAdd, OverflowingMul, OverflowingSub};

use super::decimals;
use super::names::map_keeping_names;

#[derive(Debug, PartialEq)]
pub(super) enum CheckArithmetic {
    OfConstants,
    Everywhere,
}

impl OptimizerRule for CheckArithmetic {
    fn name(&self) -> &str {
        match self {
            Self::OfConstants => "spillring_check_constants",
            Self::Everywhere => "spillring_check_arithmetic",
        }
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(
        &self,
        node: LogicalPlan,
        _: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        let is_candidate = |expr: &Expr| {
            Operation::of(expr).is_some() && (*self == Self::Everywhere || !expr.any_column_refs())
        };
        let found = node.apply_expressions(|expr| {
            Ok(match expr.exists(|expr| Ok(is_candidate(expr)))? {
                true => TreeNodeRecursion::Stop,
                false => TreeNodeRecursion::Continue,
            })
        })?;
        // A table has agreed to evaluate its filters as they are.
        if found != TreeNodeRecursion::Stop || matches!(node, LogicalPlan::TableScan(_)) {
            return Ok(Transformed::no(node));
        }
        let schema = merge_schema(&node.inputs());
        map_keeping_names(node, |expr| {
            expr.transform_down(|expr| match is_candidate(&expr) {
                true => Ok(checked(expr, &schema)),
                false => Ok(Transformed::no(expr)),
            })
        })
    }
}

fn checked(expr: Expr, schema: &DFSchema) -> Transformed<Expr> {
    let is_integer = |expr: &Expr| expr.get_type(schema).is_ok_and(|found| found.is_integer());
    let is_decimal = |expr: &Expr| matches!(expr.get_type(schema), Ok(DataType::Decimal128(..)));
    let is_constant = !expr.any_column_refs();
    let (operation, operands) = match (Operation::of(&expr), expr) {
        (Some(operation), Expr::BinaryExpr(BinaryExpr { left, right, .. }))
            if is_integer(&right) && is_integer(&left)
                || !is_constant && is_decimal(&right) && is_decimal(&left) =>
        {
            (operation, vec![*left, *right])
        }
        (Some(operation), Expr::Negative(operand)) if is_integer(&operand) => {
            (operation, vec![*operand])
        }
        (_, expr) => return Transformed::no(expr),
    };
    Transformed::yes(operation.function().call(operands))
}

pub(super) fn functions() -> [Arc<ScalarUDF>; 4] {
    use Operation::*;
    [Add, Subtract, Multiply, Negate].map(|operation| Arc::new(operation.function()))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Operation {
    Add,
    Subtract,
    Multiply,
    Negate,
}

impl Operation {
    fn of(expr: &Expr) -> Option<Self> {
        match expr {
            Expr::BinaryExpr(binary) => match binary.op {
                Operator::Plus => Some(Self::Add),
                Operator::Minus => Some(Self::Subtract),
                Operator::Multiply => Some(Self::Multiply),
                _ => None,
            },
            Expr::Negative(_) => Some(Self::Negate),
            _ => None,
        }
    }

    fn operator(self) -> Operator {
        match self {
            Self::Add => Operator::Plus,
            Self::Subtract | Self::Negate => Operator::Minus,
            Self::Multiply => Operator::Multiply,
        }
    }

    fn function(self) -> ScalarUDF {
        let operands = if self == Self::Negate { 1 } else { 2 };
        ScalarUDF::from(Checked {
            operation: self,
            signature: Signature::any(operands, Volatility::Immutable),
        })
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Checked {
    operation: Operation,
    signature: Signature,
}

impl ScalarUDFImpl for Checked {
    fn name(&self) -> &str {
        match self.operation {
            Operation::Add => "checked_add",
            Operation::Subtract => "checked_subtract",
            Operation::Multiply => "checked_multiply",
            Operation::Negate => "checked_negate",
        }
    }

    /// The name of the operator that it replaces, by which the rest of the plan knows its column.
    fn schema_name(&self, operands: &[Expr]) -> Result<String> {
        let symbol = self.operation.operator();
        Ok(match operands {
            [left, right] => format!("{} {symbol} {}", left.schema_name(), right.schema_name()),
            [operand] => format!("({symbol} {})", operand.schema_name()),
            _ => self.name().to_owned(),
        })
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, operands: &[DataType]) -> Result<DataType> {
        match operands {
            [left @ DataType::Decimal128(..), right] => {
                BinaryTypeCoercer::new(left, &self.operation.operator(), right).get_result_type()
            }
            _ => Ok(operands[0].clone()),
        }
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        let is_nullable = args.arg_fields.iter().any(|field| field.is_nullable());
        let types = args.arg_fields.iter().map(|f| f.data_type().clone());
        let data_type = self.return_type(&types.collect::<Vec<_>>())?;
        Ok(Arc::new(Field::new(self.name(), data_type, is_nullable)))
    }

    fn is_strict(&self) -> bool {
        true
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let data_type = args.return_type().clone();
        let mut operands = args.args;
        if let (DataType::Decimal128(..), [left, right]) = (&data_type, &operands[..]) {
            return decimals::evaluate(self.operation.operator(), left, right, &data_type);
        }
        if self.operation == Operation::Negate {
            operands.insert(0, ScalarValue::new_zero(&data_type)?.into());
        }
        let is_scalar = |value: &ColumnarValue| matches!(value, ColumnarValue::Scalar(_));
        let is_constant = operands.iter().all(is_scalar);
        let rows = if is_constant { 1 } else { args.number_rows };
        let (left, right) = (operands[0].to_array(rows)?, &operands[1]);
        if right.data_type() != data_type {
            return exec_err!("{} takes integers of one type", self.name());
        }
        macro_rules! evaluate {
            ($integer:ty) => {
                evaluate::<$integer>(self.operation, left.as_primitive(), right)?
            };
        }
        let result = downcast_integer! {
            &data_type => (evaluate),
            _ => return internal_err!("{} takes integers, not {data_type}", self.name())
        };
        Ok(match is_constant {
            true => ScalarValue::try_from_array(&result, 0)?.into(),
            false => result.into(),
        })
    }
}

fn evaluate<T>(
    operation: Operation,
    left: &PrimitiveArray<T>,
    right: &ColumnarValue,
) -> Result<ArrayRef>
where
    T: ArrowPrimitiveType,
    T::Native: OverflowingAdd + OverflowingSub + OverflowingMul + Display,
{
    let (right, is_constant) = match right {
        ColumnarValue::Array(array) => (array.clone(), false),
        ColumnarValue::Scalar(value) if value.is_null() => {
            return Ok(Arc::new(PrimitiveArray::<T>::new_null(left.len())));
        }
        ColumnarValue::Scalar(value) => (value.to_array()?, true),
    };
    let nulls = NullBuffer::union(left.nulls(), right.nulls().filter(|_| !is_constant));
    let (left, right) = (left.values(), right.as_primitive::<T>().values());
    let outcome = match operation {
        Operation::Add => apply(left, right, nulls.as_ref(), |a, b| a.overflowing_add(&b)),
        Operation::Multiply => apply(left, right, nulls.as_ref(), |a, b| a.overflowing_mul(&b)),
        Operation::Subtract | Operation::Negate => {
            apply(left, right, nulls.as_ref(), |a, b| a.overflowing_sub(&b))
        }
    };
    match outcome {
        Ok(values) => Ok(Arc::new(PrimitiveArray::<T>::new(values.into(), nulls))),
        Err((a, b)) => exec_err!(
            "integer overflow: {a} {} {b} does not fit {}. Cast an operand to a wider type",
            operation.operator(),
            T::DATA_TYPE
        ),
    }
}

/// The results, or the first operands that overflow. `right` has one value for each row, or one.
///
/// The loop has no branch and ignores NULLs. Only an overflow makes it look at rows one by one.
fn apply<N: Copy>(
    left: &[N],
    right: &[N],
    nulls: Option<&NullBuffer>,
    operate: impl Fn(N, N) -> (N, bool),
) -> Result<Vec<N>, (N, N)> {
    let mut any_overflow = false;
    let mut step = |a, b| {
        let (value, overflow) = operate(a, b);
        any_overflow |= overflow;
        value
    };
    let values = match *right {
        [constant] => left.iter().map(|&a| step(a, constant)).collect(),
        _ => left.iter().zip(right).map(|(&a, &b)| step(a, b)).collect(),
    };
    if any_overflow {
        for (row, (&a, &b)) in left.iter().zip(right.iter().cycle()).enumerate() {
            if operate(a, b).1 && nulls.is_none_or(|nulls| nulls.is_valid(row)) {
                return Err((a, b));
            }
        }
    }
    Ok(values)
}
