//! JSON Lines, and JSON that is one array of objects.
//!
//! As with CSV, opening a table reads it through once, so that every key and every value has a place
//! in the schema. Both that pass and a scan cut a file into `chunks` of whole objects, and parse
//! those in parallel. Top-level strings that are all dates become dates.

mod builder;
mod chunks;
mod cursor;
mod infer;
mod key;
mod shape;

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use encoding_rs::Encoding;

use self::builder::Builder;
use self::chunks::{Chunk, Chunks};
use self::cursor::Cursor;
use self::shape::{Object, Shape};
use super::file::InputFile;
use super::options::TextArgs;
use super::parallel::{self, Job, Jobs, Workers};
use super::reader::{Batches, ChunkedFiles, ColumnWarning, Reader, batch_of, parse_job};
use super::table::FileTable;
use super::text::Text;
use super::value::{ColumnFormat, ColumnProfile, Conventions};
use crate::pieces::{PIECE_BYTES, PIECE_ROWS};
use crate::terminal::excerpt;
use crate::{Error, Result, limits};

pub(super) fn open(
    files: Vec<InputFile>,
    flags: &TextArgs,
    workers: &Workers,
) -> Result<FileTable> {
    let (rows, mut bytes) = infer_shape(&files, flags.encoding, workers)?;
    if rows.members.is_empty() {
        let cause = "it has no JSON object with a key";
        return Err(Error::reading(files[0].name(), cause));
    }
    let shapes = rows.members.iter().map(|member| &member.shape);
    let conventions = Conventions::of(shapes.clone().filter_map(strings_of), flags.overrides());
    let (mut fields, mut dates, mut warnings) = (Vec::new(), Vec::new(), Vec::new());
    for (index, (key, shape)) in rows.index.keys().iter().zip(shapes).enumerate() {
        let (mut data_type, mut date) = (shape.data_type(), None);
        if flags.keeps_as_text(key) {
            data_type = DataType::Utf8;
        } else if let Some(text) = explain(shape) {
            let name = excerpt(key);
            warnings.push((index, ColumnWarning::note(format!("column {name} {text}"))));
        } else if let Some(strings) = strings_of(shape) {
            let (format, said) = conventions.infer(key, strings);
            warnings.extend(said.into_iter().map(|warning| (index, warning)));
            data_type = format.data_type();
            date = data_type.is_temporal().then_some(format);
        }
        bytes += 8 * shape.struct_cells(rows.objects);
        fields.push(Field::new(key, data_type, true));
        dates.push(date);
    }
    let reader = JsonFiles {
        files: files.clone(),
        encoding: flags.encoding,
        dates,
        is_validated: true,
    };
    let reader = Reader::Parallel(Arc::new(reader), workers.clone());
    let table = FileTable::new(files, reader, Arc::new(Schema::new(fields)));
    Ok(table.with_findings(warnings, (rows.objects, bytes)))
}

/// A table whose columns were declared by `CREATE EXTERNAL TABLE`. `None` if one holds bytes,
/// which only Arrow's reader decodes from hexadecimal.
pub(super) fn declared(
    files: Vec<InputFile>,
    schema: SchemaRef,
    workers: &Workers,
) -> Option<FileTable> {
    let fields = schema.flattened_fields();
    if fields.iter().any(|field| field.data_type().is_binary()) {
        return None;
    }
    let reader = JsonFiles {
        files: files.clone(),
        encoding: None,
        dates: vec![None; schema.fields().len()],
        is_validated: false,
    };
    let reader = Reader::Parallel(Arc::new(reader), workers.clone());
    Some(FileTable::new(files, reader, schema))
}

