//! Hashing and radix partitioning of flat columns, which the aggregation and the joins share.
//!
//! Keys are compared as bytes, so floats must be canonical first
//! ([`Layout::store_key`](crate::flat::Layout::store_key)). A hash has 64 bits: the top ones choose
//! a partition, and the low 32 a slot and its tag. A partition that must be split again is hashed
//! with a new seed, so the depth of splitting has no limit.

mod direct;
mod keys;
mod memory;
mod partition;
mod table;

pub(crate) use keys::{KeyHasher, mark_unequal};
pub(crate) use memory::WorkingMemory;
pub(crate) use partition::{PAGE_BYTES, Partition, Partitioner};
pub(crate) use table::KeyTable;
