//! CSV as people save it.
//!
//! Opening a table finds the `layout` of each file, and reads it through once to check every row
//! and to infer the `schema` from all of its values. Queries then stream it. Both passes cut a file
//! into `chunks` of whole `records`, and parse those in parallel.

mod chunks;
mod declared;
mod header;
mod layout;
mod records;
mod rows;
mod schema;

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};

pub(super) use self::declared::DeclaredCsv;
use self::rows::Rows;
use self::schema::{CsvFile, TableProfile};
use super::file::InputFile;
use super::options::TextArgs;
use super::parallel::{Jobs, Workers};
use super::reader::{Batches, ChunkedFiles, ColumnWarning, Reader, batch_of, parse_job};
use super::table::FileTable;
use super::value::{ColumnBuilder, ColumnFormat, Conventions, DecimalMark};
use crate::Result;
use crate::pieces::{PIECE_BYTES, PIECE_ROWS};
use crate::terminal::excerpt;

pub(super) fn open(
    files: Vec<InputFile>,
    flags: &TextArgs,
    workers: &Workers,
) -> Result<FileTable> {
    let table = TableProfile::of(files, flags, workers)?;
    let profiles = table.columns.iter().map(|column| &column.profile);
    let conventions = Conventions::of(profiles, flags.overrides());
    let (mut fields, mut formats, mut warnings) = (Vec::new(), Vec::new(), Vec::new());
    for (id, column) in table.columns.iter().enumerate().filter(|(_, c)| c.is_used) {
        let (format, mut said) = match flags.keeps_as_text(&column.name) {
            true => (conventions.verbatim(&column.profile), Vec::new()),
            false => conventions.infer(&column.name, &column.profile),
        };
        let lacks_it = |file: &&CsvFile| file.fields.iter().all(|(other, _)| *other != id);
        if let Some(file) = table.files.iter().find(lacks_it) {
            let (path, name) = (file.layout.file.name().display(), excerpt(&column.name));
            said.push(ColumnWarning::note(format!(
                "{path} has no column {name}, so it is NULL there"
            )));
        }
        warnings.extend(said.into_iter().map(|warning| (fields.len(), warning)));
        fields.push(Field::new(&column.name, format.data_type(), true));
        formats.push((id, format));
    }
    // Files without even a header have been left out.
    let files = table.files.iter().map(|f| f.layout.file.clone()).collect();
    let reader = CsvFiles {
        files: table.files,
        formats,
    };
    let reader = Reader::Parallel(Arc::new(reader), workers.clone());
    let schema = Arc::new(Schema::new(fields));
    Ok(FileTable::new(files, reader, schema).with_findings(warnings, (table.rows, table.bytes)))
}

#[derive(Debug)]
struct CsvFiles {
    files: Vec<CsvFile>,
    /// For each of the table's columns, its index in the table's profile and how to read it.
    formats: Vec<(usize, ColumnFormat)>,
}

/// Where one column of a scan is in one file, and how it is written there.
struct ScanColumn {
    field: Option<usize>,
    format: ColumnFormat,
    mark: DecimalMark,
}

impl ChunkedFiles for CsvFiles {
    fn jobs(&self, file: usize, columns: &[usize], schema: SchemaRef) -> Result<Jobs<Batches>> {
        let CsvFile { layout, fields } = &self.files[file];
        let positions: HashMap<usize, usize> = fields.iter().map(|f| f.0).zip(0..).collect();
        let columns = columns.iter().map(|&column| {
            let (id, format) = &self.formats[column];
            let field = positions.get(id).copied();
            ScanColumn {
                field,
                format: format.clone(),
                mark: field.map_or(DecimalMark::Point, |field| fields[field].1),
            }
        });
        let columns: Arc<[ScanColumn]> = columns.collect();
        let (layout, mut chunks) = (layout.clone(), layout.chunks()?);
        Ok(Box::new(std::iter::from_fn(move || {
            let job = chunks.next().transpose()?.map(|chunk| {
                let (bytes, mut rows) = (chunk.text.len(), layout.rows(chunk));
                let (columns, schema) = (columns.clone(), schema.clone());
                parse_job(bytes, move || next_batch(&mut rows, &columns, &schema))
            });
            Some(job)
        })))
    }
}

fn next_batch(
    reader: &mut Rows,
    columns: &[ScanColumn],
    schema: &SchemaRef,
) -> Result<Option<RecordBatch>> {
    let builder = |column: &ScanColumn| ColumnBuilder::new(&column.format, column.mark);
    let mut builders: Vec<_> = columns.iter().map(builder).collect();
    let (mut rows, mut bytes) = (0, 0);
    while rows < PIECE_ROWS && bytes < PIECE_BYTES && reader.advance()? {
        let row = &reader.row;
        for (column, builder) in columns.iter().zip(&mut builders) {
            let cell = column
                .field
                .and_then(|field| match column.format.keeps_spaces {
                    true => row.get_with_spaces(field),
                    false => row.get(field),
                });
            builder.push(cell).ok_or_else(|| {
                let file = &reader.records.chunk.file;
                file.error_at(row.line, "has changed since the file was opened")
            })?;
            bytes += 8 + cell.map_or(0, |cell| cell.text.len());
        }
        rows += 1;
    }
    let columns = builders.iter_mut().map(ColumnBuilder::finish);
    (rows > 0)
        .then(|| batch_of(schema, columns.collect(), rows))
        .transpose()
}
