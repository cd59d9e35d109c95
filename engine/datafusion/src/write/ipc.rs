//! Arrow IPC, as a file or as a stream.

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::Schema;
use datafusion::arrow::ipc::writer::{FileWriter, IpcWriteOptions, StreamWriter};
use datafusion::arrow::ipc::{CompressionType, MetadataVersion};

use super::encoder::{Encoder, Stream, Written};

pub(super) enum Ipc {
    File(FileWriter<Stream>),
    Stream(StreamWriter<Stream>),
}

impl Ipc {
    pub fn new(
        stream: Stream,
        schema: &Schema,
        is_stream: bool,
        codec: Option<CompressionType>,
    ) -> Written<Self> {
        // With the default alignment of 64, a reader that streams a file does not find its schema.
        let options = IpcWriteOptions::try_new(8, false, MetadataVersion::V5)?;
        let options = options.try_with_compression(codec)?;
        Ok(match is_stream {
            true => Self::Stream(StreamWriter::try_new_with_options(stream, schema, options)?),
            false => Self::File(FileWriter::try_new_with_options(stream, schema, options)?),
        })
    }
}

impl Encoder for Ipc {
    fn write(&mut self, batch: &RecordBatch) -> Written {
        match self {
            Self::File(writer) => Ok(writer.write(batch)?),
            Self::Stream(writer) => Ok(writer.write(batch)?),
        }
    }

    fn finish(self: Box<Self>) -> Written {
        match *self {
            Self::File(writer) => writer.into_inner()?.finish(),
            Self::Stream(writer) => writer.into_inner()?.finish(),
        }
    }
}
