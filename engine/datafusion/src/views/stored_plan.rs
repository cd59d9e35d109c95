//! The plan whose result a view stores, and the check that this result depends only on its tables.

use std::sync::Arc;

use datafusion::arrow::datatypes::{FieldRef, Schema, SchemaRef};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, Result, plan_datafusion_err, plan_err};
use datafusion::logical_expr::{Expr, LogicalPlan, Signature, Volatility};

use super::normal_form::NormalForm;
use super::source::{DetachedPlan, TableId};
use super::{averages, subplan};

/// An extra column that numbers the stored rows. The scan declares that it is sorted by this
/// column, so a sort on it costs nothing, and makes the planner keep the stored order.
pub(super) const POSITION: &str = "__position";

#[derive(Debug)]
pub(super) struct StoredPlan {
    pub plan: DetachedPlan,
    pub form: NormalForm,
    /// The plan's columns, renamed where needed so that each name is unique without a qualifier.
    pub schema: SchemaRef,
}

impl StoredPlan {
    /// # Errors
    ///
    /// With the reason, if the result of `plan` may not be kept.
    pub fn new(plan: &LogicalPlan) -> Result<Self> {
        if subplan::is_too_deep(plan) {
            return plan_err!("it is nested too deeply");
        }
        check_repeatable(plan)?;
        let plan = stored_part(plan)?;
        let foreign = || plan_datafusion_err!("it reads something other than a table");
        Ok(Self {
            form: NormalForm::of(&plan).ok_or_else(foreign)?,
            schema: Arc::new(Schema::new_with_metadata(
                distinctly_named(plan.schema().fields()),
                plan.schema().metadata().clone(),
            )),
            plan: DetachedPlan::new(&plan).ok_or_else(foreign)?,
        })
    }

    pub fn tables(&self) -> &[TableId] {
        &self.plan.tables
    }

    /// Each column's value in normal form, and a reference to the column.
    pub fn columns(&self) -> impl Iterator<Item = (&Expr, Expr)> {
        let column = |field: &FieldRef| Expr::Column(Column::new_unqualified(field.name()));
        self.form
            .outputs
            .iter()
            .zip(self.schema.fields().iter().map(column))
    }
}

/// If `plan` only projects or sorts the result of an aggregate, the aggregate is stored in its
/// place, because more queries can use that.
fn stored_part(plan: &LogicalPlan) -> Result<LogicalPlan> {
    let mut node = plan;
    loop {
        node = match node {
            LogicalPlan::Projection(projection) => &projection.input,
            LogicalPlan::SubqueryAlias(alias) => &alias.input,
            LogicalPlan::Sort(sort) if sort.fetch.is_none() => &sort.input,
            LogicalPlan::Aggregate(groups)
                if !groups
                    .group_expr
                    .iter()
                    .any(|key| matches!(key, Expr::GroupingSet(_))) =>
            {
                return averages::with_parts_of_averages(groups).map(LogicalPlan::Aggregate);
            }
            _ => return Ok(plan.clone()),
        };
    }
}

pub(super) fn distinctly_named(fields: &[FieldRef]) -> Vec<FieldRef> {
    let mut named: Vec<FieldRef> = Vec::new();
    for field in fields {
        let mut name = field.name().clone();
        while name == POSITION || named.iter().any(|other| *other.name() == name) {
            name.push('_');
        }
        named.push(Arc::new(field.as_ref().clone().with_name(name)));
    }
    named
}

fn check_repeatable(plan: &LogicalPlan) -> Result<()> {
    let checked = plan.apply_with_subqueries(|node| match node {
        LogicalPlan::Extension(extension) => {
            plan_err!("nothing is known of its {} node", extension.node.name())
        }
        LogicalPlan::RecursiveQuery(_) => plan_err!("it is recursive"),
        _ => node.apply_expressions(|expr| expr.apply(check_node)),
    });
    checked.map(drop)
}

fn check_node(expr: &Expr) -> Result<TreeNodeRecursion> {
    let call = |name: &str, signature: &Signature| match signature.volatility {
        Volatility::Immutable => Ok(TreeNodeRecursion::Continue),
        _ => plan_err!("it calls {name}(), whose result changes"),
    };
    match expr {
        _ if crate::window_clause::Clause::read(expr).is_some() => Ok(TreeNodeRecursion::Continue),
        Expr::ScalarFunction(scalar) => call(scalar.name(), scalar.func.signature()),
        Expr::AggregateFunction(aggregate) => {
            call(aggregate.func.name(), aggregate.func.signature())
        }
        Expr::WindowFunction(window) => call(window.fun.name(), &window.fun.signature()),
        Expr::HigherOrderFunction(_) => plan_err!("it has a lambda"),
        Expr::ScalarVariable(..) | Expr::Placeholder(_) => {
            plan_err!("it reads the variable {expr}")
        }
        _ => Ok(TreeNodeRecursion::Continue),
    }
}
