//! Splits a huge page into small ones while it is being decompressed.
//!
//! Some writers put a whole column chunk in one page, and others let a page of long values grow
//! far past its limit. Plain values of a flat column can be decompressed as a stream and split
//! after any of them. Only the page's levels, about a bit for each row, are held whole.

use std::io::{BufReader, Read};

use bytes::Buf;
use parquet::basic::{Encoding, Type};
use parquet::column::page::Page;
use parquet::errors::Result;
use parquet::schema::types::ColumnDescriptor;

use super::rle::RleDecoder;
use crate::scan::error::corrupt;

const PART_BYTES: usize = 256 << 10;
/// The longest run of levels whose header is one byte.
const MAX_RUN: usize = 63;

pub(super) type Decompressed = BufReader<Box<dyn Read + Send>>;

pub(super) struct PageSplitter {
    rows_left: usize,
    levels: Option<RleDecoder>,
    values: Decompressed,
    /// `None` if each value starts with its length.
    value_bytes: Option<usize>,
}

impl PageSplitter {
    pub fn can_split(page: &Page, column: &ColumnDescriptor) -> bool {
        let has_known_levels = match page {
            Page::DictionaryPage { .. } => false,
            Page::DataPage {
                def_level_encoding, ..
            } => column.max_def_level() == 0 || *def_level_encoding == Encoding::RLE,
            Page::DataPageV2 {
                rep_levels_byte_len,
                ..
            } => *rep_levels_byte_len == 0,
        };
        has_known_levels
            && page.encoding() == Encoding::PLAIN
            && column.max_rep_level() == 0
            && column.max_def_level() <= 1
            && column.physical_type() != Type::BOOLEAN
    }

    /// In a page of version 1, `levels` is empty and the levels are at the start of `values`.
    pub fn new(
        page: &Page,
        column: &ColumnDescriptor,
        mut levels: Vec<u8>,
        mut values: Decompressed,
    ) -> Result<Self> {
        let optional = column.max_def_level() > 0;
        if optional && matches!(page, Page::DataPage { .. }) {
            append_with_length(&mut values, &mut levels)?;
            levels.drain(..4);
        }
        Ok(Self {
            rows_left: page.num_values() as usize,
            levels: optional
                .then(|| RleDecoder::new(levels.into(), 1))
                .transpose()?,
            values,
            value_bytes: match column.physical_type() {
                Type::INT32 | Type::FLOAT => Some(4),
                Type::INT64 | Type::DOUBLE => Some(8),
                Type::INT96 => Some(12),
                Type::FIXED_LEN_BYTE_ARRAY => Some(column.type_length().try_into()?),
                Type::BYTE_ARRAY | Type::BOOLEAN => None,
            },
        })
    }

    pub fn rows_left(&self) -> usize {
        self.rows_left
    }

    pub fn next_part(&mut self) -> Result<Page> {
        let (mut rows, mut runs, mut values) = (0, Vec::new(), Vec::with_capacity(PART_BYTES));
        while rows < self.rows_left && runs.len() + values.len() < PART_BYTES {
            let levels = self.levels.as_mut();
            let (level, run) = levels.map_or(Ok((1, MAX_RUN)), RleDecoder::peek)?;
            let mut run = run.min(MAX_RUN).min(self.rows_left - rows);
            match (level, self.value_bytes) {
                (0, _) => {}
                (_, Some(bytes)) => append(&mut self.values, run * bytes, &mut values)?,
                (_, None) => {
                    let most = std::mem::take(&mut run);
                    while run < most && values.len() < PART_BYTES {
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
pub(super) fn append(from: &mut impl Read, mut len: usize, to: &mut Vec<u8>) -> Result<()> {
    while len > 0 {
        let (start, step) = (to.len(), len.min(PART_BYTES));
        to.resize(start + step, 0);
        from.read_exact(&mut to[start..])
            .map_err(|cause| corrupt(format!("a page cannot be read: {cause}")))?;
        len -= step;
    }
    Ok(())
}

fn append_with_length(from: &mut impl Read, to: &mut Vec<u8>) -> Result<()> {
    append(from, 4, to)?;
    let len = (&to[to.len() - 4..]).get_u32_le();
    append(from, len as usize, to)
}
