//! Decides which views answer a query, and which missing one is worth computing first.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;

use super::content::Content;
use super::recipe::Recipe;
use super::registry::Registry;
use super::scan::ViewRows;
use super::source::TableId;
use super::stamp::Stamper;
use super::view::View;
use super::walk::{Site, Step, walk};
use super::{Settings, automatic};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Run,
    /// Nothing is counted or computed.
    Explain,
}

/// A view, and what it was about when the query came.
type Candidate = (Arc<View>, Arc<Content>);

/// `query` with views in place of subplans, if any can serve.
pub(super) async fn with_views(
    query: &LogicalPlan,
    registry: &Registry,
    state: &SessionState,
    purpose: Purpose,
) -> Result<Option<LogicalPlan>> {
    let mut stamper = registry.stamper(state);
    let (mut ready, mut missing) = (Vec::new(), Vec::new());
    for (view, content) in matching(query, registry, state).await? {
        let Ok(stamp) = stamper.stamp(content.tables()).await else {
            view.discard();
            continue;
        };
        match view.rows(&content, &stamp) {
            Some(rows) => ready.push(Arc::new(rows)),
            None => missing.push((view, content)),
        }
    }
    if purpose == Purpose::Run {
        let missed = missed(query, &ready, missing, registry, &mut stamper).await?;
        let due: Vec<_> = missed.iter().filter(|view| view.miss()).collect();
        let is_busy = || registry.runtime.stats().memory.queued_queries > 0;
        // One is enough for a query to bear, and the first spares it the most.
        if let Some(view) = due.first().filter(|_| !is_busy()) {
            match view.compute(&stamper, &registry.runtime).await {
                Ok(rows) => ready.extend(rows.map(Arc::new)),
                Err(cause) => tracing::debug!(%cause, view = view.name, "a view was not computed"),
            }
            registry.trim();
        }
    }

    ready.sort_by_key(|rows| rows.lease.pages.bytes);
    let mut is_rewritten = false;
    let rewritten = walk(query.clone(), |site| {
        let plan = answer(site, &ready);
        is_rewritten |= plan.is_some();
        plan.map_or(Step::Descend, |plan| Step::Replace(Box::new(plan)))
    })?;
    Ok(is_rewritten.then_some(rewritten))
}

fn answer(site: &Site, ready: &[Arc<ViewRows>]) -> Option<LogicalPlan> {
    ready.iter().find_map(|rows| {
        let plan = Recipe::find(site, &rows.content)?.apply(site, rows.clone());
        plan.inspect_err(|cause| tracing::debug!(%cause, view = rows.name, "a view does not fit"))
            .ok()
    })
}

/// The views that could answer some part of `query`, if they have rows.
async fn matching(
    query: &LogicalPlan,
    registry: &Registry,
    state: &SessionState,
) -> Result<Vec<Candidate>> {
    let (tables, mut untried) = (TableId::all(query), Vec::new());
    let is_replaced =
        |own: &TableId| !tables.contains(own) && tables.iter().any(|t| t.name == own.name);
    for view in registry.views() {
        if let Some(definition) = &view.definition
            && view.content().tables().iter().any(is_replaced)
            && let Ok(content) = definition
                .plan(state)
                .await
                .and_then(|plan| Content::new(&plan))
        {
            view.rebind(content);
        }
        let content = view.content();
        if content.tables().iter().all(|table| tables.contains(table)) {
            untried.push((view, content));
        }
    }
    let mut found = Vec::new();
    walk(query.clone(), |site| {
        found.extend(untried.extract_if(.., |(_, content)| Recipe::find(site, content).is_some()));
        if untried.is_empty() {
            Step::Stop
        } else {
            Step::Descend
        }
    })?;
    Ok(found)
}

/// The views that would have answered what the `ready` ones leave, from the top of the plan down.
/// In the automatic mode, a costly subplan that has no view gets one.
async fn missed(
    query: &LogicalPlan,
    ready: &[Arc<ViewRows>],
    mut missing: Vec<Candidate>,
    registry: &Registry,
    stamper: &mut Stamper<'_>,
) -> Result<Vec<Arc<View>>> {
    let is_automatic = Settings::of(stamper.state.config_options()).automatic_views;
    let (mut missed, mut unseen) = (Vec::new(), Vec::new());
    if missing.is_empty() && !is_automatic {
        return Ok(missed);
    }
    let mut sighted: Vec<Arc<Content>> = Vec::new();
    walk(query.clone(), |site| {
        if ready
            .iter()
            .any(|rows| Recipe::find(site, &rows.content).is_some())
        {
            // A view of these same rows may have been met further up, and is not missed after all.
            let base = &site.form.relation.base;
            missed.retain(|view: &Arc<View>| view.content().form.relation.base != *base);
            return Step::Stop;
        }
        let is_same = |content: &Content| {
            content.form.relation == site.form.relation && Recipe::find(site, content).is_some()
        };
        // Nobody asked for an automatic view, so it is computed only where no more work is spent.
        let is_wanted = |(view, content): &mut Candidate| match view.definition {
            Some(_) => Recipe::find(site, content).is_some(),
            None => is_automatic && is_same(content),
        };
        for (view, content) in missing.extract_if(.., is_wanted) {
            missed.push(view);
            sighted.push(content);
        }
        if is_automatic
            && !sighted.iter().any(|content| is_same(content))
            && let Some(content) = automatic::content(site).map(Arc::new)
        {
            sighted.push(content.clone());
            unseen.push(content);
        }
        Step::Descend
    })?;
    for content in unseen {
        if let Ok(stamp) = stamper.stamp(content.tables()).await {
            let view = registry.add_automatic(content);
            view.start_from(stamp);
            missed.push(view);
        }
    }
    Ok(missed)
}
