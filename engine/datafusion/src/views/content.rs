//! What a view holds: the plan whose result is stored, provided that it depends only on its tables.

use std::sync::Arc;

use datafusion::arrow::datatypes::{FieldRef, Schema, SchemaRef};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, Result, plan_datafusion_err, plan_err};
use datafusion::logical_expr::{Expr, LogicalPlan, Signature, Volatility};

use super::form::Form;
use super::scan::POSITION;
use super::source::{Detached, TableId};
use super::{rollup, walk};

#[derive(Debug)]
pub(super) struct Content {
    pub plan: Detached,
    pub form: Form,
    /// The plan's, under names that need no qualifier.
    pub schema: SchemaRef,
}

impl Content {
    /// # Errors
    ///
    /// With the reason, if the result of `plan` may not be kept.
    pub fn new(plan: &LogicalPlan) -> Result<Self> {
        if walk::is_too_deep(plan) {
            return plan_err!("it is nested too deeply");
        }
        check_repeatable(plan)?;
        let plan = stored_part(plan)?;
        let foreign = || plan_datafusion_err!("it reads something other than a table");
        Ok(Self {
            form: Form::of(&plan).ok_or_else(foreign)?,
            schema: Arc::new(Schema::new_with_metadata(
                distinctly_named(plan.schema().fields()),
                plan.schema().metadata().clone(),
            )),
            plan: Detached::new(&plan).ok_or_else(foreign)?,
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

/// Of a plan that ends by projecting or sorting groups, the groups: more queries can use them.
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
                return rollup::with_parts_of_averages(groups).map(LogicalPlan::Aggregate);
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
