//! A buffer manager that spills to SSD and HDD tiers through io_uring.
//!
//! Operators keep their data in [`Block`]s and pin what they read. One [`Runtime`] for each executor
//! holds them all to one memory limit: it writes blocks out ahead of need and reads them back ahead
//! of use, while the operators keep computing.
//!
//! ```
//! use spillring::{Runtime, Share};
//!
//! # futures::executor::block_on(async {
//! let runtime = Runtime::builder().with_memory_limit(16 << 20).build()?;
//! let [pool] = runtime.admit([Share::named("window").at_least(256 << 10)]).await?;
//!
//! let mut block = pool.allocate(256 << 10).await?;
//! block.fill(42);
//! let block = block.unpin(); // may now be written out in the background
//!
//! block.prefetch();
//! assert!(block.pin().await?.iter().all(|&byte| byte == 42));
//! # Ok::<(), spillring::Error>(()) }).unwrap();
//! ```

// Each group of modules uses only the groups below it. `docs/internals/memory.md` has a map.
pub mod collections;
mod config;

mod runtime;

pub mod pager;

mod handle;
mod spill;

mod evict;

mod buffer;

mod budget;
mod tier;

mod arena;

mod error;
mod host;
mod pages;
mod stats;
mod sync;

pub use arena::malloc::tune_allocator;
pub use budget::{Share, Tenant};
pub use buffer::Need;
pub use config::parse_size;
pub use error::{Error, Result};
pub use handle::{Block, Claim, Pool, ReadGuard, Reservation, WriteGuard};
pub use runtime::{Runtime, RuntimeBuilder};
pub use stats::{
    DeviceStats, IoStats, LatencyStats, MemoryStats, PoolStats, PrefetchStats, RequestStats, Stats,
    TierStats,
};
pub use tier::{Compression, Tier};
// The types of other crates that appear in this one's API, so that a user need not name those.
pub use bytemuck::{self, Pod};
pub use bytes::Bytes;
pub use futures::Stream;
pub use spillring_io::{
    self as io, Backend as IoBackend, CostModel, Device, DeviceKind as TierKind, Direction,
    Error as IoError, Latencies,
};
