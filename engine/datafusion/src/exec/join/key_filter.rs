//! A join's key filter as an expression that a scan can evaluate.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, Weak};

use datafusion::arrow::array::{BooleanArray, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{ColumnarValue, Operator};
use datafusion::physical_expr::expressions::{BinaryExpr, DynamicFilterPhysicalExpr, lit};
use datafusion::physical_expr::{PhysicalExpr, conjunction};
use spillring_operators::join::KeyFilter;

use crate::exec::{Expression, to_host};

/// A column of a scan whose rows can only matter if a join's build side has their value.
#[derive(Clone, Debug)]
pub(crate) struct RuntimeFilter {
    /// The index of the join's key.
    pub(super) key: usize,
    pub(super) scan_rows: usize,
    column: Expression,
    data_type: DataType,
    predicate: Arc<DynamicFilterPhysicalExpr>,
}

impl RuntimeFilter {
    pub(crate) fn new(
        key: usize,
        column: Expression,
        data_type: DataType,
        scan_rows: usize,
    ) -> Self {
        let predicate = DynamicFilterPhysicalExpr::new(vec![column.clone()], lit(true));
        Self {
            key,
            scan_rows,
            column,
            data_type,
            predicate: Arc::new(predicate),
        }
    }

    /// What the scan evaluates. It is true until the join has read its build side.
    pub(crate) fn predicate(&self) -> Expression {
        self.predicate.clone()
    }

    pub(super) fn publish(&self, filter: &Arc<KeyFilter>) -> Result<()> {
        let compare = |operator, bound| -> Option<Expression> {
            let bound = lit(self.value_of(bound)?);
            Some(Arc::new(BinaryExpr::new(
                self.column.clone(),
                operator,
                bound,
            )))
        };
        let mut conjuncts = match filter.range() {
            Some((min, max)) if min > max => return self.predicate.update(lit(false)),
            Some((min, max)) => vec![compare(Operator::GtEq, min), compare(Operator::LtEq, max)],
            None => Vec::new(),
        };
        conjuncts.push(Some(Arc::new(InBuildSide {
            value: self.column.clone(),
            filter: Arc::downgrade(filter),
        })));
        self.predicate
            .update(conjunction(conjuncts.into_iter().flatten()))
    }

    /// A bound of the filter's range, if the column's values are in the order of signed integers.
    fn value_of(&self, bound: i64) -> Option<ScalarValue> {
        match &self.data_type {
            DataType::Date32 => Some(ScalarValue::Date32(Some(bound.try_into().ok()?))),
            signed if signed.is_signed_integer() || matches!(signed, DataType::Timestamp(..)) => {
                ScalarValue::from(bound).cast_to(signed).ok()
            }
            _ => None,
        }
    }
}

/// Whether a value may be on a join's build side.
#[derive(Debug)]
struct InBuildSide {
    value: Expression,
    /// A plan outlives its run, and must not keep the run's memory.
    filter: Weak<KeyFilter>,
}

impl PhysicalExpr for InBuildSide {
    fn data_type(&self, _: &Schema) -> Result<DataType> {
        Ok(DataType::Boolean)
    }

    fn nullable(&self, _: &Schema) -> Result<bool> {
        Ok(false)
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        let Some(filter) = self.filter.upgrade() else {
            return Ok(ScalarValue::from(true).into());
        };
        let values = self.value.evaluate(batch)?.into_array(batch.num_rows())?;
        let passed = filter.may_contain(&values).map_err(to_host)?;
        let passed = match values.logical_nulls() {
            Some(nulls) => &passed & nulls.inner(),
            None => passed,
        };
        Ok(ColumnarValue::Array(Arc::new(BooleanArray::new(
            passed, None,
        ))))
    }

    fn children(&self) -> Vec<&Expression> {
        vec![&self.value]
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Expression>) -> Result<Expression> {
        Ok(Arc::new(Self {
            value: children.swap_remove(0),
            filter: self.filter.clone(),
        }))
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for InBuildSide {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "in_build_side({})", self.value)
    }
}

impl PartialEq for InBuildSide {
    fn eq(&self, other: &Self) -> bool {
        self.value.eq(&other.value) && self.filter.ptr_eq(&other.filter)
    }
}

impl Eq for InBuildSide {}

impl Hash for InBuildSide {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.value.hash(state);
    }
}
