//! The ring: one thread, and one system call to submit a round's ops and wait for the next event.
//!
//! An op stays in `ops` from before its entry is queued until its completion is reaped, and the
//! thread does not leave, even by a panic, while the kernel has one.
#![allow(unsafe_code)]

mod tables;

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::thread::JoinHandle;
use std::time::Duration;

use io_uring::types::{Fd, SubmitArgs, Timespec};
use io_uring::{EnterFlags, IoUring, cqueue, opcode, squeue};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use slab::Slab;

use self::tables::Tables;
use super::priority::TimeSlices;
use super::reactor::Reactor;
use crate::op::{Op, Progress, errno_of};

/// Keeps the rings at 16 KiB, since some kernels charge them to the locked-memory limit.
pub(super) const ENTRIES: u32 = 128;

/// The cap on the threads that the kernel starts for what it cannot do without blocking.
pub(super) const KERNEL_WORKERS: u32 = 8;
/// The user data of the poll on the reactor's eventfd; that of an op is its key.
const WAKEUP: u64 = u64::MAX;
const BACK_OFF: Duration = Duration::from_micros(200);

pub(super) fn start(reactor: Reactor, slices: TimeSlices) -> io::Result<JoinHandle<()>> {
    reactor.spawn(slices, open_ring, |ring, reactor| {
        if let Err(error) = Driver::new(ring, reactor).serve(submit_and_wait) {
            tracing::error!(%error, "the ring failed, and the IO scheduler has stopped");
        }
    })
}

/// Sets up a ring and proves it with a round trip, since a sandbox may refuse only the latter.
pub(super) fn open_ring() -> io::Result<IoUring> {
    // The flag, from Linux 5.19, saves an interrupt for each completion.
    let mut ring: IoUring = IoUring::builder()
        .setup_coop_taskrun()
        .build(ENTRIES)
        .or_else(|_| IoUring::new(ENTRIES))?;
    if !ring.params().is_feature_resource_tagging() {
        return Err(io::Error::new(
            io::ErrorKind::Unsupported,
            "the kernel is older than Linux 5.13",
        ));
    }
    // SAFETY: the entry refers to no memory.
    unsafe { ring.submission().push(&opcode::Nop::new().build()) }.map_err(io::Error::other)?;
    rustix::io::retry_on_intr(|| ring.submit_and_wait(1).map_err(|error| errno_of(&error)))?;
    ring.completion().for_each(drop);
    Ok(ring)
}

struct Driver {
    ring: IoUring,
    ops: Slab<Op>,
    /// Keys of ops whose next step is not yet in the submission queue.
    ready: VecDeque<usize>,
    /// The ops among the entries that the kernel has not yet taken, and the wake-up poll, in their order.
    unsubmitted: VecDeque<u64>,
    /// How many ops the kernel has taken and not yet completed.
    in_kernel: usize,
    wakeup_is_armed: bool,
    tables: Tables,
    reactor: Reactor,
}

impl Driver {
    fn new(ring: IoUring, reactor: Reactor) -> Self {
        // Before Linux 5.15 this fails, and only the depth bounds them.
        let _ = ring
            .submitter()
            .register_iowq_max_workers(&mut [KERNEL_WORKERS; 2]);
        Self {
            tables: Tables::new(&ring),
            ring,
            ops: Slab::new(),
            ready: VecDeque::new(),
            unsubmitted: VecDeque::new(),
            in_kernel: 0,
            wakeup_is_armed: false,
            reactor,
        }
    }

    /// `enter` is [`submit_and_wait`], but for tests that make it fail.
    fn serve(
        mut self,
        enter: impl Fn(&IoUring, Option<Duration>) -> io::Result<usize>,
    ) -> io::Result<()> {
        let mut fresh = Vec::new();
        loop {
            let round = self.reactor.collect(&mut fresh);
            self.ready
                .extend(fresh.drain(..).map(|op| self.ops.insert(op)));
            for command in round.commands {
                self.tables.run(&self.ring, command);
            }
            if round.stopped && self.ops.is_empty() {
                return Ok(());
            }
            self.fill_submission_queue();
            let entered = enter(&self.ring, round.timeout);
            self.account_for(entered)?;
            self.reactor.mark_awake();
            self.reap();
        }
    }

