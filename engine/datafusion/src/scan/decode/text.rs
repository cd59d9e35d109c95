//! Decodes a flat column of text or bytes, and ends a batch at the value that fills it.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::{ArrayRef, BinaryArray, NullBufferBuilder, StringArray};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::datatypes::DataType;
use parquet::basic::{Encoding, Type};
use parquet::column::page::{Page, PageReader};
use parquet::errors::Result;
use parquet::file::metadata::ColumnChunkMetaData;

use super::hybrid::Hybrid;
use crate::scan::error::corrupt;

/// A value up to this long is copied with a move of fixed size, which needs no call.
const SHORT_BYTES: usize = 32;
/// A batch ends here whatever the footer has led us to expect.
const MAX_BATCH_BYTES: usize = 1280 << 10;

pub(super) struct TextDecoder {
    pages: Box<dyn PageReader>,
    optional: bool,
    utf8: bool,
    usual_bytes: usize,
    max_bytes: usize,
    dictionary: Dictionary,
    page: Option<DataPage>,
}

#[derive(Default)]
struct Dictionary {
    data: Bytes,
    values: Vec<Range<u32>>,
}

struct DataPage {
    rows_left: usize,
    /// 1 for a value and 0 for a NULL, if the column is optional.
    levels: Option<Hybrid>,
    values: Values,
}

enum Values {
    Plain { data: Bytes, next: usize },
    Indexed(Hybrid),
}

impl TextDecoder {
    pub fn understands(chunk: &ColumnChunkMetaData) -> bool {
        use Encoding::{PLAIN, PLAIN_DICTIONARY, RLE, RLE_DICTIONARY};
        let uses = |encoding| chunk.encodings().any(|used| used == encoding);
        let required = chunk.column_descr().max_def_level() == 0;
        chunk.column_type() == Type::BYTE_ARRAY
            && chunk.encodings().all(|encoding| match encoding {
                PLAIN | PLAIN_DICTIONARY | RLE_DICTIONARY | RLE => true,
                // Java writers name this for the levels that a column does not have.
                #[expect(deprecated)]
                Encoding::BIT_PACKED => required || uses(RLE),
                _ => false,
            })
    }

    /// Batches are expected to hold `usual_bytes`, and end once they hold `max_bytes`.
    pub fn new(
        pages: Box<dyn PageReader>,
        chunk: &ColumnChunkMetaData,
        data_type: &DataType,
        usual_bytes: usize,
        max_bytes: usize,
    ) -> Self {
        Self {
            pages,
            optional: chunk.column_descr().max_def_level() > 0,
            utf8: *data_type == DataType::Utf8,
            usual_bytes: usual_bytes.min(MAX_BATCH_BYTES),
            max_bytes: max_bytes.clamp(1, MAX_BATCH_BYTES),
            dictionary: Dictionary::default(),
            page: None,
        }
    }

    /// Reads up to `rows` rows, and none only at the end of the column.
    pub fn read(&mut self, rows: usize) -> Result<ArrayRef> {
        let mut batch = Batch::new(rows, self.usual_bytes, self.max_bytes);
        while batch.rows() < rows && !batch.is_full() {
            let Some(page) = self.page.as_mut().filter(|page| page.rows_left > 0) else {
                if self.turn_page()? {
                    continue;
                }
                break;
            };
            let (level, run) = page.levels.as_mut().map_or(Ok((1, rows)), Hybrid::peek)?;
            let mut run = run.min(page.rows_left).min(rows - batch.rows());
            if level == 0 {
                batch.push_nulls(run);
            } else {
                run = page.values.copy(run, &self.dictionary, &mut batch)?;
                batch.nulls.append_n_non_nulls(run);
            }
            page.rows_left -= run;
            if let Some(levels) = &mut page.levels {
                levels.advance(run);
            }
        }
        self.usual_bytes = batch.data.len() + batch.data.len() / 16;
        batch.finish(self.utf8)
    }

    /// Returns whether there was another page.
    fn turn_page(&mut self) -> Result<bool> {
        self.page = None;
        let Some(page) = self.pages.get_next_page()? else {
            return Ok(false);
        };
        let (data, count) = (page.buffer().clone(), page.num_values() as usize);
        let levels = match page {
            Page::DictionaryPage { .. } => {
                let values = split_values(&data, count)?;
                self.dictionary = Dictionary { data, values };
                return Ok(true);
            }
            Page::DataPage { .. } if !self.optional => 0..0,
            Page::DataPage {
                def_level_encoding: Encoding::RLE,
                ..
            } => value_at(&data, 0)?,
            Page::DataPage { .. } => return Err(corrupt("levels have an undeclared encoding")),
            Page::DataPageV2 {
                rep_levels_byte_len,
                def_levels_byte_len,
                ..
            } => {
                let start = rep_levels_byte_len as usize;
                start..start + def_levels_byte_len as usize
            }
        };
        if levels.end > data.len() {
            return Err(corrupt("a page is shorter than its levels"));
        }
        let body = data.slice(levels.end..);
        let values = match (page.encoding(), body.first()) {
            (Encoding::PLAIN, _) | (_, None) => Values::Plain {
                data: body,
                next: 0,
            },
            (Encoding::PLAIN_DICTIONARY | Encoding::RLE_DICTIONARY, Some(&width_bits)) => {
                Values::Indexed(Hybrid::new(body.slice(1..), width_bits)?)
            }
            _ => return Err(corrupt("values have an undeclared encoding")),
        };
        self.page = Some(DataPage {
            rows_left: count,
            levels: self
                .optional
                .then(|| Hybrid::new(data.slice(levels), 1))
                .transpose()?,
            values,
        });
        Ok(true)
    }
}

