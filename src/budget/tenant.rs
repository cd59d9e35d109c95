//! The priority and the limits that a group of queries runs under.

/// A user or a workload, with the priority and the limits that each of its queries gets.
///
/// A query is the pools of one admission. They share the cap and the quota.
///
/// ```
/// use spillring::{Error, Runtime, Share, Tenant};
///
/// let runtime = Runtime::builder().with_memory_limit(64 << 20).build()?;
/// let reports = runtime.for_tenant(Tenant::named("reports").with_memory_cap(8 << 20));
///
/// let [pool] = reports.admit_blocking([Share::named("sort")])?;
/// assert!(matches!(pool.reserve_blocking(9 << 20), Err(Error::CapExceeded { .. })));
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tenant {
    name: String,
    priority: u32,
    memory_cap_bytes: Option<usize>,
    spill_quota_bytes: Option<u64>,
}

impl Tenant {
    /// The name of the tenant that a newly built runtime admits queries for.
    pub(crate) const DEFAULT_NAME: &str = "default";
    pub(crate) const HIGHEST_PRIORITY: u32 = 1000;

    /// A tenant of priority 1, with no cap and no quota. The name appears in errors and statistics.
    pub fn named(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            priority: 1,
            memory_cap_bytes: None,
            spill_quota_bytes: None,
        }
    }

    /// Sets the priority, from 1 to 1000. Other values are taken as the nearest of those.
    ///
    /// A query of higher priority is admitted sooner and is granted memory sooner. It also gets that
    /// many times the share of memory and of disk time. No priority starves another.
    #[must_use]
    pub fn with_priority(mut self, priority: u32) -> Self {
        self.priority = priority.clamp(1, Self::HIGHEST_PRIORITY);
        self
    }

    /// Bounds the memory of each query: its reservations and all its blocks in memory.
    ///
    /// Blocks past the cap are spilled even while the runtime has room. Pins and reservations past
    /// it fail with [`Error::CapExceeded`](crate::Error::CapExceeded).
    #[must_use]
    pub fn with_memory_cap(mut self, bytes: usize) -> Self {
        self.memory_cap_bytes = Some(bytes);
        self
    }

    /// Bounds the disk space that each query holds at a time, after compression.
    ///
    /// A query that needs more fails with [`Error::QuotaExceeded`](crate::Error::QuotaExceeded).
    #[must_use]
    pub fn with_spill_quota(mut self, bytes: u64) -> Self {
        self.spill_quota_bytes = Some(bytes);
        self
    }

    /// The name given to [`named`](Self::named).
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The priority of each query.
    pub fn priority(&self) -> u32 {
        self.priority
    }

    /// The bound on each query's memory, if there is one.
    pub fn memory_cap_bytes(&self) -> Option<usize> {
        self.memory_cap_bytes
    }

    /// The bound on each query's disk space, if there is one.
    pub fn spill_quota_bytes(&self) -> Option<u64> {
        self.spill_quota_bytes
    }
}
