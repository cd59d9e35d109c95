//! Stores the rows of a statement, and then applies them to the table in one step.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{AsArray, RecordBatch, RecordBatchOptions};
use datafusion::arrow::compute::{cast, filter_record_batch, not};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{Result, exec_err};
use datafusion::datasource::sink::DataSink;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType};
use futures::TryStreamExt;
use spillring::Runtime;

use super::contents::Contents;
use super::segment::SegmentWriter;

/// What a statement does with its input.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Change {
    Append,
    Overwrite,
    /// The input is the whole table with its new values. A last column marks the updated rows.
    Update,
    /// The input is the whole table. A last column marks the rows to leave out.
    Delete,
}

#[derive(Debug)]
pub(super) struct TableSink {
    pub table: Arc<Contents>,
    pub table_schema: SchemaRef,
    pub input_schema: SchemaRef,
    pub runtime: Runtime,
    pub change: Change,
    /// The version of the table that the input reads, if it does.
    pub based_on: Option<u64>,
}

impl TableSink {
    /// The rows to store, and how many rows of the batch count as changed.
    fn rows_of(&self, batch: RecordBatch) -> Result<(RecordBatch, usize)> {
        if let Change::Append | Change::Overwrite = self.change {
            return Ok((self.conform(&batch)?, batch.num_rows()));
        }
        let marks = batch.column(batch.num_columns() - 1).as_boolean();
        let rows = match self.change {
            Change::Delete => self.conform(&filter_record_batch(&batch, &not(marks)?)?),
            _ => self.conform(&batch),
        };
        Ok((rows?, marks.true_count()))
    }

    fn conform(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let mut columns = Vec::new();
        for (column, field) in batch.columns().iter().zip(self.table_schema.fields()) {
            if !field.is_nullable() && column.logical_null_count() > 0 {
                let name = field.name();
                return exec_err!("column \"{name}\" is NOT NULL, and a new row has NULL in it");
            }
            columns.push(cast(column, field.data_type())?);
        }
        let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        let schema = Arc::clone(&self.table_schema);
        Ok(RecordBatch::try_new_with_options(
            schema, columns, &options,
        )?)
    }
}

#[async_trait]
impl DataSink for TableSink {
    fn schema(&self) -> &SchemaRef {
        &self.input_schema
    }

    async fn write_all(
        &self,
        mut batches: SendableRecordBatchStream,
        _: &Arc<TaskContext>,
    ) -> Result<u64> {
        let (mut writer, mut changed_rows) = (SegmentWriter::new(&self.runtime), 0);
        while let Some(batch) = batches.try_next().await? {
            let (rows, changed) = self.rows_of(batch)?;
            writer.write(rows).await?;
            changed_rows += changed as u64;
        }
        drop(batches);
        let segments = writer.finish().await?;
        match self.change {
            Change::Append => self.table.append(segments),
            _ => self.table.replace(segments, self.based_on)?,
        }
        Ok(changed_rows)
    }
}

impl DisplayAs for TableSink {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "SpillringTableSink({:?})", self.change)
    }
}
