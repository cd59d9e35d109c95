//! A file as UTF-8 text, whatever its compression and encoding.
//!
//! No byte is ever replaced: what the encoding cannot explain is an error with its line.

use std::io::Read;

use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};

use super::compression::{decompressed, read_error};
use super::file::InputFile;
use crate::{Error, Result, limits, terminal};

/// How much text one job parses.
pub(super) const CHUNK_BYTES: usize = 256 << 10;

const READ_BYTES: usize = 64 << 10;

pub(super) struct Text {
    pub(super) file: InputFile,
    source: Box<dyn Read + Send>,
    source_ended: bool,
    /// Read and not yet decoded.
    raw: Vec<u8>,
    /// `None` while every byte has been ASCII, which leaves the encoding open.
    decoder: Option<Decoder>,
    encoding_is_guessed: bool,
    decoded: String,
    consumed: usize,
    /// What comes after `decoded`.
    rest: Rest,
    line: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Rest {
    More,
    End,
    Malformed(&'static Encoding),
}

impl Text {
    pub(super) fn open(file: &InputFile, encoding: Option<&'static Encoding>) -> Result<Self> {
        let mut text = Self {
            file: file.clone(),
            source: decompressed(file)?,
            source_ended: false,
            raw: Vec::with_capacity(READ_BYTES),
            decoder: None,
            encoding_is_guessed: false,
            decoded: String::new(),
            consumed: 0,
            rest: Rest::More,
            line: 1,
        };
        text.read_raw()?;
        if let Some(cause) = binary_format(&text.raw) {
            return Err(Error::reading(file.name(), cause));
        }
        let marked = Encoding::for_bom(&text.raw).map(|(encoding, _)| encoding);
        let known = marked.or(encoding).or_else(|| unmarked_utf16(&text.raw));
        text.decoder = known.map(Encoding::new_decoder_with_bom_removal);
        Ok(text)
    }

    /// The number of the line that the next character is on.
    pub(super) fn line(&self) -> u64 {
        self.line
    }

    pub(super) fn row_too_long(&self, line: u64) -> Error {
        let limit = limits::ROW_BYTES >> 20;
        let cause =
            format_args!("starts a row over the limit of {limit} MiB: is a quote left open?");
        self.file.error_at(line, cause)
    }

    /// Tells the user if the text that was read took a guess at its encoding.
    pub(super) fn note_guess(&self) {
        if self.encoding_is_guessed {
            terminal::note(format_args!(
                "{} is not UTF-8, and is read as Windows-1252; --encoding names another",
                self.file.name().display()
            ));
        }
    }

    /// Some of the text that has not been consumed. It is empty only at the end.
    pub(super) fn peek(&mut self) -> Result<&str> {
        while self.consumed == self.decoded.len() {
            match self.rest {
                Rest::More => self.decode()?,
                Rest::End => break,
                Rest::Malformed(encoding) => {
                    let cause = format_args!(
                        "is not valid {}: the file is cut short or damaged, or needs --encoding",
                        encoding.name()
                    );
                    return Err(self.file.error_at(self.line, cause));
                }
            }
        }
        Ok(&self.decoded[self.consumed..])
    }

    /// Moves past the first `bytes` of what [`Self::peek`] gave.
    pub(super) fn consume(&mut self, bytes: usize) {
        let passed = &self.decoded.as_bytes()[self.consumed..][..bytes];
        self.line += memchr::memchr_iter(b'\n', passed).count() as u64;
        self.consumed += bytes;
    }

    /// Appends a line with its end, which is LF, CRLF or CR. False when there are no more.
    pub(super) fn read_line(&mut self, into: &mut String) -> Result<bool> {
        let start = into.len();
        loop {
            let ahead = self.peek()?;
            let end = memchr::memchr2(b'\n', b'\r', ahead.as_bytes());
            let taken = end.map_or(ahead.len(), |end| end + 1);
            into.push_str(&ahead[..taken]);
            self.consumed += taken;
            if into.len() > limits::ROW_BYTES {
                return Err(self.row_too_long(self.line));
            }
            if taken == 0 {
                return Ok(into.len() > start);
            }
            if end.is_some() {
                self.line += 1;
                if into.ends_with('\r') && self.peek()?.starts_with('\n') {
                    into.push('\n');
                    self.consumed += 1;
                }
                return Ok(true);
            }
        }
    }

    pub(super) fn skip_lines(&mut self, count: u64) -> Result<()> {
        while self.line <= count && self.read_line(&mut String::new())? {}
        Ok(())
    }

    fn read_raw(&mut self) -> Result<()> {
        let wanted = (READ_BYTES - self.raw.len()) as u64;
        let read = self.source.by_ref().take(wanted).read_to_end(&mut self.raw);
        read.map_err(|cause| read_error(self.file.name(), cause))?;
        self.source_ended = self.raw.len() < READ_BYTES;
        Ok(())
    }

    fn decode(&mut self) -> Result<()> {
        self.read_raw()?;
        self.decoded.clear();
        self.consumed = 0;
        let ascii = Encoding::ascii_valid_up_to(&self.raw);
        if self.decoder.is_none() && ascii > 0 {
            self.decoded
                .push_str(str::from_utf8(&self.raw[..ascii]).expect("ASCII is UTF-8"));
            self.raw.drain(..ascii);
            return Ok(());
        }
        let decoder = self.decoder.get_or_insert_with(|| {
            self.encoding_is_guessed = !is_mostly_utf8(&self.raw);
            let encoding = if self.encoding_is_guessed {
                WINDOWS_1252
            } else {
                UTF_8
            };
            encoding.new_decoder_without_bom_handling()
        });
        self.decoded.reserve(READ_BYTES);
        let (outcome, read) = decoder.decode_to_string_without_replacement(
            &self.raw,
            &mut self.decoded,
            self.source_ended,
        );
        self.raw.drain(..read);
        self.rest = match outcome {
            DecoderResult::Malformed(..) => Rest::Malformed(decoder.encoding()),
            DecoderResult::InputEmpty if self.source_ended => Rest::End,
            _ => Rest::More,
        };
        Ok(())
    }
}

/// Why a file that starts with these bytes, after decompression, cannot be read as text.
fn binary_format(start: &[u8]) -> Option<&'static str> {
    Some(match start {
        [b'P', b'K', 3, 4, ..] | [0xd0, 0xcf, 0x11, 0xe0, ..] => {
            "it is a workbook or a ZIP archive: save it as CSV, or unpack it"
        }
        [b'P', b'A', b'R', b'1', 0x15, ..]
        | [b'A', b'R', b'R', b'O', b'W', b'1', 0, ..]
        | [0xff, 0xff, 0xff, 0xff, ..] => {
            "it is Parquet or Arrow, but compressed as a whole or named as text: decompress or rename it"
        }
        [0x1f, 0x8b, ..] | [0x28, 0xb5, 0x2f, 0xfd, ..] => {
            "it is compressed twice: decompress it once"
        }
        [b'O', b'b', b'j', 1, ..] => "it is an Avro file: convert it to Parquet",
        _ if start.starts_with(b"SQLite format 3\0") => "it is an SQLite database: export a table",
        _ if matches!(start.get(257..263), Some(b"ustar\0" | b"ustar ")) && start[99] == 0 => {
            "it is a tar archive: unpack it"
        }
        _ => return None,
    })
}

/// UTF-16 shows in the zero byte that each ASCII character has, always on the same side.
fn unmarked_utf16(start: &[u8]) -> Option<&'static Encoding> {
    let pairs = start.as_chunks::<2>().0;
    let pairs = &pairs[..pairs.len().min(256)];
    let zeros = |side: usize| pairs.iter().filter(|pair| pair[side] == 0).count();
    let is_padded =
        |side: usize| zeros(side) * 4 > pairs.len() && zeros(side) > 8 * zeros(1 - side);
    [(1, UTF_16LE), (0, UTF_16BE)]
        .into_iter()
        .find(|&(side, _)| is_padded(side))
        .map(|found| found.1)
}

/// Other encodings seldom form a UTF-8 sequence by chance. A few bad bytes among good sequences
/// mean damaged UTF-8, which must be reported and not reread as something else.
fn is_mostly_utf8(bytes: &[u8]) -> bool {
    let (mut good, mut bad) = (0, 0);
    for chunk in bytes.utf8_chunks() {
        good += chunk.valid().chars().filter(|c| !c.is_ascii()).count();
        bad += usize::from(!chunk.invalid().is_empty());
    }
    good >= bad
}
