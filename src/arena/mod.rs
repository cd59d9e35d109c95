//! The memory under blocks and their records, and the count of what is in use.
//!
//! As in tcmalloc, a [`CentralCache`] owns the memory and hands it out in batches. Each pool keeps a
//! little in a [`LocalCache`], so most allocations and frees touch nothing that other pools share.

mod central;
mod frame;
mod local;
pub(crate) mod malloc;
mod mappings;
mod records;

pub(crate) use central::{CentralCache, Terms};
pub(crate) use frame::Frame;
pub(crate) use local::LocalCache;
pub(crate) use mappings::PendingAdvice;
pub(crate) use records::{RecordArray, RecordStore};
