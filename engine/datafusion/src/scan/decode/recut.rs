//! Cuts huge pages into small ones as it reads them.
//!
//! Some writers put a whole column chunk in one page, and others let a page of long values grow
//! far past its limit. Plain values of a flat column can be decompressed as a stream and cut after
//! any of them. Only the page's levels, about a bit for each row, are held whole.

use std::fs::File;
use std::io::{BufReader, Read};
use std::sync::Arc;

use bytes::{Buf, Bytes};
use parquet::basic::{Compression, Encoding, Type};
use parquet::column::page::{Page, PageMetadata, PageReader};
use parquet::errors::Result;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::reader::{ChunkReader, Length, SerializedPageReader};

use super::extent::{Extent, SnappyReader};
use super::hybrid::Hybrid;
use super::pages::{header_reader, without_codec};
use crate::scan::file::corrupt;

const CUT_BYTES: usize = 256 << 10;
/// The longest run of levels whose header is one byte.
const MAX_RUN: usize = 63;

/// The decompressed pages of a column chunk that [`is_recut`](crate::scan::file::is_recut).
pub(super) struct Recut {
    /// Its pages hold the place of their bytes in the file.
    headers: SerializedPageReader<Places>,
    file: Arc<File>,
    codec: Compression,
    /// `None` if each value starts with its length.
    value_bytes: Option<usize>,
    optional: bool,
    page: Option<HugePage>,
}

struct HugePage {
    rows_left: usize,
    levels: Option<Hybrid>,
    values: BufReader<Box<dyn Read + Send>>,
}

impl Recut {
    pub fn new(file: &Arc<File>, chunk: &ColumnChunkMetaData, rows: usize) -> Result<Self> {
        let places = Arc::new(Places(Arc::clone(file)));
        Ok(Self {
            headers: SerializedPageReader::new(places, &without_codec(chunk)?, rows, None)?,
            file: Arc::clone(file),
            codec: chunk.compression(),
            value_bytes: match chunk.column_type() {
                Type::INT32 | Type::FLOAT => Some(4),
                Type::INT64 | Type::DOUBLE => Some(8),
                Type::INT96 => Some(12),
                Type::FIXED_LEN_BYTE_ARRAY => Some(chunk.column_descr().type_length().try_into()?),
                Type::BYTE_ARRAY | Type::BOOLEAN => None,
            },
            optional: chunk.column_descr().max_def_level() > 0,
            page: None,
        })
    }

    /// Starts to cut the page, or returns all of it if its encoding allows no cut.
    fn open(&mut self, mut page: Page) -> Result<Option<Page>> {
        let rows_left = page.num_values() as usize;
        let plain = page.encoding() == Encoding::PLAIN;
        let (buffer, cuttable, compressed, level_bytes) = match &mut page {
            Page::DictionaryPage { buf, .. } => (buf, false, true, None),
            Page::DataPage {
                buf,
                def_level_encoding,
                ..
            } => {
                let known_levels = !self.optional || *def_level_encoding == Encoding::RLE;
                (buf, plain && known_levels, true, None)
            }
            Page::DataPageV2 {
                buf,
                def_levels_byte_len,
                rep_levels_byte_len,
                is_compressed,
                ..
            } => {
                let level_bytes = *def_levels_byte_len as usize + *rep_levels_byte_len as usize;
                (
                    buf,
                    plain && *rep_levels_byte_len == 0,
                    *is_compressed,
                    Some(level_bytes),
                )
            }
        };
        let (offset, len) = (buffer.get_u64(), buffer.get_u64());
        let mut stored = Extent {
            file: Arc::clone(&self.file),
            offset,
            len,
        };
        let mut head = Vec::new();
        append(&mut stored, level_bytes.unwrap_or(0), &mut head)?;
        let mut values = BufReader::<Box<dyn Read + Send>>::new(match self.codec {
            Compression::SNAPPY if compressed => Box::new(SnappyReader::new(stored)?),
            Compression::ZSTD(_) if compressed && stored.len > 0 => {
                Box::new(zstd::Decoder::new(stored)?)
            }
            _ => Box::new(stored),
        });
        if !cuttable {
            // The format allows no longer page, whatever a damaged stream may expand to.
            values.take(i32::MAX as u64).read_to_end(&mut head)?;
            head.shrink_to_fit();
            *buffer = head.into();
            return Ok(Some(page));
        }
        if self.optional && level_bytes.is_none() {
            append_with_length(&mut values, &mut head)?;
            head.drain(..4);
        }
        let levels = self
            .optional
            .then(|| Hybrid::new(head.into(), 1))
            .transpose()?;
        self.page = Some(HugePage {
            rows_left,
            levels,
            values,
        });
        Ok(None)
    }
}

