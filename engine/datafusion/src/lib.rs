//! Puts a DataFusion context on a spillring runtime.

mod scan;

pub use scan::ParquetTable;
