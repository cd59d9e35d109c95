//! The table that users register.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{Fields, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::stats::Precision;
use datafusion::common::{DFSchema, Statistics, plan_err, project_schema};
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;

use super::exec::Resources;
use super::file::{ParquetFile, ParquetInput};
use super::file_list::FileList;
use super::reader::limit_bytes;
use super::request::ScanRequest;
use super::statistics;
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
    files: FileList,
}

impl ParquetTable {
    /// Reads the footers of the files, whose rows follow one another in this order.
    ///
    /// # Errors
    ///
    /// If there is no file, if one is unreadable, truncated or corrupt, or if two give a column
    /// types that have no common one. The message names the file.
    pub fn open(paths: Vec<PathBuf>) -> Result<Self> {
        let inputs = paths.iter().map(|path| ParquetInput::local(path, path));
        Self::open_partitioned(inputs.collect::<Result<_>>()?, &Fields::empty())
    }

    /// Like [`Self::open`], for files or objects that have values of the `partition_columns`.
    #[doc(hidden)]
    pub fn open_partitioned(inputs: Vec<ParquetInput>, partition_columns: &Fields) -> Result<Self> {
        if inputs.is_empty() {
            return plan_err!("a Parquet table needs at least one file");
        }
        let mut union = SchemaUnion::default();
        let files = FileList::open(inputs, |file| {
            union.add(&file.source.to_string(), file.stored_columns());
            Ok(())
        })?;
        let (stored, caveats) = union.finish();
        if let Some(clash) = caveats.iter().find(|c| c.kind != CaveatKind::Unreadable) {
            return plan_err!("{}", clash.message);
        }
        let fields = stored.fields().iter().chain(partition_columns).cloned();
        Ok(Self {
            schema: Arc::new(Schema::new(Fields::from_iter(fields))),
            caveats,
            files,
        })
    }

    /// The files that hold its rows. `None` if any is not local.
    pub(crate) fn paths(&self) -> Option<Vec<&Path>> {
        self.files.inputs().map(ParquetInput::local_path).collect()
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
        let Some(files) = self.files.kept_files() else {
            let unknown = Statistics::new_unknown(&self.schema);
            return Some(unknown.with_num_rows(Precision::Exact(self.files.rows())));
        };
        let groups = Vec::from_iter(files.into_iter().flat_map(ParquetFile::row_groups));
        Some(statistics::summarize(&groups, &self.schema))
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
        let columns = DFSchema::try_from(self.schema())?;
        let filter = conjunction(filters.iter().cloned().map(unnormalize_col));
        let predicate = filter.and_then(|all| session.create_physical_expr(all, &columns).ok());
        let request = ScanRequest {
            schema: project_schema(&self.schema, projection)?,
            pruning: predicate.map(|predicate| (predicate, self.schema())),
            limit: limit.filter(|_| filters.is_empty()),
        };
        let resources = Resources {
            threads: session.config().target_partitions(),
            limit_bytes: limit_bytes(session.runtime_env()),
        };
        self.files.scan(request, resources)
    }
}
