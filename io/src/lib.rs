//! An executor-wide IO scheduler on io_uring.
//!
//! A read that an operator waits for should stay fast however hard its neighbours write. So the
//! queue is kept here, where it can be reordered, and a device is given only a latency goal's
//! worth of work at a time.
//!
//! A [`Scheduler`] serves [`Device`]s, each with a queue of its own. A device holds [`Volume`]s
//! (folders), and those hold anonymous [`File`]s. A [`Client`] submits [`Request`]s, which own
//! their buffers until the kernel is done with them.
//!
//! ```
//! use spillring_io::*;
//!
//! let scheduler = Scheduler::new(Backend::Auto)?;
//! let device = scheduler.add_device(DeviceOptions::new("ssd", DeviceKind::Ssd))?;
//! let file = device.open_volume(VolumeOptions::new(std::env::temp_dir()))?.create_file()?;
//! let client = Client::new();
//!
//! let mut block = AlignedBuf::zeroed(64 << 10);
//! block.fill(7);
//! futures::executor::block_on(async {
//!     let (written, mut block) = client.run(Request::write(&file, 0, block)).await;
//!     written?;
//!     block.fill(0);
//!     let (read, block) = client.run(Request::read(&file, 0, block)).await;
//!     assert!(block.iter().all(|&byte| byte == 7));
//!     read
//! })?;
//! # Ok::<(), Error>(())
//! ```

mod aligned;
mod backend;
mod calibrate;
mod class;
mod client;
mod cost;
mod device;
mod error;
mod file;
mod in_flight;
mod op;
mod open_file;
mod options;
mod queue;
mod registered;
mod request;
mod scheduler;
mod shared_queue;
mod stats;
mod transfer;
mod volume;

pub use aligned::AlignedBuf;
pub use backend::simulated::{Fault, Pace, SimulatedDisk, Simulation};
pub use backend::{Backend, BackendStatus, probe_ring};
pub use calibrate::calibrate;
pub use class::Class;
pub use client::Client;
pub use cost::{CostModel, Direction};
pub use device::Device;
pub use error::{Error, Result};
pub use file::File;
pub use options::{DeviceKind, DeviceOptions, Order};
pub use registered::RegisteredBuf;
pub use request::Request;
pub use scheduler::Scheduler;
pub use stats::{ClassStats, DeviceStats, Latencies};
pub use transfer::{Ticket, Transfer};
pub use volume::{Volume, VolumeOptions};
