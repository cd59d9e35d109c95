//! Keeps the C allocator from holding on to memory that the budget counts as free.

#![allow(unsafe_code)]

/// Makes the process's resident memory follow its live heap closely. Call it first in `main`.
///
/// By default glibc gives each thread an arena of its own, and once a large buffer has been freed
/// it keeps up to 64 MiB of free memory in each. A reservation that was given back then still
/// counts in the RSS. This uses one arena, returns buffers of 1 MiB or more as they are freed, and
/// keeps at most 4 MiB free at the top of the heap. It affects the whole process, so the runtime
/// never calls it by itself. With another C library it does nothing.
pub fn tune_allocator() {
    #[cfg(target_env = "gnu")]
    for (parameter, value) in [
        (libc::M_ARENA_MAX, 1),
        (libc::M_MMAP_THRESHOLD, 1 << 20),
        (libc::M_TRIM_THRESHOLD, 4 << 20),
    ] {
        // SAFETY: `mallopt` takes no pointer, and sets these parameters under the allocator's lock.
        unsafe { libc::mallopt(parameter, value) };
    }
}