impl Values {
    /// Copies `count` values, or fewer if they fill the batch, and returns how many.
    fn copy(&mut self, count: usize, dictionary: &Dictionary, batch: &mut Batch) -> Result<usize> {
        let mut copied = 0;
        match self {
            Self::Plain { data, next } => {
                let (data, mut at) = (&data[..], *next);
                while copied < count && !batch.is_full() {
                    let value = value_at(data, at)?;
                    at = value.end;
                    batch.push(data, value);
                    copied += 1;
                }
                *next = at;
            }
            Self::Indexed(indexes) => {
                while copied < count && !batch.is_full() {
                    let (index, _) = indexes.peek()?;
                    indexes.advance(1);
                    let Some(value) = dictionary.values.get(index as usize) else {
                        return Err(corrupt("an index points outside the dictionary"));
                    };
                    batch.push(&dictionary.data, value.start as usize..value.end as usize);
                    copied += 1;
                }
            }
        }
        Ok(copied)
    }
}

/// The extent of the value whose four bytes of length stand at `at`.
#[inline]
fn value_at(data: &[u8], at: usize) -> Result<Range<usize>> {
    let len = data.get(at..).and_then(|rest| rest.first_chunk());
    match len.map(|len| at + 4 + u32::from_le_bytes(*len) as usize) {
        Some(end) if end <= data.len() => Ok(at + 4..end),
        _ => Err(corrupt("a page ends inside a value")),
    }
}

/// The extents of the values in a dictionary page.
pub(super) fn split_values(data: &[u8], count: usize) -> Result<Vec<Range<u32>>> {
    let mut values = Vec::with_capacity(count.min(data.len() / 4));
    let mut at = 0;
    for _ in 0..count {
        let value = value_at(data, at)?;
        at = value.end;
        values.push(value.start as u32..value.end as u32);
    }
    Ok(values)
}

struct Batch {
    offsets: Vec<i32>,
    data: Vec<u8>,
    nulls: NullBufferBuilder,
    max_bytes: usize,
}

impl Batch {
    fn new(rows: usize, usual_bytes: usize, max_bytes: usize) -> Self {
        let mut offsets = Vec::with_capacity(rows + 1);
        offsets.push(0);
        Self {
            offsets,
            data: Vec::with_capacity(usual_bytes + SHORT_BYTES),
            nulls: NullBufferBuilder::new(rows),
            max_bytes,
        }
    }

    fn rows(&self) -> usize {
        self.offsets.len() - 1
    }

    fn is_full(&self) -> bool {
        self.data.len() >= self.max_bytes
    }

    #[inline(always)]
    fn push(&mut self, page: &[u8], value: Range<usize>) {
        let end = self.data.len() + value.len();
        match page[value.start..].first_chunk::<SHORT_BYTES>() {
            Some(padded) if value.len() <= SHORT_BYTES => {
                self.data.extend_from_slice(padded);
                self.data.truncate(end);
            }
            _ => self.data.extend_from_slice(&page[value]),
        }
        self.offsets.push(end as i32);
    }

    fn push_nulls(&mut self, count: usize) {
        self.offsets
            .resize(self.offsets.len() + count, self.data.len() as i32);
        self.nulls.append_n_nulls(count);
    }

    fn finish(mut self, utf8: bool) -> Result<ArrayRef> {
        if i32::try_from(self.data.len()).is_err() {
            return Err(corrupt(
                "a value is too large: the limit is just under 2 GiB",
            ));
        }
        // Operators above count a buffer's capacity.
        if self.data.capacity() > self.data.len() + self.data.len() / 4 {
            self.data.shrink_to_fit();
        }
        self.offsets.shrink_to_fit();
        let offsets = OffsetBuffer::new(self.offsets.into());
        let (data, nulls) = (self.data.into(), self.nulls.finish());
        Ok(if utf8 {
            Arc::new(StringArray::try_new(offsets, data, nulls)?)
        } else {
            Arc::new(BinaryArray::try_new(offsets, data, nulls)?)
        })
    }
}
