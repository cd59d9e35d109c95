//! The owner of the IO threads.

use std::sync::Arc;
use std::thread::JoinHandle;

use parking_lot::Mutex;

use crate::backend::{self, Hub, threads};
use crate::device::Shared;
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
    /// `None` on the threads back end.
    hub: Option<Arc<Hub>>,
    devices: Mutex<Vec<Device>>,
    simulated: Mutex<Vec<SimulatedDisk>>,
    threads: Mutex<Vec<JoinHandle<()>>>,
}

impl Scheduler {
    /// Starts a back end. Only [`Backend::Auto`] falls back; any other that cannot run is an error.
    pub fn new(backend: Backend) -> Result<Self> {
        let (status, ring) = backend::start(backend)?;
        let (hub, thread) = ring.unzip();
        Ok(Self {
            status,
            hub,
            devices: Mutex::default(),
            simulated: Mutex::default(),
            threads: Mutex::new(Vec::from_iter(thread)),
        })
    }

    /// Which back end runs, and why if it is a fallback.
    pub fn backend(&self) -> &BackendStatus {
        &self.status
    }

    /// Adds a queue. Folders on one disk should share one, since they share its time.
    pub fn add_device(&self, mut options: DeviceOptions) -> Result<Device> {
        options.validate()?;
        options.depth = options.depth.min(self.status.running().max_depth());
        let depth = options.depth;
        let device = Arc::new(Shared::new(options, self.hub.clone(), None));
        match &self.hub {
            Some(hub) => hub.attach(&device),
            None => threads::start(&device, depth, &mut self.threads.lock()).map_err(|source| {
                Error::Unavailable {
                    backend: Backend::Threads,
                    source,
                }
            })?,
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
        let device = Device(Arc::new(Shared::new(options, None, Some(simulation.pace))));
        let disk = SimulatedDisk::new(device.clone(), &simulation);
        let thread = disk.start().map_err(|source| Error::Unavailable {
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
    /// They are one allocation, resident and registered with the ring until the last is dropped.
    /// Where that cannot be (another back end, over the locked-memory limit or 1 GiB, or 16 such
    /// allocations already) they are ordinary aligned buffers.
    pub fn allocate_buffers(&self, count: usize, len: usize) -> Vec<RegisteredBuf> {
        crate::registered::allocate(self.hub.clone(), count, len)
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
        if let Some(hub) = &self.hub {
            hub.stop();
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
