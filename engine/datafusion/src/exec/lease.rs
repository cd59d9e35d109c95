//! The pools that a query was admitted with, and how each operator finds its own.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use datafusion::common::{Result, exec_datafusion_err};
use datafusion::execution::TaskContext;
use parking_lot::Mutex;
use spillring::{Pool, Runtime, Share};

use super::to_host;

/// Names the memory of one partition of one operator. It survives rewrites of the plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct PoolKey {
    operator: u64,
    partition: usize,
}

impl PoolKey {
    /// The key of a new operator's first partition.
    pub(super) fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self {
            operator: NEXT.fetch_add(1, Ordering::Relaxed),
            partition: 0,
        }
    }

    pub(super) fn at(self, partition: usize) -> Self {
        Self { partition, ..self }
    }
}

pub(super) type Demand = (PoolKey, Share);

/// How often an operator is executed in one run of its query.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Runs {
    Once,
    Repeatedly,
}

pub(super) fn runtime_of(context: &TaskContext) -> Result<Arc<Runtime>> {
    context.session_config().get_extension().ok_or_else(|| {
        exec_datafusion_err!(
            "this plan uses spillring's operators, but runs in a context without a runtime: \
             call spillring_datafusion::install on that context"
        )
    })
}

/// Which pool each key gets. Keys that are never in use at the same time may get the same.
#[derive(Debug, Default)]
pub(super) struct Assignment {
    pub(super) shares: Vec<Share>,
    /// Each with the index of its pool's share.
    pub(super) pool_keys: Vec<(PoolKey, usize, Runs)>,
}

impl Assignment {
    /// Gives a demand a pool of its own, and returns the pool's index.
    pub(super) fn add(&mut self, (pool_key, share): Demand, runs: Runs) -> usize {
        self.pool_keys.push((pool_key, self.shares.len(), runs));
        self.shares.push(share);
        self.shares.len() - 1
    }

    pub(super) fn minimum_bytes(&self) -> usize {
        self.shares.iter().map(Share::minimum_bytes).sum()
    }
}

/// One key's right to a pool.
#[derive(Clone, Debug)]
pub(super) struct Lease {
    pub(super) pool: Arc<Pool>,
    /// Whether other keys use the pool before or after this one.
    pub(super) is_shared: bool,
    runs: Runs,
}

/// Admitted pools.
#[derive(Clone, Debug, Default)]
pub(super) struct Leases(HashMap<PoolKey, Lease>);

impl Leases {
    pub(super) async fn admit(runtime: &Runtime, assignment: Assignment) -> Result<Self> {
        let pools = runtime.admit_all(assignment.shares).await;
        let pools = pools.map_err(|error| to_host(error.into()))?;
        let mut pools: Vec<_> = pools.into_iter().map(|pool| (Arc::new(pool), 0)).collect();
        for &(_, pool, _) in &assignment.pool_keys {
            pools[pool].1 += 1;
        }
        let lease = |(pool_key, pool, runs): (PoolKey, usize, Runs)| {
            let (pool, pool_keys) = pools[pool].clone();
            let is_shared = pool_keys > 1;
            (
                pool_key,
                Lease {
                    pool,
                    is_shared,
                    runs,
                },
            )
        };
        Ok(Self(assignment.pool_keys.into_iter().map(lease).collect()))
    }

    /// Takes pools from the query's admission, so that they end with the operator that uses them.
    /// An operator that is executed apart from its query is admitted here.
    pub(super) async fn take(context: &TaskContext, demands: Vec<Demand>) -> Result<Self> {
        let admitted = context.session_config().get_extension::<Admitted>();
        let (mut taken, mut missing) = (Self::default(), Assignment::default());
        for (pool_key, share) in demands {
            match admitted
                .as_ref()
                .and_then(|all| all.0.lock().remove(pool_key))
            {
                Some(lease) => _ = taken.0.insert(pool_key, lease),
                None => _ = missing.add((pool_key, share), Runs::Once),
            }
        }
        if !missing.pool_keys.is_empty() {
            taken
                .0
                .extend(Self::admit(&*runtime_of(context)?, missing).await?.0);
        }
        Ok(taken)
    }

    fn remove(&mut self, pool_key: PoolKey) -> Option<Lease> {
        match self.0.get(&pool_key)?.runs {
            Runs::Repeatedly => self.0.get(&pool_key).cloned(),
            Runs::Once => self.0.remove(&pool_key),
        }
    }

    /// Gives up a pool that was admitted to run once.
    pub(super) fn release(&mut self, pool_key: PoolKey) -> Pool {
        Arc::unwrap_or_clone(self.hand_over(pool_key))
    }

    /// Gives up a pool, which the handles from [`downgrade`](Self::downgrade) can still reach.
    pub(super) fn hand_over(&mut self, pool_key: PoolKey) -> Arc<Pool> {
        self.0.remove(&pool_key).expect("it was admitted").pool
    }

    /// Handles that do not keep the pools open.
    pub(super) fn downgrade(&self) -> Vec<Weak<Pool>> {
        let leases = self.0.values();
        leases.map(|lease| Arc::downgrade(&lease.pool)).collect()
    }

    pub(super) fn get(&self, pool_key: PoolKey) -> &Lease {
        &self.0[&pool_key]
    }

    /// Ends the waits of the pools that will not be used again.
    pub(super) fn cancel(&self) {
        let is_spent = |lease: &&Lease| lease.runs == Runs::Once && !lease.is_shared;
        let spent = self.0.values().filter(is_spent);
        spent.for_each(|lease| lease.pool.cancel());
    }
}

/// The pools that no operator has taken yet: an extension of the query's `TaskContext`.
pub(super) struct Admitted(pub(super) Mutex<Leases>);
