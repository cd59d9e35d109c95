//! What a query asks of a Parquet table, and the scan that answers it from files that are open.

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::physical_expr::PhysicalExpr;

use super::exec::{ParquetScanExec, Resources};
use super::file::ParquetFile;
use super::statistics::prune;

#[derive(Clone, Debug)]
pub(super) struct ScanRequest {
    /// The columns to read.
    pub schema: SchemaRef,
    /// A predicate by which row groups may be skipped, with the schema that it refers to. The plan
    /// above the scan applies it in any case.
    pub pruning: Option<(Arc<dyn PhysicalExpr>, SchemaRef)>,
    /// How many of the first rows are enough.
    pub limit: Option<usize>,
}

impl ScanRequest {
    pub fn plan(&self, files: Vec<Arc<ParquetFile>>, resources: Resources) -> ParquetScanExec {
        let mut groups = Vec::from_iter(files.into_iter().flat_map(ParquetFile::row_groups));
        if let Some((predicate, schema)) = &self.pruning {
            prune(&mut groups, schema, Arc::clone(predicate));
        }
        ParquetScanExec::new(groups, Arc::clone(&self.schema), self.limit, resources)
    }
}
