//! The handle that a host keeps. It wires the layers together, admits queries, changes the limit
//! and gathers the statistics.

mod builder;
#[cfg(test)]
mod simulation;
mod statistics;

use std::{
    collections::BTreeMap,
    fmt,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    thread::{self, JoinHandle},
    time::Duration,
};

pub use builder::RuntimeBuilder;
use parking_lot::Mutex;
use tracing::Instrument;

use crate::{
    budget::{Budget, Lease, Share, Tenant},
    buffer::Manager,
    error::{Error, Result},
    evict::rebalance,
    handle::{Pool, shrink_resident},
    pager::PagerRegistry,
    spill::{Spiller, Worker},
    stats::Stats,
    sync::block_on,
};

/// One memory budget, one set of tiers and one IO scheduler, for all the queries of an executor.
///
/// Clones share the runtime. Its threads end once every clone, pool and block is dropped.
///
/// ```
/// use spillring::{Runtime, Share};
///
/// let runtime = Runtime::builder().with_memory_limit(1 << 20).build()?;
/// let [pool] = runtime.admit_blocking([Share::named("demo").at_least(64 << 10)])?;
///
/// let mut blocks = Vec::new();
/// for value in 0..32 {
///     let mut guard = pool.allocate_blocking(64 << 10)?;
///     guard.fill(value);
///     blocks.push(guard.unpin()); // may now be written out
/// }
/// assert_eq!(blocks[3].pin_blocking()?[0], 3);
/// assert!(runtime.stats().memory.peak_bytes <= 1 << 20);
/// # Ok::<(), spillring::Error>(())
/// ```
#[derive(Clone)]
pub struct Runtime {
    shared: Arc<Shared>,
    /// Whose queries this handle admits.
    tenant: Arc<Tenant>,
}

struct Shared {
    manager: Arc<Manager>,
    spiller: Arc<Spiller>,
    pagers: Arc<PagerRegistry>,
    tenants: BTreeMap<String, Tenant>,
    workers: Mutex<Vec<JoinHandle<()>>>,
    is_shut_down: AtomicBool,
}

impl Drop for Shared {
    fn drop(&mut self) {
        if self.manager.is_inherited() {
            // The threads are the parent's.
            return std::mem::forget(std::mem::take(self.workers.get_mut()));
        }
        self.spiller.close();
    }
}

impl RuntimeBuilder {
    /// Opens a spill file in each folder and starts the runtime's threads.
    ///
    /// # Errors
    ///
    /// If a setting is out of range, a folder cannot be used, or the chosen back end is refused.
    pub fn build(self) -> Result<Runtime> {
        let runtime = Runtime::without_workers(self)?;
        let shared = &runtime.shared;
        for index in 0..shared.manager.signal.workers() {
            let worker = Worker::new(&shared.spiller);
            let thread = thread::Builder::new()
                .name("spillring-spill".into())
                .spawn(move || worker.run(index))
                .map_err(|cause| Error::system("start a spill thread", cause))?;
            shared.workers.lock().push(thread);
        }
        Ok(runtime)
    }
}

impl Runtime {
    /// Starts from the default settings.
    pub fn builder() -> RuntimeBuilder {
        RuntimeBuilder::default()
    }

    /// A runtime whose [`Worker`]s are the caller's to drive.
    fn without_workers(builder: RuntimeBuilder) -> Result<Self> {
        let manager = builder.open()?;
        let default = builder.tenants.get(Tenant::DEFAULT_NAME);
        Ok(Self {
            tenant: Arc::new(
                default
                    .cloned()
                    .unwrap_or_else(|| Tenant::named(Tenant::DEFAULT_NAME)),
            ),
            shared: Arc::new(Shared {
                spiller: Arc::new(Spiller::new(&manager)),
                manager,
                pagers: Arc::default(),
                tenants: builder.tenants,
                workers: Mutex::default(),
                is_shut_down: false.into(),
            }),
        })
    }

    /// Fails in a forked child, where the runtime's locks must not be taken.
    fn manager(&self) -> Result<&Arc<Manager>> {
        let manager = &self.shared.manager;
        if manager.is_inherited() {
            Err(Error::Forked)
        } else {
            Ok(manager)
        }
    }

