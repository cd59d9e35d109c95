//! Whatever goes away first, every waiter gets an answer and no buffer is freed under the kernel.

use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use spillring_io::*;

use crate::rig::*;

on_every_backend!(
    memory_of_dropped_futures_is_never_written,
    memory_freed_by_a_shutdown_is_never_written,
    a_shutdown_answers_the_queued_the_pushed_back_and_the_late,
    a_request_outlives_the_thread_that_submitted_it,
    a_request_outlives_its_file_handle,
    a_panicking_callback_harms_nobody_else,
    a_callback_may_drop_the_scheduler,
);

const BLOCK: usize = 128 << 10;
const BLOCKS: usize = 64;
const REUSED: u8 = 0xEE;

/// A buffer whose memory, once it is dropped, has a new owner who fills it and keeps it.
struct Recycled(Option<AlignedBuf>, mpsc::Sender<AlignedBuf>);

impl AsMut<[u8]> for Recycled {
    fn as_mut(&mut self) -> &mut [u8] {
        self.0.as_mut().unwrap()
    }
}

impl Drop for Recycled {
    fn drop(&mut self) {
        let mut buffer = self.0.take().unwrap();
        buffer.fill(REUSED);
        self.1.send(buffer).unwrap();
    }
}

/// Starts many reads, lets `interrupt` loose once the first is back, and watches their memory.
fn check_reuse<T>(host: Host, interrupt: impl FnOnce(Scheduler, Vec<Transfer<Recycled>>) -> T) {
    let rig = Rig::new(host);
    rig.write(0, &vec![1; BLOCKS * BLOCK]).unwrap();
    let (recycle, recycled) = mpsc::channel();
    let buffers = Vec::from_iter(
        (0..BLOCKS).map(|_| Recycled(Some(AlignedBuf::zeroed(BLOCK)), recycle.clone())),
    );
    let read =
        |(index, buffer)| rig.start(Request::read(&rig.file, (index * BLOCK) as u64, buffer));
    let mut reads = Vec::from_iter(buffers.into_iter().enumerate().map(read));
    let _first = reads.remove(0).wait();
    let _survivor = interrupt(rig.scheduler, reads);
    let buffers = Vec::from_iter((1..BLOCKS).map(|_| recycled.recv_timeout(PATIENCE).unwrap()));
    std::thread::sleep(Duration::from_millis(50));
    assert!(buffers.iter().all(|buffer| **buffer == [REUSED; BLOCK]));
}

fn memory_of_dropped_futures_is_never_written(host: Host) {
    check_reuse(host, |scheduler, reads| {
        drop(reads);
        scheduler
    });
}

fn memory_freed_by_a_shutdown_is_never_written(host: Host) {
    check_reuse(host, |scheduler, reads| {
        drop(scheduler);
        for (result, mut buffer) in reads.into_iter().map(Transfer::wait) {
            match result {
                Ok(()) => assert!(*buffer.as_mut() == [1; BLOCK]),
                Err(error) => assert!(matches!(error, Error::Stopped), "{error}"),
            }
        }
    });
}

fn a_shutdown_answers_the_queued_the_pushed_back_and_the_late(host: Host) {
    let rig = Rig::with(host, ssd().with_queue_limit(1), |volume| {
        volume.with_bandwidth_cap(1)
    });
    rig.write(0, &[1; PAGE]).unwrap();
    let Rig {
        scheduler,
        client,
        file,
        ..
    } = rig;
    let write = || Request::write(&file, 0, AlignedBuf::zeroed(PAGE));
    let queued = client.try_submit(write()).unwrap();
    let (pushed_back, ()) =
        futures::executor::block_on(futures::future::join(client.run(write()), async {
            drop(scheduler)
        }));
    assert!(matches!(queued.wait().0, Err(Error::Stopped)));
    assert!(matches!(pushed_back.0, Err(Error::Stopped)));

    // Even now the callback stays off the submitter's thread, which may hold its lock.
    let state = Arc::new(Mutex::new(None));
    let (guard, shared) = (state.lock().unwrap(), Arc::clone(&state));
    client.submit_with(write(), move |result, _| {
        *shared.lock().unwrap() = Some(result)
    });
    drop(guard);
    eventually("the late request failed", || {
        matches!(*state.lock().unwrap(), Some(Err(Error::Stopped)))
    });
}

fn a_request_outlives_the_thread_that_submitted_it(host: Host) {
    let rig = Rig::new(host);
    let submit = || {
        Vec::from_iter((0..BLOCKS).map(|index| {
            rig.start(Request::write(
                &rig.file,
                (index * BLOCK) as u64,
                aligned(&[4; BLOCK]),
            ))
        }))
    };
    let writes = std::thread::scope(|scope| scope.spawn(submit).join().unwrap());
    writes.into_iter().for_each(|write| write.wait().0.unwrap());
    assert!(rig.read(0, BLOCKS * BLOCK).unwrap() == vec![4; BLOCKS * BLOCK]);
}

fn a_request_outlives_its_file_handle(host: Host) {
    let rig = Rig::with(host, ssd(), |volume| volume.with_iops_cap(20));
    rig.write(0, &[6; PAGE]).unwrap();
    let read = rig.start(Request::read(&rig.file, 0, AlignedBuf::zeroed(PAGE)));
    drop(rig.file);
    assert_eq!(*read.wait().1, [6; PAGE]);
}

fn a_panicking_callback_harms_nobody_else(host: Host) {
    let rig = Rig::new(host);
    let (alive, unwound) = mpsc::channel::<()>();
    rig.client.submit_with(
        Request::write(&rig.file, 0, aligned(&[8; PAGE])),
        move |_, _| {
            let _alive = alive;
            panic!("this callback is meant to panic");
        },
    );
    assert_eq!(
        unwound.recv_timeout(PATIENCE),
        Err(mpsc::RecvTimeoutError::Disconnected)
    );
    assert_eq!(rig.read(0, PAGE).unwrap(), [8; PAGE]);
}

fn a_callback_may_drop_the_scheduler(host: Host) {
    let Rig {
        scheduler,
        client,
        file,
        ..
    } = Rig::new(host);
    let write = || Request::write(&file, 0, AlignedBuf::zeroed(PAGE));
    let (done, dropped) = mpsc::channel();
    client.submit_with(write(), move |_, _| {
        drop(scheduler);
        done.send(()).unwrap();
    });
    dropped.recv_timeout(PATIENCE).unwrap();
    assert!(matches!(
        client.try_submit(write()).unwrap().wait().0,
        Err(Error::Stopped)
    ));
}
