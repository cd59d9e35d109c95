//! Hands a running query to another library, through the Arrow C stream interface.

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchReader};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::arrow::error::ArrowError;
use datafusion::arrow::ffi_stream::FFI_ArrowArrayStream;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use spillring_cli::{Query, Session};

use crate::job::{Display, Job};

enum Message {
    Schema(SchemaRef),
    Batch(RecordBatch),
    End,
}

/// Starts `query`, and returns its stream once there is a first batch.
///
/// The C interface carries an error only as text. Most queries do most of their work before their
/// first batch, so waiting for it here lets most failures, and Ctrl-C, raise the right exception.
pub(crate) fn stream<'py>(
    py: Python<'py>,
    session: &Arc<Session>,
    query: Query,
    display: Display,
) -> PyResult<Bound<'py, PyCapsule>> {
    let mut job = Job::spawn(session, display, async move |worker| {
        let execution = worker.start(&query).await?;
        worker.send(Message::Schema(execution.schema()))?;
        let send = |batch: RecordBatch| match batch.num_rows() {
            0 => Ok(()),
            _ => worker.send(Message::Batch(batch)),
        };
        execution.for_each(send).await?;
        Ok(Message::End)
    })?;
    let started = job.next(py).and_then(|schema| Ok((schema, job.next(py)?)));
    job.clear_progress(py);
    let (Message::Schema(schema), first) = started? else {
        unreachable!("the schema is sent first")
    };
    let reader = Reader {
        schema,
        first: Some(first),
        state: State::Running(job),
    };
    let stream = FFI_ArrowArrayStream::new(Box::new(reader));
    PyCapsule::new_with_value(py, stream, c"arrow_array_stream")
}

struct Reader {
    schema: SchemaRef,
    first: Option<Message>,
    state: State,
}

enum State {
    Running(Job<Message>),
    Ended,
    /// Every later call fails too, so that no consumer takes a part of the result for the whole.
    Failed(String),
}

/// Waits for a message. The consumer may call from any thread, with or without the GIL.
fn receive(job: &mut Job<Message>) -> Result<Message, String> {
    let in_python = |py: Python<'_>| {
        let message = job.next(py);
        if !matches!(message, Ok(Message::Batch(_))) {
            job.clear_progress(py);
        }
        message.map_err(|error| error.to_string())
    };
    // A consumer's own thread must not ask for the GIL, which the thread that waits for it may hold.
    let message = is_python_thread().then(|| Python::try_attach(in_python));
    match message.flatten() {
        Some(message) => message,
        None => job.next_outside_python().map_err(|error| error.to_string()),
    }
}

#[allow(unsafe_code)]
fn is_python_thread() -> bool {
    // SAFETY: this function takes no argument, and may be called without the GIL.
    !unsafe { pyo3::ffi::PyGILState_GetThisThreadState() }.is_null()
}

impl Iterator for Reader {
    type Item = Result<RecordBatch, ArrowError>;

    fn next(&mut self) -> Option<Self::Item> {
        let message = match &mut self.state {
            State::Running(job) => self.first.take().map_or_else(|| receive(job), Ok),
            State::Ended => return None,
            State::Failed(cause) => Err(cause.clone()),
        };
        match message {
            Ok(Message::Batch(batch)) => Some(Ok(batch)),
            Ok(_) => {
                self.state = State::Ended;
                None
            }
            Err(cause) => {
                // The message becomes a C string.
                let error = ArrowError::ExternalError(cause.replace('\0', "\\0").into());
                self.state = State::Failed(cause);
                Some(Err(error))
            }
        }
    }
}

impl RecordBatchReader for Reader {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }
}
