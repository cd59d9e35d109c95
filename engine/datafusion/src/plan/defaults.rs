//! Lets the default of `lag` and `lead` be any expression of the current row.
//!
//! The operator takes only a constant. So a second call shifts a marker by the same offset, and a
//! projection puts the default wherever the marker is missing, unless the offset is NULL.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::Result;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{
    Literal, binary, case, cast, col, is_not_null, is_null, lit,
};

use crate::exec::{Expression, WindowCall, WindowSpec};

/// A default that was taken out of its call.
pub(super) struct RowDefault {
    /// The name of the call's column.
    pub(super) of: String,
    /// The name of a column that is NULL exactly where the default applies.
    marker: String,
    offset: Expression,
    value: Expression,
}

impl RowDefault {
    /// The call's result, from `shifted`, its result without a default.
    pub(super) fn apply(&self, shifted: Expression, schema: &Schema) -> Result<Expression> {
        let value = cast(self.value.clone(), schema, shifted.data_type(schema)?)?;
        let applies = is_null(col(&self.marker, schema)?)?;
        let applies = binary(
            applies,
            Operator::And,
            is_not_null(self.offset.clone())?,
            schema,
        )?;
        case(None, vec![(applies, value)], Some(shifted))
    }
}

/// Takes out of `spec` the defaults that depend on the row, and adds the calls that mark them.
pub(super) fn extract(spec: &mut WindowSpec) -> Vec<RowDefault> {
    let (mut defaults, mut markers) = (Vec::new(), Vec::new());
    for call in spec.calls.iter_mut().filter(|call| has_row_default(call)) {
        let (of, value) = (call.field.name().clone(), call.arguments.remove(2));
        let offset = call.arguments[1].clone();
        if offset
            .downcast_ref::<Literal>()
            .is_some_and(|o| o.value().is_null())
        {
            continue;
        }
        let mut marker = of.clone();
        if !call.ignore_nulls {
            marker.insert_str(0, "__spillring_marker ");
            markers.push(WindowCall {
                field: Arc::new(Field::new(&marker, DataType::Boolean, true)),
                arguments: vec![lit(true), offset.clone()],
                ..call.clone()
            });
        }
        defaults.push(RowDefault {
            of,
            marker,
            offset,
            value,
        });
    }
    spec.calls.extend(markers);
    defaults
}

fn has_row_default(call: &WindowCall) -> bool {
    let computed = matches!(call.arguments.as_slice(), [_, offset, default] if !offset.is::<Literal>() || !default.is::<Literal>());
    computed && matches!(call.built_in(), Some("lag" | "lead"))
}
