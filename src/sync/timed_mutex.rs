//! The mutex for state that all pools share. It can measure how long it is held, which is the part
//! of the runtime's work that more cores do not speed up.

use std::{
    cell::Cell,
    ops::{Deref, DerefMut},
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::{Mutex, MutexGuard};
use rustix::time::{ClockId, clock_gettime};

thread_local! {
    /// Whether the thread is being timed. A lock that it takes meanwhile must not count again.
    static IS_TIMED: Cell<bool> = const { Cell::new(false) };
}

/// Sums the processor time that threads spend holding a set of mutexes. The default one is off.
#[derive(Clone, Default)]
pub(crate) struct LockTimer(Option<Arc<AtomicI64>>);

impl LockTimer {
    pub(crate) fn new(is_enabled: bool) -> Self {
        Self(is_enabled.then(Arc::default))
    }

    pub(crate) fn total(&self) -> Option<Duration> {
        Some(Duration::from_nanos(
            self.0.as_ref()?.load(Relaxed).max(0).unsigned_abs(),
        ))
    }
}

pub(crate) struct TimedMutex<T> {
    mutex: Mutex<T>,
    timer: LockTimer,
}

impl<T> TimedMutex<T> {
    pub(crate) fn new(value: T, timer: &LockTimer) -> Self {
        Self {
            mutex: Mutex::new(value),
            timer: timer.clone(),
        }
    }

    pub(crate) fn lock(&self) -> TimedGuard<'_, T> {
        let sum = self.timer.0.as_deref().filter(|_| !IS_TIMED.replace(true));
        TimedGuard {
            guard: self.mutex.lock(),
            timing: sum.map(|sum| (sum, start_nanos())),
        }
    }
}

pub(crate) struct TimedGuard<'a, T> {
    guard: MutexGuard<'a, T>,
    /// The sum to add to, and the time of locking.
    timing: Option<(&'a AtomicI64, i64)>,
}

impl<T> Drop for TimedGuard<'_, T> {
    fn drop(&mut self) {
        if let Some((sum, start)) = self.timing {
            sum.fetch_add(thread_nanos() - start, Relaxed);
            IS_TIMED.set(false);
        }
    }
}

impl<T> Deref for TimedGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.guard
    }
}

impl<T> DerefMut for TimedGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.guard
    }
}

/// The thread's processor time, as it would be read next if nothing came between. Reading the clock
/// is a system call that takes longer than most critical sections, so it must not be counted.
fn start_nanos() -> i64 {
    let (first, second) = (thread_nanos(), thread_nanos());
    second + (second - first)
}

fn thread_nanos() -> i64 {
    let time = clock_gettime(ClockId::ThreadCPUTime);
    time.tv_sec * 1_000_000_000 + time.tv_nsec
}
