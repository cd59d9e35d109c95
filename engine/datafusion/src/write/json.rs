//! JSON Lines: an object a row, with every key present.

use std::sync::Arc;

use datafusion::arrow::array::{Array, AsArray, PrimitiveArray, RecordBatch};
use datafusion::arrow::datatypes::{
    ArrowPrimitiveType, DataType, FieldRef, Float32Type, Float64Type,
};
use datafusion::arrow::error::ArrowError;
use datafusion::arrow::json::writer::{self, EncoderFactory, EncoderOptions, NullableEncoder};
use datafusion::arrow::json::{LineDelimitedWriter, WriterBuilder};
use serde::Serialize;

use super::encoder::{Encoder, Stream, Written};

pub(super) struct JsonLines(LineDelimitedWriter<Stream>);

impl JsonLines {
    pub(super) fn new(stream: Stream) -> Self {
        let builder = WriterBuilder::new().with_explicit_nulls(true);
        Self(
            builder
                .with_encoder_factory(Arc::new(KeepNonFinite))
                .build(stream),
        )
    }
}

impl Encoder for JsonLines {
    fn write(&mut self, batch: &RecordBatch) -> Written {
        Ok(self.0.write(batch)?)
    }

    fn finish(mut self: Box<Self>) -> Written {
        self.0.finish()?;
        self.0.into_inner().finish()
    }
}

/// JSON has no NaN or infinity. Arrow would write `null` for them; this writes their names.
#[derive(Debug)]
struct KeepNonFinite;

impl EncoderFactory for KeepNonFinite {
    fn make_default_encoder<'a>(
        &self,
        _field: &'a FieldRef,
        array: &'a dyn Array,
        _options: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        let encoder: Box<dyn writer::Encoder> = match array.data_type() {
            DataType::Float32 => Box::new(Floats(array.as_primitive::<Float32Type>())),
            DataType::Float64 => Box::new(Floats(array.as_primitive::<Float64Type>())),
            _ => return Ok(None),
        };
        Ok(Some(NullableEncoder::new(encoder, array.nulls().cloned())))
    }
}

struct Floats<'a, T: ArrowPrimitiveType>(&'a PrimitiveArray<T>);

impl<T: ArrowPrimitiveType<Native: Into<f64> + Serialize>> writer::Encoder for Floats<'_, T> {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        let value = self.0.value(row);
        match value.into() {
            f64::INFINITY => out.extend(b"\"Infinity\""),
            f64::NEG_INFINITY => out.extend(b"\"-Infinity\""),
            wide if wide.is_nan() => out.extend(b"\"NaN\""),
            _ => serde_json::to_writer(out, &value).expect("a vector takes any number"),
        }
    }
}
