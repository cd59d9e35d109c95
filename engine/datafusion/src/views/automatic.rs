//! The automatic mode: which subplans it keeps, and which views it suggests.
//!
//! Suggestions are chosen by greedy set cover. The candidates are the subplans that were seen, and the
//! common grouping of each set of aggregates over one source. The candidate that answers the most
//! remaining queries is taken, until none answers two.

use std::cmp::Reverse;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{Aggregate, Distinct, Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::unparser::plan_to_sql;

use super::averages::PART;
use super::definition::Definition;
use super::info::Suggestion;
use super::matching;
use super::named;
use super::registry::Registry;
use super::source::DetachedPlan;
use super::stored_plan::StoredPlan;
use super::subplan::{Step, Subplan, walk};

/// What to store for `subplan`, if it is of a kind that may be costly and may be kept.
pub(super) fn stored_plan(subplan: &Subplan) -> Option<StoredPlan> {
    let plan = match subplan.plan {
        plan if !plan.all_out_ref_exprs().is_empty() => return None,
        LogicalPlan::Aggregate(_) | LogicalPlan::Distinct(Distinct::All(_)) => subplan.plan.clone(),
        LogicalPlan::Window(_) if subplan.needed().next().is_some() => {
            let window = LogicalPlanBuilder::from(subplan.plan.clone());
            window.select(subplan.needed()).ok()?.build().ok()?
        }
        _ => return None,
    };
    StoredPlan::new(&plan)
        .ok()
        .filter(|stored| !stored.tables().is_empty())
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
            view.stored_plan().plan.attach().ok()?,
            usage.hits + usage.misses,
        ))
    });
    let mut seen: Vec<Seen> = seen.collect();
    seen.retain(|(plan, _)| !named.iter().any(|view| answers(&view.stored_plan(), plan)));

    let mut plans: Vec<_> = seen.iter().map(|(plan, _)| plan.clone()).collect();
    plans.extend(
        by_source(&seen)
            .iter()
            .filter_map(|aggregates| common_grouping(aggregates).ok()),
    );
    // A suggestion is SQL text, so each candidate is unparsed and planned again before it is judged.
    let mut candidates = Vec::new();
    for plan in plans {
        candidates.extend(as_sql(plan, state).await.ok());
    }

    let mut suggestions = Vec::new();
    loop {
        let served = |stored| {
            seen.iter()
                .filter(|(plan, _)| answers(stored, plan))
                .map(|(_, count)| count)
                .sum()
        };
        let counted = candidates
            .iter()
            .map(|(query, stored)| (query, stored, served(stored)));
        let Some((query, stored, queries @ 2..)) =
            counted.min_by_key(|&(.., queries): &(_, _, u64)| Reverse(queries))
        else {
            return suggestions;
        };
        seen.retain(|(plan, _)| !answers(stored, plan));
        let query = query.clone();
        suggestions.push(Suggestion { query, queries });
    }
}

fn answers(view: &StoredPlan, plan: &LogicalPlan) -> bool {
    let mut is_answered = false;
    let visited = walk(plan.clone(), |subplan| {
        is_answered = matching::find(subplan, view).is_some();
        Step::Stop
    });
    visited.is_ok() && is_answered
}

async fn as_sql(plan: LogicalPlan, state: &SessionState) -> Result<(String, StoredPlan)> {
    let (columns, input) = match plan {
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
        // Leave out the hidden sums and counts for averages, which every view adds for itself.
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
    let definition = Definition::new(String::new(), &query, state)?;
    let plan = named::plan_of(&definition, state).await?;
    Ok((query, StoredPlan::new(&plan)?))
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

/// An aggregate, the filters directly beneath it, and the plan beneath those.
struct Grouped<'a> {
    aggregate: &'a Aggregate,
    filters: Vec<&'a Expr>,
    source: &'a LogicalPlan,
}

/// The sets of two or more aggregates over the same source.
fn by_source(seen: &[Seen]) -> Vec<Vec<Grouped<'_>>> {
    let mut by_source: Vec<(Option<DetachedPlan>, Vec<Grouped>)> = Vec::new();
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
            DetachedPlan::new(source),
            Grouped {
                aggregate,
                filters,
                source,
            },
        );
        match by_source.iter_mut().find(|(other, _)| *other == key) {
            Some((_, aggregates)) => aggregates.push(member),
            None => by_source.push((key, vec![member])),
        }
    }
    let by_source = by_source.into_iter().map(|(_, aggregates)| aggregates);
    by_source
        .filter(|aggregates| aggregates.len() > 1)
        .collect()
}

/// The coarsest groups from which the whole family can be rolled up.
fn common_grouping(aggregates: &[Grouped]) -> Result<LogicalPlan> {
    let (mut filters, mut keys, mut calls) = (Vec::new(), Vec::new(), Vec::new());
    let add = |all: &mut Vec<Expr>, expr: Expr| all.extend((!all.contains(&expr)).then_some(expr));
    for member in aggregates {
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
            if aggregates
                .iter()
                .all(|other| other.filters.contains(&filter))
            {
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
    let mut plan = LogicalPlanBuilder::from(aggregates[0].source.clone());
    if let Some(filter) = conjunction(filters) {
        plan = plan.filter(filter)?;
    }
    plan.aggregate(keys, calls)?.build()
}
