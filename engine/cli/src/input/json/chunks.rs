//! Cuts text into chunks of top-level JSON objects, by counting brackets outside strings.
//!
//! Objects may be on one line each or on many, and may sit in one array, so that a `.json` file of
//! any size streams too.

use std::marker::PhantomData;

use serde::de::{DeserializeSeed, IgnoredAny};

use crate::input::file::InputFile;
use crate::input::text::{CHUNK_BYTES, Text};
use crate::input::value::Location;
use crate::terminal::excerpt;
use crate::{Error, Result, limits};

/// One or more objects of a file. Numbers that a JSON parser would refuse or round are in quotes.
pub(super) struct Chunk {
    pub(super) file: InputFile,
    json: String,
    /// For each object, where it ends in `json` and the line that it starts on.
    objects: Vec<(usize, u64)>,
}

impl Chunk {
    pub(super) fn len(&self) -> usize {
        self.objects.len()
    }

    pub(super) fn bytes(&self) -> usize {
        self.json.len()
    }

    pub(super) fn location(&self, row: usize) -> Location<'_> {
        Location {
            path: self.file.name(),
            line: self.objects[row].1,
        }
    }

    pub(super) fn object(&self, row: usize) -> &str {
        let start = row
            .checked_sub(1)
            .map_or(0, |before| self.objects[before].0);
        &self.json[start..self.objects[row].0]
    }

    /// Parses the object at `row` into `seed`.
    pub(super) fn parse<'a, S: DeserializeSeed<'a>>(
        &'a self,
        row: usize,
        seed: S,
    ) -> Result<S::Value> {
        let mut parser = serde_json::Deserializer::from_str(self.object(row));
        let line = self.objects[row].1;
        (seed.deserialize(&mut parser)).map_err(|error| self.syntax_error(line, &error))
    }

    pub(super) fn validate(&self) -> Result<()> {
        (0..self.len()).try_for_each(|row| self.parse(row, PhantomData::<IgnoredAny>).map(drop))
    }

    /// The parser counts lines from the start of the object, and the message counts from the file's.
    fn syntax_error(&self, line: u64, error: &serde_json::Error) -> Error {
        let message = error.to_string();
        let cause = message
            .rsplit_once(" at line ")
            .map_or(&*message, |(cause, _)| cause);
        let problem = match error.is_data() {
            true => "does not fit a table",
            false => "is not valid JSON",
        };
        let line = line + error.line().saturating_sub(1) as u64;
        self.file.error_at(line, format_args!("{problem}: {cause}"))
    }
}

pub(super) struct Chunks {
    pub(super) text: Text,
    /// The line that the current object starts on.
    line: u64,
    in_array: bool,
}

/// How far into an object the bytes so far have led.
#[derive(Default)]
struct Nesting {
    depth: usize,
    in_string: bool,
    escaped: bool,
    /// Where the current number or keyword starts.
    word: Option<usize>,
}

impl Chunks {
    pub(super) fn new(text: Text) -> Self {
        Self {
            text,
            line: 1,
            in_array: false,
        }
    }

    pub(super) fn next(&mut self) -> Result<Option<Chunk>> {
        let (mut json, mut objects) = (Vec::new(), Vec::new());
        while json.len() + 16 * objects.len() < CHUNK_BYTES && self.find_object()? {
            self.copy_object(&mut json)?;
            objects.push((json.len(), self.line));
        }
        Ok((!objects.is_empty()).then(|| Chunk {
            file: self.text.file.clone(),
            json: String::from_utf8(json).expect("text was cut only at ASCII characters"),
            objects,
        }))
    }

