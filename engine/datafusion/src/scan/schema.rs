//! The schema of a table, from those of its files.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::logical_expr::binary::binary_numeric_coercion;

use super::file::ParquetFile;

/// Replaces the layouts that the writer happened to use (views, large offsets, dictionaries)
/// with plain ones, whose batches share no buffers and so have a size of their own.
pub(super) fn with_plain_columns(schema: &Schema) -> Schema {
    let fields = schema.fields().iter();
    let fields = fields.map(|field| Field::clone(field).with_data_type(plain(field.data_type())));
    Schema::new(fields.collect::<Vec<_>>())
}

pub(super) fn plain(data_type: &DataType) -> DataType {
    match data_type {
        DataType::LargeUtf8 | DataType::Utf8View => DataType::Utf8,
        DataType::LargeBinary | DataType::BinaryView => DataType::Binary,
        DataType::Dictionary(_, values) => plain(values),
        other => other.clone(),
    }
}

/// Unites the files' columns by name. A column is NULL in the files that lack it, and takes the
/// widest of its types.
pub(super) fn unite(files: &[Arc<ParquetFile>]) -> Result<Schema> {
    let mut united: Vec<(Field, &ParquetFile)> = Vec::new();
    for file in files {
        let path = file.path().display();
        let mut names = HashSet::new();
        for field in file.schema().fields() {
            let name = field.name();
            if !names.insert(name) {
                return plan_err!("the Parquet file {path} has two columns named \"{name}\"");
            }
            let Some((known, origin)) = united.iter_mut().find(|(known, _)| known.name() == name)
            else {
                united.push((Field::clone(field), file));
                continue;
            };
            let Some(wider) = widen(known.data_type(), field.data_type()) else {
                return plan_err!(
                    "column \"{name}\" is {} in {} but {} in {path}: read them as two tables and cast",
                    known.data_type(),
                    origin.path().display(),
                    field.data_type()
                );
            };
            if wider != *known.data_type() {
                *origin = file;
            }
            known.set_data_type(wider);
            known.set_nullable(known.is_nullable() || field.is_nullable());
        }
    }
    let fields = united.into_iter().map(|(field, _)| {
        let lacking = files.iter().any(|file| file.find(field.name()).is_none());
        let nullable = lacking || field.is_nullable();
        field.with_nullable(nullable)
    });
    Ok(Schema::new(fields.collect::<Vec<_>>()))
}

/// A type that holds the values of both without rounding.
fn widen(a: &DataType, b: &DataType) -> Option<DataType> {
    let both = |kind: fn(&DataType) -> bool| kind(a) && kind(b);
    match (a, b) {
        _ if a.equals_datatype(b) => named_alike(a, b).then(|| a.clone()),
        (DataType::Null, other) | (other, DataType::Null) => Some(other.clone()),
        (DataType::Timestamp(a, zone), DataType::Timestamp(b, other_zone)) => {
            (zone == other_zone).then(|| DataType::Timestamp(*a.max(b), zone.clone()))
        }
        _ if both(DataType::is_integer)
            || both(DataType::is_floating)
            || both(DataType::is_decimal) =>
        {
            binary_numeric_coercion(a, b)
        }
        _ => None,
    }
}

/// Whether two types of one shape give the same names to the members of their structs. Writers
/// differ in what they call the items of lists and maps, which means nothing.
fn named_alike(a: &DataType, b: &DataType) -> bool {
    use DataType::{FixedSizeList, LargeList, List, Map, Struct};
    let members_alike = |a: &DataType, b: &DataType, by_name: bool| match (a, b) {
        (Struct(a), Struct(b)) => a.iter().zip(b).all(|(a, b)| {
            (!by_name || a.name() == b.name()) && named_alike(a.data_type(), b.data_type())
        }),
        _ => true,
    };
    match (a, b) {
        (List(a), List(b))
        | (LargeList(a), LargeList(b))
        | (FixedSizeList(a, _), FixedSizeList(b, _)) => named_alike(a.data_type(), b.data_type()),
        (Map(a, _), Map(b, _)) => members_alike(a.data_type(), b.data_type(), false),
        _ => members_alike(a, b, true),
    }
}