    fn fill_submission_queue(&mut self) {
        if !self.wakeup_is_armed {
            // A multishot poll fires at every write, so the eventfd need never be read.
            let poll = opcode::PollAdd::new(
                Fd(self.reactor.wakeup_fd().as_raw_fd()),
                libc::POLLIN as u32,
            );
            self.wakeup_is_armed = self.push(poll.multi(true).build(), WAKEUP);
        }
        // The completion queue holds twice as many, so it cannot overflow with ops.
        while self.in_kernel + self.unsubmitted.len() < ENTRIES as usize
            && let Some(&key) = self.ready.front()
        {
            let entry = self.tables.entry_for(&self.ring, &self.ops[key]);
            if !self.push(entry, key as u64) {
                break;
            }
            self.ready.pop_front();
        }
    }

    fn push(&mut self, entry: squeue::Entry, user_data: u64) -> bool {
        // SAFETY: an entry points only into an op's list of spans and into lent buffers. The op
        // is left alone until its completion is reaped, and the buffers outlive the op.
        let pushed = unsafe { self.ring.submission().push(&entry.user_data(user_data)) }.is_ok();
        self.unsubmitted.extend(pushed.then_some(user_data));
        pushed
    }

    /// Notes what the kernel took, and returns the error unless it is one that passes.
    fn account_for(&mut self, entered: io::Result<usize>) -> io::Result<()> {
        let taken = self.unsubmitted.len() - self.ring.submission().len();
        self.in_kernel += self
            .unsubmitted
            .drain(..taken)
            .filter(|&user_data| user_data != WAKEUP)
            .count();
        match entered.as_ref().map_err(errno_of) {
            Ok(_) | Err(Errno::INTR | Errno::TIME) => Ok(()),
            // The kernel is short of memory or of room for completions; reaping frees both.
            Err(Errno::AGAIN | Errno::BUSY | Errno::NOMEM) => {
                if self.ring.completion().is_empty() {
                    std::thread::sleep(BACK_OFF);
                }
                Ok(())
            }
            Err(_) => entered.map(drop),
        }
    }

    fn reap(&mut self) {
        while let Some(completion) = self.next_completion() {
            let key = completion.user_data() as usize;
            let result = completion.result();
            let answer = usize::try_from(result).map_err(|_| Errno::from_raw_os_error(-result));
            let op = &mut self.ops[key];
            let progress = if answer == Err(Errno::CANCELED) {
                // Nothing here cancels. The kernel could not start a worker for the op, as at a
                // limit on threads, so this thread does the work itself.
                op.run_blocking();
                Progress::Done
            } else {
                op.advance(answer)
            };
            match progress {
                Progress::Again => self.ready.push_back(key),
                Progress::Done => self.reactor.complete(self.ops.remove(key)),
            }
        }
    }

    /// The next completion that belongs to an op.
    fn next_completion(&mut self) -> Option<cqueue::Entry> {
        loop {
            let completion = self.ring.completion().next()?;
            if completion.user_data() != WAKEUP {
                self.in_kernel -= 1;
                return Some(completion);
            }
            self.wakeup_is_armed = cqueue::more(completion.flags());
            if !self.wakeup_is_armed {
                // A new poll would fire at once on the writes that were never read.
                let _ = rustix::io::read(self.reactor.wakeup_fd(), &mut [0; 8]);
            }
        }
    }
}

impl Drop for Driver {
    /// Waits out the kernel without entering the ring, which may be what failed. Only then does
    /// `reactor` drop and hand the buffers back.
    fn drop(&mut self) {
        while self.in_kernel > 0 {
            if self.next_completion().is_none() {
                // Any system call lets the kernel post completions.
                std::thread::sleep(BACK_OFF);
            }
        }
        // Closing the ring would release its files too, but in the background.
        let _ = self.ring.submitter().unregister_files();
    }
}