    /// A handle to the same runtime that admits queries with the priority and limits of `tenant`.
    ///
    /// Whatever takes a `Runtime` takes this one too, so a DataFusion context or a connection gets
    /// its own limits by being given its own handle.
    pub fn for_tenant(&self, tenant: Tenant) -> Self {
        Self {
            shared: Arc::clone(&self.shared),
            tenant: Arc::new(tenant),
        }
    }

    /// [`for_tenant`](Self::for_tenant), for one that the builder or the configuration file named.
    ///
    /// # Errors
    ///
    /// [`Error::Config`] if there is none of that name.
    pub fn tenant(&self, name: &str) -> Result<Self> {
        let tenants = &self.shared.tenants;
        let known = tenants.get(name).cloned();
        let implied = || (name == Tenant::DEFAULT_NAME).then(|| Tenant::named(name));
        let tenant = known.or_else(implied).ok_or_else(|| {
            let names: Vec<_> = tenants.keys().collect();
            Error::Config(format!(
                "there is no tenant {name:?}: the configured ones are {names:?}"
            ))
        })?;
        Ok(self.for_tenant(tenant))
    }

    /// Admits one query: a pool for each of its operators, all at once.
    ///
    /// Queries whose minimums do not fit beside those already running wait their turn, those of
    /// higher [priority](Tenant::with_priority) first.
    ///
    /// # Errors
    ///
    /// [`Error::LimitTooSmall`] if the minimums would not fit even alone, and
    /// [`Error::CapExceeded`] if they pass the tenant's cap.
    pub async fn admit<const N: usize>(&self, shares: [Share; N]) -> Result<[Pool; N]> {
        let pools = self.admit_all(shares.into()).await?;
        Ok(pools.try_into().expect("one pool for each share"))
    }

    /// [`admit`](Self::admit), for a number of operators that is known only at run time.
    pub async fn admit_all(&self, shares: Vec<Share>) -> Result<Vec<Pool>> {
        let tenant = self.tenant.name();
        let admission = self.manager()?.ledger.admit(&self.tenant, shares);
        let leases = admission
            .instrument(tracing::debug_span!("wait_for_admission", tenant))
            .await;
        let leases =
            leases.inspect_err(|error| tracing::info!(tenant, %error, "a query is refused"))?;
        Ok(self.open(leases))
    }

    fn open(&self, leases: Vec<Lease>) -> Vec<Pool> {
        let shards = self.shared.manager.open(leases);
        // A shutdown that comes after this check finds the shards.
        if self.shared.is_shut_down.load(SeqCst) {
            shards
                .iter()
                .for_each(|shard| shard.cancel(Error::ShutDown));
        }
        let pool = |shard| Pool::new(shard, self.shared.pagers.clone());
        shards.into_iter().map(pool).collect()
    }

    /// [`admit`](Self::admit), blocking the thread.
    pub fn admit_blocking<const N: usize>(&self, shares: [Share; N]) -> Result<[Pool; N]> {
        block_on(self.admit(shares))
    }

    /// Admits the pools if their minimums fit now, ahead of any queries that wait.
    ///
    /// Use it to try a higher parallelism first, or to add a pool to a query that is running.
    pub fn try_admit(&self, shares: &[Share]) -> Option<Vec<Pool>> {
        let leases = self
            .manager()
            .ok()?
            .ledger
            .try_admit(&self.tenant, shares)?;
        Some(self.open(leases))
    }

    /// The memory limit in force, or this handle's [memory cap](Tenant::with_memory_cap) if that is
    /// lower.
    pub fn limit_bytes(&self) -> usize {
        self.capped(self.shared.manager.ledger.budget().limit_bytes())
    }

    /// The most that a query's minimums can add up to: the limit less the runtime's own headroom, or
    /// this handle's memory cap if that is lower.
    pub fn admissible_bytes(&self) -> usize {
        self.capped(self.shared.manager.ledger.target().admissible_bytes())
    }

    fn capped(&self, bytes: usize) -> usize {
        bytes.min(self.tenant.memory_cap_bytes().unwrap_or(usize::MAX))
    }

    /// Changes the memory limit. Shares follow at once, and blocks leave as fast as they can be
    /// written. What is pinned or reserved stays until its owner lets go.
    ///
    /// # Errors
    ///
    /// [`Error::LimitTooSmall`] if the minimums and claims of the admitted pools would not fit.
    pub fn set_limit(&self, bytes: usize) -> Result<()> {
        self.set_target(bytes, true)
    }

