//! Turns whatever goes wrong in reading an Arrow file into an error that names the file.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::path::Path;
use std::sync::Once;

use datafusion::arrow::error::{ArrowError, Result as ArrowResult};

use crate::input::file::is_storage_error;
use crate::{Error, Result};

pub(super) fn damaged(what: impl std::fmt::Display) -> ArrowError {
    ArrowError::IpcError(what.to_string())
}

/// Names the file in an error. Arrow panics at some kinds of damage, and that is an error too.
pub(super) fn guarded<T>(path: &Path, read: impl FnOnce() -> ArrowResult<T>) -> Result<T> {
    thread_local!(static GUARDED: Cell<bool> = const { Cell::new(false) });
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if !GUARDED.get() {
                report(panic);
            }
        }));
    });
    GUARDED.set(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(read));
    GUARDED.set(false);
    let outcome = outcome.unwrap_or_else(|_| Err(damaged("its metadata is invalid")));
    outcome.map_err(|error| {
        let cause = match error {
            ArrowError::IoError(_, cause) if is_storage_error(&cause) => {
                return Error::reading(path, cause);
            }
            ArrowError::CastError(cause) | ArrowError::SchemaError(cause) => {
                return Error::reading(path, cause);
            }
            ArrowError::IpcError(cause) => cause,
            other => other.to_string(),
        };
        Error::reading(
            path,
            format_args!("it is cut short, damaged or not Arrow ({cause})"),
        )
    })
}
