//! A table as DataFusion's catalog and planner see it.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{Constraints, Result, not_impl_err};
use datafusion::datasource::sink::DataSinkExec;
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{Expr, TableType};
use spillring::Runtime;

use super::contents::Contents;
use super::scan::TableScanExec;
use super::sink::{Change, TableSink};
use crate::exec::Plan;

/// A table in blocks. Its clones share their rows.
#[derive(Clone, Debug)]
pub(crate) struct BlockTable {
    pub(super) schema: SchemaRef,
    pub(super) constraints: Constraints,
    pub(super) defaults: HashMap<String, Expr>,
    pub(super) runtime: Runtime,
    pub(super) contents: Arc<Contents>,
    /// Set in the clone that an `UPDATE` or a `DELETE` inserts into.
    pub(super) rewrite: Option<Change>,
}

impl BlockTable {
    /// A number that every change to the rows raises.
    pub(crate) fn version(&self) -> u64 {
        self.contents.snapshot().version
    }

    pub(super) fn sink(&self, input: &Plan, change: Change) -> TableSink {
        TableSink {
            table: Arc::clone(&self.contents),
            table_schema: Arc::clone(&self.schema),
            input_schema: input.schema(),
            runtime: self.runtime.clone(),
            change,
            based_on: TableScanExec::version_read(input, &self.contents),
        }
    }
}

#[async_trait]
impl TableProvider for BlockTable {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn constraints(&self) -> Option<&Constraints> {
        Some(&self.constraints)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn get_column_default(&self, column: &str) -> Option<&Expr> {
        self.defaults.get(column)
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Plan> {
        let all = || (0..self.schema.fields().len()).collect();
        Ok(Arc::new(TableScanExec::new(
            Arc::clone(&self.contents),
            &self.schema,
            projection.map_or_else(all, Vec::clone),
            session.config().target_partitions(),
            self.runtime.limit_bytes(),
        )?))
    }

    async fn insert_into(&self, _: &dyn Session, input: Plan, operation: InsertOp) -> Result<Plan> {
        let change = match operation {
            InsertOp::Append => Change::Append,
            InsertOp::Overwrite => self.rewrite.unwrap_or(Change::Overwrite),
            InsertOp::Replace => return not_impl_err!("REPLACE INTO is not supported"),
        };
        let sink = Arc::new(self.sink(&input, change));
        Ok(Arc::new(DataSinkExec::new(input, sink, None)))
    }
}
