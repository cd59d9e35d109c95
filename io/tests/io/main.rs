//! The scheduler through its public API: on real files, on hostile hosts and in simulation.

mod conformance;
mod faults;
mod hosts;
mod kernel;
mod lifetimes;
mod rig;
mod scheduling;
mod stepped;
mod sweeping;
