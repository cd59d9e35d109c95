//! Visits the subplans that a view could replace, from the top down.
//!
//! It tracks which of each subplan's columns the plan above reads, since a view need not have the rest.

use std::collections::HashSet;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{Expr, LogicalPlan};

use super::normal_form::{Base, ExprSet, NormalForm, Relation};

/// Normal forms are built and compared by recursion, so a deeper plan is left as it is.
const DEEPEST_PLAN: usize = 64;

/// A subplan, and the columns of it that the plan above reads.
pub(super) struct Subplan<'a> {
    pub plan: &'a LogicalPlan,
    pub form: NormalForm,
    needed: &'a [bool],
}

impl Subplan<'_> {
    pub fn needed(&self) -> impl Iterator<Item = usize> {
        (0..self.needed.len()).filter(|&index| self.needed[index])
    }

    /// The input and the keys, if the node itself makes groups. Its keys are its first columns.
    pub fn grouping(&self) -> Option<(&Relation, &ExprSet)> {
        match (self.plan, &*self.form.relation.base) {
            (
                LogicalPlan::Aggregate(_) | LogicalPlan::Distinct(_),
                Base::Groups { input, keys },
            ) => Some((input, keys)),
            _ => None,
        }
    }
}

pub(super) enum Step {
    Descend,
    Stop,
    /// A plan that has the subplan's needed columns.
    Replace(Box<LogicalPlan>),
}

pub(super) fn walk(
    plan: LogicalPlan,
    mut visit: impl FnMut(&Subplan) -> Step,
) -> Result<LogicalPlan> {
    if is_too_deep(&plan) {
        return Ok(plan);
    }
    let needed = all(plan.schema());
    Ok(descend(plan, &needed, &mut visit)?.data)
}

pub(super) fn is_too_deep(plan: &LogicalPlan) -> bool {
    let mut pending = vec![(plan.clone(), 0)];
    while let Some((node, depth)) = pending.pop() {
        let subqueries = node.apply_subqueries(|subquery| {
            pending.push((subquery.clone(), depth + 1));
            Ok(TreeNodeRecursion::Continue)
        });
        if depth > DEEPEST_PLAN || subqueries.is_err() {
            return true;
        }
        pending.extend(
            node.inputs()
                .into_iter()
                .map(|input| (input.clone(), depth + 1)),
        );
    }
    false
}

fn descend(
    plan: LogicalPlan,
    needed: &[bool],
    visit: &mut dyn FnMut(&Subplan) -> Step,
) -> Result<Transformed<LogicalPlan>> {
    match plan {
        LogicalPlan::Extension(_) | LogicalPlan::RecursiveQuery(_) => {
            return Ok(Transformed::no(plan));
        }
        LogicalPlan::Subquery(_)
        | LogicalPlan::Analyze(_)
        | LogicalPlan::Dml(_)
        | LogicalPlan::Copy(_) => {}
        _ => match NormalForm::of(&plan).map(|form| {
            visit(&Subplan {
                plan: &plan,
                form,
                needed,
            })
        }) {
            Some(Step::Replace(other)) => return Ok(Transformed::yes(*other)),
            Some(Step::Stop) => return Ok(Transformed::no(plan)),
            Some(Step::Descend) | None => {}
        },
    }
    let mut needs = needs_of_inputs(&plan, needed).into_iter();
    let plan =
        plan.map_children(|input| descend(input, &needs.next().unwrap_or_default(), visit))?;
    let passes_columns_on = matches!(
        plan.data,
        LogicalPlan::SubqueryAlias(_) | LogicalPlan::Window(_) | LogicalPlan::Join(_)
    );
    let plan = match plan.transformed && passes_columns_on {
        true => plan.map_data(LogicalPlan::recompute_schema)?,
        false => plan,
    };
    plan.transform_data(|plan| {
        plan.map_subqueries(|subquery| {
            let needed = all(subquery.schema());
            descend(subquery, &needed, visit)
        })
    })
}

fn all(schema: &DFSchema) -> Vec<bool> {
    vec![true; schema.fields().len()]
}

/// A column can be left out only beneath nodes that find their columns by name.
fn needs_of_inputs(plan: &LogicalPlan, needed: &[bool]) -> Vec<Vec<bool>> {
    let inputs = plan.inputs().into_iter();
    let passed_on = match plan {
        _ if has_subquery(plan) => None,
        LogicalPlan::SubqueryAlias(alias)
            if alias
                .schema
                .iter()
                .zip(alias.input.schema().iter())
                .all(|(a, b)| a.1.name() == b.1.name()) =>
        {
            return vec![needed.to_vec()];
        }
        LogicalPlan::Projection(_) | LogicalPlan::Aggregate(_) => Some(&[][..]),
        LogicalPlan::Join(join) if !join.right.all_out_ref_exprs().is_empty() => None,
        LogicalPlan::Filter(_)
        | LogicalPlan::Sort(_)
        | LogicalPlan::Limit(_)
        | LogicalPlan::Window(_)
        | LogicalPlan::Join(_) => Some(needed),
        _ => None,
    };
    let Some(passed_on) = passed_on else {
        return inputs.map(|input| all(input.schema())).collect();
    };
    let (exprs, outputs) = (plan.expressions(), plan.schema().columns());
    let mut read: HashSet<_> = exprs.iter().flat_map(Expr::column_refs).collect();
    read.extend(
        outputs
            .iter()
            .zip(passed_on)
            .filter_map(|(column, &is_read)| is_read.then_some(column)),
    );
    let needs = inputs.map(|input| {
        let mut needs = vec![false; input.schema().fields().len()];
        let indexes = read
            .iter()
            .filter_map(|column| input.schema().maybe_index_of_column(column));
        indexes.for_each(|index| needs[index] = true);
        needs
    });
    needs.collect()
}

pub(super) fn has_subquery(plan: &LogicalPlan) -> bool {
    let first = plan.apply_subqueries(|_| Ok(TreeNodeRecursion::Stop));
    !matches!(first, Ok(TreeNodeRecursion::Continue))
}
