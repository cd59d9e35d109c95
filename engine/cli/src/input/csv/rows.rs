//! The records of a chunk that are rows of the table, each checked against the header.

use super::records::{Record, Records};
use crate::Result;

pub(super) struct Rows {
    pub(super) records: Records,
    pub(super) row: Record,
    width: usize,
    keeps_blank: bool,
    /// Blank records that could have been meant as a row of NULLs.
    pub(super) skipped: u64,
}

impl Rows {
    pub(super) fn new(records: Records, width: usize, keeps_blank: bool) -> Self {
        Self {
            records,
            row: Record::default(),
            width,
            keeps_blank,
            skipped: 0,
        }
    }

    /// Moves to the next row. False at the end.
    pub(super) fn advance(&mut self) -> Result<bool> {
        while self.records.next(&mut self.row)? {
            let (fields, width) = (self.row.len(), self.width);
            if self.row.is_blank() {
                if self.keeps_blank && fields == width {
                    return Ok(true);
                }
                self.skipped += u64::from(fields == width);
                continue;
            }
            let mut surplus = (width..fields).filter_map(|at| self.row.get(at));
            let advice = if fields < width {
                "the file is cut short, or that line is no row"
            } else if surplus.any(|cell| !cell.text.is_empty()) {
                "put quotes around a value that holds the delimiter, or give --delimiter, \
                 --escape or --skip-lines"
            } else {
                return Ok(true);
            };
            let cause = format_args!("has {fields} fields where the header has {width}: {advice}");
            return Err(self.records.chunk.file.error_at(self.row.line, cause));
        }
        Ok(false)
    }
}
