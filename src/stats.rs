//! A snapshot of the runtime's counters.

use std::time::Duration;

use serde::Serialize;
use spillring_io::{Class, Direction, Latencies};

/// What a [`Runtime`](crate::Runtime) holds now, and what it has done since it was built.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Stats {
    /// The budget.
    pub memory: MemoryStats,
    /// The IO back end, and the time lost to it.
    pub io: IoStats,
    /// How well reads were foreseen.
    pub prefetch: PrefetchStats,
    /// Each tier, hottest first.
    pub tiers: Vec<TierStats>,
    /// Faults in paged regions.
    pub pager: PagerStats,
    /// Each open pool, oldest first.
    pub pools: Vec<PoolStats>,
    /// Each device, in the order of the tiers.
    pub devices: Vec<DeviceStats>,
    /// Processor time for which locks that all pools share were held, if that is
    /// [measured](crate::RuntimeBuilder::with_lock_timing).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shared_lock_seconds: Option<f64>,
}

/// The state of the memory budget.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct MemoryStats {
    /// The limit in force.
    pub limit_bytes: usize,
    /// The limit that the runtime is heading for. It is below `limit_bytes` while queries that were
    /// admitted before it was [set](crate::Runtime::set_target_limit) need more.
    pub target_limit_bytes: usize,
    /// The most that `used_bytes` has been, with the memory that pools kept at hand just then.
    pub peak_bytes: usize,
    /// Blocks in memory, reservations, the records of all blocks, and the runtime's IO buffers.
    pub used_bytes: usize,
    /// The part of `used_bytes` that reservations hold.
    pub reserved_bytes: usize,
    /// Memory of departed blocks that is kept for reuse. With `used_bytes`, it fits the limit.
    pub cached_bytes: usize,
    /// Blocks that exist, in memory or not.
    pub blocks: usize,
    /// Pools that are admitted.
    pub pools: usize,
    /// Queries that wait for admission.
    pub queued_queries: usize,
    /// Discardable blocks that were dropped to make room.
    pub discarded_blocks: u64,
    /// Records of blocks that are kept in a file, because the heap has its fill of them.
    pub record_file_bytes: usize,
}

/// What one [`Pool`](crate::Pool) holds now, and what it has done since it was admitted.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct PoolStats {
    /// The name of its share.
    pub name: String,
    /// The number of its query. Pools that were admitted together have the same.
    pub query: u64,
    /// The name of its query's tenant.
    pub tenant: String,
    /// The memory that it is promised.
    pub minimum_bytes: usize,
    /// Its fair part of the budget.
    pub share_bytes: usize,
    /// Its blocks in memory and its reservations.
    pub used_bytes: usize,
    /// The most that `used_bytes` has been.
    pub peak_bytes: usize,
    /// Bytes written to disk, as stored: after compression, in whole pages.
    pub bytes_written: u64,
    /// Bytes read back from disk, as stored.
    pub bytes_read: u64,
    /// The part of `used_bytes` that reservations hold.
    pub reserved_bytes: usize,
    /// The disk space that its blocks occupy now.
    pub disk_bytes: u64,
    /// Its blocks, in memory or not.
    pub blocks: usize,
    /// Time that its calls waited for a read or for memory, summed over the calls.
    pub wait_seconds: f64,
}

/// The counters to which every pool adds, and which outlast it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Totals {
    pub(crate) prefetch: PrefetchStats,
    pub(crate) discarded_blocks: u64,
    pub(crate) waited: Duration,
}

impl Totals {
    pub(crate) fn add(&mut self, other: &Self) {
        self.prefetch.hits += other.prefetch.hits;
        self.prefetch.late += other.prefetch.late;
        self.prefetch.misses += other.prefetch.misses;
        self.prefetch.wasted += other.prefetch.wasted;
        self.discarded_blocks += other.discarded_blocks;
        self.waited += other.waited;
    }
}

/// The IO back end, and the time that operators spent waiting for it.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct IoStats {
    /// `uring`, `tokio-uring` or `threads`.
    pub backend: String,
    /// Why the preferred back end is not the one that runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fallback_reason: Option<String>,
    /// Time that calls waited for a read, or for writes to free memory, summed over the calls.
    pub wait_seconds: f64,
}

/// What became of the blocks that were read from disk.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct PrefetchStats {
    /// Prefetched, and in memory by the time of the pin.
    pub hits: u64,
    /// Prefetched, and still being read at the time of the pin.
    pub late: u64,
    /// Not read until the pin.
    pub misses: u64,
    /// Prefetched, then evicted, dropped or given up on without a pin.
    pub wasted: u64,
}

