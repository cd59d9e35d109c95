//! Parquet scans whose memory does not depend on the size of a row group.
//!
//! A [`ParquetTable`] holds the footers. Planning picks row groups from their `statistics`, and
//! finds the `order` that they prove. Each partition of the scan then runs a `reader`, which
//! keeps one page of each column in memory and cuts its batches by bytes.

mod adopt;
mod decode;
mod exec;
mod file;
mod order;
mod reader;
mod schema;
mod statistics;
mod table;
mod zip;

pub(crate) use adopt::BoundedScans;
pub(crate) use exec::ParquetScanExec;
pub use table::ParquetTable;
