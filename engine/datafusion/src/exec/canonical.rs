//! Reconciles two orders of floats.
//!
//! DataFusion orders floats by their bits; in ours -0.0 equals 0.0, and all NaNs are equal and
//! greatest. On `canonical(x)` the two agree, so plans state every order of floats in those terms.
//! DataFusion's operators evaluate the function. Ours order floats that way already, and skip it.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::datatypes::{DataType, FieldRef, Schema};
use datafusion::common::Result;
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::{
    ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility,
};
use datafusion::physical_expr::ScalarFunctionExpr;

use super::{Expression, to_host};

#[derive(Debug, PartialEq, Eq, Hash)]
struct Canonical(Signature);

impl ScalarUDFImpl for Canonical {
    fn name(&self) -> &str {
        "spillring_canonical"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(arguments[0].clone())
    }

    fn return_field_from_args(&self, arguments: ReturnFieldArgs) -> Result<FieldRef> {
        let field = arguments.arg_fields[0].as_ref().clone();
        Ok(Arc::new(field.with_name(self.name())))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let values = call.args[0].to_array(call.number_rows)?;
        let values = spillring_operators::canonical(&values).map_err(to_host)?;
        Ok(ColumnarValue::Array(values))
    }
}

pub(crate) fn canonical_udf() -> ScalarUDF {
    Canonical(Signature::any(1, Volatility::Immutable)).into()
}

/// `key`, made canonical if it holds floats.
pub(crate) fn canonical(key: &Expression, schema: &Schema) -> Result<Expression> {
    // Expressions compare their options, which is quick only for the same `Arc`.
    static OPTIONS: LazyLock<Arc<ConfigOptions>> = LazyLock::new(Arc::default);

    if !is_ordered_by_bits(key, schema)? {
        return Ok(key.clone());
    }
    let function = Arc::new(canonical_udf());
    let call = ScalarFunctionExpr::try_new(function, vec![key.clone()], schema, OPTIONS.clone())?;
    Ok(Arc::new(call))
}

pub(crate) fn without_canonical(key: &Expression) -> &Expression {
    match ScalarFunctionExpr::try_downcast_func::<Canonical>(key.as_ref()) {
        Some(call) => &call.args()[0],
        None => key,
    }
}

/// Whether DataFusion's order of `key` can differ from ours.
pub(crate) fn is_ordered_by_bits(key: &Expression, schema: &Schema) -> Result<bool> {
    Ok(Arc::ptr_eq(key, without_canonical(key)) && holds_floats(&key.data_type(schema)?))
}

fn holds_floats(data_type: &DataType) -> bool {
    use DataType::*;
    match data_type {
        List(item)
        | LargeList(item)
        | ListView(item)
        | LargeListView(item)
        | FixedSizeList(item, _)
        | Map(item, _)
        | RunEndEncoded(_, item) => holds_floats(item.data_type()),
        Struct(fields) => fields.iter().any(|field| holds_floats(field.data_type())),
        Union(fields, _) => fields.iter().any(|(_, f)| holds_floats(f.data_type())),
        Dictionary(_, values) => holds_floats(values),
        other => other.is_floating(),
    }
}
