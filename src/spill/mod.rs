//! The background workers. They run eviction passes, compress, checksum or encrypt the victims,
//! submit their writes, move blocks between tiers, and return free disk space.
//!
//! All workers do all of these jobs. Pools with queued victims take turns by start-time fair
//! queueing, a batch at a time.

mod batch;
mod demote;
mod encode;
mod staging;
mod worker;

pub(crate) use worker::{Spiller, Worker};
