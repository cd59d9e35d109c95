//! Drives the built command as a user would.

mod arrow_input;
mod copy;
mod csv_input;
mod csv_values;
mod failures;
mod foreign_files;
mod formats;
mod host;
mod json_input;
mod memory;
mod process;
mod sandbox;
mod spilling;
mod statements;
mod tables;
mod views;