    fn copy_object(&mut self, json: &mut Vec<u8>) -> Result<()> {
        let start = json.len();
        let mut nesting = Nesting::default();
        loop {
            let ahead = self.text.peek()?.as_bytes();
            if ahead.is_empty() {
                let cause = "starts an object that never ends: the file is cut short or damaged";
                return Err(self.text.file.error_at(self.line, cause));
            }
            let (taken, outcome) = nesting.copy(ahead, json);
            self.text.consume(taken);
            match outcome {
                Err(cause) => return Err(self.text.file.error_at(self.line, cause)),
                _ if json.len() - start > limits::ROW_BYTES => {
                    return Err(self.text.row_too_long(self.line));
                }
                Ok(true) => return Ok(()),
                Ok(false) => {}
            }
        }
    }

    fn find_object(&mut self) -> Result<bool> {
        loop {
            self.line = self.text.line();
            let ahead = self.text.peek()?;
            match ahead.bytes().next() {
                Some(b'{') => return Ok(true),
                Some(b' ' | b'\t' | b'\r' | b'\n' | b',') => {}
                Some(b'[') if !self.in_array => self.in_array = true,
                Some(b']') if self.in_array => self.in_array = false,
                None if !self.in_array => return Ok(false),
                None => {
                    return Err(self
                        .text
                        .file
                        .error_at(self.line, "ends the file before its array"));
                }
                Some(_) => {
                    let mut line = String::new();
                    self.text.read_line(&mut line)?;
                    if line.starts_with("//") || line.starts_with("```") {
                        continue;
                    }
                    let cause =
                        format_args!("holds {}, not a JSON object", excerpt(line.trim_end()));
                    return Err(self.text.file.error_at(self.line, cause));
                }
            }
            self.text.consume(1);
        }
    }
}

impl Nesting {
    /// Copies bytes up to the object's end. Gives how many, and whether the end was among them.
    fn copy(&mut self, bytes: &[u8], json: &mut Vec<u8>) -> (usize, Result<bool, String>) {
        let mut index = 0;
        while index < bytes.len() {
            if self.in_string && !self.escaped {
                let rest = &bytes[index..];
                let plain = memchr::memchr3(b'"', b'\\', b'\n', rest).unwrap_or(rest.len() - 1);
                json.extend_from_slice(&rest[..plain]);
                index += plain;
            }
            let byte = bytes[index];
            if self.in_string {
                if byte == b'\n' {
                    return (
                        index,
                        Err("has a string that does not end on its line".to_owned()),
                    );
                }
                self.in_string = self.escaped || byte != b'"';
                self.escaped = !self.escaped && byte == b'\\';
            } else if byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'+' | b'.') {
                self.word.get_or_insert(json.len());
            } else {
                if let Some(start) = self.word.take() {
                    quote_if_unsafe(json, start);
                }
                match byte {
                    b'"' => self.in_string = true,
                    b'{' | b'[' => self.depth += 1,
                    b'}' | b']' => self.depth -= 1,
                    _ => {}
                }
            }
            json.push(byte);
            if self.depth == 0 {
                return (index + 1, Ok(true));
            }
            if self.depth > limits::JSON_DEPTH {
                let limit = limits::JSON_DEPTH;
                return (
                    index,
                    Err(format!(
                        "is nested deeper than the limit of {limit}, or is not closed"
                    )),
                );
            }
            index += 1;
        }
        (bytes.len(), Ok(false))
    }
}

/// Python writes `NaN` and `Infinity` bare, and an integer past 64 bits would lose digits.
fn quote_if_unsafe(json: &mut Vec<u8>, start: usize) {
    if json.len() - start <= 18 && !matches!(json.last(), Some(b'N' | b'y')) {
        return;
    }
    let word = str::from_utf8(&json[start..]).unwrap_or_default();
    let is_huge = word.len() > 18
        && word
            .trim_start_matches('-')
            .bytes()
            .all(|byte| byte.is_ascii_digit())
        && word.parse::<i64>().is_err();
    if is_huge || is_non_finite(word) {
        json.insert(start, b'"');
        json.push(b'"');
    }
}

pub(super) fn is_non_finite(word: &str) -> bool {
    matches!(word, "NaN" | "Infinity" | "-Infinity")
}
