//! Puts a DataFusion context on a spillring runtime.
