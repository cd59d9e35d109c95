//! Reads a serialized Arrow schema one column at a time.
//!
//! The `arrow` crate panics at a type that it does not know, such as the 128-bit integers of
//! Polars. Such a column must not keep the others from being read.

use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::arrow::ipc;

use super::unite::StoredColumn;

/// The columns of `schema`. One of an unknown type is unreadable, and has the type `Null`.
pub fn stored_columns(schema: ipc::Schema) -> Vec<StoredColumn> {
    let columns = schema.fields().into_iter().flatten().map(|stored| {
        let unreadable = unknown_type(stored);
        let field = match unreadable {
            Some(_) => Field::new(stored.name().unwrap_or_default(), DataType::Null, true),
            None => Field::from(stored),
        };
        StoredColumn {
            field,
            unreadable,
            is_empty: false,
        }
    });
    columns.collect()
}

fn unknown_type(field: ipc::Field) -> Option<String> {
    if let Some(bits) = field.type_as_int().map(|int| int.bitWidth())
        && !matches!(bits, 8 | 16 | 32 | 64)
    {
        return Some(format!("integers of {bits} bits are not supported"));
    }
    if field.type_type().variant_name().is_none() {
        return Some("its type is unknown".to_owned());
    }
    field.children()?.iter().find_map(unknown_type)
}
