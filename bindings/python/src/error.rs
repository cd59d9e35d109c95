//! Turns the engine's errors into the package's exceptions.

use pyo3::{PyErr, import_exception};
use spillring_cli::Error;

import_exception!(spillring, QueryError);
import_exception!(spillring, UsageError);

pub(crate) fn exception(error: Error) -> PyErr {
    match error {
        Error::Usage(message) => UsageError::new_err(message),
        other => QueryError::new_err(other.to_string()),
    }
}
