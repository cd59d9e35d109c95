//! A window, sort, aggregate or join in the form in which it crosses the wire.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{
    Column, DFSchema, JoinConstraint, JoinType, NullEquality, Result, internal_err, not_impl_err,
};
use datafusion::execution::TaskContext;
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::expr_rewriter::normalize_col_with_schemas_and_ambiguity_check;
use datafusion::logical_expr::{Expr, Join, LogicalPlan, LogicalPlanBuilder, SortExpr};
use datafusion_proto::bytes::Serializeable;

/// A logical operator whose expressions name its inputs' columns by position. The columns of a
/// join's right input are numbered after those of its left one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Fragment {
    Window {
        calls: Vec<Expr>,
    },
    Sort {
        keys: Vec<SortExpr>,
        fetch: Option<usize>,
    },
    Aggregate {
        keys: Vec<Expr>,
        calls: Vec<Expr>,
        /// Computed from the keys and the calls, by position. If it is empty, those are the output.
        outputs: Vec<Expr>,
    },
    Join {
        kind: JoinType,
        keys: Vec<(Expr, Expr)>,
        filter: Option<Expr>,
        null_equality: NullEquality,
        null_aware: bool,
    },
}

impl Fragment {
    /// Puts the operator on top of inputs that have [`positional`] schemas.
    pub fn over(&self, inputs: &[LogicalPlan]) -> Result<LogicalPlan> {
        let first = || LogicalPlanBuilder::from(inputs[0].clone());
        match (self, inputs) {
            (Self::Window { calls }, [_]) => first().window(aliased(calls, "w"))?.build(),
            (Self::Sort { keys, fetch }, [_]) => {
                first().sort_with_limit(keys.clone(), *fetch)?.build()
            }
            (
                Self::Aggregate {
                    keys,
                    calls,
                    outputs,
                },
                [_],
            ) => {
                let groups = first().aggregate(aliased(keys, "k"), aliased(calls, "a"))?;
                if outputs.is_empty() {
                    return groups.build();
                }
                let columns = groups.schema().columns().into_iter().map(Expr::Column);
                let columns = aliased(&columns.collect::<Vec<_>>(), "c");
                groups
                    .project(columns)?
                    .project(aliased(outputs, "o"))?
                    .build()
            }
            (
                Self::Join {
                    kind,
                    keys,
                    filter,
                    null_equality,
                    null_aware,
                },
                [left, right],
            ) => {
                let schemas = [left.schema().as_ref(), right.schema().as_ref()];
                let qualified = |expr: &Expr| {
                    normalize_col_with_schemas_and_ambiguity_check(expr.clone(), &[&schemas], &[])
                };
                let keys = keys.iter().map(|(a, b)| Ok((qualified(a)?, qualified(b)?)));
                let join = Join::try_new(
                    Arc::new(left.clone()),
                    Arc::new(right.clone()),
                    keys.collect::<Result<_>>()?,
                    filter.as_ref().map(qualified).transpose()?,
                    *kind,
                    JoinConstraint::On,
                    *null_equality,
                    *null_aware,
                );
                join.map(LogicalPlan::Join)
            }
            _ => internal_err!("{self} was given {} inputs", inputs.len()),
        }
    }

    /// More than the minimums of the operators that usually run it.
    pub fn minimum_bytes(&self) -> usize {
        match self {
            Self::Window { .. } | Self::Sort { .. } => 4 << 20,
            // Such a join does not sort.
            Self::Join { filter: None, .. } => 1 << 20,
            Self::Aggregate { .. } | Self::Join { .. } => 2 << 20,
        }
    }
}

/// Names each expression by `prefix` and its position. Grouping sets cannot have a name.
fn aliased(exprs: &[Expr], prefix: &str) -> Vec<Expr> {
    let name = |(index, expr): (usize, &Expr)| match expr {
        Expr::GroupingSet(_) => expr.clone(),
        _ => expr.clone().alias(format!("{prefix}{index}")),
    };
    exprs.iter().enumerate().map(name).collect()
}

fn listed<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    format!("[{}]", items.join(", "))
}

impl fmt::Display for Fragment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Window { calls } => write!(f, "window={}", listed(calls)),
            Self::Sort { keys, fetch } => {
                write!(f, "sort={}", listed(keys))?;
                fetch
                    .iter()
                    .try_for_each(|rows| write!(f, ", fetch={rows}"))
            }
            Self::Aggregate { keys, calls, .. } => {
                write!(f, "aggregate={}, keys={}", listed(calls), listed(keys))
            }
            Self::Join {
                kind, keys, filter, ..
            } => {
                let keys = keys.iter().map(|(left, right)| format!("{left} = {right}"));
                write!(f, "join={kind}, on={}", listed(keys))?;
                filter
                    .iter()
                    .try_for_each(|filter| write!(f, ", filter={filter}"))
            }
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

/// `schema` with its columns named by position, counted from `first`.
pub(crate) fn positional(schema: &Schema, first: usize) -> Schema {
    let rename = |(index, field): (usize, &Field)| field.clone().with_name(format!("c{index}"));
    let fields = (first..).zip(schema.fields().iter().map(AsRef::as_ref));
    Schema::new(fields.map(rename).collect::<Vec<_>>())
}

pub(crate) fn by_position(expr: &Expr, input: &DFSchema) -> Result<Expr> {
    renumbered(expr, |column| input.index_of_column(column))
}

/// `expr` with each column named by the position that `index_of` gives it.
pub(crate) fn renumbered(expr: &Expr, index_of: impl Fn(&Column) -> Result<usize>) -> Result<Expr> {
    let renamed = expr
        .clone()
        .unalias_nested()
        .data
        .transform(|expr| match expr {
            Expr::Column(column) => Ok(Transformed::yes(column_at(index_of(&column)?))),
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
