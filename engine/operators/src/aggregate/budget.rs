//! How one hash table or row store of an aggregation divides its part of the pool's share.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use spillring::Pool;

use crate::hash::{PAGE_BYTES, Partitioner, WorkingMemory};

/// What one thread needs on the heap to make progress.
const THREAD_HEAP_BYTES: usize = 256 << 10;
/// What one thread needs in all: beside its heap, a page being read and one being written.
pub(super) const THREAD_BYTES: usize = THREAD_HEAP_BYTES + 2 * PAGE_BYTES;
/// What an aggregation needs that has one group and no stores: pages for the threads' states.
pub(super) const ONE_GROUP_BYTES: usize = 64 << 10;

/// Keys are addressed with 32 bits.
const LARGEST_TABLE_BYTES: usize = 1 << 30;
pub(super) const LARGEST_PIECE_BYTES: usize = 1 << 20;
const LARGEST_BUFFER_BYTES: usize = 16 << 20;
/// Sizes of pages, each with the most partitions that justify it. Small pages cost the disk many
/// requests, but too few partitions must be split again.
const FAN_OUTS: [(usize, usize); 3] = [(16 << 10, 32), (24 << 10, 128), (48 << 10, usize::MAX)];
const SMALLEST_PAGE_BYTES: usize = 8 << 10;

/// A thread more is worth smaller tables only if it gets this much.
const WORTHWHILE_THREAD_BYTES: usize = 2 << 20;

pub(super) fn affordable_threads(pool: &Pool, wanted: usize) -> usize {
    (pool.share_bytes() / WORTHWHILE_THREAD_BYTES).clamp(1, wanted)
}

/// Sizes follow the share, which may change from one call to the next.
#[derive(Clone, Debug)]
pub(super) struct Budget {
    pub pool: Pool,
    threads: usize,
    /// The tables and stores that each thread fills at the same time.
    stages: usize,
    /// How many stages, of all threads, have outgrown a piece. They divide the memory among them.
    large_stages: Arc<AtomicUsize>,
    /// Set if the holder of this budget is one of those.
    large: Option<Arc<LargeStage>>,
    /// How many quarters of the stage's memory its table may take.
    table_quarters: usize,
}

#[derive(Debug)]
struct LargeStage(Arc<AtomicUsize>);

impl Drop for LargeStage {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

impl Budget {
    pub fn new(pool: &Pool, threads: usize, stages: usize) -> Self {
        let pool = pool.clone();
        Self {
            pool,
            threads,
            stages,
            large_stages: Arc::default(),
            large: None,
            table_quarters: 2,
        }
    }

    /// The budget of a table that is expected to hold its groups, and so to need no buffer.
    pub fn for_finishing(&self) -> Self {
        Self {
            table_quarters: 3,
            ..self.clone()
        }
    }

    /// An empty reservation with this stage's part of a thread's minimum.
    pub fn memory(&self) -> WorkingMemory {
        WorkingMemory::new(&self.pool, THREAD_HEAP_BYTES / self.stages)
    }

    /// Tells the other stages whether this one holds more than a piece.
    pub fn note_held(&mut self, bytes: usize) {
        if bytes <= self.piece_bytes() {
            self.large = None;
        } else if self.large.is_none() {
            self.large_stages.fetch_add(1, Relaxed);
            self.large = Some(Arc::new(LargeStage(self.large_stages.clone())));
        }
    }

    /// What a stage may take if its thread's memory is divided among this many.
    fn stage_bytes(&self, stages: usize) -> usize {
        let thread_bytes = (self.pool.share_bytes() / self.threads).saturating_sub(2 * PAGE_BYTES);
        (thread_bytes / stages.max(1)).max(THREAD_HEAP_BYTES / self.stages)
    }

    fn own_bytes(&self) -> usize {
        let large_stages = self.large_stages.load(Relaxed).div_ceil(self.threads);
        self.stage_bytes(large_stages.min(self.stages))
    }

    pub fn table_bytes(&self) -> usize {
        (self.own_bytes() / 4 * self.table_quarters).min(LARGEST_TABLE_BYTES)
    }

    /// The most that is flattened or emitted at a time.
    pub fn piece_bytes(&self) -> usize {
        (self.stage_bytes(self.stages) / 8).clamp(16 << 10, LARGEST_PIECE_BYTES)
    }

    pub fn read_ahead_bytes(&self) -> usize {
        (self.own_bytes() / 8).min(4 << 20)
    }

    pub fn buffer_bytes(&self, fan_out: usize) -> usize {
        let useful_bytes = (fan_out * 2 * PAGE_BYTES).min(LARGEST_BUFFER_BYTES);
        let affordable_bytes = (self.own_bytes() / 3).min(useful_bytes);
        affordable_bytes.max(fan_out * SMALLEST_PAGE_BYTES)
    }

    /// It supposes that the main table stays small if there are other stages, as it usually does.
    pub fn fan_out(&self) -> usize {
        let buffer_bytes = (self.stage_bytes(self.stages - 1) / 3).min(LARGEST_BUFFER_BYTES);
        let counts = FAN_OUTS.map(|(page_bytes, most)| (buffer_bytes / page_bytes).min(most));
        1 << counts.into_iter().fold(4, usize::max).ilog2()
    }

    pub fn partitioner(&self, column_count: usize, fan_out: usize) -> Partitioner {
        Partitioner::new(
            &self.pool,
            column_count,
            fan_out,
            self.buffer_bytes(fan_out),
        )
    }
}
