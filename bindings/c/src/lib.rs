//! The spillring runtime for C and C++ hosts, without Arrow or DataFusion.
//!
//! `include/spillring.h` is generated from this crate, so the comments on its public items are
//! written for C programmers. The rules that hold for every function open that header, and are kept
//! in `cbindgen.toml`.
//!
//! Invariants:
//! 1. No panic crosses the boundary: every function runs inside `status::report` or `status::shield`.
//! 2. A pending call owns a reference to each object that it uses, so the host may free its handles.
//! 3. A pending call touches the host's memory only before its callback starts.

#![allow(unsafe_code)]
// Every function has the same contract, which the header states once.
#![allow(clippy::missing_safety_doc)]

mod argument;
mod status;

mod completion;

mod runtime;

mod pool;

mod block;

mod container;
mod rows;
mod stream;

mod pager;

mod stats;
