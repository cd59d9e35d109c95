//! The owner of the IO threads.

use std::sync::Arc;
use std::thread::JoinHandle;

use parking_lot::Mutex;

use crate::backend::{self, ReactorHandle, TimeSlices, threads};
use crate::registered::Regions;
use crate::shared_queue::SharedQueue;
use crate::{
    Backend, BackendStatus, Device, DeviceOptions, DeviceStats, Error, RegisteredBuf, Result,
    SimulatedDisk, Simulation,
};

/// Serves the queues of an executor's devices. Make one for the process.
///
/// Dropping it waits for what is in the devices, and fails queued and later requests with
/// [`Error::Stopped`]. See the [crate's page](crate) for an example.
#[derive(Debug)]
pub struct Scheduler {
    status: BackendStatus,
    slices: TimeSlices,
    /// One for each real device, and none on the threads back end.
    reactors: Mutex<Vec<Arc<ReactorHandle>>>,
    regions: Regions,
    devices: Mutex<Vec<Device>>,
    simulated: Mutex<Vec<SimulatedDisk>>,
    threads: Mutex<Vec<JoinHandle<()>>>,
}

impl Scheduler {
    /// Chooses a back end. Only [`Backend::Auto`] falls back; any other that cannot run is an error.
    pub fn new(backend: Backend) -> Result<Self> {
        Ok(Self {
            status: backend::choose(backend)?,
            slices: TimeSlices::safe_default(),
            reactors: Mutex::default(),
            regions: Regions::default(),
            devices: Mutex::default(),
            simulated: Mutex::default(),
            threads: Mutex::default(),
        })
    }

    /// Chooses whether the threads of later devices ask the kernel for short time slices, which gets
    /// them a core sooner on a busy machine.
    ///
    /// By default they do, unless the process has a seccomp filter, which might kill it for calling
    /// `sched_setattr`.
    #[must_use]
    pub fn with_short_slices(mut self, enabled: bool) -> Self {
        self.slices = if enabled {
            TimeSlices::Short
        } else {
            TimeSlices::Default
        };
        self
    }

    /// Which back end runs, and why if it is a fallback.
    pub fn backend(&self) -> &BackendStatus {
        &self.status
    }

    /// Adds a queue, with a ring or threads of its own, so that a slow device holds up no other.
    /// Folders on one disk should share one, since they share its time.
    pub fn add_device(&self, mut options: DeviceOptions) -> Result<Device> {
        options.validate()?;
        options.depth = options.depth.min(self.status.running().max_depth());
        let depth = options.depth;
        let backend = self.status.running();
        let unavailable = |source| Error::Unavailable { backend, source };
        let reactor = (backend != Backend::Threads).then(ReactorHandle::new);
        let reactor = reactor.transpose().map_err(unavailable)?;
        let device = Arc::new(SharedQueue::new(options, reactor.clone(), None));
        let mut threads = self.threads.lock();
        if let Some(reactor) = reactor {
            let thread = backend::start_ring(backend, self.slices, &device, &reactor);
            threads.push(thread.map_err(unavailable)?);
            self.regions.add_ring(&reactor);
            self.reactors.lock().push(reactor);
        } else {
            threads::start(&device, depth, self.slices, &mut threads).map_err(unavailable)?;
        }
        self.devices.lock().push(Device(Arc::clone(&device)));
        Ok(Device(device))
    }

    /// Adds a queue with a simulated disk behind it, whichever back end serves the real ones.
    pub fn add_simulated_device(
        &self,
        options: DeviceOptions,
        simulation: Simulation,
    ) -> Result<SimulatedDisk> {
        options.validate()?;
        let device = Device(Arc::new(SharedQueue::new(
            options,
            None,
            Some(simulation.pace),
        )));
        let disk = SimulatedDisk::new(device.clone(), &simulation);
        let thread = disk
            .start(self.slices)
            .map_err(|source| Error::Unavailable {
                backend: Backend::Threads,
                source,
            })?;
        self.threads.lock().extend(thread);
        self.simulated.lock().push(disk.clone());
        self.devices.lock().push(device);
        Ok(disk)
    }

    /// Allocates `count` zeroed buffers of `len` bytes, whose transfers cost less CPU on a ring.
    ///
    /// They are one allocation, resident and registered with every ring until the last is dropped.
    /// Where that cannot be (another back end, over the locked-memory limit or 1 GiB, or 16 such
    /// allocations already) they are ordinary aligned buffers.
    pub fn allocate_buffers(&self, count: usize, len: usize) -> Vec<RegisteredBuf> {
        self.regions.allocate(count, len)
    }

    /// A snapshot of every device, in the order in which they were added.
    pub fn stats(&self) -> Vec<DeviceStats> {
        self.devices.lock().iter().map(Device::stats).collect()
    }
}

impl Drop for Scheduler {
    fn drop(&mut self) {
        for device in self.devices.get_mut() {
            device.0.stop();
        }
        self.simulated
            .get_mut()
            .iter()
            .for_each(SimulatedDisk::power_off);
        for reactor in self.reactors.get_mut() {
            reactor.stop();
        }
        // Dropped by a callback, it cannot wait for the thread that it is on.
        let current = std::thread::current().id();
        for thread in self.threads.get_mut().drain(..) {
            if thread.thread().id() != current {
                // A thread that panicked has already failed its requests.
                let _ = thread.join();
            }
        }
    }
}
