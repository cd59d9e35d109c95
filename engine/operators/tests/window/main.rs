//! The window operator, against a naive evaluator and against values worked out by hand.

mod data;
mod edges;
mod failures;
mod harness;
mod hashed;
mod limits;
mod naive;
mod parallel;
mod random;
mod types;
