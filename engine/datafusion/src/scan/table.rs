//! The table that users register.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{DFSchema, Statistics, plan_err, project_schema};
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;

use super::exec::{ParquetScanExec, Resources};
use super::file::{ParquetFile, RowGroup};
use super::statistics;
use crate::host::limit_bytes;
use crate::schema::{Caveat, CaveatKind, SchemaUnion};

/// Local Parquet files as one table, whose scans hold a page of each column at a time and cut
/// their batches at about 1 MiB.
///
/// Scans read only the columns and row groups that a query needs, and keep the sort order that
/// the files declare. Columns are matched by name: one that a file lacks is NULL there, and
/// numbers take the widest of their types. Text is always `Utf8`, and bytes `Binary`.
///
/// ```no_run
/// # use std::sync::Arc;
/// # use datafusion::prelude::SessionContext;
/// # use spillring_datafusion::ParquetTable;
/// let ctx = SessionContext::new();
/// let ticks = ParquetTable::open(vec!["monday.parquet".into(), "tuesday.parquet".into()])?;
/// ctx.register_table("ticks", Arc::new(ticks))?;
/// # Ok::<(), datafusion::error::DataFusionError>(())
/// ```
#[derive(Debug)]
pub struct ParquetTable {
    schema: SchemaRef,
    caveats: Vec<Caveat>,
    groups: Vec<RowGroup>,
}

impl ParquetTable {
    /// Reads the footers of the files, whose rows follow one another in this order.
    ///
    /// # Errors
    ///
    /// If there is no file, if one is unreadable, truncated or corrupt, or if two give a column
    /// types that have no common one. The message names the file.
    pub fn open(paths: Vec<PathBuf>) -> Result<Self> {
        if paths.is_empty() {
            return plan_err!("a Parquet table needs at least one file");
        }
        let files = paths
            .into_iter()
            .map(|path| ParquetFile::open(&path).map(Arc::new));
        let files = files.collect::<Result<Vec<_>>>()?;
        let mut union = SchemaUnion::default();
        for file in &files {
            union.add(&file.source.to_string(), file.stored_columns());
        }
        let (schema, caveats) = union.finish();
        if let Some(clash) = caveats.iter().find(|c| c.kind != CaveatKind::Unreadable) {
            return plan_err!("{}", clash.message);
        }
        Ok(Self {
            schema: Arc::new(schema),
            caveats,
            groups: files
                .into_iter()
                .flat_map(ParquetFile::row_groups)
                .collect(),
        })
    }

    /// The files that hold its rows.
    pub(crate) fn paths(&self) -> impl Iterator<Item = &Path> {
        let files = self.groups.chunk_by(|a, b| Arc::ptr_eq(&a.file, &b.file));
        files.filter_map(|groups| groups[0].file.source.local_path())
    }
}

#[async_trait]
impl TableProvider for ParquetTable {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn statistics(&self) -> Option<Statistics> {
        Some(statistics::summarize(&self.groups, &self.schema))
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let is_read = |caveat: &&Caveat| projection.is_none_or(|p| p.contains(&caveat.column));
        if let Some(caveat) = self.caveats.iter().find(is_read) {
            return plan_err!("{}", caveat.message);
        }
        let mut groups = self.groups.clone();
        if let Some(filter) = conjunction(filters.iter().cloned().map(unnormalize_col)) {
            // Pruning only saves work: the plan above applies the filter in any case.
            let columns = DFSchema::try_from(self.schema())?;
            if let Ok(predicate) = session.create_physical_expr(filter, &columns) {
                statistics::prune(&mut groups, &self.schema, predicate);
            }
        }
        let resources = Resources {
            threads: session.config().target_partitions(),
            limit_bytes: limit_bytes(session.runtime_env()),
        };
        Ok(Arc::new(ParquetScanExec::new(
            groups,
            project_schema(&self.schema, projection)?,
            limit.filter(|_| filters.is_empty()),
            resources,
        )))
    }
}
