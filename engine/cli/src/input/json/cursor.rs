//! Walks JSON that a parser has already found valid, and gives each value as it is written.

use std::borrow::Cow;

pub(super) struct Cursor<'a> {
    rest: &'a str,
}

impl<'a> Cursor<'a> {
    pub(super) fn new(json: &'a str) -> Self {
        Self { rest: json }
    }

    /// Moves into the next value, if it is an array or an object that starts with `bracket`.
    pub(super) fn enter(&mut self, bracket: char) -> bool {
        let inside = self.rest.strip_prefix(bracket);
        self.rest = inside.unwrap_or(self.rest);
        inside.is_some()
    }

    /// Moves to the next item or key. False at the closing bracket, which it passes.
    pub(super) fn has_next(&mut self) -> bool {
        self.skip(',');
        let after = self.rest.strip_prefix([']', '}']);
        self.rest = after.unwrap_or(self.rest);
        after.is_none() && !self.rest.is_empty()
    }

    /// Takes a key, and moves to its value.
    pub(super) fn take_key(&mut self) -> serde_json::Result<Cow<'a, str>> {
        let key = self.take_value();
        self.skip(':');
        content(key)
    }

    /// Takes the next value, with all that is nested in it.
    pub(super) fn take_value(&mut self) -> &'a str {
        let bytes = self.rest.as_bytes();
        let (mut end, mut depth) = (0, 0);
        while let Some(byte) = bytes.get(end) {
            match byte {
                b'"' => end = closing_quote(bytes, end + 1),
                b'[' | b'{' => depth += 1,
                b',' | b':' | b']' | b'}' | ..=b' ' if depth == 0 => break,
                b']' | b'}' => depth -= 1,
                _ => {}
            }
            end += 1;
        }
        let (value, rest) = self.rest.split_at(end);
        self.rest = rest;
        value
    }

    fn skip(&mut self, separator: char) {
        let rest = self.rest.trim_ascii_start();
        self.rest = (rest.strip_prefix(separator)).map_or(rest, str::trim_ascii_start);
    }
}

fn closing_quote(bytes: &[u8], mut from: usize) -> usize {
    loop {
        from += memchr::memchr2(b'"', b'\\', &bytes[from..]).expect("a valid string is closed");
        if bytes[from] == b'"' {
            return from;
        }
        from += 2;
    }
}

/// What a string holds. Any other value is given as it is.
pub(super) fn content(value: &str) -> serde_json::Result<Cow<'_, str>> {
    match value.as_bytes() {
        [b'"', rest @ ..] if rest.contains(&b'\\') => serde_json::from_str(value).map(Cow::Owned),
        [b'"', ..] => Ok(Cow::Borrowed(&value[1..value.len() - 1])),
        _ => Ok(Cow::Borrowed(value)),
    }
}
