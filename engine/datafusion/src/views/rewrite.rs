//! Rewrites a query to read views, and decides whether to compute a missing view first.
//!
//! It finds the views that match some subplan, and checks their fingerprints. Each matching view that
//! has no rows counts a miss, and at most one of those is computed. Then it replaces subplans from the
//! top down, each with the smallest view that can answer it.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;

use super::automatic;
use super::fingerprint::Fingerprinter;
use super::registry::Registry;
use super::scan::ViewRows;
use super::settings::Settings;
use super::source::TableId;
use super::stored_plan::StoredPlan;
use super::subplan::{Step, Subplan, walk};
use super::view::View;
use super::{matching, named};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Run,
    /// For `EXPLAIN`: no miss is counted, and no view is computed.
    Explain,
}

/// A view, with the plan that it stored when the query arrived. That may change meanwhile.
type Candidate = (Arc<View>, Arc<StoredPlan>);

/// `query` with views in place of subplans, if any can serve.
pub(super) async fn with_views(
    query: &LogicalPlan,
    registry: &Registry,
    state: &SessionState,
    purpose: Purpose,
) -> Result<Option<LogicalPlan>> {
    let mut fingerprinter = registry.fingerprinter(state);
    let (mut ready, mut missing) = (Vec::new(), Vec::new());
    for (view, stored) in candidates(query, registry, state).await? {
        let Ok(fingerprint) = fingerprinter.fingerprint(stored.tables()).await else {
            view.discard();
            continue;
        };
        match view.rows(&stored, &fingerprint) {
            Some(rows) => ready.push(Arc::new(rows)),
            None => missing.push((view, stored)),
        }
    }
    if purpose == Purpose::Run {
        let missed = missed(query, &ready, missing, registry, &mut fingerprinter).await?;
        let due: Vec<_> = missed.iter().filter(|view| view.miss()).collect();
        let is_busy = || registry.runtime.stats().memory.queued_queries > 0;
        // Compute at most one view, to bound the query's delay. The first is the highest in the
        // plan, so it saves the most work.
        if let Some(view) = due.first().filter(|_| !is_busy()) {
            match view.compute(&fingerprinter, &registry.runtime).await {
                Ok(rows) => ready.extend(rows.map(Arc::new)),
                Err(cause) => tracing::debug!(%cause, view = view.name, "a view was not computed"),
            }
            registry.trim();
        }
    }

    ready.sort_by_key(|rows| rows.lease.pages.bytes);
    let mut is_rewritten = false;
    let rewritten = walk(query.clone(), |subplan| {
        let plan = answer(subplan, &ready);
        is_rewritten |= plan.is_some();
        plan.map_or(Step::Descend, |plan| Step::Replace(Box::new(plan)))
    })?;
    Ok(is_rewritten.then_some(rewritten))
}

fn answer(subplan: &Subplan, ready: &[Arc<ViewRows>]) -> Option<LogicalPlan> {
    ready.iter().find_map(|rows| {
        let plan = matching::find(subplan, &rows.stored)?.apply(subplan, rows.clone());
        plan.inspect_err(|cause| tracing::debug!(%cause, view = rows.name, "a view does not fit"))
            .ok()
    })
}

/// The views that could answer some part of `query`, if they have rows.
async fn candidates(
    query: &LogicalPlan,
    registry: &Registry,
    state: &SessionState,
) -> Result<Vec<Candidate>> {
    let (tables, mut untried) = (TableId::all(query), Vec::new());
    let is_replaced =
        |own: &TableId| !tables.contains(own) && tables.iter().any(|t| t.name == own.name);
    for view in registry.views() {
        if let Some(definition) = &view.definition
            && view.stored_plan().tables().iter().any(is_replaced)
            && let Ok(stored) = named::plan_of(definition, state)
                .await
                .and_then(|plan| StoredPlan::new(&plan))
        {
            view.rebind(stored);
        }
        let stored = view.stored_plan();
        if stored.tables().iter().all(|table| tables.contains(table)) {
            untried.push((view, stored));
        }
    }
    let mut found = Vec::new();
    walk(query.clone(), |subplan| {
        found.extend(
            untried.extract_if(.., |(_, stored)| matching::find(subplan, stored).is_some()),
        );
        if untried.is_empty() {
            Step::Stop
        } else {
            Step::Descend
        }
    })?;
    Ok(found)
}

/// The views without rows that could have answered a subplan which no `ready` view answers, from
/// the top of the plan down. In the automatic mode, it also adds a view for each new aggregate or
/// window.
async fn missed(
    query: &LogicalPlan,
    ready: &[Arc<ViewRows>],
    mut missing: Vec<Candidate>,
    registry: &Registry,
    fingerprinter: &mut Fingerprinter<'_>,
) -> Result<Vec<Arc<View>>> {
    let is_automatic = Settings::of(fingerprinter.state.config_options()).automatic_views;
    let (mut missed, mut new_plans) = (Vec::new(), Vec::new());
    if missing.is_empty() && !is_automatic {
        return Ok(missed);
    }
    let mut covered: Vec<Arc<StoredPlan>> = Vec::new();
    walk(query.clone(), |subplan| {
        if ready
            .iter()
            .any(|rows| matching::find(subplan, &rows.stored).is_some())
        {
            // A view over the same base may have matched higher in the plan. A ready view covers
            // that work, so it does not count as missed.
            let base = &subplan.form.relation.base;
            missed.retain(|view: &Arc<View>| view.stored_plan().form.relation.base != *base);
            return Step::Stop;
        }
        let is_same = |stored: &StoredPlan| {
            stored.form.relation == subplan.form.relation
                && matching::find(subplan, stored).is_some()
        };
        // An automatic view is computed only for a subplan with exactly its rows, so that
        // computing it adds no work to the query.
        let is_wanted = |(view, stored): &mut Candidate| match view.definition {
            Some(_) => matching::find(subplan, stored).is_some(),
            None => is_automatic && is_same(stored),
        };
        for (view, stored) in missing.extract_if(.., is_wanted) {
            missed.push(view);
            covered.push(stored);
        }
        if is_automatic
            && !covered.iter().any(|stored| is_same(stored))
            && let Some(stored) = automatic::stored_plan(subplan).map(Arc::new)
        {
            covered.push(stored.clone());
            new_plans.push(stored);
        }
        Step::Descend
    })?;
    for stored in new_plans {
        if let Ok(fingerprint) = fingerprinter.fingerprint(stored.tables()).await {
            let view = registry.add_automatic(stored);
            view.set_fingerprint(fingerprint);
            missed.push(view);
        }
    }
    Ok(missed)
}
