//! A window or a sort in the form in which it crosses the wire.

use std::fmt;

use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, Result, not_impl_err};
use datafusion::execution::TaskContext;
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::{Expr, LogicalPlanBuilder, SortExpr};
use datafusion_proto::bytes::Serializeable;

/// A logical operator whose expressions name the input's columns by position.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Hash)]
pub(crate) enum Fragment {
    Window {
        calls: Vec<Expr>,
    },
    Sort {
        keys: Vec<SortExpr>,
        fetch: Option<usize>,
    },
}

impl Fragment {
    /// Puts the operator on top of an input that has a [`positional`] schema.
    pub fn over(&self, input: LogicalPlanBuilder) -> Result<LogicalPlanBuilder> {
        match self {
            Self::Window { calls } => {
                let name = |(index, call): (usize, &Expr)| call.clone().alias(format!("w{index}"));
                input.window(calls.iter().enumerate().map(name))
            }
            Self::Sort { keys, fetch } => input.sort_with_limit(keys.clone(), *fetch),
        }
    }
}

impl fmt::Display for Fragment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (kind, parts): (_, Vec<_>) = match self {
            Self::Window { calls } => ("window", calls.iter().map(Expr::to_string).collect()),
            Self::Sort { keys, .. } => ("sort", keys.iter().map(SortExpr::to_string).collect()),
        };
        write!(f, "{kind}=[{}]", parts.join(", "))?;
        match self {
            Self::Sort {
                fetch: Some(rows), ..
            } => write!(f, ", fetch={rows}"),
            _ => Ok(()),
        }
    }
}

pub(crate) fn column_at(index: usize) -> Expr {
    Expr::Column(Column::from_name(format!("c{index}")))
}

/// The position that an expression of a fragment names, if it is a plain column.
pub(crate) fn position_of(expr: &Expr) -> Option<usize> {
    expr.try_as_col()?.name.strip_prefix('c')?.parse().ok()
}

pub(crate) fn positional(schema: &Schema) -> Schema {
    let rename = |(index, field): (usize, &Field)| field.clone().with_name(format!("c{index}"));
    let fields = schema
        .fields()
        .iter()
        .map(AsRef::as_ref)
        .enumerate()
        .map(rename);
    Schema::new(fields.collect::<Vec<_>>())
}

pub(crate) fn by_position(expr: &Expr, input: &DFSchema) -> Result<Expr> {
    let renamed = expr
        .clone()
        .unalias_nested()
        .data
        .transform(|expr| match expr {
            Expr::Column(column) => {
                Ok(Transformed::yes(column_at(input.index_of_column(&column)?)))
            }
            other => Ok(Transformed::no(other)),
        });
    Ok(renamed?.data)
}

/// DataFusion hashes and sorts floats by their bits, so it may not do either for a fragment.
pub(crate) fn holds_floats(data_type: &DataType) -> bool {
    match data_type {
        DataType::Dictionary(_, values) => holds_floats(values),
        other => other.is_floating() || other.is_nested(),
    }
}

/// Refuses a window call that would not mean the same after a trip over the wire.
pub(crate) fn check_carried(call: &WindowFunction, context: &TaskContext) -> Result<()> {
    let sent = Expr::from(call.clone());
    let received = sent
        .to_bytes()
        .and_then(|bytes| Expr::from_bytes_with_ctx(&bytes, context));
    let meaning = |call: &WindowFunction| {
        let params = &call.params;
        let frame = &params.window_frame;
        let bounds = (
            frame.units,
            frame.start_bound.clone(),
            frame.end_bound.clone(),
        );
        let filter = params.filter.as_ref().map(ToString::to_string);
        let directions: Vec<_> = params
            .order_by
            .iter()
            .map(|key| (key.asc, key.nulls_first))
            .collect();
        let inputs = (params.args.len(), params.partition_by.len(), directions);
        (
            bounds,
            filter,
            params.null_treatment,
            params.distinct,
            inputs,
        )
    };
    match received {
        Ok(Expr::WindowFunction(received)) if meaning(&received) == meaning(call) => Ok(()),
        Ok(other) => not_impl_err!("{sent} cannot run on a cluster: it would arrive as {other}"),
        Err(cause) => not_impl_err!("{sent} cannot run on a cluster: {}", cause.message()),
    }
}