    /// Moves the memory limit towards `bytes`, as fast as the promises already made allow.
    ///
    /// Shares shrink at once, and new queries and claims are held to the target. The limit in force
    /// stays as high as the running queries' minimums and claims need, and falls as they end.
    ///
    /// # Errors
    ///
    /// [`Error::LimitTooSmall`] only if no runtime could work in so little.
    pub fn set_target_limit(&self, bytes: usize) -> Result<()> {
        self.set_target(bytes, false)
    }

    fn set_target(&self, bytes: usize, at_once: bool) -> Result<()> {
        let manager = self.manager()?;
        let set = Budget::new(bytes).and_then(|target| manager.ledger.set_target(target, at_once));
        set.inspect_err(|error| tracing::info!(%error, "a change of the limit is refused"))?;
        rebalance(manager);
        Ok(())
    }

    /// Gives memory back to the operating system, by evicting blocks without their owners' help.
    ///
    /// Returns how much was given back, which is less than `bytes` if the rest is pinned, is
    /// reserved or finds no room on disk. Queries may use the memory again: to keep it from them,
    /// [lower the limit](Self::set_limit).
    pub async fn reclaim(&self, bytes: usize) -> usize {
        let Ok(manager) = self.manager() else {
            return 0;
        };
        let from_blocks = shrink_resident(manager, bytes).await;
        let missing = bytes.saturating_sub(from_blocks);
        let from_regions = self.shared.pagers.page_out(missing).await;
        if from_regions > 0 {
            // The only blocks left in memory are those that the regions' pages just went into.
            shrink_resident(manager, usize::MAX).await;
        }
        from_blocks + from_regions
    }

    /// [`reclaim`](Self::reclaim), blocking the thread.
    pub fn reclaim_blocking(&self, bytes: usize) -> usize {
        block_on(self.reclaim(bytes))
    }

    /// About how long it would take to read back `bytes` of blocks that were hinted
    /// [`Need::Later`](crate::Need::Later), from the tier that they would go to now.
    pub fn reload_time(&self, bytes: u64) -> Duration {
        let seconds = self.manager().map_or(f64::INFINITY, |manager| {
            let tier = manager.storage.choose(bytes, true);
            bytes as f64 / manager.storage.files.read_bandwidth(tier) as f64
        });
        Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)
    }

    /// The counters as they are now.
    pub fn stats(&self) -> Stats {
        let gather =
            |manager: &Arc<Manager>| statistics::gather(manager, self.shared.pagers.stats());
        self.manager().map(gather).unwrap_or_default()
    }

    /// Ends the runtime, although clones, pools and blocks may still exist. It blocks the thread.
    ///
    /// Every wait and later call fails with [`Error::ShutDown`], and guards that exist stay valid.
    /// When it returns, the runtime's threads have ended, and the memory and disk space of all blocks
    /// that are not pinned have gone back to the system.
    ///
    /// # Errors
    ///
    /// [`Error::Config`] if a [pager](crate::pager) is running, since its regions could not go on.
    /// The runtime is then left as it was.
    pub fn shutdown(&self) -> Result<()> {
        let (manager, shared) = (self.manager()?, &self.shared);
        if !shared.pagers.close() {
            return Err(Error::Config(
                "the runtime cannot shut down while a pager runs: drop its regions and arenas first".into(),
            ));
        }
        // Held throughout, so that a second caller returns only when all is done.
        let mut workers = shared.workers.lock();
        shared.is_shut_down.store(true, SeqCst);
        manager.ledger.shut_down();
        manager
            .shards()
            .iter()
            .for_each(|shard| shard.cancel(Error::ShutDown));
        shared.spiller.shut_down();
        for worker in workers.drain(..) {
            // A worker that panicked has nothing left to wait for.
            let _ = worker.join();
        }
        manager.storage.files.stop();
        rebalance(manager);
        // A file gives back its space once it has been quiet from one upkeep to the next.
        shared.spiller.upkeep();
        shared.spiller.upkeep();
        manager.central.trim_to(0);
        Ok(())
    }
}

impl fmt::Debug for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runtime")
            .field("tenant", &self.tenant.name())
            .field("limit_bytes", &self.limit_bytes())
            .finish_non_exhaustive()
    }
}
