//! Parquet in a few MiB, whatever the rows hold.
//!
//! Three things grow in a Parquet writer, and each is held down here:
//! - the pages being filled, one a column: they share a fixed allowance;
//! - the finished pages of the open row group: they wait in a scratch file;
//! - the footer's entry for each column chunk: row groups are large, and grow as entries add up.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, Field, IntervalUnit, Schema, TimeUnit};
use datafusion::common::file_options::parquet_writer::parse_compression_string;
use datafusion::config::{ParquetOptions, TableParquetOptions};
use parking_lot::Mutex;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::arrow::{ArrowSchemaConverter, ArrowWriter};
use parquet::column::page_store::{PageKey, PageStore, PageStoreArgs, PageStoreFactory};
use parquet::errors::{ParquetError, Result};
use parquet::file::properties::{EnabledStatistics, WriterPropertiesBuilder};

use super::columns::{for_file, unshared_type};
use super::encoder::{Encoder, Stream, Written};
use crate::schema::{INTERVAL_BYTES, leaf_types};

/// The allowance for all columns' open pages. Their buffers grow by doubling, so up to twice this.
const OPEN_PAGES_BYTES: usize = 2 << 20;
/// Finished pages stay in memory up to here, so that a small result needs no scratch file.
const HELD_PAGES_BYTES: usize = 1 << 20;
/// A dictionary costs some 100 KiB a column before its first value.
const DICTIONARY_COLUMNS: usize = 24;
/// Each column's Snappy encoder takes a table of 32 KiB at its first page above 1 KiB. With more
/// columns than this, pages are kept below that size.
const TINY_PAGE_COLUMNS: usize = 512;
const ROW_GROUP_BYTES: usize = 128 << 20;
const ROW_GROUP_ROWS: usize = 1 << 20;
/// Row groups grow by their first size each time that the footer gains this many entries.
const CHUNKS_PER_STEP: usize = 512;

/// The type that Parquet has for a leaf. It has no unit of seconds and no date in milliseconds,
/// so other readers would take those for plain integers.
pub(super) fn logical_type(leaf: &Field) -> DataType {
    use TimeUnit::{Millisecond, Second};
    match unshared_type(leaf) {
        DataType::Timestamp(Second, zone) => DataType::Timestamp(Millisecond, zone),
        DataType::Time32(Second) => DataType::Time32(Millisecond),
        DataType::Date64 => DataType::Date32,
        DataType::Interval(_) => DataType::Interval(IntervalUnit::DayTime),
        other => other,
    }
}

/// The type in which a leaf reaches the `parquet` crate, whose own intervals have either months
/// or days but not both.
pub(super) fn stored_type(leaf: &Field) -> DataType {
    match leaf.data_type() {
        DataType::Interval(_) => DataType::FixedSizeBinary(INTERVAL_BYTES),
        other => other.clone(),
    }
}

/// A codec as DataFusion spells it, which is with a level if it has any.
pub(super) fn codec_with_level(name: &str) -> Option<String> {
    let name = match name {
        "zstd" => "zstd(3)",
        "gzip" => "gzip(6)",
        "brotli" => "brotli(1)",
        // The format's older LZ4 framing is one that readers disagree on.
        "lz4" => "lz4_raw",
        other => other,
    };
    parse_compression_string(name).ok().map(|_| name.to_owned())
}

pub(super) struct Parquet {
    writer: ArrowWriter<Stream>,
    leaves: usize,
}

impl Parquet {
    /// The leaves of `schema` have their [`logical_type`], and those of batches their [`stored_type`].
    pub fn new(
        stream: Stream,
        schema: &Schema,
        options: &TableParquetOptions,
        scratch: &Path,
    ) -> Written<Self> {
        // The `parquet` crate panics at a union.
        let is_union = |leaf: &DataType| matches!(leaf, DataType::Union(..));
        let mut fields = schema.fields().iter();
        if let Some(field) = fields.find(|field| leaf_types(field).iter().any(is_union)) {
            let name = field.name();
            let message = format!("Parquet has no type for the union in column \"{name}\"");
            return Err(format!("{message}: write Arrow, or use union_extract").into());
        }
        let descriptor = ArrowSchemaConverter::new().convert(schema)?;
        let leaves = descriptor.num_columns().max(1);
        let pages = Pages(Arc::new(Mutex::new(Scratch {
            folder: scratch.to_owned(),
            ..Scratch::default()
        })));
        let options = ArrowWriterOptions::new()
            .with_properties(properties(options, leaves)?.build())
            .with_parquet_schema(descriptor)
            .with_skip_arrow_metadata(options.global.skip_arrow_metadata)
            .with_page_store_factory(Arc::new(pages));
        let stored = for_file(schema, stored_type);
        Ok(Self {
            writer: ArrowWriter::try_new_with_options(stream, stored, options)?,
            leaves,
        })
    }
}

