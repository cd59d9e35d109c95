//! Connects each hash join to the Parquet scans on its probe side that can drop rows for it.
//!
//! A join that yields nothing for a probe row without a match needs only the rows whose key its
//! build side has. The rule follows such a key down through projections, filters, unions, the keys of
//! aggregates and other joins. At another join it also follows the column that the key must equal.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::{StatisticsArgs, StatisticsContext, replace_children_if_necessary};
use spillring_operators::join::{JoinColumn, JoinKind};

use super::condition::index_of;
use crate::exec::{AggregateExec, JoinExec, Plan, RuntimeFilter, UnionExec, column};
use crate::scan::ParquetScanExec;

/// Runs after projections have been pushed down, since its filters name a scan's columns by position.
#[derive(Debug)]
pub(crate) struct PlanRuntimeFilters;

impl PhysicalOptimizerRule for PlanRuntimeFilters {
    fn name(&self) -> &str {
        "SpillringRuntimeFilters"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        if !config.optimizer.enable_join_dynamic_filter_pushdown {
            return Ok(plan);
        }
        let connected = plan.transform_up(|plan| {
            Ok(
                match plan
                    .downcast_ref()
                    .filter(|join| drops_unmatched_probe_rows(join))
                {
                    Some(join) => Transformed::yes(connect(join)?),
                    None => Transformed::no(plan),
                },
            )
        });
        Ok(connected?.data)
    }
}

fn drops_unmatched_probe_rows(join: &JoinExec) -> bool {
    let drops = match join.spec().kind {
        JoinKind::Inner | JoinKind::Semi(_) => true,
        JoinKind::Outer(side) | JoinKind::Anti(side) | JoinKind::Mark(side) => {
            side == join.build_side()
        }
        _ => false,
    };
    drops && join.spec().condition.is_hashed()
}

fn connect(join: &JoinExec) -> Result<Plan> {
    let (mut inputs, mut filters) = (join.inputs().clone(), Vec::new());
    let probe = join.build_side().other();
    for (index, key) in join.spec().condition.keys.iter().enumerate() {
        if let Some(column) = index_of(&key.operands[probe]).filter(|_| !key.nulls_equal) {
            inputs[probe] = push_down(&inputs[probe], column, index, &mut filters)?;
        }
    }
    Ok(Arc::new(join.publishing(inputs, filters)))
}

/// `plan` with a filter for `key` in each scan that its column `at` comes from.
fn push_down(plan: &Plan, at: usize, key: usize, filters: &mut Vec<RuntimeFilter>) -> Result<Plan> {
    if plan.fetch().is_some() {
        return Ok(plan.clone());
    }
    if let Some(scan) = plan.downcast_ref::<ParquetScanExec>() {
        let schema = plan.schema();
        let known = StatisticsContext::new().compute(plan.as_ref(), &StatisticsArgs::new())?;
        let rows = known.num_rows.get_value().copied().unwrap_or(usize::MAX);
        let data_type = schema.field(at).data_type().clone();
        let filter = RuntimeFilter::new(key, column(&schema, at), data_type, rows);
        let scan = scan.with_runtime_filter(filter.predicate());
        filters.push(filter);
        return Ok(Arc::new(scan));
    }
    let mut children: Vec<_> = plan.children().into_iter().cloned().collect();
    for (child, at) in sources(plan, at) {
        children[child] = push_down(&children[child], at, key, filters)?;
    }
    replace_children_if_necessary(plan.clone(), children)
}

/// The children and their columns in which a row may be dropped for its value, if the rows of `plan`
/// with that value or a NULL in column `at` will be dropped.
fn sources(plan: &Plan, at: usize) -> Vec<(usize, usize)> {
    if let Some(join) = plan.downcast_ref::<JoinExec>() {
        return join_sources(join, at);
    }
    let source = if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
        index_of(&projection.expr()[at].expr)
    } else if let Some(filter) = plan.downcast_ref::<FilterExec>() {
        Some(filter.projection().as_ref().map_or(at, |kept| kept[at]))
    } else if let Some(aggregate) = plan.downcast_ref::<AggregateExec>() {
        aggregate.key_at(at).and_then(index_of)
    } else {
        let moves_rows = plan.is::<RepartitionExec>() || plan.is::<CoalescePartitionsExec>();
        (moves_rows || plan.is::<UnionExec>()).then_some(at)
    };
    let children = 0..plan.children().len();
    children
        .filter_map(|child| Some((child, source?)))
        .collect()
}

fn join_sources(join: &JoinExec, at: usize) -> Vec<(usize, usize)> {
    let spec = join.spec();
    let JoinColumn::Of(side, at) = spec.columns[at] else {
        return Vec::new();
    };
    // Without its nearest match a row would match another, and NOT IN depends on every NULL.
    let own = (spec.kind != JoinKind::AsOf(side.other())).then_some((side as usize, at));
    let keys = spec
        .condition
        .keys
        .iter()
        .filter(|_| spec.kind != JoinKind::NotIn(side));
    let equal = keys
        .filter(|key| index_of(&key.operands[side]) == Some(at))
        .filter_map(|key| {
            Some((
                side.other() as usize,
                index_of(&key.operands[side.other()])?,
            ))
        });
    own.into_iter().chain(equal).collect()
}
