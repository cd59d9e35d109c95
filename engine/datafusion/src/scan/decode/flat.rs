//! Reads selected rows of a flat column whose pages are plain or dictionary-encoded.
//!
//! A page that holds none of the rows is neither read nor decompressed.

use std::ops::Range;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use datafusion::arrow::array::{Array, ArrayRef, AsArray, UInt32Array};
use datafusion::arrow::compute::concat;
use datafusion::arrow::datatypes::DataType;
use parquet::basic::{Encoding, Type};
use parquet::column::page::{Page, PageReader};
use parquet::errors::Result;
use parquet::file::metadata::ColumnChunkMetaData;

use super::chunks::Chunks;
use super::dictionary::Dictionary;
use super::fixed::FixedWidth;
use super::levels::{Levels, pad_nulls};
use super::rle::RleDecoder;
use super::selection::Selection;
use super::text::{self, PlainText};
use crate::scan::error::{corrupt, wrong_length};

/// The values of some rows, or their indexes in the column's dictionary.
#[derive(Clone)]
pub(super) struct Values {
    pub array: ArrayRef,
    pub dictionary: Option<Arc<Dictionary>>,
}

impl From<ArrayRef> for Values {
    fn from(array: ArrayRef) -> Self {
        let dictionary = None;
        Self { array, dictionary }
    }
}

pub(super) struct FlatDecoder {
    pages: Box<dyn PageReader>,
    rows: usize,
    is_optional: bool,
    data_type: DataType,
    /// `None` for text and bytes.
    width: Option<FixedWidth>,
    dictionary: Option<Arc<Dictionary>>,
    /// The last page that was read, and the rows of the last that was read or skipped.
    page: Option<DataPage>,
    page_rows: Range<usize>,
}

struct DataPage {
    levels: Option<Levels>,
    values: PageValues,
}

enum PageValues {
    Fixed(FixedWidth, Bytes),
    Text(PlainText),
    Indexes(RleDecoder, Arc<Dictionary>),
}

impl FlatDecoder {
    /// `None` if the footer names a type or an encoding that this decoder does not read.
    pub fn open(chunks: &Chunks, leaf: usize, data_type: &DataType) -> Result<Option<Self>> {
        let (chunk, rows) = (chunks.group.metadata().column(leaf), chunks.group.rows());
        let column = chunk.column_descr();
        let width = FixedWidth::of(column, data_type);
        let is_text = column.physical_type() == Type::BYTE_ARRAY
            && matches!(data_type, DataType::Utf8 | DataType::Binary);
        if width.is_none() && !is_text || !has_usual_encodings(chunk) {
            return Ok(None);
        }
        Ok(Some(Self {
            pages: chunks.pages(leaf)?,
            rows,
            is_optional: column.max_def_level() > 0,
            data_type: data_type.clone(),
            width,
            dictionary: None,
            page: None,
            page_rows: 0..0,
        }))
    }

    /// Reads the first of `rows`, and as many of the others as it can. It stops where text reaches
    /// `max_bytes`, and between plain and dictionary-encoded pages.
    ///
    /// Returns `None` at a page in an encoding that the footer has not declared.
    pub fn read(&mut self, rows: &Selection, max_bytes: usize) -> Result<Option<Values>> {
        let (mut parts, mut dictionary) = (Vec::new(), None);
        let (mut done, mut bytes) = (0, 0);
        while done < rows.len() && bytes < max_bytes {
            self.seek(rows.position(done))?;
            let Some(page) = &mut self.page else {
                return Ok(None);
            };
            match &page.values {
                PageValues::Indexes(_, own) if done == 0 => dictionary = Some(Arc::clone(own)),
                PageValues::Indexes(..) if dictionary.is_none() => break,
                PageValues::Fixed(..) | PageValues::Text(_) if dictionary.is_some() => break,
                _ => {}
            }
            let here = rows.slice(done..rows.len()).within(self.page_rows.clone());
            let part = page.read(&here, &self.data_type, max_bytes - bytes)?;
            done += part.len();
            bytes += text_bytes(&part);
            parts.push(part);
        }
        let array = concat(&parts.iter().map(AsRef::as_ref).collect::<Vec<_>>())?;
        Ok(Some(Values { array, dictionary }))
    }

