//! Keeps the C allocator from holding on to memory that the budget counts as free.

#![allow(unsafe_code)]

use std::{
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::{Duration, Instant},
};

use parking_lot::Mutex;

/// Buffers of this size or more are mapped on their own, and so return to the system when freed.
const MMAP_THRESHOLD_BYTES: usize = 1 << 20;
/// Many queries at once interleave their buffers and fragment the heap. A lower threshold prevents
/// that, at the price of page faults, so it applies only while there are many.
const CROWDED_MMAP_THRESHOLD_BYTES: usize = 64 << 10;
/// The lower threshold starts at the first number of queries, and ends below the second.
const CROWDED_QUERIES: (usize, usize) = (8, 4);

/// What stays free at the end of a trimmed heap, so that batches in a queue cause no page faults.
const TOP_PAD_BYTES: usize = 2 << 20;
/// A busy query touches about 2 MiB of the heap's free pages in this time.
const TRIM_INTERVAL: Duration = Duration::from_millis(100);

static LAST_TRIM: Mutex<Option<Instant>> = Mutex::new(None);
/// Zero until [`tune_allocator`] is called.
static THRESHOLD_BYTES: AtomicUsize = AtomicUsize::new(0);

/// Makes the process's resident memory follow its live heap closely. Call it first in `main`: the
/// bound on resident memory depends on it.
///
/// By default glibc gives each thread an arena of its own, and once a large buffer has been freed
/// it keeps up to 64 MiB of free memory in each. A reservation that was given back then still
/// counts in the RSS. This uses one arena, keeps at most 8 MiB free at the top of the heap, and
/// returns buffers of 1 MiB or more as they are freed, or of 64 KiB or more while a runtime has
/// eight or more queries. While a runtime spills, it then also returns the free pages inside the heap.
/// It affects the whole process, so the runtime never calls it by itself. With another C library it
/// does nothing.
pub fn tune_allocator() {
    #[cfg(target_env = "gnu")]
    // SAFETY: `mallopt` takes no pointer, and sets these parameters under the allocator's lock.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 8 << 20);
        libc::mallopt(libc::M_TOP_PAD, TOP_PAD_BYTES as libc::c_int);
    }
    set_threshold(MMAP_THRESHOLD_BYTES);
}

/// Adapts a tuned allocator to the number of queries that are running or queued.
pub(crate) fn adapt_to(queries: usize) {
    match THRESHOLD_BYTES.load(Relaxed) {
        MMAP_THRESHOLD_BYTES if queries >= CROWDED_QUERIES.0 => {
            set_threshold(CROWDED_MMAP_THRESHOLD_BYTES);
        }
        CROWDED_MMAP_THRESHOLD_BYTES if queries < CROWDED_QUERIES.1 => {
            set_threshold(MMAP_THRESHOLD_BYTES);
        }
        _ => {}
    }
}

/// Returns the free pages inside a tuned heap to the system.
///
/// Small allocations that live long lie between freed buffers, and leave gaps that are just too short
/// for the next aligned buffer. glibc by itself returns only the free end of the heap.
pub(crate) fn trim_if_due() {
    if THRESHOLD_BYTES.load(Relaxed) > 0
        && let Some(mut last) = LAST_TRIM.try_lock()
        && last.is_none_or(|last| last.elapsed() >= TRIM_INTERVAL)
    {
        #[cfg(target_env = "gnu")]
        // SAFETY: `malloc_trim` touches only free chunks, under the allocator's lock.
        unsafe {
            libc::malloc_trim(TOP_PAD_BYTES);
        }
        *last = Some(Instant::now());
    }
}

fn set_threshold(bytes: usize) {
    THRESHOLD_BYTES.store(bytes, Relaxed);
    #[cfg(target_env = "gnu")]
    // SAFETY: as in `tune_allocator`.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, bytes as libc::c_int);
    }
}
