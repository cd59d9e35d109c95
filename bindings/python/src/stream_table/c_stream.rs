//! The consumer's side of the Arrow C stream interface.
//!
//! Arrow's own reader is not used, because it refuses the columns of type NULL that Polars makes,
//! and panics on an error that has no message.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_int};
use std::io;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions, StructArray};
use datafusion::arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::arrow::ffi::{FFI_ArrowArray, FFI_ArrowSchema, from_ffi_and_data_type};
use datafusion::arrow::ffi_stream::FFI_ArrowArrayStream;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use spillring_cli::{Error, Result};

pub(super) fn unreadable(cause: impl std::fmt::Display) -> Error {
    Error::Failed(format!("cannot read the Arrow stream: {cause}"))
}

/// A stream whose batches point into the producer's memory.
pub(super) struct CStream {
    stream: FFI_ArrowArrayStream,
    c_schema: FFI_ArrowSchema,
    pub(super) schema: SchemaRef,
}

impl CStream {
    pub(super) fn of(source: &Bound<'_, PyAny>) -> Result<Self> {
        let capsule = source.call_method0("__arrow_c_stream__");
        let capsule = capsule.map_err(unreadable)?;
        let capsule = capsule.cast::<PyCapsule>().map_err(unreadable)?;
        let pointer = capsule.pointer_checked(Some(c"arrow_array_stream"));
        let pointer = pointer.map_err(unreadable)?.cast().as_ptr();
        // SAFETY: a capsule of this name holds an `ArrowArrayStream`, and lives during the call.
        // The call moves the stream out and marks the capsule's as released, as the protocol says.
        let mut stream = unsafe { FFI_ArrowArrayStream::from_raw(pointer) };
        let get_schema = stream.release.and(stream.get_schema);
        let get_schema = get_schema.ok_or_else(|| unreadable("it has been consumed"))?;

        let mut c_schema = FFI_ArrowSchema::empty();
        // SAFETY: the stream is not released, and the output is ours.
        let code = unsafe { get_schema(&raw mut stream, &raw mut c_schema) };
        check(&mut stream, code)?;
        if c_schema.format() != "+s" {
            return Err(Error::usage(
                "the Arrow stream is of a single column: put that in a table or a data frame",
            ));
        }
        let schema = Schema::try_from(&c_schema).map_err(unreadable)?.into();
        Ok(Self {
            stream,
            c_schema,
            schema,
        })
    }

    pub(super) fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        let get_next = self.stream.get_next;
        let get_next = get_next.ok_or_else(|| unreadable("it has no get_next"))?;
        let mut array = FFI_ArrowArray::empty();
        // SAFETY: the stream is not released, and the output is ours.
        let code = unsafe { get_next(&raw mut self.stream, &raw mut array) };
        check(&mut self.stream, code)?;
        if array.is_released() {
            return Ok(None);
        }
        // SAFETY: the interface promises an array of the stream's schema, which is ours to own.
        let data = unsafe {
            drop_buffers_of_nulls(&mut array, &self.c_schema);
            from_ffi_and_data_type(array, DataType::Struct(self.schema.fields().clone()))
        };
        let data = data.map_err(unreadable)?;
        let options = RecordBatchOptions::new().with_row_count(Some(data.len()));
        let (_, columns, _) = StructArray::from(data).into_parts();
        let batch = RecordBatch::try_new_with_options(self.schema.clone(), columns, &options);
        batch.map(Some).map_err(unreadable)
    }
}

fn check(stream: &mut FFI_ArrowArrayStream, code: c_int) -> Result<()> {
    if code == 0 {
        return Ok(());
    }
    // SAFETY: the last call failed, so this gives NULL or a C string that lasts until the next.
    let message = unsafe {
        let message = stream.get_last_error.map(|get| get(stream));
        let message = message.filter(|message| !message.is_null());
        message.map(|message| CStr::from_ptr(message).to_string_lossy())
    };
    Err(match message {
        Some(message) => unreadable(message),
        None => unreadable(io::Error::from_raw_os_error(code)),
    })
}

/// An array of type NULL has no buffer. Polars gives it an unused one.
///
/// # Safety
///
/// `array` must be of the type `schema`, and nothing else may use it or its children meanwhile.
unsafe fn drop_buffers_of_nulls(array: &mut FFI_ArrowArray, schema: &FFI_ArrowSchema) {
    if schema.format() == "n" {
        array.n_buffers = 0;
    }
    for (index, child) in schema.children().take(array.num_children()).enumerate() {
        // SAFETY: the array has a child at this index, of the schema's child's type.
        unsafe { drop_buffers_of_nulls(&mut **array.children.add(index), child) }
    }
}
