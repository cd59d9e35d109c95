//! Cuts a CSV file into chunks of whole records, which can be parsed in parallel.
//!
//! A line break inside quotes ends no record, so the cutter follows the quotes. It looks at
//! nothing else, which makes it many times faster than parsing.

use super::records::{Chunk, Dialect, count_lines};
use crate::input::text::Text;
use crate::{Result, limits};

pub(super) struct Chunks {
    pub(super) text: Text,
    dialect: Dialect,
    chunk_bytes: usize,
    /// Text that follows the last chunk, and the line that it starts on.
    pending: String,
    line: u64,
    has_ended: bool,
}

impl Chunks {
    /// `text` is at the start of a record.
    pub(super) fn new(text: Text, dialect: Dialect, chunk_bytes: usize) -> Self {
        Self {
            line: text.line(),
            text,
            dialect,
            chunk_bytes,
            pending: String::new(),
            has_ended: false,
        }
    }

    /// There is at least one chunk, and the last may be empty.
    pub(super) fn next(&mut self) -> Result<Option<Chunk>> {
        if self.has_ended {
            return Ok(None);
        }
        let mut wanted = self.chunk_bytes;
        let end = loop {
            self.fill(wanted)?;
            if self.has_ended {
                break self.pending.len();
            }
            if let Some(end) = last_record_end(self.pending.as_bytes(), self.dialect) {
                break end;
            }
            if self.pending.len() > limits::ROW_BYTES {
                return Err(self.text.row_too_long(self.line));
            }
            // Doubling keeps the rescans of a long record linear in all.
            wanted = (2 * self.pending.len()).min(limits::ROW_BYTES + 1);
        };
        let rest = self.pending.split_off(end);
        let chunk = Chunk {
            file: self.text.file.clone(),
            text: std::mem::replace(&mut self.pending, rest),
            line: self.line,
        };
        self.line += count_lines(chunk.text.as_bytes());
        Ok(Some(chunk))
    }

    fn fill(&mut self, wanted: usize) -> Result<()> {
        while self.pending.len() < wanted && !self.has_ended {
            let ahead = self.text.peek()?;
            let taken = ahead.ceil_char_boundary(wanted - self.pending.len());
            self.pending.push_str(&ahead[..taken]);
            self.text.consume(taken);
            self.has_ended = taken == 0;
        }
        Ok(())
    }
}

/// Where the last complete record of `bytes` ends.
fn last_record_end(bytes: &[u8], dialect: Dialect) -> Option<usize> {
    // A CR at the very end may be the first half of a CRLF.
    let bytes = bytes.strip_suffix(b"\r").unwrap_or(bytes);
    let (mut at, mut end) = (0, None);
    loop {
        let quote = memchr::memchr(b'"', &bytes[at..]).filter(|_| dialect.quotes);
        let unquoted = &bytes[at..quote.map_or(bytes.len(), |quote| at + quote)];
        if let Some(line_end) = memchr::memrchr2(b'\n', b'\r', unquoted) {
            end = Some(at + line_end + 1);
        }
        let Some(quote) = quote.map(|quote| at + quote) else {
            return end;
        };
        at = match starts_field(&bytes[..quote], dialect) {
            true => match dialect.closing_quote(bytes, quote + 1) {
                Some(close) => close + 1,
                None => return end,
            },
            false => quote + 1,
        };
    }
}

/// Whether a quote that follows `before` opens a value. Elsewhere it is text, as in `5" nail`.
fn starts_field(before: &[u8], dialect: Dialect) -> bool {
    let mut back = (before.iter().rev()).skip_while(|&&byte| dialect.is_padding(byte));
    match back.next() {
        None | Some(b'\n' | b'\r') => true,
        Some(&byte) => {
            let escapes = back.take_while(|&&byte| Some(byte) == dialect.escape);
            Some(byte) == dialect.delimiter && escapes.count() % 2 == 0
        }
    }
}
