//! Casts operands ahead of DataFusion's type coercion, where the types that it would choose cannot
//! hold the result.

use std::collections::HashSet;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::binary::comparison_coercion;
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, LogicalPlan, Operator, cast};
use datafusion::optimizer::AnalyzerRule;

use super::names::map_keeping_names;
use super::timestamps;

#[derive(Debug)]
pub(super) struct ChooseOperandTypes;

impl AnalyzerRule for ChooseOperandTypes {
    fn name(&self) -> &str {
        "spillring_operand_types"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let (mut ranks, mut has_changed) = (Ranks::default(), false);
        let rewritten = plan.transform_up_with_subqueries(|node| {
            let schema = merge_schema(&node.inputs());
            let node = map_keeping_names(node, |expr| {
                expr.transform_up(|mut expr| {
                    let is_changed = match &mut expr {
                        Expr::WindowFunction(call) => widen_for_default(call, &schema),
                        Expr::BinaryExpr(binary) if ranks.are_subtracted(binary, &schema) => {
                            *binary.left = cast(std::mem::take(&mut binary.left), DataType::Int64);
                            *binary.right =
                                cast(std::mem::take(&mut binary.right), DataType::Int64);
                            true
                        }
                        other => timestamps::align_operands(other, &schema),
                    };
                    Ok(Transformed::new_transformed(expr, is_changed))
                })
            })?;
            ranks.note(&node.data);
            has_changed |= node.transformed;
            match has_changed {
                true => node.data.recompute_schema().map(Transformed::yes),
                false => Ok(node),
            }
        });
        rewritten.data()
    }
}

/// The names of the columns that hold ranks or row numbers. DataFusion makes those unsigned, but the
/// difference of two, as in a search for gaps and islands, may be negative.
#[derive(Default)]
struct Ranks(HashSet<String>);

impl Ranks {
    fn note(&mut self, node: &LogicalPlan) {
        match node {
            LogicalPlan::Window(window) => {
                let is_rank = |expr: &Expr| {
                    Ok(matches!(expr, Expr::WindowFunction(call)
                        if matches!(call.fun.name(), "row_number" | "rank" | "dense_rank" | "ntile")))
                };
                let calls = window.window_expr.iter();
                let ranks = calls.filter(|call| call.exists(is_rank).unwrap_or(false));
                self.0.extend(ranks.map(|call| call.qualified_name().1));
            }
            LogicalPlan::Projection(projection) => {
                for expr in &projection.expr {
                    if let Expr::Alias(alias) = expr
                        && self.includes(&alias.expr)
                    {
                        self.0.insert(alias.name.clone());
                    }
                }
            }
            _ => {}
        }
    }

    fn includes(&self, expr: &Expr) -> bool {
        match expr {
            Expr::Column(column) => self.0.contains(&column.name),
            Expr::Alias(alias) => self.includes(&alias.expr),
            _ => false,
        }
    }

    fn are_subtracted(&self, binary: &BinaryExpr, schema: &DFSchema) -> bool {
        let is_unsigned = |expr: &Expr| matches!(expr.get_type(schema), Ok(DataType::UInt64));
        binary.op == Operator::Minus
            && (self.includes(&binary.left) || self.includes(&binary.right))
            && is_unsigned(&binary.left)
            && is_unsigned(&binary.right)
    }
}

/// `lag` and `lead` cast their default to the type of their first argument. If that could lose a
/// part of the default, the argument is cast to a type that holds both.
fn widen_for_default(call: &mut WindowFunction, schema: &DFSchema) -> bool {
    let ("lag" | "lead", [value, _, default]) = (call.fun.name(), call.params.args.as_mut_slice())
    else {
        return false;
    };
    let (Ok(narrow), Ok(other)) = (value.get_type(schema), default.get_type(schema)) else {
        return false;
    };
    let are_alike = (narrow.is_numeric() && other.is_numeric())
        || (narrow.is_temporal() && other.is_temporal());
    let fits = constant(default).is_some_and(|default| {
        let round_trip = default
            .cast_to(&narrow)
            .and_then(|cast| cast.cast_to(&other));
        narrow.is_floating() || round_trip.is_ok_and(|same| same == default)
    });
    match comparison_coercion(&narrow, &other) {
        Some(wide) if are_alike && !fits && wide != narrow => {
            *value = cast(std::mem::take(value), wide);
            true
        }
        _ => false,
    }
}

fn constant(expr: &Expr) -> Option<ScalarValue> {
    match expr {
        Expr::Literal(value, _) => Some(value.clone()),
        Expr::Cast(cast) => constant(&cast.expr)?.cast_to(cast.field.data_type()).ok(),
        _ => None,
    }
}
