//! Cuts text into its top-level JSON objects, without parsing them.
//!
//! Objects may be on one line each or on many, and may sit in one array, so that a `.json` file of
//! any size streams too.

use crate::input::text::Text;
use crate::terminal::excerpt;
use crate::{Result, limits};

pub(super) struct Objects {
    pub(super) text: Text,
    /// The current object. Numbers that a JSON parser would refuse or round are put in quotes.
    pub(super) json: Vec<u8>,
    /// The line that it starts on.
    pub(super) line: u64,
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

impl Objects {
    pub(super) fn new(text: Text) -> Self {
        Self {
            text,
            json: Vec::new(),
            line: 1,
            in_array: false,
        }
    }

    /// Moves to the next object. False at the end.
    pub(super) fn advance(&mut self) -> Result<bool> {
        if !self.find_object()? {
            return Ok(false);
        }
        self.json.clear();
        let mut nesting = Nesting::default();
        loop {
            let ahead = self.text.peek()?.as_bytes();
            if ahead.is_empty() {
                let cause = "starts an object that never ends: the file is cut short or damaged";
                return Err(self.text.error(self.line, cause));
            }
            let (taken, outcome) = nesting.copy(ahead, &mut self.json);
            self.text.consume(taken);
            match outcome {
                Err(cause) => return Err(self.text.error(self.line, cause)),
                _ if self.json.len() > limits::ROW_BYTES => {
                    return Err(self.text.row_too_long(self.line));
                }
                Ok(true) => return Ok(true),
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
                None => return Err(self.text.error(self.line, "ends the file before its array")),
                Some(_) => {
                    let mut line = String::new();
                    self.text.read_line(&mut line)?;
                    if line.starts_with("//") || line.starts_with("```") {
                        continue;
                    }
                    let cause =
                        format_args!("holds {}, not a JSON object", excerpt(line.trim_end()));
                    return Err(self.text.error(self.line, cause));
                }
            }
            self.text.consume(1);
        }
    }
}

impl Nesting {
    /// Copies bytes up to the object's end. Gives how many, and whether the end was among them.
    fn copy(&mut self, bytes: &[u8], json: &mut Vec<u8>) -> (usize, Result<bool, String>) {
        for (index, &byte) in bytes.iter().enumerate() {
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
        }
        (bytes.len(), Ok(false))
    }
}

/// Python writes `NaN` and `Infinity` bare, and an integer past 64 bits would lose digits.
fn quote_if_unsafe(json: &mut Vec<u8>, start: usize) {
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
