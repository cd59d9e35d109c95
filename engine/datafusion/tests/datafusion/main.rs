//! Tests of DataFusion on a spillring runtime.

mod host;
mod scan;
mod views;
