//! A file's footer, and what it tells of the cost of reading each column.

use std::collections::HashMap;
use std::fmt::Display;
use std::fs::File;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::error::{DataFusionError, Result};
use parquet::arrow::{
    FieldLevels, ProjectionMask, parquet_to_arrow_field_levels, parquet_to_arrow_schema,
};
use parquet::basic::{Compression, PageType, Type};
use parquet::errors::{ParquetError, Result as ParquetResult};
use parquet::file::metadata::{
    ColumnChunkMetaData, ParquetMetaData, ParquetMetaDataOptions, ParquetMetaDataReader,
    RowGroupMetaData,
};

use super::schema::with_plain_columns;

/// The size at which nearly all writers cut a page.
const USUAL_PAGE_BYTES: usize = 1 << 20;
/// What a column's decoder holds beside its pages, without and with a codec that keeps state.
const DECODER_BYTES: usize = 4 << 10;
const STATEFUL_DECODER_BYTES: usize = 192 << 10;

/// A Parquet file whose footer has been read and checked. It holds no descriptor.
#[derive(Debug)]
pub(super) struct ParquetFile {
    path: PathBuf,
    version: Version,
    footer: ParquetMetaData,
    schema: Schema,
    /// One for each field of `schema`.
    columns: Vec<Column>,
    by_name: HashMap<String, usize>,
}

/// The length and the time of the last change.
type Version = (u64, Option<SystemTime>);

#[derive(Debug, Default)]
struct Column {
    leaves: Range<usize>,
    levels: OnceLock<FieldLevels>,
}

