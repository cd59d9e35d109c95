//! Drives the built command as a user would.

mod arrow_input;
mod csv_input;
mod csv_values;
mod failures;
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