impl HugePage {
    fn cut(&mut self, value_bytes: Option<usize>) -> Result<Page> {
        let (mut rows, mut runs, mut values) = (0, Vec::new(), Vec::with_capacity(CUT_BYTES));
        while rows < self.rows_left && runs.len() + values.len() < CUT_BYTES {
            let (level, run) = self
                .levels
                .as_mut()
                .map_or(Ok((1, MAX_RUN)), Hybrid::peek)?;
            let mut run = run.min(MAX_RUN).min(self.rows_left - rows);
            match (level, value_bytes) {
                (0, _) => {}
                (_, Some(bytes)) => append(&mut self.values, run * bytes, &mut values)?,
                (_, None) => {
                    let most = std::mem::take(&mut run);
                    while run < most && values.len() < CUT_BYTES {
                        append_with_length(&mut self.values, &mut values)?;
                        run += 1;
                    }
                }
            }
            if let Some(levels) = &mut self.levels {
                levels.advance(run);
                runs.extend([(run << 1) as u8, level as u8]);
            }
            rows += run;
        }
        self.rows_left -= rows;
        if self.levels.is_some() {
            values = [&(runs.len() as u32).to_le_bytes()[..], &runs, &values].concat();
        }
        Ok(Page::DataPage {
            buf: values.into(),
            num_values: rows as u32,
            encoding: Encoding::PLAIN,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        })
    }
}

/// Grows `to` only as the bytes arrive, since `len` may be damaged.
fn append(from: &mut impl Read, mut len: usize, to: &mut Vec<u8>) -> Result<()> {
    while len > 0 {
        let (start, step) = (to.len(), len.min(CUT_BYTES));
        to.resize(start + step, 0);
        from.read_exact(&mut to[start..])
            .map_err(|cause| corrupt(format!("a page is damaged: {cause}")))?;
        len -= step;
    }
    Ok(())
}

fn append_with_length(from: &mut impl Read, to: &mut Vec<u8>) -> Result<()> {
    append(from, 4, to)?;
    let len = (&to[to.len() - 4..]).get_u32_le();
    append(from, len as usize, to)
}

impl PageReader for Recut {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        loop {
            match &mut self.page {
                Some(page) if page.rows_left > 0 => return page.cut(self.value_bytes).map(Some),
                _ => self.page = None,
            }
            let Some(header) = self.headers.get_next_page()? else {
                return Ok(None);
            };
            if let Some(whole) = self.open(header)? {
                return Ok(Some(whole));
            }
        }
    }

    /// Does not know the length of a page before it is cut.
    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        let is_dict = match &self.page {
            Some(page) if page.rows_left > 0 => Some(false),
            _ => self.headers.peek_next_page()?.map(|page| page.is_dict),
        };
        Ok(is_dict.map(|is_dict| PageMetadata {
            num_rows: None,
            num_levels: None,
            is_dict,
        }))
    }

    fn skip_next_page(&mut self) -> Result<()> {
        self.get_next_page().map(drop)
    }
}

impl Iterator for Recut {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}

/// Lets the `parquet` crate parse page headers, and answers its request for a page's bytes with
/// their offset and length.
struct Places(Arc<File>);

impl Length for Places {
    fn len(&self) -> u64 {
        self.0.len()
    }
}

impl ChunkReader for Places {
    type T = BufReader<Extent>;

    fn get_read(&self, offset: u64) -> Result<Self::T> {
        Ok(header_reader(&self.0, offset))
    }

    fn get_bytes(&self, offset: u64, len: usize) -> Result<Bytes> {
        Ok([offset.to_be_bytes(), (len as u64).to_be_bytes()]
            .concat()
            .into())
    }
}
