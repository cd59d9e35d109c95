//! The functions on a planned query. Each one that gives rows runs the query anew.

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::error::ArrowError;
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use spillring_cli::{Content, Error, OutputArgs};

use crate::error::exception;
use crate::handle::{Handle, QueryHandle, SessionHandle};
use crate::job::{Display, Job};
use crate::{export, flags};

/// The name and the type of each column.
pub(crate) fn columns(
    _: Python<'_>,
    Handle(query): QueryHandle,
) -> PyResult<Vec<(String, String)>> {
    let fields = query.frame().schema().fields().iter();
    let columns = fields.map(|field| (field.name().clone(), field.data_type().to_string()));
    Ok(columns.collect())
}

/// Whether the result is the text of an `EXPLAIN`.
pub(crate) fn is_plan(_: Python<'_>, Handle(query): QueryHandle) -> PyResult<bool> {
    Ok(query.content() == Some(Content::Plan))
}

pub(crate) fn stream(
    py: Python<'_>,
    Handle(session): SessionHandle,
    Handle(query): QueryHandle,
    display: Display,
) -> PyResult<Bound<'_, PyCapsule>> {
    export::stream(py, &session, query, display)
}

/// Writes the result where the command's output flags say, and returns the number of rows.
pub(crate) fn write(
    py: Python<'_>,
    Handle(session): SessionHandle,
    Handle(query): QueryHandle,
    flags: Vec<String>,
    display: Display,
) -> PyResult<u64> {
    let arguments: OutputArgs = flags::parse(&flags).map_err(exception)?;
    let job = Job::spawn(&session, display, async move |worker| {
        let mut output = arguments.open()?;
        let execution = worker.start(&query).await?;
        let progress = execution.progress();
        execution.write(&mut output).await?;
        output.commit()?;
        Ok(progress.output_rows())
    });
    job?.finish(py)
}

/// The first `rows` rows as text, or all the rows of a plan.
pub(crate) fn head(
    py: Python<'_>,
    Handle(session): SessionHandle,
    Handle(query): QueryHandle,
    rows: usize,
    display: Display,
) -> PyResult<Vec<Vec<String>>> {
    let job = Job::spawn(&session, display, async move |worker| {
        let query = match query.content() {
            Some(Content::Plan) => query,
            _ => query.with_max_rows(rows),
        };
        let mut head = Vec::new();
        let append = |batch| append_as_text(&batch, &mut head).map_err(Error::failed);
        worker.start(&query).await?.for_each(append).await?;
        Ok(head)
    });
    job?.finish(py)
}

fn append_as_text(batch: &RecordBatch, rows: &mut Vec<Vec<String>>) -> Result<(), ArrowError> {
    let options = FormatOptions::new().with_null("NULL");
    let columns = batch.columns().iter();
    let columns = columns.map(|column| ArrayFormatter::try_new(column, &options));
    let columns = columns.collect::<Result<Vec<_>, _>>()?;
    for row in 0..batch.num_rows() {
        let values = columns
            .iter()
            .map(|column| column.value(row).try_to_string());
        rows.push(values.collect::<Result<_, _>>()?);
    }
    Ok(())
}
