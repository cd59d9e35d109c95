//! What a join in a plan computes, and the operator that does so.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{BooleanArray, RecordBatch};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::common::Result;
use datafusion::common::cast::as_boolean_array;
use spillring_operators::join::{Inequality, Join, JoinColumn, JoinKind, Side};

use crate::exec::growth::{can_grow, slices};
use crate::exec::operands::{Evaluator, Operands};
use crate::exec::{Expression, Plan, column, columns_read, from_host, listed, renumber};

pub(crate) const SIDES: [Side; 2] = [Side::Left, Side::Right];

/// An expression over each input, whose values must be equal.
#[derive(Clone, Debug)]
pub(crate) struct JoinKey {
    pub(crate) operands: [Expression; 2],
    pub(crate) nulls_equal: bool,
}

/// The conjuncts of a join's condition, by the way in which they are evaluated.
#[derive(Clone, Debug, Default)]
pub(crate) struct JoinCondition {
    pub(crate) keys: Vec<JoinKey>,
    pub(crate) inequalities: Vec<([Expression; 2], Inequality)>,
    /// Over the left input's columns and then the right one's.
    pub(crate) filter: Option<Expression>,
}

impl JoinCondition {
    pub(crate) fn is_hashed(&self) -> bool {
        !self.keys.is_empty() && self.inequalities.is_empty()
    }

    /// What is computed from each row of one input.
    pub(crate) fn operands(&self, side: Side) -> Vec<Expression> {
        let keys = self.keys.iter().map(|key| &key.operands);
        let compared = self.inequalities.iter().map(|(operands, _)| operands);
        keys.chain(compared)
            .map(|operands| operands[side].clone())
            .collect()
    }

    pub(super) fn expressions(&self) -> impl Iterator<Item = &Expression> {
        let keys = self.keys.iter().flat_map(|key| &key.operands);
        let compared = self.inequalities.iter().flat_map(|(operands, _)| operands);
        keys.chain(compared).chain(&self.filter)
    }
}

impl fmt::Display for JoinCondition {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let keys = self.keys.iter().map(|key| match key.nulls_equal {
            true => (&key.operands, "IS NOT DISTINCT FROM"),
            false => (&key.operands, "="),
        });
        let inequalities = self.inequalities.iter().map(|(operands, inequality)| {
            let symbol = match inequality {
                Inequality::Less => "<",
                Inequality::LessOrEqual => "<=",
                Inequality::Greater => ">",
                Inequality::GreaterOrEqual => ">=",
            };
            (operands, symbol)
        });
        let all = keys.chain(inequalities);
        let all = all.map(|([left, right], symbol)| format!("{left} {symbol} {right}"));
        write!(f, "on=[{}]", listed(all))?;
        self.filter
            .iter()
            .try_for_each(|filter| write!(f, ", filter={filter}"))
    }
}

#[derive(Clone, Debug)]
pub(crate) struct JoinSpec {
    pub(crate) kind: JoinKind,
    pub(crate) condition: JoinCondition,
    pub(crate) columns: Vec<JoinColumn>,
    pub(crate) schema: SchemaRef,
    pub(crate) smaller_side: Side,
    /// Estimates, for the inputs and the output.
    pub(crate) input_rows: [usize; 2],
    pub(crate) table_bytes: [usize; 2],
    pub(crate) output_rows: usize,
    pub(crate) output_bytes: usize,
}

/// The left input's columns and then the right one's.
pub(crate) fn paired_schema(left: &Schema, right: &Schema) -> Schema {
    let fields = left.fields().iter().chain(right.fields()).cloned();
    Schema::new(fields.collect::<Vec<_>>())
}

impl JoinSpec {
    /// The same join with only some of its output columns.
    pub(super) fn narrowed(&self, columns: &[usize]) -> Result<Self> {
        Ok(Self {
            columns: columns.iter().map(|&at| self.columns[at]).collect(),
            schema: Arc::new(self.schema.project(columns)?),
            output_bytes: self.output_bytes / self.columns.len().max(1) * columns.len(),
            ..self.clone()
        })
    }

    /// The operator, and for each input what makes the operator's columns from it.
    pub(super) fn operator(&self, inputs: &[Plan; 2]) -> Result<(Join, [Evaluator; 2])> {
        let mut operands = inputs.each_ref().map(|input| Operands::new(input.schema()));
        let mut place =
            |expressions: &[Expression; 2]| SIDES.map(|at| operands[at].add(&expressions[at]));
        let JoinCondition {
            keys,
            inequalities,
            filter,
        } = &self.condition;
        let keys: Vec<_> = keys
            .iter()
            .map(|key| (place(&key.operands), key.nulls_equal))
            .collect();
        let inequalities: Vec<_> = (inequalities.iter())
            .map(|(expressions, inequality)| (place(expressions), *inequality))
            .collect();

        let mut carry = |source: JoinColumn| match source {
            JoinColumn::Of(side, at) => JoinColumn::Of(
                side,
                operands[side].add(&column(&inputs[side].schema(), at)),
            ),
            mark => mark,
        };
        let output = self.columns.iter().copied().map(&mut carry).collect();
        let (reads, width) = (columns_read(filter), inputs[0].schema().fields().len());
        let tested = reads.iter().map(|&at| match at.checked_sub(width) {
            Some(at) => JoinColumn::Of(Side::Right, at),
            None => JoinColumn::Of(Side::Left, at),
        });
        let tested = tested.map(carry).collect();

        let [left, right] = operands.map(Operands::finish);
        let (left, right) = (left?, right?);
        let mut join = Join::new(self.kind, left.schema.clone(), right.schema.clone())
            .with_output(output)
            .with_smaller_side(self.smaller_side);
        for side in SIDES {
            join = join.with_expected_rows(side, self.input_rows[side]);
        }
        for ([left, right], nulls_equal) in keys {
            join = match nulls_equal {
                true => join.with_null_safe_key(left, right),
                false => join.with_key(left, right),
            };
        }
        for ([left, right], inequality) in inequalities {
            join = join.with_inequality(left, inequality, right);
        }
        if let Some(filter) = filter {
            let read = paired_schema(&inputs[0].schema(), &inputs[1].schema()).project(&reads)?;
            let filter = renumber(filter, &reads, &read)?;
            let grows = can_grow(std::slice::from_ref(&filter), &read);
            join = join.with_filter(tested, move |pairs| {
                let passed = match grows {
                    true => test_in_slices(&filter, pairs),
                    false => test(&filter, pairs),
                };
                passed.map_err(from_host)
            });
        }
        Ok((join, [left, right]))
    }
}

fn test(filter: &Expression, pairs: &RecordBatch) -> Result<BooleanArray> {
    let values = filter.evaluate(pairs)?.into_array(pairs.num_rows())?;
    Ok(as_boolean_array(&cast(&values, &DataType::Boolean)?)?.clone())
}

/// [`test`] for a filter that makes large values from small ones.
fn test_in_slices(filter: &Expression, pairs: &RecordBatch) -> Result<BooleanArray> {
    let mut passed = BooleanArray::builder(pairs.num_rows());
    for slice in slices(std::slice::from_ref(filter), pairs.clone()) {
        passed.append_array(&test(filter, &slice)?);
    }
    Ok(passed.finish())
}
