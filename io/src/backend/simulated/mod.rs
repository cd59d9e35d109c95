//! A seeded disk in memory, for tests and for benchmarks of hardware that is not at hand.
//!
//! It sits below the real queue, so everything but the system calls is the code that ships. Data
//! moves at an op's completion, under the platter's lock, which is taken after the queue's.

mod fault;
mod platter;

use std::fmt;
use std::io;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use parking_lot::Mutex;

pub use self::fault::Fault;
use self::platter::Platter;
use super::priority::spawn_io_thread;
use crate::device::Shared;
use crate::queue::Queue;
use crate::{CostModel, Device};

/// How a simulated disk's clock moves.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pace {
    /// With the wall clock: requests take as long as they would on the modelled disk.
    RealTime,
    /// A thread jumps the clock to each completion, so nothing waits.
    #[default]
    Virtual,
    /// Only in [`SimulatedDisk::step`], so that a seed replays a run exactly.
    Stepped,
}

/// The hardware that a [`SimulatedDisk`] imitates.
#[derive(Clone, Debug)]
pub struct Simulation {
    seed: u64,
    pub(crate) pace: Pace,
    speed: Option<CostModel>,
    round_trip: Duration,
}

impl Simulation {
    /// A disk in virtual time, as fast as the default cost model of its kind says.
    pub fn new(seed: u64) -> Self {
        Self {
            seed,
            pace: Pace::default(),
            speed: None,
            round_trip: Duration::from_micros(50),
        }
    }

    /// Sets how the clock moves.
    #[must_use]
    pub fn with_pace(mut self, pace: Pace) -> Self {
        self.pace = pace;
        self
    }

    /// Sets how fast the disk really is, which the scheduler has to find out.
    #[must_use]
    pub fn with_speed(mut self, speed: CostModel) -> Self {
        self.speed = Some(speed);
        self
    }

    /// Sets a delay on every operation that does not occupy the disk, as a network's does not.
    #[must_use]
    pub fn with_round_trip(mut self, round_trip: Duration) -> Self {
        self.round_trip = round_trip;
        self
    }
}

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

    pub(crate) fn start(&self) -> io::Result<Option<JoinHandle<()>>> {
        if self.pace == Pace::Stepped {
            return Ok(None);
        }
        let spindle = Spindle(self.clone());
        spawn_io_thread(move || spindle.run()).map(Some)
    }

    /// Fails every request that is left. Ops that have not completed have touched no buffer.
    pub(crate) fn power_off(&self) {
        self.shared().stop();
        self.platter.lock().forget_ops();
        self.shared().abandon();
    }

    fn shared(&self) -> &Shared {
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
struct Spindle(SimulatedDisk);

impl Spindle {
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

impl Drop for Spindle {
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
