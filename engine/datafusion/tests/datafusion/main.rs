//! Tests of DataFusion on a spillring runtime.

mod host;
mod plan;
mod scan;
mod sql;
mod views;