    /// Moves to the page that holds `row`. It leaves no page if it meets an unknown encoding.
    fn seek(&mut self, row: usize) -> Result<()> {
        while row >= self.page_rows.end {
            self.page = None;
            let start = self.page_rows.end;
            let next = self.pages.peek_next_page()?.ok_or_else(wrong_length)?;
            if let Some(rows) = next.num_levels.filter(|_| !next.is_dict)
                && start + rows <= row
            {
                self.pages.skip_next_page()?;
                self.page_rows = start..start + rows;
                continue;
            }
            let page = self.pages.get_next_page()?.ok_or_else(wrong_length)?;
            let len = page.num_values() as usize;
            if page.is_data_page() {
                self.page_rows = start..start + len;
                self.page = self.open_page(&page)?;
            } else if self.dictionary.is_none() {
                let dictionary = Dictionary::new(page.buffer().clone(), len, self.width)?;
                self.dictionary = Some(Arc::new(dictionary));
            } else {
                return Err(corrupt("it has more than one dictionary"));
            }
        }
        match self.page_rows.end <= self.rows {
            true => Ok(()),
            false => Err(wrong_length()),
        }
    }

    fn open_page(&self, page: &Page) -> Result<Option<DataPage>> {
        let data = page.buffer();
        let levels = match *page {
            Page::DataPageV2 {
                rep_levels_byte_len,
                def_levels_byte_len,
                ..
            } => {
                let start = rep_levels_byte_len as usize;
                start..start + def_levels_byte_len as usize
            }
            _ if !self.is_optional => 0..0,
            Page::DataPage {
                def_level_encoding: Encoding::RLE,
                ..
            } => 4..4 + (&data[..]).try_get_u32_le().unwrap_or(0) as usize,
            _ => return Ok(None),
        };
        if levels.end > data.len() {
            return Err(corrupt("a page is shorter than its levels"));
        }
        let body = data.slice(levels.end..);
        let values = match (page.encoding(), body.first(), &self.dictionary) {
            // A page of NULLs may have no values in any encoding.
            (Encoding::PLAIN, ..) | (_, None, _) => match self.width {
                Some(width) => PageValues::Fixed(width, body),
                None => PageValues::Text(PlainText::new(body)),
            },
            (Encoding::PLAIN_DICTIONARY | Encoding::RLE_DICTIONARY, Some(&bits), Some(own)) => {
                PageValues::Indexes(RleDecoder::new(body.slice(1..), bits)?, Arc::clone(own))
            }
            _ => return Ok(None),
        };
        let levels = match self.is_optional {
            true => Levels::new(data.slice(levels), page.num_values() as usize)?,
            false => None,
        };
        Ok(Some(DataPage { levels, values }))
    }
}

impl DataPage {
    /// Reads `rows`, which count from the page's first, as far as text reaches `max_bytes`.
    fn read(&mut self, rows: &Selection, to: &DataType, max_bytes: usize) -> Result<ArrayRef> {
        let (wanted, mut nulls) = match &mut self.levels {
            Some(levels) => levels.locate(rows)?,
            None => (rows.clone(), None),
        };
        match &mut self.values {
            PageValues::Fixed(width, data) => {
                let wanted = match wanted.span().end {
                    0 => Selection::Range(0..0),
                    end if end * width.stored_bytes() <= data.len() => wanted,
                    _ => return Err(corrupt("a page ends before its last value")),
                };
                width.decode(data, &wanted, nulls, to)
            }
            PageValues::Text(plain) => {
                let values = plain.locate(&wanted, max_bytes)?;
                if let Some(nulls) = nulls.as_mut().filter(|_| values.len() < wanted.len()) {
                    let first_unread = nulls.valid_indices().nth(values.len());
                    *nulls = nulls.slice(0, first_unread.unwrap_or(nulls.len()));
                }
                text::gather(plain.data(), &pad_nulls(values, nulls.as_ref()), nulls, to)
            }
            PageValues::Indexes(indexes, dictionary) => {
                let indexes = indexes.read(&wanted)?;
                let len = dictionary.len() as u32;
                if (indexes.iter()).fold(false, |outside, &index| outside | (index >= len)) {
                    return Err(corrupt("an index points outside the dictionary"));
                }
                let indexes = pad_nulls(indexes, nulls.as_ref());
                Ok(Arc::new(UInt32Array::new(indexes.into(), nulls)))
            }
        }
    }
}

fn text_bytes(array: &ArrayRef) -> usize {
    match array.data_type() {
        DataType::Utf8 => array.as_string::<i32>().values().len(),
        DataType::Binary => array.as_binary::<i32>().values().len(),
        _ => 0,
    }
}

fn has_usual_encodings(chunk: &ColumnChunkMetaData) -> bool {
    use Encoding::{PLAIN, PLAIN_DICTIONARY, RLE, RLE_DICTIONARY};
    // Java writers name bit-packing for the levels that a column does not have.
    #[expect(deprecated)]
    let usual = [
        PLAIN,
        PLAIN_DICTIONARY,
        RLE_DICTIONARY,
        RLE,
        Encoding::BIT_PACKED,
    ];
    chunk.encodings().all(|used| usual.contains(&used))
}
