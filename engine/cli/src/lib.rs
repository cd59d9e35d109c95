//! The `spillring` command, and the library under it: readers, writers and a [`Session`].
//!
//! The command, the Python package and the Ballista client share this library.
//! **It is not a stable API**: any release may change it. To embed spillring, use the
//! `spillring-datafusion` crate.

#![doc(hidden)]
#![forbid(unsafe_code)]

mod command;
mod error;
mod input;
mod limits;
mod output;
mod remote;
mod session;
mod settings;
mod terminal;

use spillring_datafusion::pieces;

pub use command::{main, run_command, run_to_exit};
pub use error::{Error, Result};
pub use input::{PipeCopies, TableArgs};
pub use output::{Content, Output, OutputArgs, ResultWriter};
pub use session::{
    Execution, Parameters, Progress, Query, STACK_BYTES, Session, Statement, split_statements,
};
pub use settings::RuntimeArgs;
