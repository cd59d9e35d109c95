//! View matching: decides whether a view can answer a subplan, by comparing their normal forms.
//!
//! Both must read the same base relation, the view's filters must subsume the subplan's, and the
//! view's columns must be enough to compute what the subplan needs. There are three cases: the same
//! rows, an aggregate over the view's rows, and a roll-up of the view's groups.

use datafusion::logical_expr::Expr;

use super::compensation::{CompensationPlan, Grouping, ViewColumns};
use super::normal_form::definition;
use super::stored_plan::StoredPlan;
use super::subplan::Subplan;
use super::{rollup, subsumption};

/// How to answer `subplan` from `view`, if that can be proved right.
pub(super) fn find(subplan: &Subplan, view: &StoredPlan) -> Option<CompensationPlan> {
    of_same_rows(subplan, view)
        .or_else(|| of_grouped_rows(subplan, view))
        .or_else(|| rollup::find(subplan, view))
}

/// A filter and a projection over the view.
fn of_same_rows(subplan: &Subplan, view: &StoredPlan) -> Option<CompensationPlan> {
    let (wanted, stored) = (&subplan.form.relation, &view.form.relation);
    let keeps_order = !wanted.order.is_empty();
    if wanted.base != stored.base || (keeps_order && wanted.order != stored.order) {
        return None;
    }
    let columns = ViewColumns(view.columns().collect());
    Some(CompensationPlan {
        filters: columns.rewrite_all(subsumption::residual(&wanted.filters, &stored.filters)?)?,
        keeps_order,
        grouping: None,
        outputs: columns.rewrite_all(subplan.needed().map(|index| &subplan.form.outputs[index]))?,
    })
}

/// An aggregate over the view. The view may store its arguments, such as `price * units`,
/// without the columns that they were computed from.
fn of_grouped_rows(subplan: &Subplan, view: &StoredPlan) -> Option<CompensationPlan> {
    let ((input, keys), stored) = (subplan.grouping()?, &view.form.relation);
    if input.base != stored.base || !input.order.is_empty() {
        return None;
    }
    let columns = ViewColumns(view.columns().collect());
    let mut grouping = Grouping {
        keys: columns.rewrite_all(&keys.0)?,
        calls: Vec::new(),
    };
    let outputs = subplan
        .needed()
        .map(|index| match definition(&subplan.form.outputs[index])? {
            call @ Expr::AggregateFunction(_) => Some(grouping.add(columns.rewrite(call)?)),
            _ => Some(Grouping::column(index)),
        });
    Some(CompensationPlan {
        outputs: outputs.collect::<Option<_>>()?,
        filters: columns.rewrite_all(subsumption::residual(&input.filters, &stored.filters)?)?,
        keeps_order: false,
        grouping: Some(grouping),
    })
}
