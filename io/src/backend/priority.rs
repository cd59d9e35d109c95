//! Starts IO threads that get a core promptly on a busy machine.
#![allow(unsafe_code)]

use std::io;
use std::thread::JoinHandle;

/// The shortest time slice that the kernel grants.
const SLICE_NANOS: u64 = 100_000;

/// Whether IO threads ask for short time slices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TimeSlices {
    Short,
    Default,
}

impl TimeSlices {
    /// Short, unless the calling thread has a seccomp filter. A filter may kill the process for
    /// `sched_setattr`, as systemd's `SystemCallFilter=~@resources` does, and it cannot be asked.
    pub(crate) fn safe_default() -> Self {
        let status = std::fs::read_to_string("/proc/thread-self/status").unwrap_or_default();
        let mode = status
            .lines()
            .find_map(|line| line.strip_prefix("Seccomp:"));
        match mode.map(str::trim) {
            Some("0") => Self::Short,
            _ => Self::Default,
        }
    }

    pub(crate) fn spawn(self, body: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
        std::thread::Builder::new()
            .name("spillring-io".to_owned())
            .spawn(move || {
                if self == Self::Short {
                    ask_for_short_slices();
                }
                body();
            })
    }
}

/// Since Linux 6.12 a thread with a short slice preempts those with long ones when it wakes,
/// without privileges or a greater share. Otherwise the device would sit idle while the IO thread
/// waits out an operator's slice. Older kernels ignore the request, and a refusal is harmless.
fn ask_for_short_slices() {
    const SIZE: u32 = size_of::<libc::sched_attr>() as u32;
    // SAFETY: `sched_attr` is plain integers, and both calls stay within the size that they are given.
    unsafe {
        let mut attr: libc::sched_attr = std::mem::zeroed();
        let is_known = libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attr, SIZE, 0) == 0;
        if is_known && attr.sched_policy == libc::SCHED_OTHER as u32 {
            attr.sched_runtime = SLICE_NANOS;
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const attr, 0);
        }
    }
}
