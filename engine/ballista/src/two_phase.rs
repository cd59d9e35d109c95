//! Divides an aggregate into a partial one, which each task runs on its own rows before the shuffle,
//! and a final one, which merges their groups.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{DFSchema, Result};
use datafusion::functions::expr_fn::coalesce;
use datafusion::functions_aggregate::average::avg_udaf;
use datafusion::functions_aggregate::bit_and_or_xor::{bit_and_udaf, bit_or_udaf, bit_xor_udaf};
use datafusion::functions_aggregate::bool_and_or::{bool_and_udaf, bool_or_udaf};
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::functions_aggregate::min_max::{max_udaf, min_udaf};
use datafusion::functions_aggregate::sum::sum_udaf;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{Aggregate, AggregateUDF, Expr, ExprSchemable, cast, lit};

use crate::fragment::column_at;

type Function = std::sync::Arc<AggregateUDF>;

/// Holds any 64-bit integer. A partial sum may overflow where the whole sum does not.
const WIDE_INTEGER: DataType = DataType::Decimal128(20, 0);

pub(crate) struct TwoPhases {
    /// Over the aggregate's input.
    pub partial_calls: Vec<Expr>,
    /// Over the keys and the partial calls, by position.
    pub final_calls: Vec<Expr>,
    /// The aggregate's columns, from the keys and the final calls, by position.
    pub outputs: Vec<Expr>,
    key_count: usize,
}

impl TwoPhases {
    /// `None` if the aggregate has grouping sets, or a call that needs all of a group's rows at once.
    pub fn of(aggregate: &Aggregate) -> Result<Option<Self>> {
        if matches!(aggregate.group_expr[..], [Expr::GroupingSet(_)]) {
            return Ok(None);
        }
        let key_count = aggregate.group_expr.len();
        let mut phases = Self {
            partial_calls: Vec::new(),
            final_calls: Vec::new(),
            outputs: (0..key_count).map(column_at).collect(),
            key_count,
        };
        let results = &aggregate.schema.fields()[key_count..];
        for (call, result) in aggregate.aggr_expr.iter().zip(results) {
            let Expr::AggregateFunction(call) = call.clone().unalias_nested().data else {
                return Ok(None);
            };
            let Some(merged) = phases.divide(call, aggregate.input.schema())? else {
                return Ok(None);
            };
            phases
                .outputs
                .push(cast(merged, result.data_type().clone()));
        }
        Ok(Some(phases))
    }

    /// Adds the calls that compute `call`, and returns its value.
    fn divide(&mut self, mut call: AggregateFunction, input: &DFSchema) -> Result<Option<Expr>> {
        use DataType::{Decimal128, Float64, Int64, UInt64};
        let params = &mut call.params;
        let ([argument], false, []) = (&mut params.args[..], params.distinct, &params.order_by[..])
        else {
            return Ok(None);
        };
        let merge_as_they_fold = [
            min_udaf(),
            max_udaf(),
            bool_and_udaf(),
            bool_or_udaf(),
            bit_and_udaf(),
            bit_or_udaf(),
            bit_xor_udaf(),
        ];
        let function = call.func.clone();
        let (is_sum, is_average) = (function == sum_udaf(), function == avg_udaf());
        Ok(match argument.get_type(input)? {
            _ if merge_as_they_fold.contains(&function) => {
                Some(self.add(&call, function.clone(), function))
            }
            _ if function == count_udaf() => Some(coalesce(vec![self.count(&call), lit(0_i64)])),
            Int64 | UInt64 if is_sum => {
                *argument = cast(argument.clone(), WIDE_INTEGER);
                Some(self.sum(&call))
            }
            Float64 | Decimal128(..=28, _) if is_sum => Some(self.sum(&call)),
            Float64 if is_average => Some(self.sum(&call) / self.count(&call)),
            // An average has four more digits, and is rounded. A quotient is truncated, so it gets
            // a fifth digit, which the cast to the result's type then rounds away.
            Decimal128(digits @ ..=23, scale @ 0..) if is_average => {
                let sum = cast(self.sum(&call), Decimal128(digits + 11, scale + 1));
                Some(sum / self.count(&call))
            }
            _ => None,
        })
    }

    fn sum(&mut self, call: &AggregateFunction) -> Expr {
        self.add(call, sum_udaf(), sum_udaf())
    }

    fn count(&mut self, call: &AggregateFunction) -> Expr {
        self.add(call, count_udaf(), sum_udaf())
    }

    /// Applies `partial` to the argument of `call` and `merge` to the results. Returns that column.
    fn add(&mut self, call: &AggregateFunction, partial: Function, merge: Function) -> Expr {
        let column = column_at(self.key_count + self.partial_calls.len());
        self.partial_calls
            .push(Expr::AggregateFunction(AggregateFunction {
                func: partial,
                params: call.params.clone(),
            }));
        self.final_calls.push(merge.call(vec![column.clone()]));
        column
    }
}
