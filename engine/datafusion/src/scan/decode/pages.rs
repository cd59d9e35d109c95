//! Reads, verifies and decompresses the pages of a column chunk, one or two at a time.
//!
//! Pages in Snappy, in Zstandard or without compression go into reused buffers, and huge ones are
//! split as they stream by. The rarer codecs are left to the `parquet` crate.

use std::io::{BufReader, Read};
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use parquet::basic::Compression;
use parquet::column::page::{Page, PageMetadata, PageReader};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::reader::{ChunkReader, Length, SerializedPageReader};
use parquet::schema::types::ColumnDescPtr;

use super::buffers::{Buffers, PageBuffer};
use super::header::{PageHeader, compressed_part, metadata, with_buffer};
use super::snappy::{SnappyReader, decompress_pair};
use super::splitter::{PageSplitter, append};
use crate::scan::cost::{HUGE_PAGE_BYTES, is_streamed_codec};
use crate::scan::error::corrupt;
use crate::scan::source::Extent;

const CHECKSUM_STEP_BYTES: usize = 256 << 10;
/// A page of the usual size, which writers pass by a little.
const MAX_PARTNER_BYTES: usize = 1152 << 10;

/// The decompressed pages of a column chunk of `file`, in a row group of `rows` rows.
pub(super) fn open(
    file: &Extent,
    chunk: &ColumnChunkMetaData,
    rows: usize,
    buffers: &Arc<Buffers>,
) -> Result<Box<dyn PageReader>> {
    let (offset, len) = chunk.byte_range();
    let (rest, buffers) = (file.slice(offset, len)?, Arc::clone(buffers));
    if !is_streamed_codec(chunk.compression()) {
        let rest = Mutex::new(rest);
        let reader = Arc::new(ForwardReader { rest, buffers });
        let pages = SerializedPageReader::new(reader, chunk, rows, None)?;
        return Ok(Box::new(pages));
    }
    Ok(Box::new(Pages {
        reads_pairs: buffers.allows_pairs(),
        rest,
        buffers,
        codec: chunk.compression(),
        column: chunk.column_descr_ptr(),
        next_header: None,
        partner: None,
        splitter: None,
    }))
}

struct Pages {
    rest: Extent,
    buffers: Arc<Buffers>,
    codec: Compression,
    column: ColumnDescPtr,
    /// The header of the page whose data is at the start of `rest`, once it has been read.
    next_header: Option<PageHeader>,
    reads_pairs: bool,
    /// The second page of a pair, which comes before `rest`.
    partner: Option<Page>,
    splitter: Option<PageSplitter>,
}

impl Pages {
    fn peek_header(&mut self) -> Result<Option<&PageHeader>> {
        while self.next_header.is_none() && self.rest.len() > 0 {
            let header = PageHeader::read(&mut self.rest)?;
            match header.page {
                Some(_) => self.next_header = Some(header),
                None => drop(self.rest.split_to(header.stored_bytes as u64)?),
            }
        }
        Ok(self.next_header.as_ref())
    }

    fn codec_of(&self, page: &Page, stored_bytes: usize) -> Compression {
        match compressed_part(page) {
            (level_bytes, true) if stored_bytes > level_bytes => self.codec,
            _ => Compression::UNCOMPRESSED,
        }
    }

    /// Takes the next page off the chunk: its header, the page without its data, and the data.
    fn take_next(&mut self) -> Result<Option<(PageHeader, Page, Extent)>> {
        self.peek_header()?;
        let Some(mut header) = self.next_header.take() else {
            return Ok(None);
        };
        let stored = self.rest.split_to(header.stored_bytes as u64)?;
        Ok(header.page.take().map(|page| (header, page, stored)))
    }

    /// The next page, if it is worth decompressing together with `first`.
    fn take_partner(&mut self, first: &Page) -> Result<Option<(PageHeader, Page, Extent)>> {
        if !self.reads_pairs || first.is_dictionary_page() {
            return Ok(None);
        }
        self.peek_header()?;
        let suits = |header: &PageHeader| {
            let codec = |page| self.codec_of(page, header.stored_bytes);
            header.page.as_ref().map(codec) == Some(Compression::SNAPPY)
                && header.plain_bytes.max(header.stored_bytes) <= MAX_PARTNER_BYTES
        };
        match self.next_header.as_ref().is_some_and(suits) {
            true => self.take_next(),
            false => Ok(None),
        }
    }

    fn read_stored(&self, header: &PageHeader, mut stored: Extent) -> Result<PageBuffer> {
        let mut packed = self.buffers.lend(header.stored_bytes);
        stored.read_exact(packed.as_mut())?;
        verify(header, || Ok(crc32fast::hash(packed.as_ref())))?;
        Ok(packed)
    }

    fn read_whole(&mut self, header: &PageHeader, page: Page, stored: Extent) -> Result<Page> {
        let packed = self.read_stored(header, stored)?;
        let codec = self.codec_of(&page, header.stored_bytes);
        if codec == Compression::UNCOMPRESSED {
            return Ok(with_buffer(page, Bytes::from_owner(packed)));
        }
        let mut plain = self.buffers.lend(header.plain_bytes);
        let (input, output) = copy_levels(&page, &packed, &mut plain)?;
        let len = match codec {
            _ if output.is_empty() => Some(0),
            Compression::SNAPPY
                if let Some((header, next, stored)) = self.take_partner(&page)? =>
            {
                let next_packed = self.read_stored(&header, stored)?;
                let mut next_plain = self.buffers.lend(header.plain_bytes);
                let second = copy_levels(&next, &next_packed, &mut next_plain)?;
                let done = decompress_pair([(input, output), second]);
                self.partner = Some(with_buffer(next, Bytes::from_owner(next_plain)));
                done.map(|()| output.len())
            }
            Compression::SNAPPY => snap::raw::Decoder::new().decompress(input, output).ok(),
            _ => self.buffers.decompress_zstd(input, output).ok(),
        };
        if len != Some(output.len()) {
            return Err(damaged());
        }
        Ok(with_buffer(page, Bytes::from_owner(plain)))
    }

