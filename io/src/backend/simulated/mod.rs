//! A seeded disk in memory, for tests and for benchmarks of hardware that is not at hand.
//!
//! It sits below the real queue, so everything but the system calls is the code that ships. Data
//! moves at an op's completion, under the platter's lock, which is taken after the queue's.

mod fault;
mod platter;
mod settings;

use std::fmt;
use std::io;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use parking_lot::Mutex;

pub use self::fault::Fault;
use self::platter::Platter;
pub use self::settings::{Pace, Simulation};
use super::priority::TimeSlices;
use crate::Device;
use crate::queue::Queue;
use crate::shared_queue::SharedQueue;

/// The controls of a simulated device. Its files are in memory, and its volumes' folders are only names.
///
/// ```
/// use spillring_io::*;
///
/// let scheduler = Scheduler::new(Backend::Threads)?;
/// let options = DeviceOptions::new("hdd", DeviceKind::Hdd);
/// let disk = scheduler.add_simulated_device(options, Simulation::new(7))?;
/// let file = disk.device().open_volume(VolumeOptions::new("cold"))?.create_file()?;
///
/// disk.inject(Fault::DiskFull, 1);
/// let write = Request::write(&file, 0, AlignedBuf::zeroed(4096));
/// let (result, _) = futures::executor::block_on(Client::new().run(write));
/// assert!(result.unwrap_err().is_disk_full());
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone)]
pub struct SimulatedDisk {
    device: Device,
    pace: Pace,
    platter: Arc<Mutex<Platter>>,
}

impl SimulatedDisk {
    pub(crate) fn new(device: Device, simulation: &Simulation) -> Self {
        let platter = Arc::new(Mutex::new(Platter::new(device.kind(), simulation)));
        Self {
            device,
            pace: simulation.pace,
            platter,
        }
    }

    /// The device, to open volumes on.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The time on the disk's clock, from zero when it was made.
    pub fn now(&self) -> Duration {
        self.shared().now()
    }

    /// Makes a fault befall each of the next `count` operations that it can, in place of any earlier count.
    pub fn inject(&self, fault: Fault, count: u64) {
        self.platter.lock().faults.plan(fault).count = count;
    }

    /// Makes a fault befall each operation that it can with this probability, from now on.
    pub fn set_fault_rate(&self, fault: Fault, probability: f64) {
        self.platter.lock().faults.plan(fault).probability = probability;
    }

    /// How many times a fault has struck.
    pub fn strikes(&self, fault: Fault) -> u64 {
        self.platter.lock().faults.plan(fault).strikes
    }

    /// Dispatches what the scheduler allows, moves the clock to the next event, and runs its
    /// callbacks on this thread. Returns false if there was nothing to do, or the pace is not
    /// [`Pace::Stepped`].
    pub fn step(&self) -> bool {
        if self.pace != Pace::Stepped {
            return false;
        }
        let mut queue = self.shared().lock();
        let event = self.admit(&mut queue);
        let outbox = queue.take_outbox();
        drop(queue);
        if !outbox.is_empty() {
            outbox.deliver();
            return true;
        }
        event.inspect(|&at| self.run_event(at)).is_some()
    }

    pub(crate) fn start(&self, slices: TimeSlices) -> io::Result<Option<JoinHandle<()>>> {
        if self.pace == Pace::Stepped {
            return Ok(None);
        }
        let thread = DiskThread(self.clone());
        slices.spawn(move || thread.run()).map(Some)
    }

    /// Fails every request that is left. Ops that have not completed have touched no buffer.
    pub(crate) fn power_off(&self) {
        self.shared().stop();
        self.platter.lock().forget_ops();
        self.shared().abandon();
    }

    fn shared(&self) -> &SharedQueue {
        &self.device.0
    }

    /// Takes in the ops that the queue lets go, and returns the time of the next event.
    fn admit(&self, queue: &mut Queue) -> Option<Duration> {
        let (mut platter, now) = (self.platter.lock(), self.now());
        while let Some(op) = queue.next(now) {
            platter.accept(op, now);
        }
        platter
            .next_completion()
            .into_iter()
            .chain(queue.next_opening(now))
            .min()
    }

    fn run_event(&self, at: Duration) {
        self.shared().advance_clock(at);
        let done = self.platter.lock().complete_one(at);
        if let Some(op) = done {
            self.shared().complete(op);
        }
    }
}

/// The thread that runs a disk which is not stepped.
struct DiskThread(SimulatedDisk);

impl DiskThread {
    fn run(self) {
        let (disk, shared) = (&self.0, self.0.shared());
        loop {
            let mut queue = shared.lock();
            if queue.is_stopped() {
                return;
            }
            let event = disk.admit(&mut queue);
            let due = event.filter(|&at| disk.pace == Pace::Virtual || at <= disk.now());
            let outbox = queue.take_outbox();
            if due.is_none() && outbox.is_empty() {
                shared.sleep(&mut queue, event);
            }
            drop(queue);
            outbox.deliver();
            if let Some(at) = due {
                disk.run_event(at);
            }
        }
    }
}

impl Drop for DiskThread {
    fn drop(&mut self) {
        self.0.power_off();
    }
}

impl fmt::Debug for SimulatedDisk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SimulatedDisk")
            .field("device", &self.device)
            .field("pace", &self.pace)
            .finish()
    }
}
