//! Arrow IPC, as a file or a stream.
//!
//! Writers often put a whole table in one batch, which Arrow's own reader would load at once. Here
//! each wanted column is read from its buffers in pieces. Only dictionaries, and batches with a
//! wanted column that [`Cursor`] cannot read, are loaded whole.

mod body;
mod cursor;
mod messages;

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Once};

use datafusion::arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, make_array};
use datafusion::arrow::buffer::Buffer;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::arrow::error::{ArrowError, Result as ArrowResult};
use datafusion::arrow::ipc::reader::{read_dictionary, read_record_batch};

use self::body::Body;
use self::cursor::{Cursor, Dictionaries};
use self::messages::{Message, Messages, damaged};
use super::scan::{Batches, FileTable, Files};
use crate::pieces::{PIECE_BYTES, PIECE_ROWS, pieces};
use crate::{Error, Result};

pub(super) fn open(paths: Vec<PathBuf>) -> Result<FileTable> {
    let schema_of = |path| guarded(path, || Ok(Messages::open(path)?.0));
    let first = schema_of(&paths[0])?;
    let columns = |schema: &Schema| -> Vec<_> {
        schema
            .fields()
            .iter()
            .map(|field| (field.name().clone(), field.data_type().clone()))
            .collect()
    };
    for path in &paths[1..] {
        if columns(&schema_of(path)?) != columns(&first) {
            let cause = format_args!("its columns differ from those of {}", paths[0].display());
            return Err(Error::reading(path, cause));
        }
    }
    let fields = first
        .fields()
        .iter()
        .map(|field| field.as_ref().clone().with_nullable(true));
    let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
    Ok(FileTable {
        reader: super::scan::Reader::Serial(Arc::new(IpcFiles(paths))),
        schema,
        remarks: Vec::new(),
        size: None,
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
            ArrowError::IoError(_, cause) if cause.raw_os_error().is_some() => {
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

    fn read(&self, file: usize, columns: &[usize], schema: SchemaRef) -> Result<Batches> {
        let path = self.0[file].clone();
        let (file_schema, messages) = guarded(&path, || Messages::open(&path))?;
        let mut reader = Reader {
            messages,
            file_schema: Arc::new(file_schema),
            columns: columns.to_vec(),
            schema,
            dictionaries: Dictionaries::new(),
            cursors: Vec::new(),
            rows_left: 0,
        };
        let batches =
            std::iter::from_fn(move || guarded(&path, || reader.next_batch()).transpose());
        Ok(Box::new(batches.flat_map(|batch| -> Batches {
            match batch {
                Ok(batch) => Box::new(pieces(batch).map(Ok)),
                Err(error) => Box::new(std::iter::once(Err(error))),
            }
        })))
    }
}

struct Reader {
    messages: Messages,
    file_schema: SchemaRef,
    columns: Vec<usize>,
    schema: SchemaRef,
    dictionaries: Dictionaries,
    cursors: Vec<Cursor>,
    rows_left: usize,
}

impl Reader {
    fn next_batch(&mut self) -> ArrowResult<Option<RecordBatch>> {
        while self.rows_left == 0 {
            self.cursors.clear();
            let Some(message) = self.messages.next()? else {
                return Ok(None);
            };
            if let Some(whole) = self.begin(&message)? {
                return self
                    .batch(whole.columns().to_vec(), whole.num_rows())
                    .map(Some);
            }
        }
        let mut rows = self
            .rows_left
            .min(PIECE_ROWS)
            .min(PIECE_BYTES / (1 + self.cursors.len()));
        while rows > 1 && Cursor::total_bytes(&mut self.cursors, rows)? > PIECE_BYTES {
            rows /= 2;
        }
        self.rows_left -= rows;
        let columns = self
            .cursors
            .iter_mut()
            .map(|cursor| cursor.take(rows).map(make_array));
        let columns = columns.collect::<ArrowResult<_>>()?;
        self.batch(columns, rows).map(Some)
    }

    /// Takes in a dictionary, or sets the cursors on a batch, or gives a batch that they cannot read.
    fn begin(&mut self, message: &Message) -> ArrowResult<Option<RecordBatch>> {
        let header = message.header()?;
        let (schema, version) = (self.file_schema.clone(), header.version());
        let whole_body = || {
            self.messages
                .bytes(message.body.clone())
                .map(Buffer::from_vec)
        };
        if let Some(dictionary) = header.header_as_dictionary_batch() {
            read_dictionary(
                &whole_body()?,
                dictionary,
                &schema,
                &mut self.dictionaries,
                &version,
            )?;
            return Ok(None);
        }
        let batch = header
            .header_as_record_batch()
            .ok_or_else(|| damaged("a message is no batch"))?;
        if !self
            .schema
            .fields()
            .iter()
            .all(|field| Cursor::can_read(field.data_type()))
        {
            let columns = Some(&self.columns[..]);
            return read_record_batch(
                &whole_body()?,
                batch,
                schema,
                &self.dictionaries,
                columns,
                &version,
            )
            .map(Some);
        }
        let mut body = Body::new(self.messages.file.clone(), message.body.clone(), batch);
        if !body.has_rows(batch.length()) {
            return Err(damaged("a batch's length differs from its columns'"));
        }
        let mut cursors = Vec::new();
        for (index, field) in schema.fields().iter().enumerate() {
            match self.columns.iter().position(|&column| column == index) {
                Some(place) => {
                    cursors.push((place, Cursor::new(field, &mut body, &self.dictionaries)?))
                }
                None => Cursor::skip(field, &mut body)?,
            }
        }
        cursors.sort_by_key(|(place, _)| *place);
        self.cursors = cursors.into_iter().map(|(_, cursor)| cursor).collect();
        self.rows_left = batch.length() as usize;
        Ok(None)
    }

    fn batch(&self, columns: Vec<ArrayRef>, rows: usize) -> ArrowResult<RecordBatch> {
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        RecordBatch::try_new_with_options(self.schema.clone(), columns, &options)
    }
}
