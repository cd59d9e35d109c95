//! Runs a stock hash join or final aggregate on pieces of its input that fit in memory.
//!
//! The input that becomes the hash table is held for as long as the memory pool allows. If it ends
//! by then, the operator runs once, as it would without us. Otherwise all inputs are divided by the
//! hash of their keys into spill files, and each piece is treated in the same way. The choice is
//! made while the query runs, so it needs no estimate and suits the memory that is free just then.

mod exec;
mod join;
mod pieces;
mod rules;
mod workspace;

pub(super) use exec::PiecewiseExec;
pub(super) use rules::PiecewiseJoins;
