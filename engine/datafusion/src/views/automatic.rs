//! Which subplans the automatic mode keeps, and which views it suggests.

use std::cmp::Reverse;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{Aggregate, Distinct, Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::unparser::plan_to_sql;

use super::Suggestion;
use super::content::Content;
use super::named::Definition;
use super::recipe::Recipe;
use super::registry::Registry;
use super::rollup::PART;
use super::source::Detached;
use super::walk::{Site, Step, walk};

/// What to store for `site`, if it is of a kind that may be costly and may be kept.
pub(super) fn content(site: &Site) -> Option<Content> {
    let plan = match site.plan {
        plan if !plan.all_out_ref_exprs().is_empty() => return None,
        LogicalPlan::Aggregate(_) | LogicalPlan::Distinct(Distinct::All(_)) => site.plan.clone(),
        LogicalPlan::Window(_) if site.needed().next().is_some() => {
            let window = LogicalPlanBuilder::from(site.plan.clone());
            window.select(site.needed()).ok()?.build().ok()?
        }
        _ => return None,
    };
    Content::new(&plan)
        .ok()
        .filter(|content| !content.tables().is_empty())
}

/// A subplan, and how many queries had it.
type Seen = (LogicalPlan, u64);

/// Queries for views, the most useful first. No subplan that was seen counts towards two of them.
pub(super) async fn suggestions(registry: &Registry, state: &SessionState) -> Vec<Suggestion> {
    let (named, automatic): (Vec<_>, Vec<_>) = registry
        .views()
        .into_iter()
        .partition(|view| view.definition.is_some());
    let seen = automatic.iter().filter_map(|view| {
        let usage = *view.usage.lock();
        Some((
            view.content().plan.attach().ok()?,
            usage.hits + usage.misses,
        ))
    });
    let mut seen: Vec<Seen> = seen.collect();
    seen.retain(|(plan, _)| !named.iter().any(|view| answers(&view.content(), plan)));

    let mut drafts: Vec<_> = seen.iter().map(|(plan, _)| plan.clone()).collect();
    drafts.extend(
        families(&seen)
            .iter()
            .filter_map(|family| common_grouping(family).ok()),
    );
    // What is offered is the text, so it is the text's plan that must answer the queries.
    let mut offers = Vec::new();
    for draft in drafts {
        offers.extend(offer(draft, state).await.ok());
    }

    let mut suggestions = Vec::new();
    loop {
        let served = |content| {
            seen.iter()
                .filter(|(plan, _)| answers(content, plan))
                .map(|(_, count)| count)
                .sum()
        };
        let counted = offers
            .iter()
            .map(|(query, content)| (query, content, served(content)));
        let Some((query, content, queries @ 2..)) =
            counted.min_by_key(|&(.., queries): &(_, _, u64)| Reverse(queries))
        else {
            return suggestions;
        };
        seen.retain(|(plan, _)| !answers(content, plan));
        let query = query.clone();
        suggestions.push(Suggestion { query, queries });
    }
}

fn answers(view: &Content, plan: &LogicalPlan) -> bool {
    let mut is_answered = false;
    let visited = walk(plan.clone(), |site| {
        is_answered = Recipe::find(site, view).is_some();
        Step::Stop
    });
    visited.is_ok() && is_answered
}

async fn offer(draft: LogicalPlan, state: &SessionState) -> Result<(String, Content)> {
    let (columns, input) = match draft {
        LogicalPlan::Projection(projection) => {
            (projection.expr, Arc::unwrap_or_clone(projection.input))
        }
        other => (
            other
                .schema()
                .columns()
                .into_iter()
                .map(Expr::Column)
                .collect(),
            other,
        ),
    };
    let mut names = Vec::new();
    let columns = columns.into_iter().filter_map(|expr| {
        let own = &expr.try_as_col()?.name;
        // Any view gets the parts of its averages.
        (!own.starts_with(PART)).then_some(())?;
        let mut name = short_name(own);
        while names.contains(&name) {
            name.push('_');
        }
        names.push(name.clone());
        Some(if name == *own { expr } else { expr.alias(name) })
    });
    let columns: Vec<_> = columns.collect();
    let plan = LogicalPlanBuilder::from(input).project(columns)?.build()?;
    let query = plan_to_sql(&plan)?.to_string();
    let plan = Definition::new(String::new(), &query, state)?
        .plan(state)
        .await?;
    Ok((query, Content::new(&plan)?))
}

/// `sum_t_price` for `sum(t.price)`, and the like for a window call without its frame.
fn short_name(name: &str) -> String {
    let Some((call, _)) = name.split_once(')') else {
        return name.to_owned();
    };
    let words = call
        .split(|c: char| !c.is_alphanumeric())
        .filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join("_").to_lowercase()
}

/// An aggregate, with the filters just beneath it taken apart from its source.
struct Grouped<'a> {
    aggregate: &'a Aggregate,
    filters: Vec<&'a Expr>,
    source: &'a LogicalPlan,
}

/// The sets of two or more aggregates over the same source.
fn families(seen: &[Seen]) -> Vec<Vec<Grouped<'_>>> {
    let mut families: Vec<(Option<Detached>, Vec<Grouped>)> = Vec::new();
    for (plan, _) in seen {
        let LogicalPlan::Aggregate(aggregate) = plan else {
            continue;
        };
        let (mut source, mut filters) = (&*aggregate.input, Vec::new());
        while let LogicalPlan::Filter(filter) = source {
            filters.extend(split_conjunction(&filter.predicate));
            source = &filter.input;
        }
        let (key, member) = (
            Detached::new(source),
            Grouped {
                aggregate,
                filters,
                source,
            },
        );
        match families.iter_mut().find(|(other, _)| *other == key) {
            Some((_, family)) => family.push(member),
            None => families.push((key, vec![member])),
        }
    }
    let families = families.into_iter().map(|(_, family)| family);
    families.filter(|family| family.len() > 1).collect()
}

/// The coarsest groups from which the whole family can be rolled up.
fn common_grouping(family: &[Grouped]) -> Result<LogicalPlan> {
    let (mut filters, mut keys, mut calls) = (Vec::new(), Vec::new(), Vec::new());
    let add = |all: &mut Vec<Expr>, expr: Expr| all.extend((!all.contains(&expr)).then_some(expr));
    for member in family {
        member
            .aggregate
            .group_expr
            .iter()
            .for_each(|key| add(&mut keys, key.clone()));
        let own = member
            .aggregate
            .aggr_expr
            .iter()
            .filter(|call| !call.schema_name().to_string().starts_with(PART));
        own.for_each(|call| add(&mut calls, call.clone()));
        for &filter in &member.filters {
            if family.iter().all(|other| other.filters.contains(&filter)) {
                add(&mut filters, filter.clone());
            } else {
                let mut columns: Vec<_> = filter.column_refs().into_iter().cloned().collect();
                columns.sort();
                columns
                    .into_iter()
                    .for_each(|column| add(&mut keys, Expr::Column(column)));
            }
        }
    }
    let mut plan = LogicalPlanBuilder::from(family[0].source.clone());
    if let Some(filter) = conjunction(filters) {
        plan = plan.filter(filter)?;
    }
    plan.aggregate(keys, calls)?.build()
}
