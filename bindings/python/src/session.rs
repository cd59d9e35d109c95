//! The functions on a connection's session: its tables, its statements and its statistics.

use std::collections::HashMap;
use std::num::NonZero;
use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::catalog::TableProvider;
use datafusion::common::ScalarValue;
use pyo3::prelude::*;
use spillring_cli::{Error, Result, RuntimeArgs, Session, TableArgs, split_statements};

use crate::error::exception;
use crate::flags;
use crate::handle::{Handle, QueryHandle, SessionHandle};
use crate::job::{Display, Job};
use crate::stream_table::StreamTable;

/// Each placeholder's name, with the name of an Arrow type and the text to cast to that type.
/// A binary value is its own text.
type Parameters = HashMap<String, (String, Vec<u8>)>;

pub(crate) fn connect(
    py: Python<'_>,
    flags: Vec<String>,
    threads: Option<NonZero<usize>>,
) -> PyResult<SessionHandle> {
    let start = || {
        let builder = flags::parse::<RuntimeArgs>(&flags)?.builder()?;
        Session::open(builder, threads, &flags::parse(&[])?)
    };
    Ok(Handle(Arc::new(py.detach(start).map_err(exception)?)))
}

/// Registers the files that the command's table flags name.
pub(crate) fn register_files(
    py: Python<'_>,
    Handle(session): SessionHandle,
    flags: Vec<String>,
    display: Display,
) -> PyResult<()> {
    let tables: TableArgs = flags::parse(&flags).map_err(exception)?;
    let job = Job::spawn(&session, display, async move |worker| {
        // Opening files blocks, and may run futures of its own.
        tokio::task::block_in_place(|| worker.session.register(&tables))
    });
    job?.finish(py)
}

/// Registers an object that gives a new stream of about `rows` rows for each scan.
pub(crate) fn register_collection(
    py: Python<'_>,
    Handle(session): SessionHandle,
    name: String,
    source: Py<PyAny>,
    rows: usize,
) -> PyResult<()> {
    let table = StreamTable::of_collection(source.bind(py), rows).map_err(exception)?;
    register(py, &session, &name, Arc::new(table))
}

/// Registers an object whose stream can be read only once.
pub(crate) fn register_stream(
    py: Python<'_>,
    Handle(session): SessionHandle,
    name: String,
    source: Py<PyAny>,
    keep: bool,
) -> PyResult<()> {
    let table = StreamTable::of_stream(&name, source.bind(py), keep.then(|| session.runtime()));
    register(py, &session, &name, Arc::new(table.map_err(exception)?))
}

/// Registers a query of this session as a view.
pub(crate) fn register_query(
    py: Python<'_>,
    Handle(session): SessionHandle,
    name: String,
    Handle(query): QueryHandle,
) -> PyResult<()> {
    register(py, &session, &name, query.frame().clone().into_view())
}

fn register(
    py: Python<'_>,
    session: &Session,
    name: &str,
    table: Arc<dyn TableProvider>,
) -> PyResult<()> {
    let registered = py.detach(|| session.register_provider(name, table));
    registered.map_err(exception)
}

/// Runs a script. If its last statement is a query, that is only planned, and is returned.
pub(crate) fn sql(
    py: Python<'_>,
    Handle(session): SessionHandle,
    script: String,
    parameters: Parameters,
    display: Display,
) -> PyResult<Option<QueryHandle>> {
    let job = Job::spawn(&session, display, async move |worker| {
        let statements = split_statements(&script)?;
        let Some((last, earlier)) = statements.split_last() else {
            return Err(Error::usage("no SQL was given"));
        };
        let parameters = to_values(parameters)?;
        for statement in earlier {
            let query = worker.session.plan(statement.text, HashMap::new()).await?;
            worker.session.start(&query).await?.discard().await?;
        }
        let query = worker.session.plan(last.text, parameters).await?;
        if query.content().is_some() {
            return Ok(Some(Handle(query)));
        }
        worker.start(&query).await?.discard().await?;
        Ok(None)
    });
    job?.finish(py)
}

fn to_values(parameters: Parameters) -> Result<HashMap<String, ScalarValue>> {
    let mut values = HashMap::new();
    for (name, (data_type, text)) in parameters {
        let value = to_value(&data_type, text).map_err(|cause| {
            Error::Usage(format!("the parameter ${name}: {}", Error::from(cause)))
        })?;
        values.insert(name, value);
    }
    Ok(values)
}

fn to_value(data_type: &str, text: Vec<u8>) -> datafusion::error::Result<ScalarValue> {
    match data_type.parse()? {
        DataType::Null => Ok(ScalarValue::Null),
        DataType::Binary => Ok(ScalarValue::Binary(Some(text))),
        other => ScalarValue::try_from_string(String::from_utf8_lossy(&text).into_owned(), &other),
    }
}

pub(crate) fn stats_json(_: Python<'_>, Handle(session): SessionHandle) -> PyResult<String> {
    let json = serde_json::to_string(&session.runtime().stats());
    json.map_err(|cause| exception(Error::failed(cause)))
}
