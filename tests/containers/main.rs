//! The containers, the configuration file and the pager, through the public API.

mod asynchronous;
mod byte_stream;
mod config;
mod paged_vec;
mod pager;
mod pager_process;
mod rig;
mod rows;
