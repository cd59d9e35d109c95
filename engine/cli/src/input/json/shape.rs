//! The type of JSON values, widened as each is seen.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Fields};
use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};

use super::objects::is_non_finite;
use crate::input::value::{Evidence, Place};
use crate::limits;
use crate::terminal::excerpt;

#[derive(Default)]
pub(super) enum Shape {
    /// Only `null` so far.
    #[default]
    Unknown,
    Scalar(Box<Scalars>),
    List(Box<Shape>),
    Object(Object),
}

#[derive(Default)]
pub(super) struct Scalars {
    boolean: bool,
    integer: bool,
    /// An integer that a double would round.
    long_integer: bool,
    float: bool,
    string: bool,
    /// A string that is not a number.
    words: bool,
    /// The first value that no type but text could share with those before it.
    conflict: Option<String>,
    pub(super) strings: Evidence,
}

#[derive(Default)]
pub(super) struct Object {
    /// In order of first appearance.
    pub(super) members: Vec<Member>,
    indexes: HashMap<String, usize>,
    seen: u64,
}

pub(super) struct Member {
    pub(super) key: String,
    pub(super) shape: Shape,
    /// The object that last had this key, counted as [`Object::seen`] counts.
    last_seen: u64,
}

impl Scalars {
    fn is_mixed(&self) -> bool {
        let kinds = [self.boolean, self.integer || self.float, self.string];
        kinds.iter().filter(|seen| **seen).count() > 1 || (self.long_integer && self.float)
    }

    pub(super) fn is_all_strings(&self) -> bool {
        self.string && !self.is_mixed()
    }
}

impl Shape {
    pub(super) fn data_type(&self) -> DataType {
        match self {
            Self::Unknown => DataType::Utf8,
            Self::Scalar(seen) if seen.string || seen.is_mixed() => DataType::Utf8,
            Self::Scalar(seen) if seen.boolean => DataType::Boolean,
            Self::Scalar(seen) if seen.float => DataType::Float64,
            Self::Scalar(_) => DataType::Int64,
            Self::List(item) => {
                DataType::List(Arc::new(Field::new_list_field(item.data_type(), true)))
            }
            Self::Object(object) => DataType::Struct(object.fields()),
        }
    }

    pub(super) fn is_quoted_numbers(&self) -> bool {
        matches!(self, Self::Scalar(seen) if seen.is_all_strings() && !seen.words)
    }

    /// The first value, at any depth, that made text of other values.
    pub(super) fn conflict(&self) -> Option<&str> {
        match self {
            Self::Unknown => None,
            Self::Scalar(seen) => seen.conflict.as_deref(),
            Self::List(item) => item.conflict(),
            Self::Object(object) => object
                .members
                .iter()
                .find_map(|member| member.shape.conflict()),
        }
    }
}

impl Object {
    fn fields(&self) -> Fields {
        let mut fields: Vec<_> = self
            .members
            .iter()
            .map(|m| Field::new(&m.key, m.shape.data_type(), true))
            .collect();
        // Parquet cannot store a struct with no fields.
        if fields.is_empty() {
            fields.push(Field::new("empty", DataType::Utf8, true));
        }
        fields.into()
    }
}

/// Widens `shape` by the next value of a parser.
pub(super) struct Widen<'a> {
    pub(super) shape: &'a mut Shape,
    pub(super) key: &'a str,
    pub(super) place: Place<'a>,
    /// The keys that the table has, at all depths.
    pub(super) keys: &'a mut usize,
}

impl Widen<'_> {
    fn scalar<E: Error>(
        self,
        value: impl fmt::Display,
        see: impl FnOnce(&mut Scalars),
    ) -> Result<(), E> {
        if let Shape::Unknown = self.shape {
            *self.shape = Shape::Scalar(Box::default());
        }
        let Shape::Scalar(seen) = self.shape else {
            return Err(clash(self.key, "a single value"));
        };
        see(seen);
        if seen.conflict.is_none() && seen.is_mixed() {
            seen.conflict = Some(self.place.holds(&value.to_string()));
        }
        Ok(())
    }
}

fn clash<E: Error>(key: &str, found: &str) -> E {
    E::custom(format_args!(
        "{} is {found} here and was not before",
        excerpt(key)
    ))
}

impl<'de> DeserializeSeed<'de> for Widen<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<(), D::Error> {
        parser.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Widen<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_bool<E: Error>(self, value: bool) -> Result<(), E> {
        self.scalar(value, |seen| seen.boolean = true)
    }

    fn visit_i64<E: Error>(self, value: i64) -> Result<(), E> {
        self.scalar(value, |seen| {
            seen.integer = true;
            seen.long_integer |= value.unsigned_abs() > 1 << f64::MANTISSA_DIGITS;
        })
    }

    fn visit_u64<E: Error>(self, value: u64) -> Result<(), E> {
        self.visit_i64(value.try_into().map_err(E::custom)?)
    }

    fn visit_f64<E: Error>(self, value: f64) -> Result<(), E> {
        self.scalar(value, |seen| seen.float = true)
    }

    fn visit_str<E: Error>(self, value: &str) -> Result<(), E> {
        let place = self.place;
        self.scalar(value, |seen| {
            if is_non_finite(value) && !seen.string {
                seen.float = true;
            } else {
                seen.string = true;
                seen.words = seen.words || value.parse::<f64>().is_err();
                seen.strings.see_string(value, place);
            }
        })
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let Self {
            shape,
            key,
            place,
            keys,
        } = self;
        if let Shape::Unknown = shape {
            *shape = Shape::List(Box::default());
        }
        let Shape::List(shape) = shape else {
            return Err(clash(key, "an array"));
        };
        while items
            .next_element_seed(Widen {
                shape,
                key,
                place,
                keys,
            })?
            .is_some()
        {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        let Self {
            shape,
            key,
            place,
            keys,
        } = self;
        if let Shape::Unknown = shape {
            *shape = Shape::Object(Object::default());
        }
        let Shape::Object(object) = shape else {
            return Err(clash(key, "an object"));
        };
        object.seen += 1;
        while let Some(key) = entries.next_key::<String>()? {
            let index = *object.indexes.entry(key).or_insert_with_key(|key| {
                *keys += 1;
                object.members.push(Member {
                    key: key.clone(),
                    shape: Shape::Unknown,
                    last_seen: 0,
                });
                object.members.len() - 1
            });
            let Member {
                key,
                shape,
                last_seen,
            } = &mut object.members[index];
            if std::mem::replace(last_seen, object.seen) == object.seen {
                return Err(Error::custom(format_args!(
                    "the key {} comes twice",
                    excerpt(key)
                )));
            }
            if *keys > limits::COLUMNS {
                let limit = limits::COLUMNS;
                return Err(Error::custom(format_args!(
                    "the keys pass the limit of {limit} columns"
                )));
            }
            entries.next_value_seed(Widen {
                shape,
                key,
                place,
                keys,
            })?;
        }
        Ok(())
    }
}