/// Submits what is queued and sleeps until something completes, or for `timeout`.
///
/// The poll on the eventfd is always in flight, so a plain wait in the ring would count as iowait
/// even when nothing is being read or written, and drive the host's IO pressure to 100%.
fn submit_and_wait(ring: &IoUring, timeout: Option<Duration>) -> io::Result<usize> {
    if !ring.params().is_feature_no_iowait() {
        return submit_and_poll(ring, timeout);
    }
    let timeout = timeout.map(Timespec::from);
    let args = timeout.iter().fold(SubmitArgs::new(), SubmitArgs::timespec);
    ring.submitter()
        .submit_with_args_and_flags(1, &args, EnterFlags::NO_IOWAIT)
}

/// The same before Linux 6.15, which lacks `NO_IOWAIT`: a ring is readable while it has completions.
fn submit_and_poll(ring: &IoUring, timeout: Option<Duration>) -> io::Result<usize> {
    let submitted = ring.submit()?;
    let timeout = timeout.and_then(|timeout| timeout.try_into().ok());
    // SAFETY: the ring keeps its descriptor open for as long as it is borrowed.
    let fd = unsafe { BorrowedFd::borrow_raw(ring.as_raw_fd()) };
    poll(&mut [PollFd::new(&fd, PollFlags::IN)], timeout.as_ref())?;
    Ok(submitted)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::backend::ReactorHandle;
    use crate::shared_queue::SharedQueue;
    use crate::{AlignedBuf, Client, Device, DeviceKind, DeviceOptions, Request, VolumeOptions};

    /// Fails in each way that passes: before submitting anything, after some, or after all.
    fn flaky(ring: &IoUring, timeout: Option<Duration>) -> io::Result<usize> {
        match fastrand::u8(..8) {
            0 => Err(Errno::AGAIN.into()),
            1 => Err(Errno::BUSY.into()),
            2 => ring.submit().and(Err(Errno::INTR.into())),
            // SAFETY: submits at most one of the entries that the driver has queued.
            3 => unsafe { ring.submitter().enter::<libc::sigset_t>(1, 0, 0, None) },
            4 | 5 => submit_and_poll(ring, timeout),
            _ => submit_and_wait(ring, timeout),
        }
    }

    #[test]
    fn ten_thousand_requests_complete_though_entering_the_ring_keeps_failing() {
        let serve = |ring, reactor| {
            fastrand::seed(1);
            Driver::new(ring, reactor).serve(flaky).unwrap();
        };
        let options = DeviceOptions::new("flaky", DeviceKind::Ssd).with_depth(4);
        let reactor = ReactorHandle::new().unwrap();
        let device = Device(Arc::new(SharedQueue::new(
            options,
            Some(Arc::clone(&reactor)),
            None,
        )));
        let Ok(thread) =
            Reactor::new(&device.0, &reactor).spawn(TimeSlices::Default, open_ring, serve)
        else {
            assert!(
                std::env::var("CI").as_deref() != Ok("true"),
                "CI must allow rings"
            );
            return eprintln!("skipped: this host refuses rings");
        };
        let file = device
            .open_volume(VolumeOptions::new(std::env::temp_dir()))
            .unwrap()
            .create_file()
            .unwrap();
        let client = Client::new();
        for round in 0..50u8 {
            let start = |request| client.start(request);
            let writes = Vec::from_iter((0..100).map(|index| {
                let mut page = AlignedBuf::zeroed(4096);
                page.fill(round + index);
                start(Request::write(&file, u64::from(index) << 13, page))
            }));
            writes.into_iter().for_each(|write| write.wait().0.unwrap());
            let reads =
                Vec::from_iter((0..100).map(|index| {
                    start(Request::read(&file, index << 13, AlignedBuf::zeroed(4096)))
                }));
            for (index, read) in (0..).zip(reads) {
                assert_eq!(*read.wait().1, [round + index; 4096]);
            }
        }
        assert_eq!(device.stats().operations, 10_000);
        reactor.stop();
        thread.join().unwrap();
    }
}
