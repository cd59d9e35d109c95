//! Tests of DataFusion on a spillring runtime.

mod scan;
