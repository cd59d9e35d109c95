//! The blocks of one pool: their records, their queues, and their way to disk and back.
//!
//! Each pool has a [`Shard`], with a lock and a block table of its own. A shard decides about its
//! own blocks only, with no IO and no clock, and carries out what it decided once its lock is
//! released. It publishes a [`Summary`], from which the `evict` module balances the pools. A pin of
//! a block that is in memory takes no lock at all: see [`latch`].
//!
//! Locks nest in one order: a shard's or the demand queue's first, then one of the ledger's, the
//! central cache's or the tiers'. No thread holds the locks of two shards.

mod demand;
mod discard;
mod effects;
mod expire;
mod frames;
mod header;
pub(crate) mod latch;
mod lifecycle;
mod list;
mod load;
mod prefetch;
mod replacement;
mod scan;
mod shard;
mod slot;
mod summary;
mod table;
mod tiering;
mod write;

pub(crate) use demand::{Grant, Request};
pub(crate) use header::Outgoing;
pub(crate) use load::PinStep;
pub(crate) use shard::{BlockRef, Demand, Manager, Policy, Shard, ShardState};
pub(crate) use slot::BlockId;
pub use slot::Need;
pub(crate) use summary::{Rank, Shortage, Summary};
pub(crate) use table::RECORD_BYTES;
pub(crate) use write::Victim;
