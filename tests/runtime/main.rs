//! The runtime's behaviour, seen through its public interface.

mod blocks;
mod eviction;
mod fixture;
mod pools;
mod process;
mod tenants;
mod tiers;
mod within_tokio_uring;
