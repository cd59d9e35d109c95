//! Copies a slice of another library's batch into arrays that hold that slice and nothing else.
//!
//! A slice shares the buffers of its whole batch, as do views, dictionaries and runs. Operators
//! would count all of those buffers against the limit, and keep them alive. So the copy has plain
//! values in place of those encodings.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, MutableArrayData, RecordBatch, RecordBatchOptions, make_array,
};
use datafusion::arrow::compute::{cast, take};
use datafusion::arrow::datatypes::{DataType, FieldRef, Fields, Schema, SchemaRef};
use datafusion::arrow::error::ArrowError;

/// The schema of the copies of batches that have `schema`.
pub(super) fn plain_schema(schema: &Schema) -> SchemaRef {
    let fields: Fields = schema.fields().iter().map(plain_field).collect();
    Arc::new(Schema::new(fields))
}

fn plain_field(field: &FieldRef) -> FieldRef {
    let plain = (**field)
        .clone()
        .with_data_type(plain_type(field.data_type()));
    Arc::new(match field.data_type() {
        // The metadata may describe the encoding, and the NULLs may be among the values.
        DataType::Dictionary(..) | DataType::RunEndEncoded(..) => {
            plain.with_metadata(Default::default()).with_nullable(true)
        }
        _ => plain,
    })
}

fn plain_type(data_type: &DataType) -> DataType {
    use DataType::*;
    match data_type {
        Utf8View => Utf8,
        BinaryView => Binary,
        Dictionary(_, values) => plain_type(values),
        RunEndEncoded(_, values) => plain_type(values.data_type()),
        List(item) | ListView(item) => List(plain_field(item)),
        LargeList(item) | LargeListView(item) => LargeList(plain_field(item)),
        FixedSizeList(item, len) => FixedSizeList(plain_field(item), *len),
        Map(entries, sorted) => Map(plain_field(entries), *sorted),
        Struct(fields) => Struct(fields.iter().map(plain_field).collect()),
        other => other.clone(),
    }
}

/// Copies `batch` into the types of `schema`, which is its plain schema.
pub(super) fn copy(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch, ArrowError> {
    let columns = batch.columns().iter().zip(schema.fields());
    let columns = columns.map(|(column, field)| copy_column(column, field.data_type()));
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    RecordBatch::try_new_with_options(schema.clone(), columns.collect::<Result<_, _>>()?, &options)
}

fn copy_column(column: &ArrayRef, plain: &DataType) -> Result<ArrayRef, ArrowError> {
    let rows = match column.as_any_dictionary_opt() {
        // A cast alone would convert the whole dictionary for each slice.
        Some(dictionary) => take(dictionary.values(), dictionary.keys(), None)?,
        None => {
            let data = column.to_data();
            let mut rows = MutableArrayData::new(vec![&data], false, data.len());
            rows.try_extend(0, 0, data.len())?;
            make_array(rows.freeze())
        }
    };
    cast(&rows, plain)
}
