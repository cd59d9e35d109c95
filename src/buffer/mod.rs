//! Blocks: who stays in memory, who goes, and who comes back next.
//!
//! All decisions are made by [`state::State`], under one lock, with no IO and no clock. Each of
//! its concerns has a file here. The [`Manager`] carries out what they decide once the lock is
//! released, and the [`Writer`] thread does what takes processor time. A pin of a block that is in
//! memory takes no lock at all: see [`latch`].

mod admit;
mod block;
mod discard;
mod evict;
mod expire;
mod grant;
mod guard;
mod header;
mod latch;
mod lifecycle;
mod load;
mod manager;
mod migrate;
mod prefetch;
#[cfg(test)]
mod simulation;
mod spill;
mod state;
mod table;
mod wait;
mod writer;

pub use block::{Block, Need};
pub use guard::{ReadGuard, WriteGuard};
pub(crate) use manager::{Manager, block_on};
pub(crate) use state::Policy;
pub(crate) use wait::Want;
pub(crate) use writer::Writer;