impl ParquetFile {
    pub fn open(path: PathBuf) -> Result<Self> {
        blame(&path, || {
            let (file, version) = open(&path)?;
            let options = ParquetMetaDataOptions::new().with_encoding_stats_as_mask(false);
            let footer = ParquetMetaDataReader::new()
                .with_metadata_options(Some(options))
                .parse_and_finish(&file)?;
            check_extents(&footer, version.0)?;

            let header = footer.file_metadata();
            let descriptor = header.schema_descr();
            let schema = parquet_to_arrow_schema(descriptor, header.key_value_metadata())?;
            let mut roots: Vec<Column> = Vec::new();
            roots.resize_with(descriptor.root_schema().get_fields().len(), Column::default);
            for leaf in 0..descriptor.num_columns() {
                let leaves = &mut roots[descriptor.get_column_root_idx(leaf)].leaves;
                *leaves = leaf - leaves.len()..leaf + 1;
            }
            // A group without leaves has no Arrow field.
            roots.retain(|root| !root.leaves.is_empty());
            let names = schema.fields().iter().map(|field| field.name().clone());
            Ok(Self {
                by_name: names.zip(0..).collect(),
                path: path.clone(),
                version,
                schema: with_plain_columns(&schema),
                columns: roots,
                footer,
            })
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn footer(&self) -> &ParquetMetaData {
        &self.footer
    }

    pub fn schema(&self) -> &Schema {
        &self.schema
    }

    /// The index of the field of this name.
    pub fn find(&self, name: &str) -> Option<usize> {
        self.by_name.get(name).copied()
    }

    /// The Parquet columns that store a field.
    pub fn leaves(&self, field: usize) -> Range<usize> {
        self.columns[field].leaves.clone()
    }

    /// The leaf that stores a field, unless the field is nested.
    pub fn flat_leaf(&self, field: usize) -> Option<usize> {
        let nested = self.schema.field(field).data_type().is_nested();
        (!nested).then(|| self.columns[field].leaves.start)
    }

    /// How the leaves of one field assemble into its Arrow type.
    pub fn levels(&self, field: usize) -> ParquetResult<&FieldLevels> {
        let column = &self.columns[field];
        if let Some(levels) = column.levels.get() {
            return Ok(levels);
        }
        let descriptor = self.footer.file_metadata().schema_descr();
        let mask = ProjectionMask::leaves(descriptor, column.leaves.clone());
        let levels = parquet_to_arrow_field_levels(descriptor, mask, Some(self.schema.fields()))?;
        Ok(column.levels.get_or_init(|| levels))
    }

    /// Opens the file again, provided that the footer still describes it.
    pub fn reopen(&self) -> ParquetResult<File> {
        let (file, version) = open(&self.path)?;
        if version != self.version {
            return Err(corrupt("it has changed since the table was opened"));
        }
        Ok(file)
    }

    /// The row groups that hold any rows.
    pub fn row_groups(self: Arc<Self>) -> impl Iterator<Item = RowGroup> {
        (0..self.footer.num_row_groups())
            .map(move |index| RowGroup {
                file: Arc::clone(&self),
                index,
            })
            .filter(|group| group.rows() > 0)
    }
}

fn open(path: &Path) -> ParquetResult<(File, Version)> {
    let file = File::open(path)?;
    let status = file.metadata()?;
    Ok((file, (status.len(), status.modified().ok())))
}

fn check_extents(footer: &ParquetMetaData, file_bytes: u64) -> ParquetResult<()> {
    let inside = |chunk: &ColumnChunkMetaData| {
        let start = chunk.dictionary_page_offset();
        let start = u64::try_from(start.unwrap_or(chunk.data_page_offset()));
        match (start, u64::try_from(chunk.compressed_size())) {
            (Ok(start), Ok(len)) => start + len <= file_bytes,
            _ => false,
        }
    };
    let mut rows = Some(0_i64);
    for (index, group) in footer.row_groups().iter().enumerate() {
        if group.num_rows() < 0 || !group.columns().iter().all(inside) {
            return Err(corrupt(format!("row group {index} lies outside the file")));
        }
        rows = rows.and_then(|rows| rows.checked_add(group.num_rows()));
    }
    rows.map(drop)
        .ok_or_else(|| corrupt("its row count is out of range"))
}

/// One row group of a file.
#[derive(Clone, Debug)]
pub(super) struct RowGroup {
    pub file: Arc<ParquetFile>,
    pub index: usize,
}

impl RowGroup {
    pub fn metadata(&self) -> &RowGroupMetaData {
        self.file.footer.row_group(self.index)
    }

    pub fn rows(&self) -> usize {
        self.metadata().num_rows() as usize
    }

    /// Estimates the cost of a column, which is nothing if the file lacks it.
    pub fn cost(&self, name: &str) -> Cost {
        let Some(field) = self.file.find(name) else {
            return Cost::default();
        };
        let width = self.file.schema.field(field).data_type().primitive_width();
        let chunks = &self.metadata().columns()[self.file.leaves(field)];
        let flat_text = matches!(
            self.file.schema.field(field).data_type(),
            DataType::Utf8 | DataType::Binary
        );
        let decoded = |chunk: &ColumnChunkMetaData| {
            let values = size(chunk.num_values());
            match width {
                Some(width) => values * width,
                None => values * if flat_text { 4 } else { 12 } + text_bytes(chunk),
            }
        };
        Cost {
            decoded_bytes: chunks.iter().map(decoded).sum(),
            open_bytes: chunks.iter().map(open_bytes).sum(),
        }
    }
}

/// What it takes to read one column of one row group.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Cost {
    /// All its values as Arrow arrays.
    pub decoded_bytes: usize,
    /// What an open reader holds: a page, the dictionary and the decoder.
    pub open_bytes: usize,
}

/// Older writers do not state the size of text that a dictionary has shrunk. Its least and
/// greatest values are then the only sample.
fn text_bytes(chunk: &ColumnChunkMetaData) -> usize {
    if let Some(stated) = chunk.unencoded_byte_array_data_bytes() {
        return size(stated);
    }
    let sample = chunk.statistics().and_then(|found| {
        let value_bytes = (found.min_bytes_opt()?.len() + found.max_bytes_opt()?.len()) / 2;
        Some(chunk.num_values().saturating_mul(value_bytes as i64))
    });
    size(chunk.uncompressed_size().max(sample.unwrap_or(0)))
}

fn open_bytes(chunk: &ColumnChunkMetaData) -> usize {
    let data_bytes = size(chunk.uncompressed_size()) - dictionary_bytes(chunk);
    let page = match average_page_bytes(chunk) {
        Some(bytes) if !is_recut(chunk) => bytes,
        _ => data_bytes.min(USUAL_PAGE_BYTES),
    };
    let decoder = match chunk.compression() {
        Compression::ZSTD(_) => STATEFUL_DECODER_BYTES,
        _ => DECODER_BYTES,
    };
    dictionary_bytes(chunk) + page + decoder
}

fn dictionary_bytes(chunk: &ColumnChunkMetaData) -> usize {
    let total = size(chunk.uncompressed_size());
    let start = chunk.dictionary_page_offset();
    let stored = start.map_or(0, |start| {
        size(chunk.data_page_offset().saturating_sub(start))
    });
    let expansion = total as f64 / size(chunk.compressed_size()).max(1) as f64;
    total.min((stored as f64 * expansion) as usize)
}

/// Of the data pages, if the writer has counted them.
fn average_page_bytes(chunk: &ColumnChunkMetaData) -> Option<usize> {
    let counts = chunk.page_encoding_stats()?.iter();
    let data = counts.filter(|pages| pages.page_type != PageType::DICTIONARY_PAGE);
    let pages = data.map(|pages| size(pages.count.into())).sum();
    (size(chunk.uncompressed_size()) - dictionary_bytes(chunk)).checked_div(pages)
}

/// Whether the chunk's pages may be huge, and are of a kind that can be read in parts.
pub(super) fn is_recut(chunk: &ColumnChunkMetaData) -> bool {
    use Compression::{SNAPPY, UNCOMPRESSED, ZSTD};
    let column = chunk.column_descr();
    average_page_bytes(chunk).unwrap_or(size(chunk.uncompressed_size())) > 2 * USUAL_PAGE_BYTES
        && matches!(chunk.compression(), UNCOMPRESSED | SNAPPY | ZSTD(_))
        && column.max_rep_level() == 0
        && column.max_def_level() <= 1
        && column.physical_type() != Type::BOOLEAN
}

/// A size from the footer, held to a range in which sums of such sizes cannot overflow.
fn size(stated: i64) -> usize {
    stated.clamp(0, 1 << 36) as usize
}

pub(super) fn corrupt(cause: impl Display) -> ParquetError {
    ParquetError::General(cause.to_string())
}

/// Runs code that interprets the bytes of a file. An error comes back with the file's name, and
/// so does a panic, which is how the `parquet` crate answers some kinds of damage.
pub(super) fn blame<T>(path: &Path, work: impl FnOnce() -> ParquetResult<T>) -> Result<T> {
    let cause = match catch_unwind(AssertUnwindSafe(work)) {
        Ok(Ok(value)) => return Ok(value),
        Ok(Err(ParquetError::General(cause))) => cause,
        Ok(Err(ParquetError::External(cause))) => cause.to_string(),
        Ok(Err(ParquetError::EOF(cause))) => format!("it is truncated or corrupt ({cause})"),
        Ok(Err(other)) => other.to_string(),
        Err(_) => "it is corrupt".to_owned(),
    };
    Err(DataFusionError::Execution(format!(
        "cannot read the Parquet file {}: {cause}",
        path.display()
    )))
}
