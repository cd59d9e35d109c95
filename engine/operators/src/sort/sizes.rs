//! How large the sort makes its runs, pages and slices, given its share of memory. All pure.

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

#[derive(Debug, Clone, Copy)]
pub(super) struct Sizes {
    pub share_bytes: usize,
}

impl Sizes {
    /// A thread more is worth shorter runs only while they stay above a megabyte or so.
    pub fn threads(self, wanted: usize) -> usize {
        (self.share_bytes / (3 * THREAD_BYTES)).clamp(1, wanted)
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

    /// The largest page that lets all runs be merged in one pass.
    pub fn page_bytes(self, runs: usize) -> usize {
        let bytes =
            (self.fan_in_bytes() / runs.max(1)).clamp(SMALLEST_PAGE_BYTES, LARGEST_PAGE_BYTES);
        1 << bytes.ilog2()
    }

    /// Room for the current page of every run in a merge.
    pub fn fan_in_bytes(self) -> usize {
        self.share_bytes / 2
    }

    pub fn slice_bytes(self, threads: usize) -> usize {
        (self.share_bytes / 16 / threads).clamp(SMALLEST_SLICE_BYTES, LARGEST_SLICE_BYTES)
    }

    /// How much of the merge's input is read ahead.
    pub fn prefetch_bytes(self) -> usize {
        (self.share_bytes / 6).min(8 << 20)
    }
}
