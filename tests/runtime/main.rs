//! The runtime's behaviour, seen through its public interface.

mod blocks;
mod fixture;
