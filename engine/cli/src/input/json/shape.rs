//! The type of the JSON values at one path, as far as they have been seen.
//!
//! Shapes form a lattice, so those of separate chunks can be merged. At its top is text: values of
//! different kinds are kept as they are written.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Fields};

use super::key::KeyIndex;
use crate::input::value::ColumnProfile;
use crate::limits;

#[derive(Default)]
pub(super) enum Shape {
    /// Only `null` so far.
    #[default]
    Unknown,
    Scalar(Box<Scalars>),
    List(Box<Shape>),
    Object(Box<Object>),
    /// Objects whose keys are data, such as user names. It holds the shape of all their values.
    Map(Box<Shape>),
    /// Values that no one type holds, with a description of the first that did not fit.
    Mixed(String),
}

#[derive(Default)]
pub(super) struct Scalars {
    pub(super) boolean: bool,
    pub(super) integer: bool,
    /// An integer that a double would round.
    pub(super) long_integer: bool,
    pub(super) float: bool,
    /// `NaN` or an infinity, which is a number among numbers and a string among strings.
    pub(super) non_finite: bool,
    pub(super) string: bool,
    /// A string that is not a number.
    pub(super) words: bool,
    pub(super) strings: ColumnProfile,
}

#[derive(Default)]
pub(super) struct Object {
    pub(super) index: KeyIndex,
    /// One for each key of `index`.
    pub(super) members: Vec<Member>,
    /// How many objects were seen, and how many keys they had in all.
    pub(super) objects: usize,
    pub(super) entries: usize,
}

#[derive(Default)]
pub(super) struct Member {
    pub(super) shape: Shape,
    /// The object that last had this key, counted as [`Object::objects`] counts.
    pub(super) last_seen: usize,
}

impl Scalars {
    fn is_float(&self) -> bool {
        self.float || (self.non_finite && !self.string)
    }

    pub(super) fn is_mixed(&self) -> bool {
        let kinds = [self.boolean, self.integer || self.is_float(), self.string];
        kinds.iter().filter(|seen| **seen).count() > 1 || (self.long_integer && self.is_float())
    }

    fn merge(&mut self, later: Self) {
        self.boolean |= later.boolean;
        self.integer |= later.integer;
        self.long_integer |= later.long_integer;
        self.float |= later.float;
        self.non_finite |= later.non_finite;
        self.string |= later.string;
        self.words |= later.words;
        self.strings.merge(later.strings);
    }
}

impl Shape {
    pub(super) fn data_type(&self) -> DataType {
        match self {
            Self::Unknown | Self::Mixed(_) => DataType::Utf8,
            Self::Scalar(seen) if seen.string => DataType::Utf8,
            Self::Scalar(seen) if seen.boolean => DataType::Boolean,
            Self::Scalar(seen) if seen.is_float() => DataType::Float64,
            Self::Scalar(_) => DataType::Int64,
            Self::List(item) => DataType::new_list(item.data_type(), true),
            Self::Object(object) => DataType::Struct(object.fields()),
            Self::Map(value) => {
                let key = Field::new("key", DataType::Utf8, false);
                let entry = vec![key, Field::new("value", value.data_type(), true)];
                DataType::Map(Arc::new(Field::new_struct("entries", entry, false)), false)
            }
        }
    }

    /// The first value, at any depth, that made text of other values.
    pub(super) fn conflict(&self) -> Option<&str> {
        match self {
            Self::Unknown | Self::Scalar(_) => None,
            Self::Mixed(cause) => Some(cause),
            Self::List(inner) | Self::Map(inner) => inner.conflict(),
            Self::Object(object) => object.members.iter().find_map(|m| m.shape.conflict()),
        }
    }

    /// The keys that become columns or members of structs, at all depths.
    pub(super) fn key_count(&self) -> usize {
        match self {
            Self::Unknown | Self::Scalar(_) | Self::Mixed(_) => 0,
            Self::List(inner) | Self::Map(inner) => inner.key_count(),
            Self::Object(object) => object.key_count(),
        }
    }

    /// How many values the structs within `rows` of these take. A missing key takes one too.
    pub(super) fn struct_cells(&self, rows: usize) -> usize {
        match self {
            Self::Unknown | Self::Scalar(_) | Self::Mixed(_) => 0,
            Self::List(inner) | Self::Map(inner) => inner.struct_cells(0),
            Self::Object(object) => {
                let rows = rows.max(object.objects);
                let cells = |member: &Member| rows + member.shape.struct_cells(rows);
                object.members.iter().map(cells).sum()
            }
        }
    }

    /// Widens it by the shape of later values. `cause` describes them, should they not fit.
    pub(super) fn merge(&mut self, later: Self, cause: &str) {
        match (&mut *self, later) {
            (Self::Mixed(_), _) | (_, Self::Unknown) => {}
            (Self::Unknown, later) | (_, later @ Self::Mixed(_)) => *self = later,
            (Self::Scalar(seen), Self::Scalar(later)) => {
                seen.merge(*later);
                if seen.is_mixed() {
                    *self = Self::Mixed(cause.to_owned());
                }
            }
            (Self::List(inner), Self::List(later)) | (Self::Map(inner), Self::Map(later)) => {
                inner.merge(*later, cause);
            }
            (Self::Object(object), Self::Object(later)) => {
                object.merge(*later, cause);
                if object.is_map_like() {
                    *self = Self::Map(object.take_values(cause));
                }
            }
            (Self::Map(value), Self::Object(mut later)) => {
                value.merge(*later.take_values(cause), cause);
            }
            (Self::Object(object), Self::Map(later)) => {
                let mut value = object.take_values(cause);
                value.merge(*later, cause);
                *self = Self::Map(value);
            }
            _ => *self = Self::Mixed(cause.to_owned()),
        }
    }
}

impl Object {
    /// The position of `key`, which is added if it is new.
    pub(super) fn position(&mut self, key: &str, expected: usize) -> usize {
        self.index.find(key, expected).unwrap_or_else(|| {
            self.members.push(Member::default());
            self.index.push(key)
        })
    }

    pub(super) fn key_count(&self) -> usize {
        self.members.iter().map(|m| 1 + m.shape.key_count()).sum()
    }

    /// Whether it has very many keys, of which the average object has less than a tenth.
    pub(super) fn is_map_like(&self) -> bool {
        let keys = self.members.len();
        keys > limits::JSON_SPARSE_KEYS && self.entries * 10 < self.objects * keys
    }

    /// Gives up its members, for the one shape that holds all their values.
    pub(super) fn take_values(&mut self, cause: &str) -> Box<Shape> {
        let mut value = Box::<Shape>::default();
        for member in std::mem::take(self).members {
            value.merge(member.shape, cause);
        }
        value
    }

    pub(super) fn merge(&mut self, later: Self, cause: &str) {
        self.objects += later.objects;
        self.entries += later.entries;
        for (at, (key, member)) in later.index.keys().iter().zip(later.members).enumerate() {
            let position = self.position(key, at);
            self.members[position].shape.merge(member.shape, cause);
        }
    }

    fn fields(&self) -> Fields {
        let members = self.index.keys().iter().zip(&self.members);
        let mut fields: Vec<_> = members
            .map(|(key, member)| Field::new(key, member.shape.data_type(), true))
            .collect();
        // Parquet cannot store a struct with no fields.
        if fields.is_empty() {
            fields.push(Field::new("empty", DataType::Utf8, true));
        }
        fields.into()
    }
}
