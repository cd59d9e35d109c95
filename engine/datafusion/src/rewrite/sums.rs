//! Makes the integer sums of DataFusion's aggregate operator fail on overflow, where they wrap.
//!
//! Each is computed as a 128-bit decimal, and narrowed in a projection above the aggregate.

use std::sync::Arc;

use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{Column, Result, ScalarValue, exec_datafusion_err};
use datafusion::functions_aggregate::sum::Sum;
use datafusion::logical_expr::{
    Aggregate, ColumnarValue, Expr, ExprSchemable, LogicalPlan, Projection, ScalarFunctionArgs,
    ScalarUDF, ScalarUDFImpl, Signature, Volatility, cast, lit,
};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

#[derive(Debug)]
pub(super) struct CheckSums;

impl OptimizerRule for CheckSums {
    fn name(&self) -> &str {
        "spillring_check_sums"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(
        &self,
        node: LogicalPlan,
        _: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        let LogicalPlan::Aggregate(aggregate) = &node else {
            return Ok(Transformed::no(node));
        };
        let (schema, mut calls) = (&aggregate.schema, aggregate.aggr_expr.clone());
        let mut columns: Vec<_> = schema.columns().into_iter().map(Expr::Column).collect();
        let first_call = columns.len() - calls.len();
        for (index, call) in (first_call..).zip(&mut calls) {
            let (table, field) = schema.qualified_field(index);
            if let Expr::AggregateFunction(mut sum) = call.clone().unalias_nested().data
                && sum.func.inner().is::<Sum>()
                && sum.params.args[0]
                    .get_type(aggregate.input.schema())?
                    .is_integer()
            {
                sum.params.args[0] = cast(sum.params.args[0].clone(), DataType::Decimal128(20, 0));
                let name = format!("wide {}", field.name());
                *call = Expr::AggregateFunction(sum).alias(&name);
                let zero = lit(ScalarValue::new_zero(field.data_type())?);
                let narrowed = function().call(vec![Column::from_name(name).into(), zero]);
                columns[index] = narrowed.alias_qualified(table.cloned(), field.name());
            }
        }
        if calls == aggregate.aggr_expr {
            return Ok(Transformed::no(node));
        }
        let wide =
            Aggregate::try_new(aggregate.input.clone(), aggregate.group_expr.clone(), calls)?;
        let narrow = Projection::try_new(columns, Arc::new(LogicalPlan::Aggregate(wide)))?;
        Ok(Transformed::yes(LogicalPlan::Projection(narrow)))
    }
}

pub(super) fn function() -> Arc<ScalarUDF> {
    Arc::new(NarrowSum(Signature::any(2, Volatility::Immutable)).into())
}

/// Casts its first argument to the type of its second.
#[derive(Debug, PartialEq, Eq, Hash)]
struct NarrowSum(Signature);

impl ScalarUDFImpl for NarrowSum {
    fn name(&self) -> &str {
        "narrow_sum"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(arguments[1].clone())
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let (sums, narrow) = (args.args[0].to_array(args.number_rows)?, args.return_type());
        let strictly = CastOptions {
            safe: false,
            ..CastOptions::default()
        };
        let sums = cast_with_options(&sums, narrow, &strictly).map_err(|_| {
            exec_datafusion_err!(
                "integer overflow: a sum does not fit {narrow}. Cast its argument to DECIMAL(38, 0)"
            )
        });
        sums.map(ColumnarValue::Array)
    }
}