/// The user's options, with pages that fit the allowance.
fn properties(options: &TableParquetOptions, leaves: usize) -> Written<WriterPropertiesBuilder> {
    let (chosen, default) = (&options.global, ParquetOptions::default());
    let mut options = options.clone();
    // The writer adds the Arrow schema itself.
    options.global.skip_arrow_metadata = true;
    let (page_bytes, step_rows) = match leaves > TINY_PAGE_COLUMNS {
        true => (512, 16),
        false => ((OPEN_PAGES_BYTES / leaves).min(256 << 10), usize::MAX),
    };
    let page_rows = page_bytes / size_of::<u64>();
    let mut properties = WriterPropertiesBuilder::try_from(&options)?
        .set_data_page_size_limit(page_bytes.min(chosen.data_pagesize_limit))
        .set_data_page_row_count_limit(page_rows.min(chosen.data_page_row_count_limit))
        .set_write_batch_size(page_rows.min(step_rows).min(chosen.write_batch_size))
        .set_dictionary_page_size_limit((page_bytes / 2).min(chosen.dictionary_page_size_limit));
    if leaves > DICTIONARY_COLUMNS {
        properties = properties.set_dictionary_enabled(false);
    }
    // A page index grows with every page until the file ends.
    if chosen.statistics_enabled == default.statistics_enabled {
        properties = properties
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_offset_index_disabled(true);
    }
    if chosen.max_row_group_size == default.max_row_group_size {
        properties = properties.set_max_row_group_row_count(None);
    }
    Ok(properties)
}

impl Encoder for Parquet {
    fn write(&mut self, batch: &RecordBatch) -> Written {
        self.writer.write(batch)?;
        let groups = self.writer.flushed_row_groups().len();
        let scale = 1 + groups * self.leaves / CHUNKS_PER_STEP;
        if self.writer.in_progress_rows() >= scale * ROW_GROUP_ROWS
            || self.writer.in_progress_size() >= scale * ROW_GROUP_BYTES
        {
            self.writer.flush()?;
        }
        Ok(())
    }

    fn finish(mut self: Box<Self>) -> Written {
        self.writer.finish()?;
        Ok(self.writer.inner_mut().flush()?)
    }
}

/// The finished pages of the open row group, of all columns. A page's key is its offset.
#[derive(Clone, Debug)]
struct Pages(Arc<Mutex<Scratch>>);

/// Length-prefixed pages, end to end: the first `file_bytes` in `file`, the rest in `tail`.
#[derive(Debug, Default)]
struct Scratch {
    folder: PathBuf,
    file: Option<File>,
    file_bytes: u64,
    tail: Vec<u8>,
    /// The pages that have not been taken back. When none is left, the space is used again.
    live_pages: usize,
}

impl Scratch {
    fn append(&mut self, page: &[u8]) -> Result<u64> {
        let offset = self.file_bytes + self.tail.len() as u64;
        self.live_pages += 1;
        self.tail.extend(page.len().to_ne_bytes());
        if self.tail.len() + page.len() <= HELD_PAGES_BYTES {
            self.tail.extend(page);
            return Ok(offset);
        }
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(tempfile::tempfile_in(&self.folder)?),
        };
        for part in [&self.tail[..], page] {
            file.write_all_at(part, self.file_bytes)?;
            self.file_bytes += part.len() as u64;
        }
        self.tail.clear();
        Ok(offset)
    }

    fn read(&self, offset: u64, into: &mut [u8]) -> Result<()> {
        match &self.file {
            Some(file) if offset < self.file_bytes => file.read_exact_at(into, offset)?,
            _ => {
                let start = (offset - self.file_bytes) as usize;
                let held = self.tail.get(start..start + into.len());
                into.copy_from_slice(held.ok_or_else(|| ParquetError::EOF("no such page".into()))?);
            }
        }
        Ok(())
    }

    fn release_page(&mut self) {
        self.live_pages -= 1;
        if self.live_pages == 0 {
            self.file_bytes = 0;
            self.tail.clear();
        }
    }
}

impl PageStoreFactory for Pages {
    fn create(&self, _column: &PageStoreArgs<'_>) -> Result<Box<dyn PageStore>> {
        Ok(Box::new(self.clone()))
    }
}

impl PageStore for Pages {
    fn put(&mut self, page: Bytes) -> Result<PageKey> {
        self.0.lock().append(&page).map(PageKey::new)
    }

    fn take(&mut self, key: PageKey) -> Result<Bytes> {
        let mut scratch = self.0.lock();
        let mut len = [0; size_of::<usize>()];
        scratch.read(key.get(), &mut len)?;
        let mut page = vec![0; usize::from_ne_bytes(len)];
        scratch.read(key.get() + len.len() as u64, &mut page)?;
        scratch.release_page();
        Ok(page.into())
    }
}
