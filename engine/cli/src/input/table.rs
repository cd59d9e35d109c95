//! A table of CSV, JSON or Arrow files: their columns, then any partition columns.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{Field, FieldRef, Fields, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{Result as PlanResult, project_schema};
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;

use super::file::InputFile;
use super::hive;
use super::options::plain_name;
use super::reader::{ColumnWarning, Reader};
use super::scan::{FileScanExec, Origin, Scan};
use crate::{Error, Result, terminal};

#[derive(Debug)]
pub(super) struct FileTable {
    files: Vec<InputFile>,
    reader: Reader,
    /// The columns that the reader has.
    stored: SchemaRef,
    partition_columns: Fields,
    schema: SchemaRef,
    /// One for each column of `schema`.
    origins: Vec<Origin>,
    /// Each with the index of its column in `stored`.
    warnings: Vec<(usize, ColumnWarning)>,
    /// The rows, and the bytes that they take beside 8 for each column.
    size: Option<(usize, usize)>,
}

impl FileTable {
    /// `reader` knows the `files` by their indexes.
    pub(super) fn new(files: Vec<InputFile>, reader: Reader, stored: SchemaRef) -> Self {
        Self {
            files,
            reader,
            partition_columns: Fields::empty(),
            schema: stored.clone(),
            origins: (0..stored.fields().len()).map(Origin::Stored).collect(),
            stored,
            warnings: Vec::new(),
            size: None,
        }
    }

    /// Adds what was learnt by reading the files through.
    pub(super) fn with_findings(
        self,
        warnings: Vec<(usize, ColumnWarning)>,
        size: (usize, usize),
    ) -> Self {
        Self {
            warnings,
            size: Some(size),
            ..self
        }
    }

    /// Appends the columns of the files' partition values. They replace stored ones of their names.
    pub(super) fn with_partition_columns(mut self, columns: &Fields) -> Self {
        let is_replaced = |stored: &FieldRef| {
            let name = plain_name(stored.name());
            columns.iter().any(|key| plain_name(key.name()) == name)
        };
        let stored = (self.stored.fields().iter().cloned()).zip((0..).map(Origin::Stored));
        let keys = columns.iter().cloned().zip((0..).map(Origin::Partition));
        let all = stored.filter(|(field, _)| !is_replaced(field)).chain(keys);
        let fields: Vec<_>;
        (fields, self.origins) = all.unzip();
        self.schema = Arc::new(Schema::new(fields));
        self.partition_columns = columns.clone();
        self
    }

    /// A scan of all files that has the schema `output`. `None` if the table lacks such columns.
    pub(super) fn scan_as(&self, output: &Schema) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        let origin = |wanted: &FieldRef| {
            let (index, field) = self.schema.column_with_name(wanted.name())?;
            let origin = self.origins[index];
            // Arrow's reader converts a stored column to the type that is asked for.
            let converts = matches!(
                (&self.reader, origin),
                (Reader::Serial(_), Origin::Stored(_))
            );
            (converts || field.data_type() == wanted.data_type()).then_some(origin)
        };
        let origins: Option<Vec<_>> = output.fields().iter().map(origin).collect();
        let files = (0..self.files.len()).collect();
        let scan = |origins| self.plan(files, origins, Arc::new(output.clone()));
        origins.map(scan).transpose()
    }

    fn plan(
        &self,
        files: Vec<usize>,
        mut origins: Vec<Origin>,
        output: SchemaRef,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let (mut columns, mut fields) = (Vec::new(), Vec::<Field>::new());
        for (origin, field) in origins.iter_mut().zip(output.fields()) {
            if let Origin::Stored(index) = origin {
                columns.push(std::mem::replace(index, fields.len()));
                fields.push(Field::clone(field));
            }
        }
        for (_, warning) in self.warnings.iter().filter(|(at, _)| columns.contains(at)) {
            match warning {
                ColumnWarning::Note(text, once) => once.call_once(|| terminal::note(text)),
                ColumnWarning::Refusal(text) => return Err(Error::failed(text)),
            }
        }
        let part = |all: usize| all.div_ceil(self.files.len()) * files.len();
        let size = self.size.map(|(rows, bytes)| (part(rows), part(bytes)));
        let scan = Scan {
            reader: self.reader.clone(),
            files: files
                .iter()
                .map(|&at| (at, self.files[at].clone()))
                .collect(),
            stored: (columns, Arc::new(Schema::new(fields))),
            output: (origins, output),
        };
        Ok(Arc::new(FileScanExec::new(scan, size)))
    }
}

#[async_trait]
impl TableProvider for FileTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    /// The `filters` are those that a partitioned table passes on.
    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        _limit: Option<usize>,
    ) -> PlanResult<Arc<dyn ExecutionPlan>> {
        let files = hive::prune(session, &self.files, &self.partition_columns, filters)?;
        let origins = match projection {
            Some(columns) => columns.iter().map(|&at| self.origins[at]).collect(),
            None => self.origins.clone(),
        };
        Ok(self.plan(files, origins, project_schema(&self.schema, projection)?)?)
    }
}
