//! The settings of a runtime, and their checks.

use std::{path::PathBuf, sync::Arc};

use crate::{
    Error, IoBackend, Result, Runtime, Tier,
    buffer::{Manager, Policy},
    memory::Budget,
    tier::{self, Files, Tiers},
};

/// Collects the settings of a [`Runtime`]. Every one has a default.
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

    /// Opens a spill file in each folder and starts the runtime's threads.
    ///
    /// # Errors
    ///
    /// If a setting is out of range, a folder cannot be used, or the chosen back end is refused.
    pub fn build(self) -> Result<Runtime> {
        Runtime::start(self.open()?)
    }

    pub(crate) fn open(self) -> Result<Arc<Manager>> {
        let budget = Budget::new(self.limit_bytes())?;
        let tiers = self.tiers();
        check(&tiers)?;
        let files = Files::open(&tiers, self.io_backend)?;
        let placement = Tiers::new(&tiers);
        Ok(Manager::new(budget, placement, self.policy, files))
    }
}

fn default_limit_bytes() -> usize {
    usize::try_from(crate::config::available_memory() / 2).unwrap_or(usize::MAX)
}

fn check(tiers: &[Tier]) -> Result<()> {
    let refuse = |message| Err(Error::Config(message));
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
    let folders: usize = tiers.iter().map(|tier| tier.folders().count()).sum();
    if folders > tier::MAX_FOLDERS {
        return refuse(format!(
            "{folders} spill folders are given: use at most {}",
            tier::MAX_FOLDERS
        ));
    }
    Ok(())
}
