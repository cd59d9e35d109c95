//! Splits text into records and fields.
//!
//! The `csv` crate does not fit here. It cannot tell `""` from an empty field, takes no space before
//! a quote, holds a record of any length, and accepts a file that ends inside a quote.

use std::ops::Range;

use crate::input::text::Text;
use crate::input::value::Cell;
use crate::{Result, limits};

#[derive(Clone, Copy, Debug)]
pub(super) struct Dialect {
    /// `None` in a file of one column.
    pub(super) delimiter: Option<u8>,
    pub(super) quotes: bool,
}

#[derive(Clone, Default)]
pub(super) struct Record {
    /// The line that it starts on.
    pub(super) line: u64,
    /// Its lines as they were read, then the values that had quotes to undo.
    text: String,
    /// Each field's place in `text`, and whether it was quoted.
    fields: Vec<(Range<usize>, bool)>,
}

impl Record {
    pub(super) fn len(&self) -> usize {
        self.fields.len()
    }

    pub(super) fn bytes(&self) -> usize {
        self.text.len()
    }

    /// A field; one without quotes comes without the spaces around it.
    pub(super) fn get(&self, index: usize) -> Option<Cell<'_>> {
        let (range, quoted) = self.fields.get(index)?;
        let text = &self.text[range.clone()];
        Some(Cell {
            text: if *quoted { text } else { text.trim() },
            quoted: *quoted,
        })
    }

    pub(super) fn cells(&self) -> impl Iterator<Item = Cell<'_>> {
        (0..self.len()).filter_map(|index| self.get(index))
    }

    /// Whether it has no values. A Markdown fence around pasted text counts as that.
    pub(super) fn is_blank(&self) -> bool {
        match self.get(0) {
            Some(only) if self.len() == 1 => {
                !only.quoted && matches!(only.text, "" | "```" | "```csv")
            }
            // Beside a field without quotes, `""` is a value.
            first => self.cells().all(|cell| {
                cell.text.is_empty() && first.is_some_and(|first| first.quoted == cell.quoted)
            }),
        }
    }
}

pub(super) struct Records {
    pub(super) text: Text,
    dialect: Dialect,
}

impl Records {
    pub(super) fn new(text: Text, dialect: Dialect) -> Self {
        Self { text, dialect }
    }

    /// Reads the next record into `record`. False at the end.
    pub(super) fn next(&mut self, record: &mut Record) -> Result<bool> {
        record.line = self.text.line();
        record.text.clear();
        record.fields.clear();
        if !self.text.read_line(&mut record.text)? {
            return Ok(false);
        }
        let delimiter = self.dialect.delimiter.unwrap_or(b'\n');
        let is_padding = |byte: &&u8| matches!(**byte, b' ' | b'\t') && **byte != delimiter;
        let (mut start, mut has_doubled_quotes) = (0, false);
        loop {
            let rest = &record.text.as_bytes()[start..];
            let padding = rest.iter().take_while(is_padding).count();
            let end = if self.dialect.quotes && rest.get(padding) == Some(&b'"') {
                let open = start + padding + 1;
                let close = self.find_close(record, open, &mut has_doubled_quotes)?;
                record.fields.push((open..close, true));
                close
                    + 1
                    + record.text.as_bytes()[close + 1..]
                        .iter()
                        .take_while(is_padding)
                        .count()
            } else {
                let end = start + memchr::memchr(delimiter, rest).unwrap_or(rest.len());
                record.fields.push((start..end, false));
                end
            };
            match record.text.as_bytes().get(end) {
                None | Some(b'\r' | b'\n') => break,
                Some(&byte) if byte == delimiter => start = end + 1,
                Some(_) => {
                    let cause = "has text after a closing quote: double each quote inside a \
                                 value, or give --no-quotes";
                    return Err(self.text.error(record.line, cause));
                }
            }
            if record.len() > limits::COLUMNS {
                let cause = format_args!("has more columns than the limit of {}", limits::COLUMNS);
                return Err(self.text.error(record.line, cause));
            }
        }
        if has_doubled_quotes {
            undouble_quotes(record);
        }
        Ok(true)
    }

    /// The place of the quote that ends the value at `from`, reading more lines as needed.
    fn find_close(
        &mut self,
        record: &mut Record,
        mut from: usize,
        doubled: &mut bool,
    ) -> Result<usize> {
        loop {
            let bytes = record.text.as_bytes();
            match memchr::memchr(b'"', &bytes[from..]).map(|offset| from + offset) {
                Some(quote) if bytes.get(quote + 1) == Some(&b'"') => {
                    *doubled = true;
                    from = quote + 2;
                }
                Some(quote) => return Ok(quote),
                None => {
                    from = bytes.len();
                    match self.text.read_line(&mut record.text) {
                        Ok(true) => {}
                        Ok(false) => {
                            let cause = "opens a quote that is never closed: the file is cut \
                                         short, or needs --no-quotes";
                            return Err(self.text.error(record.line, cause));
                        }
                        Err(_) if record.bytes() > limits::ROW_BYTES => {
                            return Err(self.text.row_too_long(record.line));
                        }
                        Err(error) => return Err(error),
                    }
                }
            }
        }
    }
}

fn undouble_quotes(record: &mut Record) {
    for (range, _) in record.fields.iter_mut().filter(|(_, quoted)| *quoted) {
        if record.text[range.clone()].contains('"') {
            let value = record.text[range.clone()].replace("\"\"", "\"");
            *range = record.text.len()..record.text.len() + value.len();
            record.text.push_str(&value);
        }
    }
}
