//! Keeps the control characters in CSV and JSON from acting on a terminal.

use std::io::{self, Write};

use crate::terminal::escape;

/// Escapes all but tabs and line feeds. Each write must end between two characters, as those of
/// the text encoders do.
pub(super) struct Escaping<W>(pub W);

impl<W: Write> Write for Escaping<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut escaped = String::with_capacity(bytes.len());
        for part in String::from_utf8_lossy(bytes).split_inclusive(['\t', '\n']) {
            let text = part.trim_end_matches(['\t', '\n']);
            escaped.push_str(&escape(text));
            escaped.push_str(&part[text.len()..]);
        }
        self.0.write_all(escaped.as_bytes())?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
