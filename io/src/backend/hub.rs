//! What a thread that serves every device shares with the rest of the process.
//!
//! The thread says that it may sleep *before* it looks at the queues, and a submitter looks at
//! that flag *after* queueing. So either the request is seen or the bell is rung, and the bell's
//! system call is paid only when the thread may really be asleep.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use parking_lot::Mutex;
use rustix::event::{EventfdFlags, eventfd};

use super::RingThread;
use super::priority::spawn_io_thread;
use crate::AlignedBuf;
use crate::device::Shared;
use crate::file::FileId;
use crate::loan::Span;
use crate::op::Op;

#[derive(Debug)]
pub(crate) struct Hub {
    bell: OwnedFd,
    may_sleep: AtomicBool,
    news: Mutex<News>,
}

/// Upkeep of what the ring has registered.
#[derive(Debug)]
pub(crate) enum Errand {
    /// Let go of a file, and with it the file's space.
    Close(FileId),
    Register(Span),
    /// Unregister this memory, and only then free it.
    Free(AlignedBuf),
}

#[derive(Debug, Default)]
struct News {
    devices: Vec<Arc<Shared>>,
    errands: Vec<Errand>,
    stopped: bool,
}

impl Hub {
    pub(crate) fn attach(&self, device: &Arc<Shared>) {
        let mut news = self.news.lock();
        if news.stopped {
            drop(news);
            device.abandon();
        } else {
            news.devices.push(Arc::clone(device));
        }
    }

    /// Once the hub has stopped no op is issued, so an errand has no point and is dropped.
    pub(crate) fn send(&self, errand: Errand) {
        let mut news = self.news.lock();
        if !news.stopped {
            news.errands.push(errand);
            drop(news);
            self.wake();
        }
    }

    pub(crate) fn stop(&self) {
        self.news.lock().stopped = true;
        self.wake();
    }

    pub(crate) fn wake(&self) {
        if self.may_sleep.swap(false, Ordering::SeqCst) {
            // Fails only if the counter is full, in which case the bell is ringing already.
            let _ = rustix::io::write(&self.bell, &1u64.to_ne_bytes());
        }
    }
}

/// The ring thread's side of the hub. Dropping it fails every request that is left, so whoever
/// owns it must first wait until the kernel holds no buffer.
pub(super) struct Rounds {
    hub: Arc<Hub>,
    devices: Vec<Arc<Shared>>,
}

/// What a round of the devices found, besides ops.
pub(super) struct Round {
    pub(super) errands: Vec<Errand>,
    /// How soon a cap will let a waiting request through.
    pub(super) timeout: Option<Duration>,
    pub(super) stopped: bool,
}

impl Rounds {
    /// Starts a thread that sets itself up with `open` and then runs `serve`. Returns `open`'s error.
    pub(super) fn spawn<T: 'static>(
        open: fn() -> io::Result<T>,
        serve: fn(T, Rounds),
    ) -> io::Result<RingThread> {
        let hub = Arc::new(Hub {
            bell: eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
            may_sleep: AtomicBool::new(false),
            news: Mutex::default(),
        });
        let rounds = Self {
            hub: Arc::clone(&hub),
            devices: Vec::new(),
        };
        let (report, verdict) = mpsc::sync_channel(1);
        let thread = spawn_io_thread(move || match open() {
            Ok(opened) => {
                let _ = report.send(Ok(()));
                serve(opened, rounds);
            }
            Err(error) => drop(report.send(Err(error))),
        })?;
        verdict
            .recv()
            .map_err(|_| io::Error::other("the IO thread died as it started"))??;
        Ok((hub, thread))
    }

    /// An eventfd that becomes readable when another round is due.
    pub(super) fn bell(&self) -> BorrowedFd<'_> {
        self.hub.bell.as_fd()
    }

    /// Spares submitters the bell until the next round, which must come before the thread sleeps.
    pub(super) fn mark_awake(&self) {
        self.hub.may_sleep.store(false, Ordering::SeqCst);
    }

    /// Collects every op that may enter a device now.
    pub(super) fn collect(&mut self, ops: &mut Vec<Op>) -> Round {
        self.hub.may_sleep.store(true, Ordering::SeqCst);
        let mut news = self.hub.news.lock();
        self.devices.append(&mut news.devices);
        let mut round = Round {
            errands: std::mem::take(&mut news.errands),
            timeout: None,
            stopped: news.stopped,
        };
        drop(news);
        for device in &self.devices {
            let mut queue = device.lock();
            let now = device.now();
            ops.extend(std::iter::from_fn(|| queue.next(now)));
            let timeout = queue.next_opening(now).map(|at| at - now);
            round.timeout = round.timeout.into_iter().chain(timeout).min();
            let outbox = queue.take_outbox();
            drop(queue);
            outbox.deliver();
        }
        round
    }
}

impl Drop for Rounds {
    fn drop(&mut self) {
        let mut news = self.hub.news.lock();
        news.stopped = true;
        news.errands.clear();
        self.devices.append(&mut news.devices);
        drop(news);
        self.devices.iter().for_each(|device| device.abandon());
    }
}
