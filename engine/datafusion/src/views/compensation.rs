//! A compensation plan: the filter, sort, aggregate and projection that turn a view's rows into the
//! result of a subplan.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, Result, TableReference, plan_datafusion_err, plan_err};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Aggregate, Expr, LogicalPlan, LogicalPlanBuilder, Projection};

use super::normal_form::is_atom;
use super::scan::ViewRows;
use super::stored_plan::POSITION;
use super::subplan::Subplan;

/// Steps that are applied to a view's rows, in the order of the fields.
#[derive(Default)]
pub(super) struct CompensationPlan {
    pub filters: Vec<Expr>,
    pub keeps_order: bool,
    pub grouping: Option<Grouping>,
    /// One for each column that the subplan needs.
    pub outputs: Vec<Expr>,
}

/// An aggregate over the view. Its keys and then its calls are numbered in one sequence, and
/// [`Grouping::column`] refers to one by its number.
pub(super) struct Grouping {
    pub keys: Vec<Expr>,
    pub calls: Vec<Expr>,
}

impl Grouping {
    pub fn column(index: usize) -> Expr {
        Expr::Column(Column::new_unqualified(index.to_string()))
    }

    /// Adds `call` unless it is there already, and returns its column.
    pub fn add(&mut self, call: Expr) -> Expr {
        let known = self.calls.iter().position(|other| *other == call);
        let column = Self::column(self.keys.len() + known.unwrap_or(self.calls.len()));
        self.calls.extend(known.is_none().then_some(call));
        column
    }
}

/// Expressions in normal form, each with the view's column that holds its value.
pub(super) struct ViewColumns<'a>(pub Vec<(&'a Expr, Expr)>);

impl ViewColumns<'_> {
    pub fn find(&self, wanted: &Expr) -> Option<Expr> {
        let found = self.0.iter().find(|(stored, _)| *stored == wanted);
        found.map(|(_, column)| column.clone())
    }

    /// Rewrites `wanted` to read the view's columns. `None` if it needs a value that they lack.
    pub fn rewrite(&self, wanted: &Expr) -> Option<Expr> {
        let done = |expr| Ok(Transformed::new(expr, true, TreeNodeRecursion::Jump));
        let rewritten = wanted.clone().transform_down(|node| {
            // Some functions insist on constants, so those are never replaced by columns.
            if !node.exists(|part| Ok(is_atom(part)))? {
                return done(node);
            }
            match self.find(&node) {
                Some(column) => done(column),
                None if is_atom(&node) => plan_err!("not in the view"),
                None => Ok(Transformed::no(node)),
            }
        });
        Some(rewritten.ok()?.data)
    }

    pub fn rewrite_all<'e>(&self, wanted: impl IntoIterator<Item = &'e Expr>) -> Option<Vec<Expr>> {
        wanted.into_iter().map(|expr| self.rewrite(expr)).collect()
    }
}

impl CompensationPlan {
    /// The plan that takes the place of `subplan`.
    pub fn apply(self, subplan: &Subplan, rows: Arc<ViewRows>) -> Result<LogicalPlan> {
        let name = TableReference::bare(rows.name.as_str());
        let mut plan = LogicalPlanBuilder::scan(name, provider_as_source(rows), None)?;
        if let Some(filter) = conjunction(self.filters) {
            plan = plan.filter(filter)?;
        }
        if self.keeps_order {
            let position = Expr::Column(Column::new_unqualified(POSITION));
            plan = plan.sort([position.sort(true, false)])?;
        }
        let (mut plan, mut outputs) = (plan.build()?, self.outputs);
        if let Some(Grouping { keys, calls }) = self.grouping {
            let (keys, calls) = (qualify(keys, &plan)?, qualify(calls, &plan)?);
            plan = LogicalPlan::Aggregate(Aggregate::try_new(Arc::new(plan), keys, calls)?);
            let columns = plan.schema().columns();
            outputs = replace_columns(outputs, |numbered| {
                let index = numbered.name.parse::<usize>().ok();
                let column = index.and_then(|index| columns.get(index).cloned());
                column.ok_or_else(|| plan_datafusion_err!("no column {numbered}"))
            })?;
        } else {
            outputs = qualify(outputs, &plan)?;
        }
        in_place_of(subplan, outputs, plan)
    }
}

fn qualify(exprs: Vec<Expr>, input: &LogicalPlan) -> Result<Vec<Expr>> {
    replace_columns(exprs, |column| {
        Ok(input.schema().qualified_field_from_column(&column)?.into())
    })
}

fn replace_columns(
    exprs: Vec<Expr>,
    replace: impl Fn(Column) -> Result<Column>,
) -> Result<Vec<Expr>> {
    let in_node = |node| match node {
        Expr::Column(column) => Ok(Transformed::yes(Expr::Column(replace(column)?))),
        other => Ok(Transformed::no(other)),
    };
    let in_expr = |expr: Expr| Ok(expr.transform_up(in_node)?.data);
    exprs.into_iter().map(in_expr).collect()
}

/// Names `outputs` as the subplan does, and checks that the plan above will notice no difference.
fn in_place_of(subplan: &Subplan, outputs: Vec<Expr>, input: LogicalPlan) -> Result<LogicalPlan> {
    let wanted = || {
        subplan
            .needed()
            .map(|index| subplan.plan.schema().qualified_field(index))
    };
    let named = outputs.into_iter().zip(wanted());
    let named =
        named.map(|(expr, (table, field))| expr.alias_qualified(table.cloned(), field.name()));
    let projection = Projection::try_new(named.collect(), Arc::new(input))?;
    for (made, (_, field)) in projection.schema.fields().iter().zip(wanted()) {
        if made.data_type() != field.data_type()
            || made.metadata() != field.metadata()
            || (made.is_nullable() && !field.is_nullable())
        {
            return plan_err!("the view would give {made} in place of {field}");
        }
    }
    Ok(LogicalPlan::Projection(projection))
}
