//! Turns whatever goes wrong in reading a file into an error that names the file.

use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};

use datafusion::error::{DataFusionError, Result};
use parquet::errors::{ParquetError, Result as ParquetResult};

pub(super) fn corrupt(cause: impl Display) -> ParquetError {
    ParquetError::General(cause.to_string())
}

pub(super) fn wrong_length() -> ParquetError {
    corrupt("its length is not that of its row group")
}

/// The message of an error, without the name of its kind.
pub(super) fn message(error: ParquetError) -> String {
    match error {
        ParquetError::General(cause) => cause,
        ParquetError::External(cause) => cause.to_string(),
        ParquetError::EOF(cause) => format!("it is truncated or corrupt ({cause})"),
        other => other.to_string(),
    }
}

/// Runs code that interprets the bytes of a file. An error comes back with the file's name, and
/// so does a panic, which is how the `parquet` crate answers some kinds of damage.
pub(super) fn in_file<T>(
    file: &impl Display,
    work: impl FnOnce() -> ParquetResult<T>,
) -> Result<T> {
    let cause = match catch_unwind(AssertUnwindSafe(work)) {
        Ok(Ok(value)) => return Ok(value),
        Ok(Err(error)) => message(error),
        Err(_) => "it is corrupt".to_owned(),
    };
    Err(DataFusionError::Execution(format!(
        "cannot read the Parquet file {file}: {cause}"
    )))
}
