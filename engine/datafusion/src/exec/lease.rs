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
pub(super) struct Seat {
    operator: u64,
    partition: usize,
}

impl Seat {
    /// The seat of a new operator's first partition.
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

pub(super) type Demand = (Seat, Share);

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

/// Admitted pools.
#[derive(Clone, Debug, Default)]
pub(super) struct Leases(HashMap<Seat, (Arc<Pool>, Runs)>);

impl Leases {
    pub(super) async fn admit(runtime: &Runtime, demands: Vec<(Demand, Runs)>) -> Result<Self> {
        let (seats, shares): (Vec<_>, Vec<_>) = demands
            .into_iter()
            .map(|((seat, share), runs)| ((seat, runs), share))
            .unzip();
        let pools = runtime.admit_all(shares).await;
        let pools = pools.map_err(|error| to_host(error.into()))?;
        let leases = seats.into_iter().zip(pools);
        let leases = leases.map(|((seat, runs), pool)| (seat, (Arc::new(pool), runs)));
        Ok(Self(leases.collect()))
    }

    /// Takes pools from the query's admission, so that they end with the operator that uses them.
    /// An operator that is executed apart from its query is admitted here.
    pub(super) async fn take(context: &TaskContext, demands: Vec<Demand>) -> Result<Self> {
        let admitted = context.session_config().get_extension::<Admitted>();
        let (mut taken, mut missing) = (Self::default(), Vec::new());
        for (seat, share) in demands {
            match admitted.as_ref().and_then(|all| all.0.lock().remove(seat)) {
                Some(lease) => drop(taken.0.insert(seat, lease)),
                None => missing.push(((seat, share), Runs::Once)),
            }
        }
        if !missing.is_empty() {
            taken
                .0
                .extend(Self::admit(&*runtime_of(context)?, missing).await?.0);
        }
        Ok(taken)
    }

    fn remove(&mut self, seat: Seat) -> Option<(Arc<Pool>, Runs)> {
        match self.0.get(&seat)? {
            (pool, Runs::Repeatedly) => Some((pool.clone(), Runs::Repeatedly)),
            (_, Runs::Once) => self.0.remove(&seat),
        }
    }

    /// Gives up a pool that was admitted to run once.
    pub(super) fn release(&mut self, seat: Seat) -> Pool {
        Arc::unwrap_or_clone(self.0.remove(&seat).expect("it was admitted").0)
    }

    /// Handles that do not keep the pools open.
    pub(super) fn downgrade(&self) -> Vec<Weak<Pool>> {
        let pools = self.0.values();
        pools.map(|(pool, _)| Arc::downgrade(pool)).collect()
    }

    pub(super) fn pool(&self, seat: Seat) -> &Pool {
        &self.0[&seat].0
    }

    /// Ends the waits of the pools that will not be used again.
    pub(super) fn cancel(&self) {
        let spent = self.0.values().filter(|(_, runs)| *runs == Runs::Once);
        spent.for_each(|(pool, _)| pool.cancel());
    }
}

/// The pools that no operator has taken yet: an extension of the query's `TaskContext`.
pub(super) struct Admitted(pub(super) Mutex<Leases>);
