//! Arrow IPC, as a file or a stream.
//!
//! Writers often put a whole table in one batch, which Arrow's own reader would load at once. Here
//! each wanted column is read from its buffers in pieces. Only dictionaries of other values than
//! text, and batches with a wanted union, run-end or list-view column, are loaded whole.

mod body;
mod cursor;
mod file;
mod gather;
mod messages;
mod reader;
mod spool;

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Once};

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::arrow::error::{ArrowError, Result as ArrowResult};
use spillring_datafusion::schema::{CaveatKind, SchemaUnion, map_leaves, plain};

use self::file::{Changed, damaged};
use self::messages::Messages;
use self::reader::FileReader;
use super::scan::{Batches, FileTable, Files, Remark};
use crate::{Error, Result};

pub(super) fn open(paths: Vec<PathBuf>) -> Result<FileTable> {
    let (mut union, mut rows, mut bytes) = (SchemaUnion::default(), 0_usize, 0_usize);
    for path in &paths {
        let (columns, messages) = guarded(path, || Messages::open(path))?;
        let size = guarded(path, || messages.measure())?;
        (rows, bytes) = (rows.saturating_add(size.0), bytes + size.1);
        let columns = columns.into_iter().map(|column| {
            let mut stored = column.stored;
            let field = map_leaves(&stored.field, &mut |leaf| {
                let field = leaf.clone().with_data_type(plain(leaf.data_type()));
                // A dictionary's values may be NULL where its keys are not.
                let is_decoded = leaf.dict_is_ordered().is_some();
                field.with_nullable(leaf.is_nullable() || is_decoded)
            });
            stored.field = field.with_nullable(true);
            stored.is_empty = size.0 == 0;
            stored
        });
        union.add(&path.display().to_string(), columns);
    }
    let (schema, caveats) = union.finish();
    let remarks = caveats.into_iter().map(|caveat| {
        let remark = match caveat.kind {
            CaveatKind::ReadAsText => Remark::note(caveat.to_string()),
            _ => Remark::Refusal(caveat.to_string()),
        };
        (caveat.column, remark)
    });
    Ok(FileTable {
        reader: super::scan::Reader::Serial(Arc::new(IpcFiles(paths))),
        schema: Arc::new(schema),
        remarks: remarks.collect(),
        // A damaged count must not overflow the planner's estimates.
        size: Some((rows.min(1 << 40), bytes)),
    })
}

/// Names the file in an error. Arrow panics at some kinds of damage, and that is an error too.
fn guarded<T>(path: &Path, read: impl FnOnce() -> ArrowResult<T>) -> Result<T> {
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
            ArrowError::IoError(_, cause)
                if cause.raw_os_error().is_some()
                    || cause.get_ref().is_some_and(|e| e.is::<Changed>()) =>
            {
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

#[derive(Debug)]
struct IpcFiles(Vec<PathBuf>);

impl Files for IpcFiles {
    fn count(&self) -> usize {
        self.0.len()
    }

    fn read(&self, file: usize, _columns: &[usize], schema: SchemaRef) -> Result<Batches> {
        let path = self.0[file].clone();
        let mut reader = guarded(&path, || FileReader::open(&path, schema))?;
        let next = move || guarded(&path, || reader.next_batch()).transpose();
        Ok(Box::new(std::iter::from_fn(next)))
    }
}
