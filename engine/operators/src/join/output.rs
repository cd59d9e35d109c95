//! The outputs of a running join, each of which a thread of the caller drives.
//!
//! An output first probes with batches from any of the probe side's inputs, and once all of those
//! have ended it works on the tasks that are left. It may wait for another output that is pulling
//! an input or starting a task, but never for one that its consumer has paused. So outputs can be read
//! at the same time, one after another, or not at all.

use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use arrow::array::RecordBatch;
use parking_lot::{Mutex, RwLock};

use super::plan::{Batches, Plan};
use super::route::Router;
use super::store::prepared;
use super::tasks::Tasks;
use crate::{Error, Result};

/// A join whose build side has been read. Clones share its state.
#[derive(Clone)]
pub struct RunningJoin(Arc<Shared>);

struct Shared {
    plan: Arc<Plan>,
    /// The probe side. Each is `None` once it has ended.
    inputs: Vec<Mutex<Option<Batches>>>,
    /// `None` after the probe phase. A batch is pulled and routed under one read lock, so the holder
    /// of the write lock knows that no probe row is on its way.
    router: RwLock<Option<Router>>,
    tasks: Tasks,
    /// Held for reading while a task starts, which may add others.
    starting: RwLock<()>,
    outputs: AtomicUsize,
    stored_partitions: AtomicUsize,
    failure: OnceLock<String>,
}

impl RunningJoin {
    pub(super) fn new(plan: Arc<Plan>, router: Router, inputs: Vec<Batches>) -> Self {
        let inputs = inputs.into_iter().filter(|_| router.needs_probe);
        Self(Arc::new(Shared {
            inputs: inputs.map(|input| Mutex::new(Some(input))).collect(),
            stored_partitions: AtomicUsize::new(router.stored_partitions()),
            router: RwLock::new(Some(router)),
            tasks: Tasks::new(&plan),
            starting: RwLock::default(),
            outputs: AtomicUsize::new(0),
            failure: OnceLock::new(),
            plan,
        }))
    }

    /// A new output. Together the outputs yield each row once, in no particular order. Make one for
    /// each thread. If one is dropped before its end, the others yield only some of the rows.
    pub fn output(&self) -> Joined {
        Joined {
            first_input: self.0.outputs.fetch_add(1, Relaxed),
            ended_inputs: 0,
            current: None,
            shared: Some(self.0.clone()),
        }
    }

    /// How many partitions of the build side did not stay in the table that is probed at once.
    pub fn stored_partitions(&self) -> usize {
        self.0.stored_partitions.load(Relaxed)
    }
}

impl Shared {
    /// Makes the other outputs fail too, since their rows could now be wrong.
    fn fail(&self, error: Error) -> Error {
        self.failure.get_or_init(|| error.to_string());
        error
    }

    fn check(&self) -> Result<()> {
        match self.failure.get() {
            Some(message) => Err(Error::External(message.clone().into())),
            None => self.plan.memory.check_cancelled(),
        }
    }

    /// Routes the next batch of an input. Returns `None` if the input has ended.
    fn probe(&self, input: usize) -> Result<Option<Batches>> {
        let is_due =
            |router: &Option<Router>| router.as_ref().is_some_and(Router::should_evict_table);
        if is_due(&self.router.read()) {
            let mut router = self.router.write();
            if let Some(router) = router.as_mut().filter(|router| router.should_evict_table()) {
                router.evict_table().map_err(|error| self.fail(error))?;
                self.stored_partitions
                    .store(router.stored_partitions(), Relaxed);
            }
        }
        let router = self.router.read();
        let route = || {
            let (Some(router), Some(batch)) = (router.as_ref(), self.pull(input)?) else {
                return Ok(None);
            };
            let batches = prepared(&self.plan, self.plan.spec.build_side().other(), batch);
            let outputs =
                batches.filter_map(|batch| batch.and_then(|batch| router.route(batch)).transpose());
            let outputs = outputs.collect::<Result<Vec<_>>>()?;
            Ok(Some(Box::new(outputs.into_iter().flatten()) as _))
        };
        route().map_err(|error| self.fail(error))
    }

    fn pull(&self, input: usize) -> Result<Option<RecordBatch>> {
        let mut input = self.inputs[input].lock();
        let batch = input.as_mut().and_then(Iterator::next);
        if !matches!(batch, Some(Ok(_))) {
            *input = None;
        }
        batch.transpose()
    }

    /// Ends the probe phase if it has not ended, and starts a task. Returns `None` if there is none.
    fn work(&self) -> Result<Option<Batches>> {
        {
            let mut router = self.router.write();
            self.check()?;
            if let Some(router) = router.take() {
                let (tasks, own_rows) = router.finish().map_err(|error| self.fail(error))?;
                self.tasks.extend(tasks);
                return Ok(Some(own_rows));
            }
        }
        loop {
            let starting = self.starting.read();
            if let Some(task) = self.tasks.pop() {
                match self.tasks.start(task)? {
                    Some(batches) => return Ok(Some(batches)),
                    None => continue,
                }
            }
            drop(starting);
            let _alone = self.starting.write();
            if self.tasks.is_empty() {
                return Ok(None);
            }
        }
    }
}

/// One output of a join, in batches of at most about a megabyte.
pub struct Joined {
    current: Option<Batches>,
    /// `None` after the last batch or an error.
    shared: Option<Arc<Shared>>,
    first_input: usize,
    ended_inputs: usize,
}

impl Joined {
    fn advance(&mut self, shared: &Shared) -> Result<Option<RecordBatch>> {
        loop {
            if let Some(batch) = self.current.as_mut().and_then(Iterator::next) {
                return batch.map(Some);
            }
            self.current = None;
            shared.check()?;
            if self.ended_inputs < shared.inputs.len() {
                let input = (self.first_input + self.ended_inputs) % shared.inputs.len();
                self.current = shared.probe(input)?;
                self.ended_inputs += usize::from(self.current.is_none());
            } else if let Some(batches) = shared.work()? {
                self.current = Some(batches);
            } else {
                return Ok(None);
            }
        }
    }
}

impl Iterator for Joined {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        let shared = self.shared.take()?;
        let next = self
            .advance(&shared)
            .map_err(|error| shared.fail(error))
            .transpose();
        match next {
            Some(Ok(_)) => self.shared = Some(shared),
            _ => self.current = None,
        }
        next
    }
}

impl fmt::Debug for RunningJoin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RunningJoin")
            .field(&self.0.plan.spec)
            .finish()
    }
}

impl fmt::Debug for Joined {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Joined").finish_non_exhaustive()
    }
}
