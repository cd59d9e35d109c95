//! Splits a chunk of text into records and fields.
//!
//! The `csv` crate does not fit here. It cannot tell `""` from an empty field, takes no space before
//! a quote, holds a record of any length, and accepts a file that ends inside a quote.

use std::ops::Range;

use crate::input::file::InputFile;
use crate::input::value::Cell;
use crate::{Result, limits};

#[derive(Clone, Copy, Debug)]
pub(super) struct Dialect {
    /// `None` in a file of one column.
    pub(super) delimiter: Option<u8>,
    pub(super) quotes: bool,
    /// Makes a quote, a delimiter or itself part of a value. Before other characters it is text.
    pub(super) escape: Option<u8>,
    /// Whether a quote opens a value even after spaces.
    pub(super) allows_padding: bool,
}

impl Dialect {
    /// Whether `byte` is white space that may stand around a quoted value.
    pub(super) fn is_padding(self, byte: u8) -> bool {
        self.allows_padding && matches!(byte, b' ' | b'\t') && Some(byte) != self.delimiter
    }

    fn can_escape(self, byte: u8) -> bool {
        byte == b'"' || Some(byte) == self.delimiter || Some(byte) == self.escape
    }

    /// The first `wanted` in `bytes`, from the index `from` on, that is not escaped.
    fn find(self, wanted: u8, bytes: &[u8], mut from: usize) -> Option<usize> {
        let Some(escape) = self.escape else {
            return Some(from + memchr::memchr(wanted, &bytes[from..])?);
        };
        loop {
            from += memchr::memchr2(wanted, escape, &bytes[from..])?;
            if bytes[from] == wanted {
                return Some(from);
            }
            from += 1 + usize::from(bytes.get(from + 1).is_some_and(|&b| self.can_escape(b)));
        }
    }

    /// The quote that ends the value that starts at the index `from`.
    pub(super) fn closing_quote(self, bytes: &[u8], mut from: usize) -> Option<usize> {
        loop {
            let quote = self.find(b'"', bytes, from)?;
            if bytes.get(quote + 1) != Some(&b'"') {
                return Some(quote);
            }
            from = quote + 2;
        }
    }
}

/// Whole records of a file.
#[derive(Clone)]
pub(super) struct Chunk {
    pub(super) file: InputFile,
    pub(super) text: String,
    /// The line that it starts on.
    pub(super) line: u64,
}

#[derive(Clone, Default)]
pub(super) struct Record {
    /// The line that it starts on.
    pub(super) line: u64,
    /// The line that the next record starts on.
    pub(super) next_line: u64,
    /// Its text in the file, then the values that had to be unescaped.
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
        let mut cell = self.get_with_spaces(index)?;
        if !cell.quoted {
            cell.text = cell.text.trim();
        }
        Some(cell)
    }

    pub(super) fn get_with_spaces(&self, index: usize) -> Option<Cell<'_>> {
        let (range, quoted) = self.fields.get(index)?;
        Some(Cell {
            text: &self.text[range.clone()],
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

const ESCAPE_HINT: &str = "give --escape '\\' if a backslash escapes its quotes";

pub(super) struct Records {
    pub(super) chunk: Chunk,
    dialect: Dialect,
    /// Where the next record starts in the chunk, and on which line.
    offset: usize,
    line: u64,
}

impl Records {
    pub(super) fn new(chunk: Chunk, dialect: Dialect) -> Self {
        Self {
            line: chunk.line,
            chunk,
            dialect,
            offset: 0,
        }
    }

    /// Reads the next record into `record`. False at the end.
    pub(super) fn next(&mut self, record: &mut Record) -> Result<bool> {
        let (dialect, rest) = (self.dialect, &self.chunk.text[self.offset..]);
        if rest.is_empty() {
            return Ok(false);
        }
        let bytes = rest.as_bytes();
        let error = |cause: &dyn std::fmt::Display| Err(self.chunk.file.error_at(self.line, cause));
        let skip_padding = |from: usize| {
            let padding = bytes[from..].iter().take_while(|&&b| dialect.is_padding(b));
            from + padding.count()
        };
        let end_of_line = |from: usize| {
            memchr::memchr2(b'\n', b'\r', &bytes[from..]).map_or(bytes.len(), |at| from + at)
        };
        record.fields.clear();
        let (mut start, mut line_end, mut lines) = (0, end_of_line(0), 1);
        loop {
            let first = skip_padding(start);
            let end = if dialect.quotes && bytes.get(first) == Some(&b'"') {
                let Some(close) = dialect.closing_quote(bytes, first + 1) else {
                    return error(&format_args!(
                        "opens a quote that is never closed: the file is cut short, or needs \
                         --no-quotes; {ESCAPE_HINT}"
                    ));
                };
                if close > line_end {
                    lines += count_lines(&bytes[line_end..close]);
                    line_end = end_of_line(close);
                }
                record.fields.push((first + 1..close, true));
                skip_padding(close + 1)
            } else {
                let find = |delimiter| dialect.find(delimiter, &bytes[..line_end], start);
                let end = dialect.delimiter.and_then(find).unwrap_or(line_end);
                record.fields.push((start..end, false));
                end
            };
            if end == line_end {
                break;
            }
            if Some(bytes[end]) != dialect.delimiter {
                return error(&format_args!(
                    "has text after a closing quote: double each quote inside a value, or give \
                     --no-quotes; {ESCAPE_HINT}"
                ));
            }
            if record.len() >= limits::COLUMNS {
                let limit = limits::COLUMNS;
                return error(&format_args!("has more columns than the limit of {limit}"));
            }
            start = end + 1;
        }
        record.text.clear();
        record.text.push_str(&rest[..line_end]);
        unescape(record, dialect);
        let terminator = 1 + usize::from(bytes[line_end..].starts_with(b"\r\n"));
        self.offset += (line_end + terminator).min(bytes.len());
        (record.line, record.next_line) = (self.line, self.line + lines);
        self.line += lines;
        Ok(true)
    }
}

/// How many lines end in `bytes`, with LF, CRLF or CR.
pub(super) fn count_lines(bytes: &[u8]) -> u64 {
    let lone_returns =
        memchr::memchr_iter(b'\r', bytes).filter(|at| bytes.get(at + 1) != Some(&b'\n'));
    (memchr::memchr_iter(b'\n', bytes).count() + lone_returns.count()) as u64
}

/// Undoes doubled quotes and escapes.
fn unescape(record: &mut Record, dialect: Dialect) {
    for (range, quoted) in &mut record.fields {
        if !*quoted && dialect.escape.is_none() {
            continue;
        }
        let escapes = |c: char| (*quoted && c == '"') || dialect.escape.map(char::from) == Some(c);
        let written = &record.text[range.clone()];
        if memchr::memchr2(b'"', dialect.escape.unwrap_or(b'"'), written.as_bytes()).is_none() {
            continue;
        }
        let (mut value, mut chars) = (String::new(), written.chars().peekable());
        while let Some(c) = chars.next() {
            let is_escaped = |next: &char| next.is_ascii() && dialect.can_escape(*next as u8);
            value.push(
                chars
                    .next_if(|next| escapes(c) && is_escaped(next))
                    .unwrap_or(c),
            );
        }
        *range = record.text.len()..record.text.len() + value.len();
        record.text.push_str(&value);
    }
}
