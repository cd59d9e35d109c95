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

mod buffer;
mod builder;
pub mod collections;
mod config;
mod error;
mod memory;
pub mod pager;
mod pages;
mod runtime;
mod stats;
mod tier;

pub use buffer::{Block, Need, ReadGuard, WriteGuard};
pub use builder::RuntimeBuilder;
pub use config::parse_size;
pub use error::{Error, Result};
pub use memory::{Claim, Pool, Reservation, Share, tune_allocator};
pub use runtime::Runtime;
pub use spillring_io::{Backend as IoBackend, CostModel, DeviceKind as TierKind};
pub use stats::{IoStats, MemoryStats, PoolStats, PrefetchStats, Stats, TierStats};
pub use tier::{Compression, Tier};
