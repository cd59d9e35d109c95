//! Arrow IPC: the file format in a file, the stream format in a pipe.

use std::io::Write;
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, FieldRef, Schema, SchemaRef};
use datafusion::arrow::ipc::writer::{FileWriter, StreamWriter};

use super::{Encoder, Stream, Written};
use crate::pieces::pieces;

pub(super) struct Ipc {
    writer: Writer,
    schema: SchemaRef,
}

enum Writer {
    File(FileWriter<Stream>),
    Stream(StreamWriter<Stream>),
}

impl Ipc {
    pub(super) fn file(stream: Stream, schema: &Schema) -> Written<Self> {
        let schema = plain_schema(schema);
        Ok(Self {
            writer: Writer::File(FileWriter::try_new(stream, &schema)?),
            schema,
        })
    }

    pub(super) fn stream(stream: Stream, schema: &Schema) -> Written<Self> {
        let schema = plain_schema(schema);
        Ok(Self {
            writer: Writer::Stream(StreamWriter::try_new(stream, &schema)?),
            schema,
        })
    }
}

impl Encoder for Ipc {
    fn write(&mut self, batch: &RecordBatch) -> Written {
        for piece in pieces(batch.clone()) {
            let columns = (piece.columns().iter().zip(self.schema.fields()))
                .map(|(array, field)| cast(array, field.data_type()))
                .collect::<Result<_, _>>()?;
            let options = RecordBatchOptions::new().with_row_count(Some(piece.num_rows()));
            let piece = RecordBatch::try_new_with_options(self.schema.clone(), columns, &options)?;
            match &mut self.writer {
                Writer::File(writer) => writer.write(&piece)?,
                Writer::Stream(writer) => writer.write(&piece)?,
            }
        }
        Ok(())
    }

    fn finish(self: Box<Self>) -> Written {
        let mut stream = match self.writer {
            Writer::File(writer) => writer.into_inner()?,
            Writer::Stream(writer) => writer.into_inner()?,
        };
        Ok(stream.flush()?)
    }
}

fn plain_schema(schema: &Schema) -> SchemaRef {
    Arc::new(Schema::new(
        schema.fields().iter().map(plain_field).collect::<Vec<_>>(),
    ))
}

fn plain_field(field: &FieldRef) -> FieldRef {
    Arc::new(
        field
            .as_ref()
            .clone()
            .with_data_type(plain_type(field.data_type())),
    )
}

/// The type without sharing. A file cannot change its dictionary between batches, and a view would
/// bring along every buffer that it points into.
fn plain_type(data_type: &DataType) -> DataType {
    match data_type {
        DataType::Dictionary(_, values) => plain_type(values),
        DataType::Utf8View => DataType::Utf8,
        DataType::BinaryView => DataType::Binary,
        DataType::List(item) => DataType::List(plain_field(item)),
        DataType::LargeList(item) => DataType::LargeList(plain_field(item)),
        DataType::FixedSizeList(item, len) => DataType::FixedSizeList(plain_field(item), *len),
        DataType::Map(entries, sorted) => DataType::Map(plain_field(entries), *sorted),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(plain_field).collect()),
        other => other.clone(),
    }
}
