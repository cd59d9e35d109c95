//! The settings of a runtime, and their checks.

use std::{collections::BTreeMap, num::NonZero, path::PathBuf, sync::Arc, thread};

use spillring_io::{Backend as IoBackend, Scheduler};

use crate::{
    budget::{Budget, Tenant},
    buffer::{Manager, Policy},
    error::{Error, Result},
    host::available_memory,
    sync::{LockTimer, MAX_WORKERS},
    tier::{self, Seal, Storage, Tier},
};

/// By default there is a worker for each so much of the limit, since each needs headroom.
const LIMIT_BYTES_PER_WORKER: usize = 16 << 20;

/// Collects the settings of a [`Runtime`](crate::Runtime). Every one has a default.
///
/// ```
/// let runtime = spillring::Runtime::builder().with_memory_limit(64 << 20).build()?;
/// assert_eq!(runtime.limit_bytes(), 64 << 20);
/// # Ok::<(), spillring::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct RuntimeBuilder {
    limit_bytes: Option<usize>,
    tiers: Vec<Tier>,
    io_backend: IoBackend,
    policy: Policy,
    pub(super) tenants: BTreeMap<String, Tenant>,
    workers: Option<usize>,
    short_slices: Option<bool>,
    encryption: bool,
    lock_timing: bool,
}

impl RuntimeBuilder {
    /// Sets the budget for blocks, reservations and the runtime's own buffers.
    ///
    /// The default is half of the memory that the process may use.
    #[must_use]
    pub fn with_memory_limit(mut self, bytes: usize) -> Self {
        self.limit_bytes = Some(bytes);
        self
    }

    /// Spills to one SSD tier in `folder`, in place of any tiers given so far.
    ///
    /// With no folder and no tier, the runtime spills to a temporary folder that is on a disk.
    #[must_use]
    pub fn with_spill_dir(mut self, folder: impl Into<PathBuf>) -> Self {
        self.tiers = vec![Tier::new("ssd", folder)];
        self
    }

    /// Adds a tier that is colder than those given so far.
    #[must_use]
    pub fn with_tier(mut self, tier: Tier) -> Self {
        self.tiers.push(tier);
        self
    }

    /// Chooses how IO reaches the kernel. The default is io_uring, or threads where it is refused.
    #[must_use]
    pub fn with_io_backend(mut self, backend: IoBackend) -> Self {
        self.io_backend = backend;
        self
    }

    /// With `false`, a block is written only once a caller waits for its memory.
    #[must_use]
    pub fn with_write_behind(mut self, enabled: bool) -> Self {
        self.policy.write_behind = enabled;
        self
    }

    /// With `false`, a block is read only once a caller pins it.
    #[must_use]
    pub fn with_prefetch(mut self, enabled: bool) -> Self {
        self.policy.prefetch = enabled;
        self
    }

    /// With `false`, tiers fill in order whatever the hints, and no block moves between them.
    #[must_use]
    pub fn with_tiering(mut self, enabled: bool) -> Self {
        self.policy.tiering = enabled;
        self
    }

    /// Adds a tenant that [`Runtime::tenant`](crate::Runtime::tenant) finds by name, in place of any
    /// of that name. The one named `default` applies to the runtime as it is built.
    #[must_use]
    pub fn with_tenant(mut self, tenant: Tenant) -> Self {
        self.tenants.insert(tenant.name().into(), tenant);
        self
    }

    pub(crate) fn has_tenant(&self, name: &str) -> bool {
        self.tenants.contains_key(name)
    }

    /// With `true`, blocks are encrypted on disk with AES-256-GCM, under a random key that exists
    /// only in this runtime's memory.
    #[must_use]
    pub fn with_encryption(mut self, enabled: bool) -> Self {
        self.encryption = enabled;
        self
    }

    /// With `true`, a new block is filled with zeros, so that no query can see another's bytes.
    #[must_use]
    pub fn with_zeroing(mut self, enabled: bool) -> Self {
        self.policy.zeroing = enabled;
        self
    }

