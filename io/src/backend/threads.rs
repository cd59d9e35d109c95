//! Blocking system calls, for hosts that refuse io_uring.
//!
//! Each device has its own workers, so a slow one cannot occupy another's. They take ops straight
//! from the queue, and one that finds more to do wakes the next.

use std::io;
use std::sync::Arc;
use std::thread::JoinHandle;

use parking_lot::MutexGuard;

use super::priority::TimeSlices;
use crate::op::Op;
use crate::shared_queue::SharedQueue;

pub(super) const MAX_WORKERS: usize = 8;

/// Shared by a device's threads. When the last is gone, however it went, no buffer is in the kernel.
struct WorkerGroup(Arc<SharedQueue>);

impl Drop for WorkerGroup {
    fn drop(&mut self) {
        self.0.abandon();
    }
}

/// One worker's place in the group. If it dies, the op that it held is lost, so all must stop.
struct Worker(Arc<WorkerGroup>);

impl Drop for Worker {
    fn drop(&mut self) {
        self.0.0.stop();
    }
}

pub(crate) fn start(
    device: &Arc<SharedQueue>,
    workers: usize,
    slices: TimeSlices,
    threads: &mut Vec<JoinHandle<()>>,
) -> io::Result<()> {
    let group = Arc::new(WorkerGroup(Arc::clone(device)));
    for _ in 0..workers {
        let worker = Worker(Arc::clone(&group));
        threads.push(slices.spawn(move || worker.run())?);
    }
    Ok(())
}

impl Worker {
    fn run(self) {
        let device = &self.0.0;
        while let Some(mut op) = wait_for_op(device) {
            op.run_blocking();
            device.complete(op);
        }
    }
}

/// Returns `None` once the device has stopped.
fn wait_for_op(device: &SharedQueue) -> Option<Op> {
    let mut queue = device.lock();
    while !queue.is_stopped() {
        let now = device.now();
        let op = queue.next(now);
        let outbox = queue.take_outbox();
        if op.is_some() {
            let has_more = queue.may_have_next();
            drop(queue);
            if has_more {
                device.wake();
            }
            outbox.deliver();
            return op;
        } else if outbox.is_empty() {
            let opening = queue.next_opening(now);
            device.sleep(&mut queue, opening);
        } else {
            MutexGuard::unlocked(&mut queue, || outbox.deliver());
        }
    }
    None
}
