//! A snapshot of the runtime's counters.

use serde::Serialize;

use crate::pager::PagerStats;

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
}

/// The state of the memory budget.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct MemoryStats {
    /// The limit in force.
    pub limit_bytes: usize,
    /// The most that `used_bytes` has been.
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
}

/// What one [`Pool`](crate::Pool) holds now, and what it has done since it was admitted.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct PoolStats {
    /// Its blocks in memory and its reservations.
    pub used_bytes: usize,
    /// The most that `used_bytes` has been.
    pub peak_bytes: usize,
    /// Bytes written to disk, as stored: after compression, in whole pages.
    pub bytes_written: u64,
    /// Bytes read back from disk, as stored.
    pub bytes_read: u64,
}

impl PoolStats {
    pub(crate) fn grow(&mut self, bytes: usize) {
        self.used_bytes += bytes;
        self.peak_bytes = self.peak_bytes.max(self.used_bytes);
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
}