    /// Sets the number of threads that evict, compress, checksum and encrypt, from 1 to 16.
    ///
    /// The default is one for each core, and at most one for each 16 MiB of the limit.
    #[must_use]
    pub fn with_workers(mut self, count: usize) -> Self {
        self.workers = Some(count);
        self
    }

    /// Chooses whether IO threads ask the kernel for short time slices, through `sched_setattr`.
    ///
    /// By default they do, unless the process has a seccomp filter, which might kill it for that.
    #[must_use]
    pub fn with_short_slices(mut self, enabled: bool) -> Self {
        self.short_slices = Some(enabled);
        self
    }

    /// With `true`, [`Stats::shared_lock_seconds`](crate::Stats::shared_lock_seconds) is measured,
    /// at the price of three system calls each time that such a lock is taken.
    #[must_use]
    pub fn with_lock_timing(mut self, enabled: bool) -> Self {
        self.lock_timing = enabled;
        self
    }

    /// The memory limit that [`build`](Self::build) will use.
    pub fn limit_bytes(&self) -> usize {
        self.limit_bytes.unwrap_or_else(default_limit_bytes)
    }

    /// The tiers that [`build`](Self::build) will use, hottest first.
    pub fn tiers(&self) -> Vec<Tier> {
        if self.tiers.is_empty() {
            return vec![Tier::new("ssd", tier::temporary_folder())];
        }
        self.tiers.clone()
    }

    /// Checks the settings, and opens a spill file in each folder.
    pub(super) fn open(&self) -> Result<Arc<Manager>> {
        let budget = Budget::new(self.limit_bytes())?;
        let tiers = self.tiers();
        check(&tiers)?;
        let workers = self.workers.unwrap_or_else(|| default_workers(budget));
        if !(1..=MAX_WORKERS).contains(&workers) {
            return Err(Error::Config(format!(
                "{workers} workers are asked for: the limit is from 1 to {MAX_WORKERS}"
            )));
        }
        let scheduler =
            Scheduler::new(self.io_backend).map_err(|cause| Error::Config(cause.to_string()))?;
        let scheduler = self
            .short_slices
            .into_iter()
            .fold(scheduler, Scheduler::with_short_slices);
        let timer = LockTimer::new(self.lock_timing);
        let storage = Storage::open(&tiers, scheduler, Seal::new(self.encryption)?, &timer)?;
        let on_real_disks = tiers
            .iter()
            .filter(|tier| !tier.device().is_some_and(|device| device.is_simulated()));
        let record_folder = on_real_disks
            .flat_map(Tier::folders)
            .next()
            .map(PathBuf::from);
        let manager = Manager::new(budget, self.policy, storage, record_folder, workers, timer);
        Ok(Arc::new(manager))
    }
}

fn default_limit_bytes() -> usize {
    usize::try_from(available_memory() / 2).unwrap_or(usize::MAX)
}

fn default_workers(budget: Budget) -> usize {
    let cores = thread::available_parallelism().map_or(1, NonZero::get);
    cores
        .min(budget.limit_bytes() / LIMIT_BYTES_PER_WORKER)
        .clamp(1, MAX_WORKERS)
}

fn check(tiers: &[Tier]) -> Result<()> {
    let refuse = |message| Err(Error::Config(message));
    let folders: usize = tiers.iter().map(|tier| tier.folders().count()).sum();
    if folders > tier::MAX_FOLDERS {
        return refuse(format!(
            "{folders} spill folders are given: the limit is {}",
            tier::MAX_FOLDERS
        ));
    }
    for (index, tier) in tiers.iter().enumerate() {
        let name = tier.name();
        if tiers[..index].iter().any(|other| other.name() == name) {
            return refuse(format!(
                "two tiers are named {name:?}: give each its own name"
            ));
        }
        if tier.folders().any(|folder| folder.as_os_str().is_empty()) {
            return refuse(format!("tier {name:?} has an empty path: name a folder"));
        }
    }
    Ok(())
}
