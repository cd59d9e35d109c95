//! Gives a result's columns the names and types under which other programs read them rightly.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};

use super::encoder::{Encoder, Written};
use crate::pieces::pieces;
use crate::schema::{convert, map_leaves, plain};

const UUID_EXTENSION: &str = "arrow.uuid";
const JSON_EXTENSION: &str = "arrow.json";

/// `schema` with `retype` applied to each leaf, and with a number after each repeated name.
pub(super) fn for_file(schema: &Schema, retype: impl Fn(&Field) -> DataType) -> SchemaRef {
    let mut taken: HashSet<_> = schema.fields().iter().map(|f| f.name().clone()).collect();
    let mut seen = HashSet::new();
    let fields = schema.fields().iter().map(|field| {
        let mut name = field.name().clone();
        if !seen.insert(field.name()) {
            let mut numbered = (1..).map(|number| format!("{}_{number}", field.name()));
            name = numbered
                .find(|name| taken.insert(name.clone()))
                .unwrap_or(name);
        }
        map_leaves(field, &mut |leaf| with_type(leaf, retype(leaf))).with_name(name)
    });
    let fields: Vec<_> = fields.collect();
    Arc::new(Schema::new_with_metadata(fields, schema.metadata().clone()))
}

/// A cast keeps a field's metadata, and readers refuse an extension on the wrong type.
fn with_type(leaf: &Field, data_type: DataType) -> Field {
    let fits = match leaf.extension_type_name() {
        Some(UUID_EXTENSION) => data_type == DataType::FixedSizeBinary(16),
        Some(JSON_EXTENSION) => data_type.is_string(),
        _ => true,
    };
    match fits {
        true => leaf.clone().with_data_type(data_type),
        false => Field::new(leaf.name(), data_type, leaf.is_nullable()),
    }
}

/// The type of a leaf in CSV and JSON.
pub(super) fn text_type(leaf: &Field) -> DataType {
    match (leaf.extension_type_name(), leaf.data_type()) {
        (Some(UUID_EXTENSION), DataType::FixedSizeBinary(16)) => DataType::Utf8,
        (_, other) => other.clone(),
    }
}

/// The type of a leaf without sharing. A file cannot change its dictionary between batches, and a
/// view would bring along every buffer that it points into.
pub(super) fn unshared_type(leaf: &Field) -> DataType {
    match leaf.data_type() {
        large @ (DataType::LargeUtf8 | DataType::LargeBinary) => large.clone(),
        other => plain(other),
    }
}

/// Makes `encoder` receive the UUIDs among the columns of `schema` as text.
pub fn with_uuids_as_text(encoder: Box<dyn Encoder>, schema: &Schema) -> Box<dyn Encoder> {
    let schema = for_file(schema, text_type);
    Box::new(Converting { encoder, schema })
}

/// Hands an encoder small batches of the schema that it was opened with.
pub(super) struct Converting {
    pub encoder: Box<dyn Encoder>,
    pub schema: SchemaRef,
}

impl Encoder for Converting {
    fn write(&mut self, batch: &RecordBatch) -> Written {
        for piece in pieces(batch.clone()) {
            let columns = piece.columns().iter().zip(self.schema.fields());
            let columns = columns.map(|(array, field)| {
                convert(array, field.data_type())
                    .map_err(|cause| format!("column \"{}\": {cause}", field.name()))
            });
            let columns = columns.collect::<Result<_, _>>()?;
            let options = RecordBatchOptions::new().with_row_count(Some(piece.num_rows()));
            let piece = RecordBatch::try_new_with_options(self.schema.clone(), columns, &options)?;
            self.encoder.write(&piece)?;
        }
        Ok(())
    }

    fn finish(self: Box<Self>) -> Written {
        self.encoder.finish()
    }
}
