//! The columns of a file as Arrow fields, and the Parquet columns (leaves) that store each.
//!
//! Each top-level column is converted by itself, so one of an unknown type leaves the others
//! readable. Two of the `parquet` crate's conversions lose data, and are replaced:
//! - INT96 is read in microseconds, because nanoseconds end in the year 2262.
//! - An interval is read as 12 bytes and converted afterwards, which keeps its months.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use datafusion::arrow::datatypes::{DataType, Field, Fields, IntervalUnit, Schema, TimeUnit};
use datafusion::arrow::ipc::root_as_message;
use parquet::arrow::{
    ARROW_SCHEMA_META_KEY, FieldLevels, ProjectionMask, encode_arrow_schema,
    parquet_to_arrow_field_levels, parquet_to_arrow_schema,
};
use parquet::basic::{ConvertedType, Type as Physical};
use parquet::errors::Result;
use parquet::file::metadata::{FileMetaData, KeyValue};
use parquet::schema::types::{SchemaDescriptor, Type, TypePtr};

use super::error::{corrupt, message};
use crate::schema::{INTERVAL_BYTES, StoredColumn, leaf_types, map_leaves, plain, stored_columns};

#[derive(Debug)]
pub(super) struct Layout {
    columns: Vec<Column>,
    by_name: HashMap<String, usize>,
}

#[derive(Debug)]
pub(super) struct Column {
    /// What its values are once they are read.
    pub field: Field,
    pub leaves: Range<usize>,
    pub unreadable: Option<String>,
    /// The Parquet type and the Arrow field that the `parquet` crate is given to decode it.
    decoded_as: (TypePtr, Field),
}

impl Layout {
    /// Leaves out the columns that have the name of one of `hidden`.
    pub fn new(header: &FileMetaData, hidden: &Fields) -> Self {
        let descriptor = header.schema_descr();
        let roots = descriptor.root_schema().get_fields();
        let mut leaves = vec![0..0; roots.len()];
        for leaf in 0..descriptor.num_columns() {
            let known = &mut leaves[descriptor.get_column_root_idx(leaf)];
            *known = leaf - known.len()..leaf + 1;
        }
        let hints = arrow_schema(header).and_then(decode_hints);
        let hints = hints.filter(|hints| hints.len() == roots.len());
        let columns = roots.iter().zip(leaves).enumerate();
        // A group without leaves has no Arrow field.
        let columns = columns.filter(|(_, (_, leaves))| !leaves.is_empty());
        let columns = columns.filter(|(_, (root, _))| hidden.find(root.name()).is_none());
        let columns = columns.map(|(index, (root, leaves))| {
            let hint = hints.as_ref().map(|hints| &hints[index]);
            Column::new(root, leaves.clone(), hint).unwrap_or_else(|cause| {
                let field = Field::new(root.name(), DataType::Null, true);
                Column {
                    decoded_as: (Arc::clone(root), field.clone()),
                    field,
                    leaves,
                    unreadable: Some(message(cause)),
                }
            })
        });
        let columns: Vec<_> = columns.collect();
        let names = columns.iter().map(|column| column.field.name().clone());
        Self {
            by_name: names.zip(0..).collect(),
            columns,
        }
    }

    pub fn columns(&self) -> &[Column] {
        &self.columns
    }

    pub fn find(&self, name: &str) -> Option<&Column> {
        self.by_name.get(name).map(|&index| &self.columns[index])
    }
}

/// The schema that an Arrow-based writer has stored, which refines the Parquet types.
pub(super) fn arrow_schema(header: &FileMetaData) -> Option<&str> {
    let mut pairs = header.key_value_metadata()?.iter();
    let pair = pairs.find(|pair| pair.key == ARROW_SCHEMA_META_KEY)?;
    pair.value.as_deref()
}

fn decode_hints(encoded: &str) -> Option<Vec<StoredColumn>> {
    let bytes = BASE64_STANDARD.decode(encoded).ok()?;
    let bytes = match &bytes[..] {
        [0xff, 0xff, 0xff, 0xff, _, _, _, _, message @ ..] => message,
        message => message,
    };
    let schema = root_as_message(bytes).ok()?.header_as_schema()?;
    Some(stored_columns(schema))
}

