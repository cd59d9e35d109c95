//! `UNNEST` of lists, in batches that are bounded in bytes.
//!
//! Unnesting repeats a row's other columns once for each element, so one row with a long list and a
//! large value can make gigabytes. DataFusion's operator is therefore given the rows' numbers in
//! place of those columns, and their values are copied afterwards, a bounded batch at a time.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, UInt32Array};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef, UInt32Type};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::metrics::{
    BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet, RecordOutput,
};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::unnest::UnnestExec as HostUnnestExec;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties, replace_children_if_necessary,
};
use futures::{Stream, StreamExt, TryStreamExt, stream};

use super::{Expression, Plan};
use crate::pieces::{add_row_bytes, cut_by_bytes};

#[derive(Clone, Debug)]
pub(crate) struct UnnestExec {
    stock: HostUnnestExec,
    /// The input position and the output position of each column that is only repeated.
    repeated: Vec<(usize, usize)>,
    metrics: ExecutionPlanMetricsSet,
}

impl UnnestExec {
    /// `None` if `stock` repeats nothing.
    pub(crate) fn replacing(stock: &HostUnnestExec) -> Option<Self> {
        let (lists, structs) = (stock.list_column_indices(), stock.struct_column_indices());
        let (mut repeated, mut output) = (Vec::new(), 0);
        for (input, field) in stock.input().schema().fields().iter().enumerate() {
            let unnested = lists.iter().filter(|l| l.index_in_input_schema == input);
            output += match (unnested.count(), field.data_type()) {
                (0, DataType::Struct(fields)) if structs.contains(&input) => fields.len(),
                (0, _) => {
                    repeated.push((input, output));
                    1
                }
                (times, _) => times,
            };
        }
        (!lists.is_empty() && !repeated.is_empty()).then(|| Self {
            stock: stock.clone(),
            repeated,
            metrics: ExecutionPlanMetricsSet::new(),
        })
    }

    /// `batch` unnested, with each row's number in the repeated columns.
    fn unnest_numbers(
        &self,
        batch: &RecordBatch,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let (inputs, outputs): (Vec<_>, Vec<_>) = self.repeated.iter().copied().unzip();
        let numbers: ArrayRef = Arc::new(UInt32Array::from_iter_values(0..batch.num_rows() as u32));
        let mut columns = batch.columns().to_vec();
        for &input in &inputs {
            columns[input] = numbers.clone();
        }
        let schema = with_numbers(batch.schema_ref(), &inputs);
        let batch = RecordBatch::try_new(schema.clone(), columns)?;
        let unnest = HostUnnestExec::new(
            MemorySourceConfig::try_new_exec(&[vec![batch]], schema, None)?,
            self.stock.list_column_indices().to_vec(),
            self.stock.struct_column_indices().to_vec(),
            with_numbers(&self.schema(), &outputs),
            self.stock.options().clone(),
        );
        unnest?.execute(0, context)
    }

    fn unnest(
        self: Arc<Self>,
        batch: RecordBatch,
        context: Arc<TaskContext>,
    ) -> Result<impl Stream<Item = Result<RecordBatch>>> {
        let mut row_bytes = vec![0; batch.num_rows()];
        for &(input, _) in &self.repeated {
            add_row_bytes(batch.column(input), &mut row_bytes);
        }
        let unnested = self.unnest_numbers(&batch, context)?;
        let fill = move |unnested: RecordBatch| {
            let numbers = unnested.column(self.repeated[0].1);
            let numbers = numbers.as_primitive::<UInt32Type>().clone();
            let sizes = numbers.values().iter().map(|&row| row_bytes[row as usize]);
            let (this, batch) = (self.clone(), batch.clone());
            stream::iter(cut_by_bytes(sizes.collect())).map(move |rows| {
                let mut columns = unnested.slice(rows.start, rows.len()).columns().to_vec();
                let numbers = numbers.slice(rows.start, rows.len());
                for &(input, output) in &this.repeated {
                    columns[output] = take(batch.column(input), &numbers, None)?;
                }
                Ok(RecordBatch::try_new(this.schema(), columns)?)
            })
        };
        Ok(unnested.map_ok(fill).try_flatten())
    }
}

/// `schema` with row numbers in these columns.
fn with_numbers(schema: &Schema, columns: &[usize]) -> SchemaRef {
    let mut fields = schema.fields().to_vec();
    for &column in columns {
        fields[column] = Arc::new(Field::new(fields[column].name(), DataType::UInt32, false));
    }
    Arc::new(Schema::new(fields))
}

impl DisplayAs for UnnestExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        match format {
            DisplayFormatType::TreeRender => Ok(()),
            _ => f.write_str(self.name()),
        }
    }
}

impl ExecutionPlan for UnnestExec {
    fn name(&self) -> &str {
        "SpillringUnnestExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.stock.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        self.stock.children()
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        let stock = replace_children_if_necessary(Arc::new(self.stock.clone()), children)?;
        let ours = stock.downcast_ref().and_then(Self::replacing);
        let ours = ours.ok_or_else(|| internal_datafusion_err!("UNNEST's input has changed"))?;
        Ok(Arc::new(ours))
    }

    without_expressions!();

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let this = Arc::new(self.clone());
        let metrics = BaselineMetrics::new(&self.metrics, partition);
        let input = self.stock.input().execute(partition, context.clone())?;
        let batches = input
            .map(move |batch| this.clone().unnest(batch?, context.clone()))
            .try_flatten()
            .map_ok(move |batch| batch.record_output(&metrics));
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            batches,
        )))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }
}
