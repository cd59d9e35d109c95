//! State that the output partitions of one operator share, such as a hash table.
//!
//! DataFusion executes each partition by itself, and may read them one after another or not at
//! all. So whichever partition is polled first makes the state, on as many threads as it likes.

use std::any::Any;
use std::collections::{HashMap, HashSet};
use std::ops::Deref;
use std::sync::{Arc, OnceLock, Weak};

use datafusion::common::{DataFusionError, Result, internal_datafusion_err};
use datafusion::execution::TaskContext;
use parking_lot::Mutex;
use spillring::Share;

use super::lease::{Demand, Lease, Leases, PoolKey};

/// Gives the partitions of one execution the same value.
#[derive(Debug, Default)]
pub(super) struct Rendezvous<T> {
    value: Arc<T>,
    joined: HashSet<usize>,
}

impl<T: Default> Rendezvous<T> {
    /// A partition that joins a second time starts another execution. Once all have joined, only
    /// they hold the value.
    pub(super) fn join(&mut self, partition: usize, partitions: usize) -> Arc<T> {
        if self.joined.contains(&partition) {
            *self = Self::default();
        }
        self.joined.insert(partition);
        let value = self.value.clone();
        if self.joined.len() == partitions {
            *self = Self::default();
        }
        value
    }
}

type Outcome = OnceLock<Result<Arc<dyn Any + Send + Sync>, Arc<DataFusionError>>>;

/// The states that some partitions have yet to ask for: an extension of a query's `TaskContext`.
#[derive(Debug, Default)]
pub(super) struct SharedStates(Mutex<HashMap<PoolKey, Rendezvous<Outcome>>>);

impl SharedStates {
    /// Drops the state of an operator whose other partitions will never be read.
    pub(super) fn forget(&self, pool_key: &SharedPoolKey) {
        let forgotten = self.0.lock().remove(&pool_key.pool_key);
        drop(forgotten);
    }
}

/// Tells one execution of a query from another. Those that were not admitted are all equal.
#[derive(Debug)]
pub(crate) struct ExecutionId(Weak<SharedStates>);

impl ExecutionId {
    pub(crate) fn of(context: &TaskContext) -> Self {
        let states = context.session_config().get_extension();
        Self(states.as_ref().map_or_else(Weak::new, Arc::downgrade))
    }

    /// Whether it was admitted, and has ended.
    pub(crate) fn is_over(&self) -> bool {
        self.0.strong_count() == 0 && !self.0.ptr_eq(&Weak::new())
    }
}

impl PartialEq for ExecutionId {
    fn eq(&self, other: &Self) -> bool {
        self.0.ptr_eq(&other.0)
    }
}

/// A state, and the pool that was admitted for it.
pub(super) struct Shared<T> {
    state: T,
    _leases: Leases,
}

impl<T: Send + Sync + 'static> Shared<T> {
    /// Keeps the state and its pool for as long as `batches`.
    pub(super) fn hold<I: Iterator + Send + 'static>(
        self: &Arc<Self>,
        batches: I,
    ) -> Box<dyn Iterator<Item = I::Item> + Send> {
        holding(batches, self.clone())
    }
}

/// Keeps `value` until `items` have been dropped.
pub(super) fn holding<I: Iterator + Send + 'static>(
    items: I,
    value: impl Send + 'static,
) -> Box<dyn Iterator<Item = I::Item> + Send> {
    Box::new(items.inspect(move |_| {
        let _held = &value;
    }))
}

impl<T> Deref for Shared<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.state
    }
}

/// Names the one pool that all partitions of an operator use. Clones name the same pool.
#[derive(Clone, Debug)]
pub(super) struct SharedPoolKey {
    pool_key: PoolKey,
    share: Share,
    /// Serves an operator that is executed apart from its query.
    apart: Arc<SharedStates>,
}

impl SharedPoolKey {
    pub(super) fn new(share: Share) -> Self {
        Self {
            pool_key: PoolKey::new(),
            share,
            apart: Arc::default(),
        }
    }

    pub(super) fn demand(&self) -> Demand {
        (self.pool_key, self.share.clone())
    }

    pub(super) fn state<T: Send + Sync + 'static>(
        &self,
        context: &TaskContext,
        partition: usize,
        partitions: usize,
        start: impl FnOnce(&Lease) -> Result<T>,
    ) -> Result<Arc<Shared<T>>> {
        let states = context.session_config().get_extension::<SharedStates>();
        let states = states.as_ref().unwrap_or(&self.apart);
        let outcome = {
            let mut states = states.0.lock();
            let rendezvous = states.entry(self.pool_key).or_default();
            rendezvous.join(partition, partitions)
        };
        let outcome = outcome.get_or_init(|| {
            let leases = pollster::block_on(Leases::take(context, vec![self.demand()]))?;
            Ok(Arc::new(Shared {
                state: start(leases.get(self.pool_key))?,
                _leases: leases,
            }))
        });
        let state = outcome.clone().map_err(DataFusionError::Shared)?.downcast();
        state.map_err(|_| internal_datafusion_err!("two operators share a pool key"))
    }
}
