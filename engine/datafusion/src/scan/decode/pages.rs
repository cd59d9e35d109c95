//! Reads and decompresses the pages of column chunks, one at a time, into reused buffers.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;
use parquet::arrow::arrow_reader::RowGroups;
use parquet::basic::{Compression, Type};
use parquet::column::page::{Page, PageIterator, PageMetadata, PageReader};
use parquet::errors::Result;
use parquet::file::metadata::{ParquetMetaData, RowGroupMetaData};
use parquet::file::reader::{ChunkReader, Length, SerializedPageReader};

use super::Buffers;
use super::text::split_values;
use crate::scan::file::{RowGroup, corrupt};

/// Enough for a page header without long statistics.
const HEADER_BYTES: usize = 512;
/// Snappy's densest element makes 64 bytes from 3.
const MAX_SNAPPY_EXPANSION: usize = 22;

/// The column chunks of one row group.
pub(super) struct Chunks {
    group: RowGroup,
    source: Arc<Source>,
}

impl Chunks {
    pub fn new(group: &RowGroup, file: &Arc<File>, buffers: &Arc<Buffers>) -> Self {
        Self {
            group: group.clone(),
            source: Arc::new(Source {
                file: Arc::clone(file),
                buffers: Arc::clone(buffers),
            }),
        }
    }

    pub fn group(&self) -> &RowGroup {
        &self.group
    }

    pub fn pages(&self, leaf: usize) -> Result<Pages> {
        let chunk = self.group.metadata().column(leaf);
        let open = |chunk| {
            SerializedPageReader::new(Arc::clone(&self.source), chunk, self.group.rows(), None)
        };
        if chunk.compression() != Compression::SNAPPY {
            let stored = open(chunk)?;
            return Ok(Pages {
                stored,
                snappy: None,
            });
        }
        // Told that the chunk is not compressed, the crate hands over its pages as they are.
        let raw = chunk
            .clone()
            .into_builder()
            .set_compression(Compression::UNCOMPRESSED)
            .build()?;
        Ok(Pages {
            stored: open(&raw)?,
            snappy: Some(Arc::clone(&self.source.buffers)),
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
    stored: SerializedPageReader<Source>,
    /// Where to decompress to, if `stored` leaves that to us.
    snappy: Option<Arc<Buffers>>,
}

impl PageReader for Pages {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        let mut page = self.stored.get_next_page()?;
        if let (Some(page), Some(buffers)) = (&mut page, &self.snappy) {
            decompress(page, buffers)?;
        }
        Ok(page)
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        self.stored.peek_next_page()
    }

    fn skip_next_page(&mut self) -> Result<()> {
        self.stored.skip_next_page()
    }

    fn at_record_boundary(&mut self) -> Result<bool> {
        self.stored.at_record_boundary()
    }
}

impl Iterator for Pages {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}

fn decompress(page: &mut Page, buffers: &Arc<Buffers>) -> Result<()> {
    let (stored, level_bytes) = match page {
        Page::DataPage { buf, .. } | Page::DictionaryPage { buf, .. } => (buf, 0),
        Page::DataPageV2 {
            is_compressed: false,
            ..
        } => return Ok(()),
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
    let Some((levels, packed)) = stored.split_at_checked(level_bytes) else {
        return Err(corrupt("a page is shorter than its levels"));
    };
    if packed.is_empty() {
        return Ok(());
    }
    let len = snap::raw::decompress_len(packed).map_err(corrupt)?;
    if len > packed.len() * MAX_SNAPPY_EXPANSION {
        return Err(corrupt("a page states an impossible size"));
    }
    *stored = buffers.fill(level_bytes + len, |page| {
        let (head, values) = page.split_at_mut(level_bytes);
        head.copy_from_slice(levels);
        let mut decoder = snap::raw::Decoder::new();
        decoder
            .decompress(packed, values)
            .map(drop)
            .map_err(corrupt)
    })?;
    Ok(())
}

/// A file that is read by position, so that all columns share one descriptor.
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
    type T = BufReader<Cursor>;

    fn get_read(&self, offset: u64) -> Result<Self::T> {
        let file = Arc::clone(&self.file);
        Ok(BufReader::with_capacity(
            HEADER_BYTES,
            Cursor { file, offset },
        ))
    }

    fn get_bytes(&self, offset: u64, len: usize) -> Result<Bytes> {
        self.buffers
            .fill(len, |buffer| Ok(self.file.read_exact_at(buffer, offset)?))
    }
}

struct Cursor {
    file: Arc<File>,
    offset: u64,
}

impl Read for Cursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.file.read_at(buffer, self.offset)?;
        self.offset += len as u64;
        Ok(len)
    }
}
