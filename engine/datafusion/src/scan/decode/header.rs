//! Parses the header that precedes each page. The numbers are those of `parquet.thrift`.

use std::io::Read;

use bytes::Bytes;
use parquet::basic::Encoding;
use parquet::column::page::{Page, PageMetadata};
use parquet::errors::Result;

use crate::scan::error::corrupt;
use crate::scan::thrift::{Kind, Thrift};

pub(super) struct PageHeader {
    /// The page with an empty buffer. `None` for a kind of page that holds no values.
    pub page: Option<Page>,
    pub stored_bytes: usize,
    pub plain_bytes: usize,
    pub checksum: Option<u32>,
}

/// The integers and Booleans of a struct, by the numbers of their fields.
#[derive(Default)]
struct Numbers([Option<i32>; 8]);

impl Numbers {
    /// Returns whether it has consumed the field.
    fn read(&mut self, thrift: &mut Thrift<impl Read>, number: i32, kind: Kind) -> Result<bool> {
        let Some(slot) = self.0.get_mut(number as usize) else {
            return Ok(false);
        };
        *slot = Some(match kind {
            Kind::I32 => thrift.i32()?,
            Kind::TRUE => 1,
            Kind::FALSE => 0,
            _ => return Ok(false),
        });
        Ok(true)
    }

    fn count(&self, field: usize) -> Result<u32> {
        let count = self.0[field].and_then(|count| count.try_into().ok());
        count.ok_or_else(|| corrupt("a page's header is malformed"))
    }

    fn encoding(&self, field: usize) -> Result<Encoding> {
        let number = self.count(field)?;
        let mut known = Encoding::VARIANTS.iter().copied();
        let found = known.find(|&encoding| encoding as u32 == number);
        found.ok_or_else(|| corrupt(format!("a page has the unknown encoding {number}")))
    }
}

impl PageHeader {
    pub fn read(from: impl Read) -> Result<Self> {
        let (mut common, mut own) = (Numbers::default(), Numbers::default());
        Thrift(from).fields(|thrift, number, kind| match kind {
            Kind::STRUCT if matches!(number, 5 | 7 | 8) => {
                thrift.fields(|thrift, number, kind| own.read(thrift, number, kind))?;
                Ok(true)
            }
            _ => common.read(thrift, number, kind),
        })?;
        let buf = Bytes::new();
        let page = match common.count(1)? {
            0 => Some(Page::DataPage {
                buf,
                num_values: own.count(1)?,
                encoding: own.encoding(2)?,
                def_level_encoding: own.encoding(3)?,
                rep_level_encoding: own.encoding(4)?,
                statistics: None,
            }),
            1 => None,
            2 => Some(Page::DictionaryPage {
                buf,
                num_values: own.count(1)?,
                encoding: own.encoding(2)?,
                is_sorted: false,
            }),
            3 => Some(Page::DataPageV2 {
                buf,
                num_values: own.count(1)?,
                num_nulls: own.count(2)?,
                num_rows: own.count(3)?,
                encoding: own.encoding(4)?,
                def_levels_byte_len: own.count(5)?,
                rep_levels_byte_len: own.count(6)?,
                is_compressed: own.0[7] != Some(0),
                statistics: None,
            }),
            _ => return Err(corrupt("a page is of an unknown kind")),
        };
        Ok(Self {
            page,
            plain_bytes: common.count(2)? as usize,
            stored_bytes: common.count(3)? as usize,
            checksum: common.0[4].map(|checksum| checksum as u32),
        })
    }
}

pub(super) fn metadata(page: &Page) -> PageMetadata {
    PageMetadata {
        num_rows: match page {
            Page::DataPageV2 { num_rows, .. } => Some(*num_rows as usize),
            _ => None,
        },
        num_levels: page.is_data_page().then_some(page.num_values() as usize),
        is_dict: page.is_dictionary_page(),
    }
}

/// The length of the levels at a page's start, which are never compressed in version 2, and
/// whether the rest is compressed.
pub(super) fn compressed_part(page: &Page) -> (usize, bool) {
    match *page {
        Page::DataPageV2 {
            def_levels_byte_len,
            rep_levels_byte_len,
            is_compressed,
            ..
        } => (
            def_levels_byte_len as usize + rep_levels_byte_len as usize,
            is_compressed,
        ),
        _ => (0, true),
    }
}

pub(super) fn with_buffer(mut page: Page, bytes: Bytes) -> Page {
    let (Page::DataPage { buf, .. }
    | Page::DataPageV2 { buf, .. }
    | Page::DictionaryPage { buf, .. }) = &mut page;
    *buf = bytes;
    page
}
