//! CSV whose columns and dialect were declared by `CREATE EXTERNAL TABLE`.
//!
//! Nothing is detected, and Arrow's reader parses the values, as in DataFusion. Only the cutting
//! into chunks is ours, which bounds the batches in bytes and lets them be parsed in parallel.

use std::io::Cursor;

use datafusion::arrow::csv::ReaderBuilder;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::datasource::physical_plan::{CsvSource, FileSource};

use super::chunks::Chunks;
use super::records::Dialect;
use crate::input::file::InputFile;
use crate::input::parallel::Jobs;
use crate::input::reader::{Batches, ChunkedFiles, parse_job};
use crate::input::text::{CHUNK_BYTES, Text};
use crate::pieces::{PIECE_BYTES, PIECE_ROWS};
use crate::{Error, Result};

#[derive(Debug)]
pub(in crate::input) struct DeclaredCsv {
    files: Vec<InputFile>,
    source: CsvSource,
}

impl DeclaredCsv {
    /// `None` for a dialect in which the cutter could not find the ends of records.
    pub(in crate::input) fn new(files: Vec<InputFile>, source: &CsvSource) -> Option<Self> {
        let is_usual =
            source.quote() == b'"' && source.terminator().is_none() && source.comment().is_none();
        let source = source.clone();
        is_usual.then_some(Self { files, source })
    }
}

impl ChunkedFiles for DeclaredCsv {
    fn jobs(&self, file: usize, columns: &[usize], _schema: SchemaRef) -> Result<Jobs<Batches>> {
        let (source, columns) = (self.source.clone(), columns.to_vec());
        let dialect = Dialect {
            delimiter: Some(source.delimiter()),
            quotes: true,
            escape: source.escape().filter(|&escape| escape != b'"'),
            allows_padding: false,
        };
        let mut chunks = Chunks::new(Text::open(&self.files[file], None)?, dialect, CHUNK_BYTES);
        let mut has_header = source.has_header();
        let mut next_job = move || {
            let Some(chunk) = chunks.next()? else {
                return Ok(None);
            };
            let stored = source.table_schema().file_schema().clone();
            let rows = (PIECE_BYTES / (16 * stored.fields().len().max(1))).clamp(1, PIECE_ROWS);
            let mut builder = ReaderBuilder::new(stored)
                .with_header(std::mem::take(&mut has_header))
                .with_delimiter(source.delimiter())
                .with_truncated_rows(source.truncate_rows())
                .with_projection(columns.clone())
                .with_batch_size(rows);
            if let Some(escape) = source.escape() {
                builder = builder.with_escape(escape);
            }
            let (bytes, file, line) = (chunk.text.len(), chunk.file, chunk.line);
            let reader = builder.build_buffered(Cursor::new(chunk.text));
            let mut reader = reader.map_err(Error::failed)?;
            Ok(Some(parse_job(bytes, move || {
                reader.next().transpose().map_err(|cause| {
                    Error::reading(
                        file.name(),
                        format_args!("counting from line {line}: {cause}"),
                    )
                })
            })))
        };
        Ok(Box::new(std::iter::from_fn(move || next_job().transpose())))
    }
}
