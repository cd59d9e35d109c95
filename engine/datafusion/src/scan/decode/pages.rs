//! Reads and decompresses the pages of column chunks, one at a time, into reused buffers.

use std::fs::File;
use std::io::BufReader;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;
use parquet::arrow::arrow_reader::RowGroups;
use parquet::basic::{Compression, Type};
use parquet::column::page::{Page, PageIterator, PageMetadata, PageReader};
use parquet::errors::Result;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData, RowGroupMetaData};
use parquet::file::reader::{ChunkReader, Length, SerializedPageReader};

use super::extent::Extent;
use super::recut::Recut;
use super::text::split_values;
use super::{Buffers, snappy};
use crate::scan::file::{RowGroup, corrupt, is_recut};

/// Enough for a page header without long statistics.
const HEADER_BYTES: usize = 512;
/// Pages of a usual size compress to less. It keeps a pair from doubling a huge page.
const MAX_PAIRED_BYTES: usize = 1 << 20;

/// How many of a column's pages to decompress at a time. Two are faster, and take more memory.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::scan) enum Pace {
    Single,
    Paired,
}

/// The column chunks of one row group.
pub(super) struct Chunks {
    group: RowGroup,
    source: Arc<Source>,
    pace: Pace,
}

impl Chunks {
    pub fn new(group: &RowGroup, file: File, buffers: &Arc<Buffers>, pace: Pace) -> Self {
        Self {
            pace,
            group: group.clone(),
            source: Arc::new(Source {
                file: Arc::new(file),
                buffers: Arc::clone(buffers),
            }),
        }
    }

    pub fn group(&self) -> &RowGroup {
        &self.group
    }

    pub fn pages(&self, leaf: usize) -> Result<Pages> {
        let chunk = self.group.metadata().column(leaf);
        let (source, rows) = (Arc::clone(&self.source), self.group.rows());
        let (stored, snappy): (Box<dyn PageReader>, _) = if is_recut(chunk) {
            (Box::new(Recut::new(&source.file, chunk, rows)?), None)
        } else if chunk.compression() == Compression::SNAPPY {
            let buffers = Arc::clone(&source.buffers);
            let packed = SerializedPageReader::new(source, &without_codec(chunk)?, rows, None)?;
            (Box::new(packed), Some(buffers))
        } else {
            (
                Box::new(SerializedPageReader::new(source, chunk, rows, None)?),
                None,
            )
        };
        Ok(Pages {
            stored,
            snappy,
            pace: self.pace,
            ready: None,
        })
    }

    /// How many rows of a field surely fit in `bytes` as far as its dictionaries of text go.
    /// A footer need not tell how large those values are once they are repeated.
    pub fn rows_within(&self, field: usize, bytes: usize) -> Result<usize> {
        let mut row_bytes = 0;
        for leaf in self.group.file.leaves(field) {
            let chunk = self.group.metadata().column(leaf);
            if chunk.column_type() != Type::BYTE_ARRAY {
                continue;
            }
            let mut pages = self.pages(leaf)?;
            if pages.peek_next_page()?.is_some_and(|page| page.is_dict)
                && let Some(page) = pages.get_next_page()?
            {
                let values = split_values(page.buffer(), page.num_values() as usize)?;
                let longest = values.iter().map(|value| value.len()).max().unwrap_or(0);
                let per_row = (chunk.num_values().max(1) as usize).div_ceil(self.group.rows());
                row_bytes = longest.saturating_mul(per_row).saturating_add(row_bytes);
            }
        }
        Ok(bytes
            .checked_div(row_bytes)
            .map_or(usize::MAX, |rows| rows.max(1)))
    }
}

impl RowGroups for Chunks {
    fn num_rows(&self) -> usize {
        self.group.rows()
    }

    fn column_chunks(&self, leaf: usize) -> Result<Box<dyn PageIterator>> {
        Ok(Box::new(OneChunk(Some(self.pages(leaf)?))))
    }

    fn row_groups(&self) -> Box<dyn Iterator<Item = &RowGroupMetaData> + '_> {
        Box::new(std::iter::once(self.group.metadata()))
    }

    fn metadata(&self) -> &ParquetMetaData {
        self.group.file.footer()
    }
}

struct OneChunk(Option<Pages>);

impl Iterator for OneChunk {
    type Item = Result<Box<dyn PageReader>>;

    fn next(&mut self) -> Option<Self::Item> {
        Some(Ok(Box::new(self.0.take()?)))
    }
}

impl PageIterator for OneChunk {}

