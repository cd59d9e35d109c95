//! Puts DataFusion's sorts on ours.
//!
//! It also takes out the exchanges that DataFusion puts around any operator in the hope of using
//! more cores. Our sort brings its own threads, so around it they would only buffer and copy.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::limit::LocalLimitExec;
use datafusion::physical_plan::projection::{ProjectionExec, remove_unnecessary_projections};
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec as HostSortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::{
    ExecutionPlanProperties, Partitioning, replace_children_if_necessary,
};

use crate::exec::{
    self, AggregateExec, JoinExec, Plan, SortExec, SortScope, TotalsExec, WindowExec,
    is_ordered_by_bits,
};

#[derive(Debug)]
pub(super) struct PlanSorts;

/// What reads an operator's output, apart from projections and filters.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Reader {
    /// A merge of ordered partitions into one.
    Merge,
    /// An operator that makes one stream of its input, or the query's caller.
    Gather,
    /// Our sort.
    Sort,
    /// An operator whose work is divided as its input is.
    Parallel,
}

impl PhysicalOptimizerRule for PlanSorts {
    fn name(&self) -> &str {
        "SpillringSorts"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        let plan = self.rewrite(plan, Reader::Gather, config.execution.target_partitions)?;
        // This embeds projections in the new sorts, which then drop the keys that nobody reads.
        let plan = plan.transform_down(|plan| {
            match plan
                .children()
                .first()
                .is_some_and(|child| exec::is_ours(child))
            {
                true => remove_unnecessary_projections(plan),
                false => Ok(Transformed::no(plan)),
            }
        });
        Ok(plan?.data)
    }
}

impl PlanSorts {
    fn rewrite(&self, plan: Plan, reader: Reader, threads: usize) -> Result<Plan> {
        if let Some(sort) = plan.downcast_ref::<HostSortExec>()
            && self.suits(sort)?
        {
            return self.replace(sort, reader, threads);
        }
        let reads_as = match () {
            _ if is_row_by_row(&plan) => reader,
            _ if plan.is::<SortPreservingMergeExec>() => Reader::Merge,
            _ if plan.is::<CoalescePartitionsExec>() && reader == Reader::Sort => reader,
            _ if plan.is::<CoalescePartitionsExec>() => Reader::Gather,
            _ if plan.downcast_ref().is_some_and(SortExec::sorts_all) => Reader::Sort,
            _ if plan.is::<TotalsExec>() || reads_all_partitions(&plan) => Reader::Sort,
            _ if is_round_robin(&plan) && reader == Reader::Sort => reader,
            _ => Reader::Parallel,
        };
        let children = plan.children().into_iter();
        let children = children.map(|child| self.rewrite(child.clone(), reads_as, threads));
        let mut children = children.collect::<Result<Vec<_>>>()?;

        let gathers = plan.is::<CoalescePartitionsExec>() || plan.is::<SortPreservingMergeExec>();
        let is_idle = match children.as_slice() {
            [input] if gathers => plan.fetch().is_none() && partitions(input) == 1,
            [input] if is_round_robin(&plan) => {
                reader == Reader::Sort || reader != Reader::Parallel && comes_from_ours(input)
            }
            _ => false,
        };
        if is_idle {
            return Ok(children.swap_remove(0));
        }
        if plan.downcast_ref().is_some_and(SortExec::sorts_all) || reads_all_partitions(&plan) {
            children = children.into_iter().map(ready_for_sort).collect();
        }
        replace_children_if_necessary(plan, children)
    }

    fn replace(&self, sort: &HostSortExec, reader: Reader, threads: usize) -> Result<Plan> {
        let apart = sort.preserve_partitioning() && partitions(sort.input()) > 1;
        let (input, scope) = if apart && reader != Reader::Merge {
            let input = self.rewrite(sort.input().clone(), Reader::Parallel, threads)?;
            (input, SortScope::Partition)
        } else {
            let input = self.rewrite(sort.input().clone(), Reader::Sort, threads)?;
            (ready_for_sort(input), SortScope::All { threads })
        };
        let ours = Arc::new(SortExec::limited(
            input,
            sort.expr().clone(),
            scope,
            sort.fetch(),
        )?);
        Ok(match sort.fetch() {
            Some(fetch) => Arc::new(LocalLimitExec::new(ours, fetch)),
            None => ours,
        })
    }

    fn suits(&self, sort: &HostSortExec) -> Result<bool> {
        let input = sort.input();
        // An operator that asked for floats in order, such as a merge join, means their bits.
        for key in sort.expr() {
            if is_ordered_by_bits(&key.expr, &input.schema())? {
                return Ok(false);
            }
        }
        Ok(!input.boundedness().is_unbounded())
    }
}

/// The input as our sort should pull it.
///
/// The sort drains one partition before it opens the next, and computes them on its own threads.
/// That is right for scans. But an exchange fills all its partitions at once, and would have to
/// spill those that wait, so they are gathered as they come.
fn ready_for_sort(input: Plan) -> Plan {
    let coalesced = input.is::<CoalescePartitionsExec>() && input.fetch().is_none();
    let input = if coalesced {
        input.children()[0].clone()
    } else {
        input
    };
    if is_exchanged(&input) {
        Arc::new(CoalescePartitionsExec::new(input))
    } else {
        input
    }
}

fn reads_all_partitions(plan: &Plan) -> bool {
    plan.downcast_ref().is_some_and(WindowExec::drains_all)
        || plan.is::<AggregateExec>()
        || plan.is::<JoinExec>()
}

fn is_exchanged(plan: &Plan) -> bool {
    let is_hashed = plan.is::<RepartitionExec>() && !is_round_robin(plan);
    let exchanged = || is_hashed || plan.children().into_iter().any(is_exchanged);
    partitions(plan) > 1 && exchanged()
}

fn comes_from_ours(plan: &Plan) -> bool {
    exec::is_ours(plan) || is_row_by_row(plan) && comes_from_ours(plan.children()[0])
}

fn is_row_by_row(plan: &Plan) -> bool {
    plan.is::<ProjectionExec>() || plan.is::<FilterExec>()
}

fn is_round_robin(plan: &Plan) -> bool {
    plan.is::<RepartitionExec>()
        && matches!(plan.output_partitioning(), Partitioning::RoundRobinBatch(_))
}

fn partitions(plan: &Plan) -> usize {
    plan.output_partitioning().partition_count()
}
