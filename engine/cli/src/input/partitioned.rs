//! A table with Hive partitions, which opens a file only when a query needs it.
//!
//! Planning needs a schema before it knows the filters, so the table starts with the schema of its
//! first readable file. A scan prunes by partition values, and opens the files that are left. If
//! they add a column or widen a type, the plan is out of date: the scan fails, and leaves a
//! successor with the wider schema, on which the session plans the statement again.

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{Fields, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{Result as PlanResult, plan_err};
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use parking_lot::Mutex;

use super::file::InputFile;
use super::hive;
use super::open::Opener;
use crate::Result;

/// How many unreadable files may come before the one that gives the first schema.
const SCHEMA_TRIES: usize = 16;

#[derive(Debug)]
pub(super) struct PartitionedTable {
    source: Arc<Source>,
    schema: SchemaRef,
    /// Its table always has the schema `schema`.
    opened: Mutex<Opened>,
    successor: Mutex<Option<Opened>>,
}

#[derive(Debug)]
struct Source {
    opener: Opener,
    files: Vec<InputFile>,
    columns: Fields,
}

/// Some of the files as a table.
#[derive(Clone, Debug)]
struct Opened {
    files: BTreeSet<usize>,
    table: Arc<dyn TableProvider>,
}

impl Source {
    fn open(&self, files: BTreeSet<usize>) -> Result<Opened> {
        let chosen = files.iter().map(|&at| self.files[at].clone()).collect();
        let table = self.opener.open(chosen, &self.columns)?;
        Ok(Opened { files, table })
    }
}

impl PartitionedTable {
    /// `files` have their values of the partition `columns`.
    pub(super) fn open(opener: Opener, files: Vec<InputFile>, columns: Fields) -> Result<Self> {
        let source = Source {
            opener,
            files,
            columns,
        };
        let mut others = 1..source.files.len().min(SCHEMA_TRIES);
        let opened = (source.open([0].into())).or_else(|error| {
            others
                .find_map(|at| source.open([at].into()).ok())
                .ok_or(error)
        })?;
        Ok(Self::new(Arc::new(source), opened))
    }

    fn new(source: Arc<Source>, opened: Opened) -> Self {
        Self {
            source,
            schema: opened.table.schema(),
            opened: Mutex::new(opened),
            successor: Mutex::default(),
        }
    }

    pub(super) fn files(&self) -> &[InputFile] {
        &self.source.files
    }

    /// The same table with a wider schema, if a scan has found one.
    pub(super) fn take_successor(&self) -> Option<Self> {
        let opened = self.successor.lock().take()?;
        Some(Self::new(self.source.clone(), opened))
    }

    /// Opens every file, so that there is a successor if any of them widens the schema.
    pub(super) fn open_all(&self) -> Result<()> {
        self.include(0..self.source.files.len()).map(drop)
    }

    /// A table that has the `wanted` files. `None` if they need a wider schema.
    fn include(
        &self,
        wanted: impl Iterator<Item = usize>,
    ) -> Result<Option<Arc<dyn TableProvider>>> {
        let mut opened = self.opened.lock();
        let mut files = opened.files.clone();
        files.extend(wanted);
        if files.len() > opened.files.len() {
            let more = self.source.open(files)?;
            if more.table.schema().fields() != self.schema.fields() {
                *self.successor.lock() = Some(more);
                return Ok(None);
            }
            *opened = more;
        }
        Ok(Some(opened.table.clone()))
    }
}

#[async_trait]
impl TableProvider for PartitionedTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> PlanResult<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> PlanResult<Arc<dyn ExecutionPlan>> {
        let wanted = hive::prune(session, &self.source.files, &self.source.columns, filters)?;
        let Some(table) = self.include(wanted.into_iter())? else {
            return plan_err!(
                "the files that this query reads have other columns or types than when its view \
                 was created: create the view again"
            );
        };
        table.scan(session, projection, filters, limit).await
    }
}
