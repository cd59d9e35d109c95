//! The one pool that all joins of a query share, so that each takes memory by its need.

use std::sync::Arc;

use parking_lot::Mutex;
use spillring::{Pool, Share};
use spillring_operators::join::JoinPool;

use crate::exec::{Plan, RecursiveExec};

/// The weight of one operator that could use any amount of memory.
const OPERATOR_WEIGHT_BYTES: usize = 1 << 30;

/// What one join asks of the pool.
#[derive(Clone, Copy, Debug)]
pub(in crate::exec) struct JoinDemand {
    pub minimum_bytes: usize,
    pub expected_bytes: usize,
}

/// The joins of a plan.
#[derive(Default)]
pub(in crate::exec) struct JoinDemands {
    joins: Vec<JoinDemand>,
    is_recursive: bool,
}

impl JoinDemands {
    pub fn of(plan: &Plan, demand: fn(&Plan) -> Option<JoinDemand>) -> Self {
        let (mut all, mut stack) = (Self::default(), vec![plan]);
        while let Some(plan) = stack.pop() {
            all.joins.extend(demand(plan));
            all.is_recursive |= plan.is::<RecursiveExec>();
            stack.extend(plan.children());
        }
        all
    }

    /// `None` if there is no join.
    pub fn share(&self, limit_bytes: usize) -> Option<Share> {
        let minimums = self.joins.iter().map(|join| join.minimum_bytes);
        // Most joins of a large plan are idle or tiny at any moment. If they are not, credit covers them.
        let most_bytes = minimums.clone().max()?.max(limit_bytes / 8);
        let large = self
            .joins
            .iter()
            .filter(|join| join.expected_bytes > limit_bytes / 32);
        let share = Share::named("joins")
            .at_least(minimums.sum::<usize>().min(most_bytes))
            .expecting(large.count().max(1) * OPERATOR_WEIGHT_BYTES);
        Some(share.on_credit())
    }

    pub fn admitted(&self, pool: Arc<Pool>) -> JoinMemory {
        let starts = if self.is_recursive {
            usize::MAX
        } else {
            self.joins.len()
        };
        JoinMemory(Mutex::new((Some(JoinLease::new(pool)), starts)))
    }
}

/// Keeps the pool open, and within reach of its query's cancellation.
#[derive(Clone)]
pub(super) struct JoinLease {
    pub joins: JoinPool,
    pub pool: Arc<Pool>,
}

impl JoinLease {
    pub fn new(pool: Arc<Pool>) -> Self {
        let joins = JoinPool::new(&pool);
        Self { joins, pool }
    }
}

/// The pool, and how many joins have yet to start: an extension of the query's `TaskContext`.
pub(in crate::exec) struct JoinMemory(Mutex<(Option<JoinLease>, usize)>);

impl JoinMemory {
    /// The last join to start takes the pool along, so that it closes when the joins have ended.
    pub(super) fn lease(&self) -> Option<JoinLease> {
        let (lease, starts) = &mut *self.0.lock();
        *starts = starts.saturating_sub(1);
        if *starts == 0 {
            lease.take()
        } else {
            lease.clone()
        }
    }
}
