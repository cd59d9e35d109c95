//! One spillring runtime in each Ballista executor.
//!
//! Ballista schedules and shuffles as it always does. The scheduler leaves each window, sort,
//! aggregate and join as a *fragment*: the logical operator, to be planned by the executor that runs
//! it, on its own runtime. Nothing that DataFusion's physical plans lose on the wire is lost
//! that way.
//!
//! ```no_run
//! use std::sync::Arc;
//!
//! use ballista_executor::executor_process::{ExecutorProcessConfig, start_executor_process};
//!
//! # async fn executor() -> Result<(), Box<dyn std::error::Error>> {
//! let runtime = spillring::Runtime::from_config_file("config/tiered.toml")?;
//! let mut config = ExecutorProcessConfig::default();
//! spillring_ballista::configure_executor(&mut config, &runtime)?;
//! start_executor_process(Arc::new(config)).await?;
//! # Ok(())
//! # }
//! ```

#![forbid(unsafe_code)]

mod client;
mod codec;
mod exec;
mod executor;
mod fragment;
mod input;
mod node;
mod runner;
mod scan;
mod scheduler;
mod settings;
mod shuffle;
mod two_phase;
mod wire;

pub use client::connect;
pub use executor::configure_executor;
pub use scheduler::configure_scheduler;
pub use settings::session_config;