    /// Starts to split the page, or returns all of it if its encoding allows no split.
    fn read_huge(
        &mut self,
        header: &PageHeader,
        page: Page,
        mut stored: Extent,
    ) -> Result<Option<Page>> {
        // No row of a damaged page may be passed on, so the page is read twice.
        verify(header, || checksum(stored.clone()))?;
        let mut bytes = Vec::new();
        append(&mut stored, compressed_part(&page).0, &mut bytes)?;
        let values: Box<dyn Read + Send> = match self.codec_of(&page, header.stored_bytes) {
            Compression::SNAPPY => Box::new(SnappyReader::new(stored)?),
            Compression::ZSTD(_) => Box::new(zstd::Decoder::new(stored)?),
            _ => Box::new(stored),
        };
        let mut values = BufReader::new(values);
        if PageSplitter::can_split(&page, &self.column) {
            self.splitter = Some(PageSplitter::new(&page, &self.column, bytes, values)?);
            return Ok(None);
        }
        let missing = header.plain_bytes.saturating_sub(bytes.len());
        append(&mut values, missing, &mut bytes)?;
        bytes.shrink_to_fit();
        Ok(Some(with_buffer(page, bytes.into())))
    }

    fn splitter(&mut self) -> Option<&mut PageSplitter> {
        self.splitter.take_if(|splitter| splitter.rows_left() == 0);
        self.splitter.as_mut()
    }
}

/// Copies the levels that stand uncompressed at a page's start, and returns the rest of both buffers.
fn copy_levels<'a>(
    page: &Page,
    packed: &'a PageBuffer,
    plain: &'a mut PageBuffer,
) -> Result<(&'a [u8], &'a mut [u8])> {
    let (levels, input) = packed.as_ref().split_at(compressed_part(page).0);
    let parts = plain.as_mut().split_at_mut_checked(levels.len());
    let (plain_levels, output) = parts.ok_or_else(damaged)?;
    plain_levels.copy_from_slice(levels);
    Ok((input, output))
}

fn damaged() -> ParquetError {
    corrupt("a page cannot be decompressed")
}

fn verify(header: &PageHeader, actual: impl FnOnce() -> Result<u32>) -> Result<()> {
    match header.checksum {
        Some(stated) if stated != actual()? => Err(corrupt("a page does not match its checksum")),
        _ => Ok(()),
    }
}

fn checksum(mut stored: Extent) -> Result<u32> {
    let (mut hasher, mut buffer) = (crc32fast::Hasher::new(), vec![0; CHECKSUM_STEP_BYTES]);
    while stored.len() > 0 {
        let len = stored.read(&mut buffer)?;
        hasher.update(&buffer[..len]);
    }
    Ok(hasher.finalize())
}

impl PageReader for Pages {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        if let Some(page) = self.partner.take() {
            return Ok(Some(page));
        }
        loop {
            if let Some(splitter) = self.splitter() {
                return splitter.next_part().map(Some);
            }
            let Some((header, page, stored)) = self.take_next()? else {
                return Ok(None);
            };
            if header.plain_bytes.max(header.stored_bytes) <= HUGE_PAGE_BYTES {
                return self.read_whole(&header, page, stored).map(Some);
            }
            if let Some(whole) = self.read_huge(&header, page, stored)? {
                return Ok(Some(whole));
            }
        }
    }

    /// What is left of a page that is being split counts as one page.
    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        if let Some(splitter) = self.splitter() {
            return Ok(Some(PageMetadata {
                num_rows: None,
                num_levels: Some(splitter.rows_left()),
                is_dict: false,
            }));
        }
        if let Some(page) = &self.partner {
            return Ok(Some(metadata(page)));
        }
        let header = self.peek_header()?;
        Ok(header.and_then(|header| header.page.as_ref()).map(metadata))
    }

    fn skip_next_page(&mut self) -> Result<()> {
        // A reader that skips one page may not want the next either.
        self.reads_pairs = false;
        if self.partner.take().is_some() || self.splitter().is_some() {
            self.splitter = None;
        } else if let Some(len) = self.peek_header()?.map(|header| header.stored_bytes) {
            self.next_header = None;
            self.rest.split_to(len as u64)?;
        }
        Ok(())
    }
}

impl Iterator for Pages {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}

/// Serves the `parquet` crate's page reader, whose offsets only rise.
struct ForwardReader {
    rest: Mutex<Extent>,
    buffers: Arc<Buffers>,
}

impl Length for ForwardReader {
    fn len(&self) -> u64 {
        let rest = self.rest.lock();
        rest.offset() + rest.len()
    }
}

impl ChunkReader for ForwardReader {
    type T = Extent;

    fn get_read(&self, offset: u64) -> Result<Extent> {
        let mut rest = self.rest.lock();
        rest.seek(offset)?;
        rest.read_ahead()?;
        Ok(rest.clone())
    }

    fn get_bytes(&self, offset: u64, len: usize) -> Result<Bytes> {
        let mut buffer = self.buffers.lend(len);
        let mut rest = self.rest.lock();
        rest.seek(offset)?;
        rest.read_exact(buffer.as_mut())?;
        Ok(Bytes::from_owner(buffer))
    }
}
