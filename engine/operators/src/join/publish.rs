//! Chooses the run-time filters of a finished build side, fills them, and publishes them.
//!
//! They are filled from every partition, whether or not it will stay in memory.

use std::sync::Arc;

use super::build::BuildSide;
use super::key_filter::KeyFilter;
use super::plan::Plan;
use crate::Result;
use crate::flat::{Columns, Page};
use crate::workers::Inputs;

/// Filling a filter costs a pass over the build side. That pays if it can keep this many times as
/// many probe rows from being stored.
const PROBE_RATIO: usize = 3;
/// A thread reads this many pages ahead.
const STEP_PAGES: usize = 16;
const THREAD_ROWS: usize = 1 << 17;

/// The filter of each key, for those that have one.
pub(super) type KeyFilters = Vec<Option<Arc<KeyFilter>>>;

/// The bitmap that stands for the whole table, if the join can use one and it fits.
pub(super) fn membership(plan: &Plan, build: &BuildSide) -> Result<Option<Arc<KeyFilter>>> {
    let Some(range) = build.summary.membership_range(plan) else {
        return Ok(None);
    };
    let (memory, bytes) = (&plan.memory, KeyFilter::bitmap_bytes(range));
    let grant = memory.try_grant(bytes, memory.limit_bytes());
    grant
        .map(|grant| KeyFilter::bitmap(range, grant))
        .transpose()
}

/// Empty filters, as exact as their uses justify.
pub(super) fn choose(plan: &Plan, build: &BuildSide) -> Result<KeyFilters> {
    let (spec, summary) = (&plan.spec, &build.summary);
    let probe_rows = spec.expected_rows[spec.build_side().other()].unwrap_or(usize::MAX);
    let saves_storing = build.partitions.len() > 1 && probe_rows / PROBE_RATIO >= summary.rows;
    let limit_bytes = plan.memory.limit_bytes() / 3 / summary.ranges.len().max(1);
    let keys = summary.ranges.iter().zip(&spec.keys).enumerate();
    let filters = keys.map(|(index, (&range, key))| {
        let mut subscribers = spec.subscribers.iter().filter(|to| to.key == index);
        let is_wanted = subscribers.any(|to| summary.rows <= to.most_rows);
        Ok(match is_wanted || saves_storing {
            _ if key.nulls_equal => None,
            true => Some(KeyFilter::within(
                &plan.memory,
                limit_bytes,
                range,
                summary.rows,
            )?),
            false => Some(KeyFilter::of_range(range)),
        })
    });
    filters.collect()
}

pub(super) fn fill_and_publish(plan: &Plan, build: &BuildSide, filters: &KeyFilters) -> Result<()> {
    let columns = plan.sides[plan.spec.build_side()].keys.columns.iter();
    let listing: Vec<_> = (filters.iter().zip(columns))
        .filter_map(|(filter, &column)| Some((filter.as_ref()?, column)))
        .filter(|(filter, _)| filter.lists_members())
        .collect();
    if !listing.is_empty() {
        let pages: Vec<_> = build
            .partitions
            .iter()
            .flat_map(|part| &part.pages)
            .collect();
        let steps = Inputs::new(vec![pages.chunks(STEP_PAGES).map(Ok)]);
        let threads = (build.summary.rows / THREAD_ROWS).clamp(1, plan.spec.threads);
        steps.drain("join", threads, |_| {
            for pages in steps.items() {
                let pages = pages?;
                pages.iter().for_each(|page| page.block.prefetch());
                for page in pages {
                    let guard = page.block.pin_blocking()?;
                    for (filter, column) in &listing {
                        filter.insert(Page::new(&guard).column(*column), page.rows);
                    }
                }
            }
            Ok(())
        })?;
    }
    for subscriber in &plan.spec.subscribers {
        if let Some(filter) = &filters[subscriber.key] {
            (subscriber.publish)(filter.clone())?;
        }
    }
    Ok(())
}