/// The shape of all rows, and the bytes of their text.
fn infer_shape(
    files: &[InputFile],
    encoding: Option<&'static Encoding>,
    workers: &Workers,
) -> Result<(Object, usize)> {
    let files = files.to_vec();
    let jobs = parallel::chain(files.len(), move |index| {
        let mut chunks = Chunks::new(Text::open(&files[index], encoding)?);
        Ok(Box::new(std::iter::from_fn(move || {
            let Some(chunk) = chunks.next().transpose() else {
                chunks.text.note_guess();
                return None;
            };
            Some(chunk.map(|chunk| {
                let bytes = 2 * chunk.bytes();
                Job::new(bytes, move || Ok((infer::infer_rows(&chunk)?, chunk)))
            }))
        })))
    });
    let (mut rows, mut bytes) = (Object::default(), 0);
    for inferred in workers.run(jobs) {
        let (later, chunk) = inferred?;
        let (start, name) = (chunk.location(0).line, chunk.file.name());
        let cause = format!(
            "a row at or soon after line {start} of {} holds another kind of value",
            name.display()
        );
        rows.merge(later, &cause);
        bytes += chunk.bytes();
        if rows.key_count() > limits::COLUMNS {
            return Err(Error::reading(name, infer::too_many_keys()));
        }
    }
    Ok((rows, bytes))
}

fn strings_of(shape: &Shape) -> Option<&ColumnProfile> {
    match shape {
        Shape::Scalar(seen) if seen.string => Some(&seen.strings),
        _ => None,
    }
}

/// Why a column has a type that the user may not expect.
fn explain(shape: &Shape) -> Option<String> {
    match shape {
        Shape::Scalar(seen) if seen.string && !seen.words => Some(
            "is read as text, because its numbers are in quotes or past 64 bits: cast it to \
             compute with it"
                .to_owned(),
        ),
        _ => (shape.conflict())
            .map(|cause| format!("has values that are read as text, because {cause}")),
    }
}

#[derive(Debug)]
struct JsonFiles {
    files: Vec<InputFile>,
    encoding: Option<&'static Encoding>,
    /// For each column, how its strings become dates, if they do.
    dates: Vec<Option<ColumnFormat>>,
    /// Whether the files have been parsed once already.
    is_validated: bool,
}

impl ChunkedFiles for JsonFiles {
    fn jobs(&self, file: usize, columns: &[usize], schema: SchemaRef) -> Result<Jobs<Batches>> {
        let dates: Arc<[_]> = columns.iter().map(|&at| self.dates[at].clone()).collect();
        let is_validated = self.is_validated;
        let mut chunks = Chunks::new(Text::open(&self.files[file], self.encoding)?);
        Ok(Box::new(std::iter::from_fn(move || {
            let job = chunks.next().transpose()?.map(|chunk| {
                let (dates, schema, mut row) = (dates.clone(), schema.clone(), 0);
                parse_job(chunk.bytes(), move || {
                    if row == 0 && !is_validated {
                        chunk.validate()?;
                    }
                    next_batch(&chunk, &mut row, &dates, &schema)
                })
            });
            Some(job)
        })))
    }
}

/// Parses the rows of `chunk` from `row` on, until a batch is full.
fn next_batch(
    chunk: &Chunk,
    row: &mut usize,
    dates: &[Option<ColumnFormat>],
    schema: &SchemaRef,
) -> Result<Option<RecordBatch>> {
    let (first, mut bytes) = (*row, 0);
    if first == chunk.len() {
        return Ok(None);
    }
    let mut builder = Builder::of_rows(schema.fields(), dates);
    while *row < chunk.len().min(first + PIECE_ROWS) && bytes < PIECE_BYTES {
        let appended = builder.append(&mut Cursor::new(chunk.object(*row)), &mut bytes);
        appended.map_err(|cause| {
            let cause = format_args!("does not fit the table: {cause}");
            chunk.file.error_at(chunk.location(*row).line, cause)
        })?;
        *row += 1;
    }
    let rows = (builder.finish()).map_err(|cause| Error::reading(chunk.file.name(), cause))?;
    batch_of(schema, rows.as_struct().columns().to_vec(), *row - first).map(Some)
}
