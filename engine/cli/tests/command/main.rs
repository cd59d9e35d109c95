//! Drives the built command as a user would.

mod arrow_input;
mod copy;
mod csv_input;
mod csv_values;
mod external_tables;
mod failures;
mod foreign_files;
mod formats;
mod hive;
mod host;
mod json_input;
mod memory;
mod object_input;
mod object_output;
mod process;
mod s3_server;
mod sandbox;
mod spilling;
mod statements;
mod tables;
mod views;
