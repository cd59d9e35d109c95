//! Which of an operator's columns the plan above it reads, and their delivery.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, new_null_array};
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::arrow::error::ArrowError;
use datafusion::common::{ColumnStatistics, Result, Statistics};
use datafusion::physical_expr::projection::ProjectionMapping;
use datafusion::physical_plan::PlanProperties;
use datafusion::physical_plan::metrics::{BaselineMetrics, RecordOutput};

use super::convert::Batches;
use super::listed;

/// A projection that is embedded in an operator, which then never carries the other columns.
#[derive(Clone, Debug)]
pub(super) struct Output {
    /// How many columns the operator can make.
    width: usize,
    projection: Option<Vec<usize>>,
    properties: Arc<PlanProperties>,
}

impl Output {
    /// Every column.
    pub(super) fn new(properties: PlanProperties) -> Self {
        Self {
            width: properties.eq_properties.schema().fields().len(),
            projection: None,
            properties: Arc::new(properties),
        }
    }

    pub(super) fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    pub(super) fn projection(&self) -> Option<Vec<usize>> {
        self.projection.clone()
    }

    fn schema(&self) -> &SchemaRef {
        self.properties.eq_properties.schema()
    }

    /// Some of the output's columns: their indexes among all that can be made, and their schema.
    pub(super) fn select(&self, columns: &[usize]) -> Result<(Vec<usize>, SchemaRef)> {
        let schema = Arc::new(self.schema().project(columns)?);
        let origin = |&column: &usize| self.projection.as_ref().map_or(column, |p| p[column]);
        Ok((columns.iter().map(origin).collect(), schema))
    }

    pub(super) fn narrowed(&self, columns: Option<Vec<usize>>) -> Result<Self> {
        let Some(columns) = columns else {
            return Ok(self.clone());
        };
        let (projection, schema) = self.select(&columns)?;
        let mapping = ProjectionMapping::from_indices(&columns, self.schema())?;
        let known = &self.properties.eq_properties;
        let properties = PlanProperties::clone(&self.properties)
            .with_partitioning(self.properties.partitioning.project(&mapping, known))
            .with_eq_properties(known.project(&mapping, schema));
        Ok(Self {
            width: self.width,
            projection: Some(projection),
            properties: Arc::new(properties),
        })
    }

    /// The statistics of an operator that keeps its input's rows and may append columns.
    pub(super) fn statistics(&self, input: &Statistics) -> Arc<Statistics> {
        let mut statistics = input.clone();
        if self.projection.is_some() || self.width > input.column_statistics.len() {
            statistics.total_byte_size = statistics.total_byte_size.to_inexact();
        }
        let columns = &mut statistics.column_statistics;
        columns.resize(self.width, ColumnStatistics::new_unknown());
        Arc::new(statistics.project(self.projection.as_ref()))
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.projection {
            Some(columns) => write!(f, ", projection=[{}]", listed(columns)),
            None => Ok(()),
        }
    }
}

/// An operator's columns for some rows, and how many rows those are.
pub(super) type Columns = spillring_operators::Result<(Vec<ArrayRef>, usize)>;

pub(super) fn columns_of(batch: spillring_operators::Result<RecordBatch>) -> Columns {
    batch
        .map(RecordBatch::into_parts)
        .map(|(_, columns, rows)| (columns, rows))
}

/// Makes batches of the schema that the plan promises, and counts them.
///
/// Column `i` of a batch is column `picks[i]` of the operator's.
pub(super) fn deliver(
    mut source: impl Iterator<Item = Columns> + Send + 'static,
    picks: Vec<usize>,
    schema: SchemaRef,
    metrics: BaselineMetrics,
) -> Batches {
    let compute = metrics.elapsed_compute().clone();
    let timed = std::iter::from_fn(move || {
        let _timer = compute.timer();
        source.next()
    });
    Box::new(timed.map(move |made| {
        let (made, rows) = made?;
        let columns = picks.iter().zip(schema.fields());
        let columns = columns.map(|(&pick, field)| as_type(&made[pick], field.data_type()));
        let columns = columns.collect::<Result<_, _>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        let batch = RecordBatch::try_new_with_options(schema.clone(), columns, &options)?;
        Ok(batch.record_output(&metrics))
    }))
}

fn as_type(column: &ArrayRef, data_type: &DataType) -> Result<ArrayRef, ArrowError> {
    if column.data_type() == data_type {
        return Ok(column.clone());
    }
    if data_type.is_null() {
        return Ok(new_null_array(data_type, column.len()));
    }
    let strict = CastOptions {
        safe: false,
        ..CastOptions::default()
    };
    cast_with_options(column, data_type, &strict)
}
