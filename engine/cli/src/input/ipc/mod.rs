//! Arrow IPC, as a file or a stream.
//!
//! Writers often put a whole table in one batch, which Arrow's own reader would load at once. Here
//! each wanted column is read from its buffers in pieces. Only dictionaries of other values than
//! text, and batches with a wanted union, run-end or list-view column, are loaded whole.

mod body;
mod cursor;
mod error;
mod gather;
mod messages;
mod reader;
mod spool;

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use spillring_datafusion::schema::{CaveatKind, SchemaUnion, map_leaves, plain};

use self::error::guarded;
use self::messages::Messages;
use self::reader::FileReader;
use super::file::InputFile;
use super::reader::{Batches, ColumnWarning, Files, Reader};
use super::table::FileTable;
use crate::Result;

pub(super) fn open(files: Vec<InputFile>) -> Result<FileTable> {
    let (mut union, mut rows, mut bytes) = (SchemaUnion::default(), 0_usize, 0_usize);
    for file in &files {
        let (path, opened) = (file.name(), file.open()?);
        let (columns, messages) = guarded(path, || Messages::open(opened))?;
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
    let warnings = caveats.into_iter().map(|caveat| {
        let warning = match caveat.kind {
            CaveatKind::ReadAsText => ColumnWarning::note(caveat.to_string()),
            _ => ColumnWarning::Refusal(caveat.to_string()),
        };
        (caveat.column, warning)
    });
    let reader = Reader::Serial(Arc::new(IpcFiles(files.clone())));
    // A damaged count must not overflow the planner's estimates.
    let size = (rows.min(1 << 40), bytes);
    Ok(FileTable::new(files, reader, Arc::new(schema)).with_findings(warnings.collect(), size))
}

#[derive(Debug)]
struct IpcFiles(Vec<InputFile>);

impl Files for IpcFiles {
    fn read(&self, file: usize, _columns: &[usize], schema: SchemaRef) -> Result<Batches> {
        let file = self.0[file].clone();
        let opened = file.open()?;
        let mut reader = guarded(file.name(), || FileReader::open(opened, schema))?;
        let next = move || guarded(file.name(), || reader.next_batch()).transpose();
        Ok(Box::new(std::iter::from_fn(next)))
    }
}