/// The decompressed pages of one column chunk.
pub(super) struct Pages {
    stored: Box<dyn PageReader>,
    /// Where to decompress to, if `stored` leaves that to us.
    snappy: Option<Arc<Buffers>>,
    pace: Pace,
    /// The second page of a pair.
    ready: Option<Page>,
}

impl PageReader for Pages {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        if self.ready.is_some() {
            return Ok(self.ready.take());
        }
        let mut page = self.stored.get_next_page()?;
        if let (Some(page), Some(buffers)) = (&mut page, &self.snappy) {
            if self.pace == Pace::Paired && page.buffer().len() <= MAX_PAIRED_BYTES {
                self.ready = self.stored.get_next_page()?;
            }
            decompress([Some(page), self.ready.as_mut()], buffers)
                .ok_or_else(|| corrupt("a page is not valid Snappy"))?;
        }
        Ok(page)
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        let Some(page) = &self.ready else {
            return self.stored.peek_next_page();
        };
        Ok(Some(PageMetadata {
            num_rows: match page {
                Page::DataPageV2 { num_rows, .. } => Some(*num_rows as usize),
                _ => None,
            },
            num_levels: page.is_data_page().then_some(page.num_values() as usize),
            is_dict: page.is_dictionary_page(),
        }))
    }

    fn skip_next_page(&mut self) -> Result<()> {
        self.get_next_page().map(drop)
    }
}

impl Iterator for Pages {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}

/// Gives each page its decompressed buffer. `None` means corrupt.
fn decompress(pages: [Option<&mut Page>; 2], buffers: &Arc<Buffers>) -> Option<()> {
    let mut jobs = Vec::new();
    for (stored, level_bytes) in pages.into_iter().flatten().filter_map(compressed) {
        let (len, _) = snappy::split_header(stored.get(level_bytes..)?)?;
        jobs.push((stored, level_bytes, buffers.lend(level_bytes + len)));
    }
    let mut decoders = Vec::new();
    for (stored, level_bytes, loan) in &mut jobs {
        let (levels, values) = loan.as_mut().split_at_mut(*level_bytes);
        levels.copy_from_slice(&stored[..*level_bytes]);
        let (_, elements) = snappy::split_header(&stored[*level_bytes..])?;
        decoders.push(snappy::Decoder::new(elements, values));
    }
    match (decoders.pop(), decoders.pop()) {
        (Some(one), Some(other)) => one.finish_with(other)?,
        (Some(one), None) => one.finish()?,
        _ => {}
    }
    for (stored, _, loan) in jobs {
        *stored = Bytes::from_owner(loan);
    }
    Some(())
}

/// A page's buffer and the length of the plain levels at its start, if the rest is compressed.
fn compressed(page: &mut Page) -> Option<(&mut Bytes, usize)> {
    let (buffer, level_bytes) = match page {
        Page::DataPage { buf, .. } | Page::DictionaryPage { buf, .. } => (buf, 0),
        Page::DataPageV2 {
            is_compressed: false,
            ..
        } => return None,
        Page::DataPageV2 {
            buf,
            def_levels_byte_len,
            rep_levels_byte_len,
            ..
        } => (
            buf,
            *def_levels_byte_len as usize + *rep_levels_byte_len as usize,
        ),
    };
    (buffer.len() != level_bytes).then_some((buffer, level_bytes))
}

/// Told that a chunk is not compressed, the `parquet` crate hands over its pages as they are.
pub(super) fn without_codec(chunk: &ColumnChunkMetaData) -> Result<ColumnChunkMetaData> {
    chunk
        .clone()
        .into_builder()
        .set_compression(Compression::UNCOMPRESSED)
        .build()
}

pub(super) fn header_reader(file: &Arc<File>, offset: u64) -> BufReader<Extent> {
    let (file, len) = (Arc::clone(file), u64::MAX);
    BufReader::with_capacity(HEADER_BYTES, Extent { file, offset, len })
}

/// A file whose pages are read into lent buffers.
struct Source {
    file: Arc<File>,
    buffers: Arc<Buffers>,
}

impl Length for Source {
    fn len(&self) -> u64 {
        self.file.len()
    }
}

impl ChunkReader for Source {
    type T = BufReader<Extent>;

    fn get_read(&self, offset: u64) -> Result<Self::T> {
        Ok(header_reader(&self.file, offset))
    }

    fn get_bytes(&self, offset: u64, len: usize) -> Result<Bytes> {
        let mut loan = self.buffers.lend(len);
        self.file.read_exact_at(loan.as_mut(), offset)?;
        Ok(Bytes::from_owner(loan))
    }
}
