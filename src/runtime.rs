//! The handle that a host keeps: admission, the limit, statistics.

use std::{fmt, sync::Arc, thread, time::Duration};

use crate::{
    Error, Pool, Result, RuntimeBuilder, Share, Stats,
    buffer::{Manager, Want, Writer, block_on},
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
pub struct Runtime(Arc<Owner>);

/// Tells the writer thread when no more pools can be admitted.
struct Owner(Arc<Manager>);

impl Drop for Owner {
    fn drop(&mut self) {
        self.0.update(|state| state.close());
    }
}

impl Runtime {
    /// Starts from the default settings.
    pub fn builder() -> RuntimeBuilder {
        RuntimeBuilder::default()
    }

    pub(crate) fn start(manager: Arc<Manager>) -> Result<Self> {
        let writer = Writer::new(Arc::clone(&manager));
        thread::Builder::new()
            .name("spillring-spill".into())
            .spawn(move || writer.run())
            .map_err(|cause| Error::system("start the spill thread", cause))?;
        Ok(Self::over(manager))
    }

    /// A runtime whose [`Writer`] is the caller's to drive.
    pub(crate) fn over(manager: Arc<Manager>) -> Self {
        Self(Arc::new(Owner(manager)))
    }

    fn manager(&self) -> &Arc<Manager> {
        &self.0.0
    }

    /// Admits one query: a pool for each of its operators, all at once.
    ///
    /// Queries whose minimums do not fit beside those already running wait their turn.
    ///
    /// # Errors
    ///
    /// [`Error::LimitTooSmall`] if the minimums would not fit even alone.
    pub async fn admit<const N: usize>(&self, shares: [Share; N]) -> Result<[Pool; N]> {
        let pools = self.admit_all(shares.into()).await?;
        Ok(pools.try_into().expect("one pool for each share"))
    }

    /// [`admit`](Self::admit), for a number of operators that is known only at run time.
    pub async fn admit_all(&self, shares: Vec<Share>) -> Result<Vec<Pool>> {
        let grant = self.manager().ask(None, Want::Admission(shares)).await?;
        Ok(grant.into_pools().into_iter().map(Pool::new).collect())
    }

    /// [`admit`](Self::admit), blocking the thread.
    pub fn admit_blocking<const N: usize>(&self, shares: [Share; N]) -> Result<[Pool; N]> {
        block_on(self.admit(shares))
    }

    /// Admits the pools if their minimums fit now, ahead of any queries that wait.
    ///
    /// Use it to try a higher parallelism first, or to add a pool to a query that is running.
    pub fn try_admit(&self, shares: &[Share]) -> Option<Vec<Pool>> {
        let accounts = self.manager().update(|state| state.try_admit(shares))?;
        Some(accounts.into_iter().map(Pool::new).collect())
    }

    /// The memory limit in force.
    pub fn limit_bytes(&self) -> usize {
        self.manager().inspect(|state| state.budget().limit_bytes())
    }

    /// The most that minimums can add up to: the limit, less the runtime's own headroom.
    pub fn admissible_bytes(&self) -> usize {
        self.manager()
            .inspect(|state| state.budget().admissible_bytes())
    }

    /// Changes the memory limit. Shares follow at once, and blocks leave as fast as they can be
    /// written. What is pinned or reserved stays until its owner lets go.
    ///
    /// # Errors
    ///
    /// [`Error::LimitTooSmall`] if the minimums and claims of the admitted pools would not fit.
    pub fn set_limit(&self, bytes: usize) -> Result<()> {
        self.manager().update(|state| state.set_limit(bytes))
    }

    /// Gives memory back to the operating system, by evicting blocks without their owners' help.
    ///
    /// Returns how much was given back, which is less than `bytes` if the rest is pinned, is
    /// reserved or finds no room on disk. Queries may use the memory again: to keep it from them,
    /// [lower the limit](Self::set_limit).
    pub async fn reclaim(&self, bytes: usize) -> usize {
        let from_blocks = self.reclaim_blocks(bytes).await;
        let missing = bytes.saturating_sub(from_blocks);
        let from_regions = self.manager().pagers.page_out(missing).await;
        if from_regions > 0 {
            // The only blocks left in memory are those that the regions' pages just went into.
            self.reclaim_blocks(usize::MAX).await;
        }
        from_blocks + from_regions
    }

    async fn reclaim_blocks(&self, bytes: usize) -> usize {
        let grant = self.manager().ask(None, Want::Reclaim(bytes)).await;
        grant.map_or(0, |grant| grant.into_bytes())
    }

    /// [`reclaim`](Self::reclaim), blocking the thread.
    pub fn reclaim_blocking(&self, bytes: usize) -> usize {
        block_on(self.reclaim(bytes))
    }

    /// About how long it would take to read back `bytes` of blocks that were hinted
    /// [`Need::Later`](crate::Need::Later), from the tier that they would go to now.
    pub fn reload_time(&self, bytes: u64) -> Duration {
        self.manager().reload_time(bytes)
    }

    /// The counters as they are now.
    pub fn stats(&self) -> Stats {
        self.manager().stats()
    }
}

impl fmt::Debug for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runtime")
            .field("limit_bytes", &self.limit_bytes())
            .finish_non_exhaustive()
    }
}