/// One tier's traffic and contents. Bytes are as stored: after compression, in whole pages.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct TierStats {
    /// The tier's name.
    pub name: String,
    /// Bytes written, migration included.
    pub bytes_written: u64,
    /// Bytes read, migration included.
    pub bytes_read: u64,
    /// Blocks read for a pin or a prefetch.
    pub blocks_read: u64,
    /// Bytes that compression kept from being written.
    pub bytes_saved: u64,
    /// Bytes that blocks occupy now.
    pub used_bytes: u64,
    /// Bytes taken from the file system now, which includes room for the next writes.
    pub file_bytes: u64,
    /// Blocks that left for a colder tier.
    pub blocks_demoted: u64,
    /// Blocks that left for a hotter tier.
    pub blocks_promoted: u64,
    /// Writes that failed here.
    pub failed_writes: u64,
    /// Whether a folder is on a file system that is held in memory, where spilling frees none.
    pub is_in_memory: bool,
}

/// One device's queue.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct DeviceStats {
    /// The name of the first tier on it.
    pub name: String,
    /// Operations sent to it: fewer than requests where they merge, more where they split.
    pub operations: u64,
    /// How long it has had anything in flight.
    pub busy_seconds: f64,
    /// Requests in its queue now.
    pub queued: usize,
    /// Operations in it now.
    pub in_flight: usize,
    /// Its speed of reading, as measured so far.
    pub read_bytes_per_second: u64,
    /// Its speed of writing, likewise.
    pub write_bytes_per_second: u64,
    /// Each class of request, most urgent first.
    pub classes: Vec<RequestStats>,
}

impl DeviceStats {
    pub(crate) fn of(device: &spillring_io::DeviceStats) -> Self {
        let of_class = |&class: &Class| {
            let stats = device.class(class);
            RequestStats {
                class: class.name().into(),
                completed: stats.completed,
                bytes: stats.bytes,
                failed: stats.failed,
                cancelled: stats.cancelled,
                queued: LatencyStats::of(&stats.queued),
                in_device: LatencyStats::of(&stats.in_device),
            }
        };
        Self {
            name: device.name.clone(),
            operations: device.operations,
            busy_seconds: device.busy.as_secs_f64(),
            queued: device.queued,
            in_flight: device.in_flight,
            read_bytes_per_second: device.cost_model.bandwidth(Direction::Read),
            write_bytes_per_second: device.cost_model.bandwidth(Direction::Write),
            classes: Class::ALL.iter().map(of_class).collect(),
        }
    }
}

/// The requests of one class on one device.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct RequestStats {
    /// `demand_read`, `spill_write`, `prefetch` or `migration`.
    pub class: String,
    /// Requests that succeeded.
    pub completed: u64,
    /// The bytes that those moved.
    pub bytes: u64,
    /// Requests that the device failed.
    pub failed: u64,
    /// Requests that were withdrawn from the queue.
    pub cancelled: u64,
    /// From submission until the first byte was dispatched.
    pub queued: LatencyStats,
    /// From then until completion.
    pub in_device: LatencyStats,
}

/// A distribution of latencies.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct LatencyStats {
    /// How many were recorded.
    pub count: u64,
    /// Their mean.
    pub mean_seconds: f64,
    /// Their median.
    pub p50_seconds: f64,
    /// Their 99th percentile.
    pub p99_seconds: f64,
    /// The whole histogram. It is not serialized.
    #[serde(skip)]
    pub histogram: Latencies,
}

impl LatencyStats {
    fn of(latencies: &Latencies) -> Self {
        Self {
            count: latencies.count(),
            mean_seconds: latencies.mean().as_secs_f64(),
            p50_seconds: latencies.quantile(0.5).as_secs_f64(),
            p99_seconds: latencies.quantile(0.99).as_secs_f64(),
            histogram: latencies.clone(),
        }
    }
}

/// The work of all the [pagers](crate::pager::Pager) of a runtime.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct PagerStats {
    /// Times that a thread was stopped, for an absent chunk or a first write to a clean one.
    pub faults: u64,
    /// Time from a pager's learning of a fault to its waking the thread, summed.
    pub fault_seconds: f64,
    /// The median of those times.
    pub fault_p50_seconds: f64,
    /// Their 99th percentile.
    pub fault_p99_seconds: f64,
    /// Chunks that a sequential scan found in memory because they were mapped ahead of it.
    pub read_ahead_hits: u64,
    /// Changed chunks that were moved into blocks, to be written out.
    pub dirty_evictions: u64,
    /// Unchanged chunks that were dropped without a write.
    pub clean_evictions: u64,
}
