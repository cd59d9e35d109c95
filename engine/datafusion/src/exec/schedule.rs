//! Decides which operators of a plan share a pool, because they never hold memory at the same time.
//!
//! It is register allocation on the plan's tree. The branches of a union run one after another, and
//! what lies below a blocking operator has ended before that operator's first batch. So a plan's
//! minimum does not grow with the number of its branches, or of its stacked sorts.

use std::collections::BTreeSet;

use datafusion::physical_plan::ExecutionPlanProperties;

use super::job::{Timing, as_stage};
use super::lease::{Assignment, Demand, Runs};
use super::shared::SharedPoolKey;
use super::{Plan, RecursiveExec, UnionExec};

/// Indexes into an [`Assignment`]'s shares.
type Pools = BTreeSet<usize>;

/// The pools that a subtree uses.
#[derive(Default)]
struct Usage {
    all: Pools,
    /// Those that it may still use once it has yielded a batch.
    while_yielding: Pools,
}

pub(super) fn assign(plan: &Plan) -> Assignment {
    let mut assignment = Assignment::default();
    visit(plan, &Pools::new(), Runs::Once, &mut assignment);
    assignment
}

/// `busy` has the pools of the subtrees that may run beside this one.
fn visit(plan: &Plan, busy: &Pools, runs: Runs, assignment: &mut Assignment) -> Usage {
    let repeats = plan.is::<RecursiveExec>();
    let child_runs = if repeats { Runs::Repeatedly } else { runs };
    let mut usage = match plan.children()[..] {
        [input] => visit(input, busy, child_runs, assignment),
        ref inputs => {
            let mut all = Pools::new();
            for input in inputs {
                let takes_turns = plan.is::<UnionExec>();
                let busy = if takes_turns { busy } else { &(busy | &all) };
                all.extend(visit(input, busy, child_runs, assignment).all);
            }
            let while_yielding = all.clone();
            Usage {
                all,
                while_yielding,
            }
        }
    };
    let Some(stage) = as_stage(plan) else {
        return usage;
    };
    let mut taken = match stage.timing() {
        Timing::Eager => busy | &usage.all,
        Timing::Streaming | Timing::Blocking => busy | &usage.while_yielding,
    };
    if stage.timing() == Timing::Blocking {
        usage.while_yielding.clear();
    }
    let partitions = 0..plan.output_partitioning().partition_count();
    let own = partitions.flat_map(|partition| stage.demands(partition));
    for demand in own.chain(stage.shared_pool_key().map(SharedPoolKey::demand)) {
        let pool = place(demand, runs, &taken, assignment);
        for pools in [&mut taken, &mut usage.all, &mut usage.while_yielding] {
            pools.insert(pool);
        }
    }
    usage
}

/// Puts a demand in the first free pool of its name, or in a new one.
fn place(
    (pool_key, share): Demand,
    runs: Runs,
    taken: &Pools,
    assignment: &mut Assignment,
) -> usize {
    let shares = &mut assignment.shares;
    let mut free = (0..shares.len()).filter(|pool| !taken.contains(pool));
    let Some(pool) = free.find(|&pool| shares[pool].name() == share.name()) else {
        return assignment.add((pool_key, share), runs);
    };
    if share.minimum_bytes() > shares[pool].minimum_bytes() {
        shares[pool] = share;
    }
    assignment.pool_keys.push((pool_key, pool, runs));
    pool
}
