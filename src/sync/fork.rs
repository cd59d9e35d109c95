//! Detects that the process is a forked child, in which the runtime's threads do not exist and its
//! locks may be held for ever.

#![allow(unsafe_code)]

use std::sync::{
    Once,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

static GENERATION: AtomicUsize = AtomicUsize::new(0);

/// Starts to count forks, and returns the current [`generation`].
pub(crate) fn watch() -> usize {
    extern "C" fn in_child() {
        GENERATION.fetch_add(1, Relaxed);
    }

    static REGISTER: Once = Once::new();
    REGISTER.call_once(|| {
        // SAFETY: the handler only changes an atomic, which is safe in the child of a fork.
        unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
    });
    generation()
}

/// How many forks lie between this process and the one that first called [`watch`].
#[inline]
pub(crate) fn generation() -> usize {
    GENERATION.load(Relaxed)
}
