//! How large the sort makes its runs, pages and slices, given its share of memory.

use spillring::{Block, Pool};

/// A pinned block counts as its length rounded up to this.
pub(super) const FRAME_BYTES: usize = Block::UNIT_BYTES;
/// What the runtime charges for a block, even one on disk.
const RECORD_BYTES: usize = Block::RECORD_BYTES;
/// What one thread needs to make progress: a page being filled, one being read with its scratch
/// words, and one being written.
pub(super) const THREAD_BYTES: usize = 1 << 20;
pub(super) const LARGEST_PAGE_BYTES: usize = 256 << 10;
const SMALLEST_PAGE_BYTES: usize = 16 << 10;
pub(super) const SMALLEST_SLICE_BYTES: usize = 128 << 10;
/// A slice and its output should stay in a core's own cache.
const LARGEST_SLICE_BYTES: usize = 1 << 20;
/// Gathering a run reads it at random, which is fast only while it fits the shared cache.
const CACHED_RUN_BYTES: usize = 8 << 20;
const LARGEST_RUN_BYTES: usize = 64 << 20;
/// More runs than this make the merge's cost for each run and slice felt.
const FEW_RUNS: usize = 96;

/// The least share with which a sort uses all of its threads.
pub(super) fn useful_bytes(threads: usize) -> usize {
    threads.saturating_mul(3 * THREAD_BYTES)
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Sizes {
    share_bytes: usize,
}

impl Sizes {
    pub fn of(pool: &Pool) -> Self {
        Self {
            share_bytes: pool.share_bytes(),
        }
    }

    /// The runtime lets records take up to half of its memory.
    pub fn less_records(self, pages: usize) -> Self {
        Self {
            share_bytes: self.share_bytes - (pages * RECORD_BYTES).min(self.share_bytes / 2),
        }
    }

    pub fn with_slack(self) -> Self {
        Self {
            share_bytes: self.share_bytes / 6 * 5,
        }
    }

    /// A thread more is worth shorter runs only while they stay above a megabyte or so.
    pub fn threads(self, wanted: usize) -> usize {
        (self.share_bytes / useful_bytes(1)).clamp(1, wanted)
    }

    /// The rows and scratch words of one thread's run. What is left holds pages being written out.
    pub fn run_bytes(self, threads: usize, total_bytes: usize) -> usize {
        let wanted = (total_bytes / FEW_RUNS).clamp(CACHED_RUN_BYTES, LARGEST_RUN_BYTES);
        wanted.min(self.share_bytes / 8 * 5 / threads)
    }

    /// How much of a run one thread may write at once.
    pub fn output_bytes(self, threads: usize) -> usize {
        self.share_bytes / 3 / threads
    }

    /// The largest page that lets all runs be merged in one pass, even if they turn out a few more.
    /// If there is none, the smallest whose records stay within a quarter of the share.
    pub fn page_bytes(self, runs: usize, total_bytes: usize) -> usize {
        let will_do = |&bytes: &usize| {
            let pages = total_bytes / bytes;
            runs.saturating_mul(bytes) <= self.less_records(pages).fan_in_bytes() / 8 * 7
                || pages * RECORD_BYTES >= self.share_bytes / 4
        };
        let sizes = (SMALLEST_PAGE_BYTES..=LARGEST_PAGE_BYTES).rev();
        let found = sizes.step_by(FRAME_BYTES).find(will_do);
        found.unwrap_or(SMALLEST_PAGE_BYTES)
    }

    /// Room for the current page of every run in a merge. With the slices and what is read ahead it
    /// stays below the fill at which the runtime starts to evict.
    pub fn fan_in_bytes(self) -> usize {
        self.share_bytes / 2
    }

    pub fn slice_bytes(self, threads: usize) -> usize {
        (self.share_bytes / 10 / threads).clamp(SMALLEST_SLICE_BYTES, LARGEST_SLICE_BYTES)
    }

    /// How much of the merge's input is read ahead.
    pub fn prefetch_bytes(self) -> usize {
        (self.share_bytes / 6).min(8 << 20)
    }
}