impl Column {
    fn new(root: &TypePtr, leaves: Range<usize>, hint: Option<&StoredColumn>) -> Result<Self> {
        if let Some(cause) = hint.and_then(|hint| hint.unreadable.as_ref()) {
            return Err(corrupt(cause));
        }
        let descriptor = alone(root)?;
        // The stored schema is only advice, and some tools rename columns without updating it.
        let hinted = hint.and_then(|hint| to_arrow(&descriptor, Some(&hint.field)).ok());
        let hinted_types = hint.filter(|_| hinted.is_some());
        let hinted_types = hinted_types.map_or(Vec::new(), |hint| leaf_types(&hint.field));
        let field = hinted.map_or_else(|| to_arrow(&descriptor, None), Ok)?;

        let mut stored = descriptor.columns().iter().enumerate();
        let mut has_intervals = false;
        let field = map_leaves(&field, &mut |leaf| {
            let Some((index, stored)) = stored.next() else {
                return leaf.clone();
            };
            let hinted = hinted_types.get(index).map(plain);
            let data_type = match (stored.physical_type(), stored.converted_type(), hinted) {
                (_, _, Some(DataType::Timestamp(..))) => return leaf.clone(),
                (Physical::INT96, ..) => DataType::Timestamp(TimeUnit::Microsecond, None),
                (_, ConvertedType::INTERVAL, _) => {
                    has_intervals = true;
                    DataType::Interval(IntervalUnit::MonthDayNano)
                }
                _ => return leaf.clone(),
            };
            leaf.clone().with_data_type(data_type)
        });
        let field = field.clone().with_data_type(plain(field.data_type()));
        let decoded = map_leaves(&field, &mut |leaf| match leaf.data_type() {
            DataType::Interval(_) => {
                let bytes = DataType::FixedSizeBinary(INTERVAL_BYTES);
                leaf.clone().with_data_type(bytes)
            }
            _ => leaf.clone(),
        });
        let root = match has_intervals {
            true => with_intervals_as_bytes(root)?,
            false => Arc::clone(root),
        };
        Ok(Self {
            field,
            leaves,
            unreadable: None,
            decoded_as: (root, decoded),
        })
    }

    /// The leaf that stores the column, unless it is nested.
    pub fn flat_leaf(&self) -> Option<usize> {
        let is_flat = !self.field.data_type().is_nested() && self.unreadable.is_none();
        is_flat.then_some(self.leaves.start)
    }

    /// How some of its leaves assemble into an array. The result counts leaves from its first.
    pub fn levels(&self, leaves: Range<usize>) -> Result<FieldLevels> {
        if let Some(cause) = &self.unreadable {
            return Err(corrupt(cause));
        }
        let (root, field) = &self.decoded_as;
        let descriptor = alone(root)?;
        let mask = ProjectionMask::leaves(&descriptor, leaves.map(|at| at - self.leaves.start));
        parquet_to_arrow_field_levels(&descriptor, mask, Some(&Fields::from(vec![field.clone()])))
    }
}

/// A schema of one column.
fn alone(root: &TypePtr) -> Result<SchemaDescriptor> {
    let schema = Type::group_type_builder("schema").with_fields(vec![Arc::clone(root)]);
    Ok(SchemaDescriptor::new(Arc::new(schema.build()?)))
}

fn to_arrow(descriptor: &SchemaDescriptor, hint: Option<&Field>) -> Result<Field> {
    let metadata = hint.map(|hint| {
        let encoded = encode_arrow_schema(&Schema::new(vec![hint.clone()]));
        vec![KeyValue::new(ARROW_SCHEMA_META_KEY.to_owned(), encoded)]
    });
    let schema = parquet_to_arrow_schema(descriptor, metadata.as_ref())?;
    let field = schema.fields().first().map(|field| Field::clone(field));
    field.ok_or_else(|| corrupt("it has no Arrow type"))
}

fn with_intervals_as_bytes(node: &TypePtr) -> Result<TypePtr> {
    let info = node.get_basic_info();
    Ok(Arc::new(match &**node {
        Type::GroupType { fields, .. } => {
            let fields = fields.iter().map(with_intervals_as_bytes);
            Type::GroupType {
                basic_info: info.clone(),
                fields: fields.collect::<Result<_>>()?,
            }
        }
        _ if info.converted_type() == ConvertedType::INTERVAL => {
            Type::primitive_type_builder(info.name(), Physical::FIXED_LEN_BYTE_ARRAY)
                .with_length(INTERVAL_BYTES)
                .with_repetition(info.repetition())
                .build()?
        }
        other => other.clone(),
    }))
}
