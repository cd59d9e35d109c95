//! The parts of the `spillring` command.
//!
//! This library exists so that the project's own commands can share flags, readers and writers.
//! **It is not a stable API**: any release may change it. To embed spillring, use the
//! `spillring-datafusion` crate.

#![doc(hidden)]
#![forbid(unsafe_code)]

mod calibrate;
mod command;
mod doctor;
mod error;
mod input;
mod limits;
mod output;
mod remote;
mod settings;
mod sql;
mod terminal;

use spillring_datafusion::pieces;

pub use command::{main, run_to_exit};
pub use error::{Error, Result};
pub use input::{PipeCopies, TableArgs};
pub use output::{Content, Output, OutputArgs, ResultWriter};
pub use settings::RuntimeArgs;
pub use sql::{Statement, split_statements};
