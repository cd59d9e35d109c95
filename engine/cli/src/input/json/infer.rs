//! Infers the shape of the rows of one chunk, by widening it with each value that is parsed.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};

use super::chunks::{Chunk, is_non_finite};
use super::key::Key;
use super::shape::{Object, Scalars, Shape};
use crate::input::value::Location;
use crate::limits;
use crate::terminal::excerpt;

pub(super) fn infer_rows(chunk: &Chunk) -> crate::Result<Object> {
    let (mut shape, mut keys) = (Shape::Object(Box::default()), 0);
    for row in 0..chunk.len() {
        let widen = Widen {
            shape: &mut shape,
            location: chunk.location(row),
            keys: &mut keys,
            is_row: true,
        };
        chunk.parse(row, widen)?;
    }
    match shape {
        Shape::Object(rows) => Ok(*rows),
        _ => unreachable!("every row is an object, and rows never become a map"),
    }
}

pub(super) fn too_many_keys() -> String {
    format!("the keys pass the limit of {} columns", limits::COLUMNS)
}

/// Widens `shape` by the next value of a parser.
struct Widen<'a> {
    shape: &'a mut Shape,
    location: Location<'a>,
    /// The keys that the chunk has, at all depths.
    keys: &'a mut usize,
    is_row: bool,
}

impl<'a> Widen<'a> {
    fn inner(shape: &'a mut Shape, location: Location<'a>, keys: &'a mut usize) -> Self {
        Self {
            shape,
            location,
            keys,
            is_row: false,
        }
    }

    fn scalar<E>(self, value: impl fmt::Display, see: impl FnOnce(&mut Scalars)) -> Result<(), E> {
        if let Shape::Unknown = self.shape {
            *self.shape = Shape::Scalar(Box::default());
        }
        if let Shape::Scalar(seen) = self.shape {
            see(seen);
            if !seen.is_mixed() {
                return Ok(());
            }
        }
        self.mix(value);
        Ok(())
    }

    /// Records that `value` is of another kind than the values before it.
    fn mix(self, value: impl fmt::Display) {
        if !matches!(self.shape, Shape::Mixed(_)) {
            *self.keys = self.keys.saturating_sub(self.shape.key_count());
            *self.shape = Shape::Mixed(self.location.holds(&value.to_string()));
        }
    }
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
        let location = self.location;
        self.scalar(value, |seen| {
            let is_non_finite = is_non_finite(value);
            seen.non_finite |= is_non_finite;
            seen.string |= !is_non_finite;
            seen.words = seen.words || value.parse::<f64>().is_err();
            seen.strings.see_string(value, location);
        })
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        if let Shape::Unknown = self.shape {
            *self.shape = Shape::List(Box::default());
        }
        let Shape::List(item) = self.shape else {
            self.mix("[…]");
            return IgnoredAny.visit_seq(items).map(drop);
        };
        while let Some(()) =
            items.next_element_seed(Widen::inner(item, self.location, self.keys))?
        {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        if let Shape::Unknown = self.shape {
            *self.shape = Shape::Object(Box::default());
        }
        match self.shape {
            Shape::Object(object) => {
                widen_object(object, entries, self.location, self.keys)?;
                if !self.is_row && object.is_map_like() {
                    let before = object.key_count();
                    let value = object.take_values("the values of an object differ in kind");
                    *self.keys = (*self.keys + value.key_count()).saturating_sub(before);
                    *self.shape = Shape::Map(value);
                }
            }
            Shape::Map(value) => {
                while entries.next_key_seed(Key)?.is_some() {
                    entries.next_value_seed(Widen::inner(value, self.location, self.keys))?;
                }
            }
            _ => {
                self.mix("{…}");
                IgnoredAny.visit_map(entries)?;
            }
        }
        Ok(())
    }
}

fn widen_object<'de, A: MapAccess<'de>>(
    object: &mut Object,
    mut entries: A,
    location: Location,
    keys: &mut usize,
) -> Result<(), A::Error> {
    object.objects += 1;
    let mut expected = 0;
    while let Some(key) = entries.next_key_seed(Key)? {
        let position = object.position(&key, expected);
        let member = &mut object.members[position];
        let last_seen = std::mem::replace(&mut member.last_seen, object.objects);
        if last_seen == object.objects {
            let key = excerpt(&key);
            return Err(Error::custom(format_args!("the key {key} comes twice")));
        }
        *keys += usize::from(last_seen == 0);
        if *keys > limits::COLUMNS {
            return Err(Error::custom(too_many_keys()));
        }
        entries.next_value_seed(Widen::inner(&mut member.shape, location, keys))?;
        object.entries += 1;
        expected = position + 1;
    }
    Ok(())
}
