//! The keys of JSON objects: reading one without allocating, and finding its position.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, Visitor};

/// Reads a key, which is borrowed from the text unless it has escapes.
pub(super) struct Key;

impl<'de> DeserializeSeed<'de> for Key {
    type Value = Cow<'de, str>;

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<Self::Value, D::Error> {
        parser.deserialize_str(self)
    }
}

impl<'de> Visitor<'de> for Key {
    type Value = Cow<'de, str>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_borrowed_str<E>(self, key: &'de str) -> Result<Self::Value, E> {
        Ok(Cow::Borrowed(key))
    }

    fn visit_str<E>(self, key: &str) -> Result<Self::Value, E> {
        Ok(Cow::Owned(key.to_owned()))
    }
}

/// Keys in order of first appearance.
#[derive(Default)]
pub(super) struct KeyIndex {
    keys: Vec<String>,
    positions: HashMap<String, usize>,
}

impl KeyIndex {
    pub(super) fn keys(&self) -> &[String] {
        &self.keys
    }

    /// Objects mostly list their keys in one order, so the `expected` position saves a hash.
    pub(super) fn find(&self, key: &str, expected: usize) -> Option<usize> {
        match self.keys.get(expected) {
            Some(other) if other == key => Some(expected),
            _ => self.positions.get(key).copied(),
        }
    }

    /// Adds a new key, and gives its position.
    pub(super) fn push(&mut self, key: &str) -> usize {
        self.positions.insert(key.to_owned(), self.keys.len());
        self.keys.push(key.to_owned());
        self.keys.len() - 1
    }
}
