//! How a user describes a tier.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use spillring_io::{CostModel, Device, DeviceKind as TierKind, DeviceOptions, VolumeOptions};

/// How a tier's blocks are compressed. A block that does not shrink is stored as it is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Compression {
    /// LZ4 while it makes the spill faster or at least four times smaller, else none.
    #[default]
    Auto,
    /// Blocks are written straight from their memory.
    None,
    /// Always LZ4.
    Lz4,
    /// Always Zstandard, at its fastest regular level.
    Zstd,
}

/// A place on disk for blocks that do not fit in memory.
///
/// ```
/// use spillring::{Runtime, Tier, TierKind};
///
/// # let (fast, slow) = (tempfile::tempdir()?, tempfile::tempdir()?);
/// let runtime = Runtime::builder()
///     .with_tier(Tier::new("ssd", fast.path()).with_capacity(1 << 30))
///     .with_tier(Tier::new("hdd", slow.path()).with_kind(TierKind::Hdd))
///     .build()?;
/// assert_eq!(runtime.stats().tiers[1].name, "hdd");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Tier {
    name: String,
    kind: TierKind,
    folders: Vec<PathBuf>,
    capacity_bytes: Option<u64>,
    compression: Compression,
    cost_model: Option<CostModel>,
    latency_goal: Option<Duration>,
    depth: Option<usize>,
    direct_io: bool,
    bandwidth_cap: Option<u64>,
    iops_cap: Option<u64>,
    separate_queue: bool,
    device: Option<Device>,
}

impl Tier {
    /// An SSD tier in `folder`, which is created if it is missing, with no bound on its size.
    pub fn new(name: impl Into<String>, folder: impl Into<PathBuf>) -> Self {
        Self {
            name: name.into(),
            kind: TierKind::Ssd,
            folders: vec![folder.into()],
            capacity_bytes: None,
            compression: Compression::default(),
            cost_model: None,
            latency_goal: None,
            depth: None,
            direct_io: true,
            bandwidth_cap: None,
            iops_cap: None,
            separate_queue: false,
            device: None,
        }
    }

    /// Adds a folder, usually on another device. Writes are spread over a tier's folders.
    #[must_use]
    pub fn with_folder(mut self, folder: impl Into<PathBuf>) -> Self {
        self.folders.push(folder.into());
        self
    }

    /// Says what kind of device holds the folders.
    #[must_use]
    pub fn with_kind(mut self, kind: TierKind) -> Self {
        self.kind = kind;
        self
    }

    /// Bounds the disk space that the tier takes, over all its folders.
    #[must_use]
    pub fn with_capacity(mut self, bytes: u64) -> Self {
        self.capacity_bytes = Some(bytes);
        self
    }

    /// Chooses how blocks are compressed.
    #[must_use]
    pub fn with_compression(mut self, compression: Compression) -> Self {
        self.compression = compression;
        self
    }

    /// Gives the device's measured speeds, in place of those that are typical of its kind.
    #[must_use]
    pub fn with_cost_model(mut self, cost_model: CostModel) -> Self {
        self.cost_model = Some(cost_model);
        self
    }

    /// Sets how much work may be in the device at once, as the time that a read would wait for it.
    #[must_use]
    pub fn with_latency_goal(mut self, goal: Duration) -> Self {
        self.latency_goal = Some(goal);
        self
    }

    /// Sets how many requests may be in the device at once.
    #[must_use]
    pub fn with_depth(mut self, requests: usize) -> Self {
        self.depth = Some(requests);
        self
    }

    /// With `false`, IO goes through the page cache even where direct IO works.
    #[must_use]
    pub fn with_direct_io(mut self, enabled: bool) -> Self {
        self.direct_io = enabled;
        self
    }

    /// Caps the bytes read and written in a second, in each folder.
    #[must_use]
    pub fn with_bandwidth_cap(mut self, bytes_per_second: u64) -> Self {
        self.bandwidth_cap = Some(bytes_per_second);
        self
    }

    /// Caps the requests in a second, in each folder.
    #[must_use]
    pub fn with_iops_cap(mut self, iops: u64) -> Self {
        self.iops_cap = Some(iops);
        self
    }

    /// With `true`, each folder has a queue of its own, even if it shares a file system with
    /// another: for a file system that spans several disks.
    #[must_use]
    pub fn with_separate_queue(mut self, enabled: bool) -> Self {
        self.separate_queue = enabled;
        self
    }

    /// Sends the tier's IO to a device of the caller's scheduler, such as a simulated one.
    ///
    /// The device keeps its own kind, cost model, latency goal and depth, and its scheduler must
    /// outlive the runtime.
    #[must_use]
    pub fn with_device(mut self, device: Device) -> Self {
        self.kind = device.kind();
        self.device = Some(device);
        self
    }

    /// The name that statistics and errors use.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The kind of device.
    pub fn kind(&self) -> TierKind {
        self.kind
    }

    /// The folders that hold the spill files.
    pub fn folders(&self) -> impl Iterator<Item = &Path> {
        self.folders.iter().map(PathBuf::as_path)
    }

    /// The bound on disk space, if there is one.
    pub fn capacity_bytes(&self) -> Option<u64> {
        self.capacity_bytes
    }

    /// How blocks are compressed.
    pub fn compression(&self) -> Compression {
        self.compression
    }

    pub(crate) fn device(&self) -> Option<&Device> {
        self.device.as_ref()
    }

    /// Whether folders of the two tiers that lie on one disk can share a queue.
    pub(super) fn is_paced_like(&self, other: &Self) -> bool {
        let pace = |tier: &Self| (tier.kind, tier.cost_model, tier.latency_goal, tier.depth);
        !self.separate_queue && !other.separate_queue && pace(self) == pace(other)
    }

    pub(super) fn device_options(&self) -> DeviceOptions {
        let options = DeviceOptions::new(&self.name, self.kind);
        let options = self
            .cost_model
            .into_iter()
            .fold(options, DeviceOptions::with_cost_model);
        let options = self
            .latency_goal
            .into_iter()
            .fold(options, DeviceOptions::with_latency_goal);
        self.depth
            .into_iter()
            .fold(options, DeviceOptions::with_depth)
    }

    pub(super) fn volume_options(&self, folder: &Path) -> VolumeOptions {
        let options = VolumeOptions::new(folder).with_direct_io(self.direct_io);
        let options = self
            .bandwidth_cap
            .into_iter()
            .fold(options, VolumeOptions::with_bandwidth_cap);
        self.iops_cap
            .into_iter()
            .fold(options, VolumeOptions::with_iops_cap)
    }
}
