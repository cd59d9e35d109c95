//! Parses JSON values straight into Arrow arrays of a known type.
//!
//! Arrow's own JSON reader does not fit here. It decodes escapes from U+20000 to the wrong
//! characters, cannot keep an array or an object as text, and spends time on every key that an
//! object lacks. Here a member of a struct is padded with NULLs only when it next gets a value.

use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, AsArray, BooleanBuilder, Float64Builder, Int64Builder, ListArray, MapArray,
    NullBufferBuilder, StringArray, StringBuilder, StructArray, new_null_array,
};
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer};
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::{DataType, FieldRef, Fields};
use datafusion::arrow::error::Result as ArrowResult;

use super::cursor::{Cursor, content};
use super::key::KeyIndex;
use crate::input::value::{Cell, ColumnBuilder, ColumnFormat, DecimalMark};
use crate::terminal::excerpt;

pub(super) struct Builder {
    data_type: DataType,
    values: Values,
    len: usize,
    /// What one value takes even if it is NULL.
    fixed_bytes: usize,
}

enum Values {
    Boolean(BooleanBuilder),
    Integer(Int64Builder),
    Float(Float64Builder),
    /// Strings as their content, and other values as JSON. It is cast to the type at the end.
    Text(StringBuilder),
    Date(Box<ColumnBuilder>),
    List(FieldRef, Lengths, Box<Builder>),
    /// With the field of the entries, the keys and the values.
    Map(FieldRef, Lengths, StringBuilder, Box<Builder>),
    Struct(Fields, NullBufferBuilder, KeyIndex, Vec<Builder>),
}

/// The length of each list or map, `None` for NULL.
type Lengths = Vec<Option<usize>>;

impl Builder {
    /// A builder of rows. A column with a format holds strings that are dates.
    pub(super) fn of_rows(fields: &Fields, formats: &[Option<ColumnFormat>]) -> Self {
        let mut rows = Self::new(&DataType::Struct(fields.clone()));
        if let Values::Struct(.., columns) = &mut rows.values {
            for (column, format) in columns.iter_mut().zip(formats) {
                if let Some(format) = format {
                    let dates = ColumnBuilder::new(format, DecimalMark::Point);
                    column.values = Values::Date(Box::new(dates));
                }
            }
        }
        rows
    }

    fn new(data_type: &DataType) -> Self {
        // Builders start empty: their default capacity is megabytes over a wide table.
        let strings = || StringBuilder::with_capacity(0, 0);
        let inner = |field: &FieldRef| Box::new(Self::new(field.data_type()));
        let mut fixed_bytes = 8;
        let values = match data_type {
            DataType::Boolean => Values::Boolean(BooleanBuilder::with_capacity(0)),
            DataType::Int64 => Values::Integer(Int64Builder::with_capacity(0)),
            DataType::Float64 => Values::Float(Float64Builder::with_capacity(0)),
            DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
                Values::List(item.clone(), Vec::new(), inner(item))
            }
            DataType::Map(entries, _) if let DataType::Struct(pair) = entries.data_type() => {
                Values::Map(entries.clone(), Vec::new(), strings(), inner(&pair[1]))
            }
            DataType::Struct(fields) => {
                let (mut index, mut members) = (KeyIndex::default(), Vec::new());
                for field in fields {
                    let member = Self::new(field.data_type());
                    fixed_bytes += member.fixed_bytes;
                    index.push(field.name());
                    members.push(member);
                }
                Values::Struct(fields.clone(), NullBufferBuilder::new(0), index, members)
            }
            _ => Values::Text(strings()),
        };
        Self {
            data_type: data_type.clone(),
            values,
            len: 0,
            fixed_bytes,
        }
    }

    /// Appends the cursor's next value as a row or an item, and adds the memory for it to `bytes`.
    pub(super) fn append(&mut self, json: &mut Cursor, bytes: &mut usize) -> Result<(), String> {
        *bytes += self.fixed_bytes;
        self.append_value(json, bytes)
    }

    fn append_value(&mut self, json: &mut Cursor, bytes: &mut usize) -> Result<(), String> {
        match &mut self.values {
            Values::List(_, lengths, items) if json.enter('[') => {
                let before = items.len;
                while json.has_next() {
                    items.append(json, bytes)?;
                }
                lengths.push(Some(items.len - before));
            }
            Values::Map(_, lengths, keys, values) if json.enter('{') => {
                let before = values.len;
                while json.has_next() {
                    let key = json.take_key().map_err(|cause| cause.to_string())?;
                    *bytes += key.len();
                    keys.append_value(key);
                    values.append(json, bytes)?;
                }
                lengths.push(Some(values.len - before));
            }
            Values::Struct(_, nulls, index, members) if json.enter('{') => {
                let mut expected = 0;
                while json.has_next() {
                    let key = json.take_key().map_err(|cause| cause.to_string())?;
                    let Some(position) = index.find(&key, expected) else {
                        json.take_value();
                        continue;
                    };
                    let member = &mut members[position];
                    if member.len > self.len {
                        return Err(format!("the key {} comes twice", excerpt(&key)));
                    }
                    member.pad(self.len);
                    member.append_value(json, bytes)?;
                    expected = position + 1;
                }
                nulls.append_non_null();
            }
            _ => match json.take_value() {
                "null" => {
                    self.pad(self.len + 1);
                    return Ok(());
                }
                value => {
                    let text = content(value).map_err(|cause| cause.to_string())?;
                    *bytes += text.len();
                    self.push_scalar(&text).ok_or_else(|| {
                        format!("{} is not of the type {}", excerpt(&text), self.data_type)
                    })?;
                }
            },
        }
        self.len += 1;
        Ok(())
    }

    /// Appends NULLs until it has `len` values.
    fn pad(&mut self, len: usize) {
        let count = len - std::mem::replace(&mut self.len, len);
        match &mut self.values {
            _ if count == 0 => {}
            Values::Boolean(values) => values.append_nulls(count),
            Values::Integer(values) => values.append_nulls(count),
            Values::Float(values) => values.append_nulls(count),
            Values::Text(values) => values.append_nulls(count),
            Values::Date(values) => (0..count).for_each(|_| _ = values.push(None)),
            Values::List(_, lengths, _) | Values::Map(_, lengths, ..) => lengths.resize(len, None),
            Values::Struct(_, nulls, ..) => nulls.append_n_nulls(count),
        }
    }

    /// `None` if `text` is not of the builder's type.
    fn push_scalar(&mut self, text: &str) -> Option<()> {
        match &mut self.values {
            Values::Boolean(values) => values.append_value(text.parse().ok()?),
            Values::Integer(values) => values.append_value(parse_integer(text)?),
            // Unlike the JSON parser's, this conversion always finds the nearest double.
            Values::Float(values) => values.append_value(text.parse().ok()?),
            Values::Text(values) => values.append_value(text),
            Values::Date(values) => values.push(Some(Cell { text, quoted: true }))?,
            Values::List(..) | Values::Map(..) | Values::Struct(..) => return None,
        }
        Some(())
    }

    pub(super) fn finish(self) -> ArrowResult<ArrayRef> {
        let array: ArrayRef = match self.values {
            Values::Boolean(mut values) => Arc::new(values.finish()),
            Values::Integer(mut values) => Arc::new(values.finish()),
            Values::Float(mut values) => Arc::new(values.finish()),
            Values::Text(mut values) => Arc::new(values.finish()),
            Values::Date(mut values) => values.finish(),
            Values::List(field, lengths, items) => {
                let (offsets, nulls) = offsets_and_nulls(&lengths);
                Arc::new(ListArray::try_new(field, offsets, items.finish()?, nulls)?)
            }
            Values::Map(field, lengths, mut keys, values) => {
                let DataType::Struct(pair) = field.data_type().clone() else {
                    unreachable!("the builder was made for entries that are structs");
                };
                let keys = cast_exactly(Arc::new(keys.finish()), pair[0].data_type())?;
                let entries = StructArray::try_new(pair, vec![keys, values.finish()?], None)?;
                let (offsets, nulls) = offsets_and_nulls(&lengths);
                Arc::new(MapArray::try_new(field, offsets, entries, nulls, false)?)
            }
            Values::Struct(fields, mut nulls, _, members) => {
                let members = members.into_iter().map(|mut member| {
                    member.pad(self.len);
                    member.finish()
                });
                let (members, nulls) = (members.collect::<ArrowResult<_>>()?, nulls.finish());
                Arc::new(StructArray::try_new_with_length(
                    fields, members, nulls, self.len,
                )?)
            }
        };
        cast_exactly(array, &self.data_type)
    }
}

/// A declared column of integers may be written as `3.0`.
fn parse_integer(text: &str) -> Option<i64> {
    (text.parse().ok()).or_else(|| text.strip_suffix(".0")?.parse().ok())
}

/// Casts `array` to a declared type, and fails where a value does not fit.
fn cast_exactly(array: ArrayRef, data_type: &DataType) -> ArrowResult<ArrayRef> {
    let options = CastOptions {
        safe: false,
        ..CastOptions::default()
    };
    let cast = |array: &ArrayRef, to: &DataType| cast_with_options(array, to, &options);
    match data_type {
        _ if array.data_type() == data_type => Ok(array),
        _ if array.null_count() == array.len() => Ok(new_null_array(data_type, array.len())),
        // A time may be written as a count since 1970, and an integer with a fraction of zero.
        _ if data_type.is_temporal() => (cast(&array, data_type))
            .or_else(|error| cast(&cast(&array, &DataType::Int64).or(Err(error))?, data_type)),
        _ if data_type.is_integer()
            && let Some(texts) = array.as_string_opt::<i32>() =>
        {
            let whole = texts
                .iter()
                .map(|text| text.map(|t| t.strip_suffix(".0").unwrap_or(t)));
            cast(
                &(Arc::new(whole.collect::<StringArray>()) as ArrayRef),
                data_type,
            )
        }
        _ => cast(&array, data_type),
    }
}

fn offsets_and_nulls(lengths: &Lengths) -> (OffsetBuffer<i32>, Option<NullBuffer>) {
    let offsets = OffsetBuffer::from_lengths(lengths.iter().map(|len| len.unwrap_or(0)));
    let nulls: NullBuffer = lengths.iter().map(Option::is_some).collect();
    (offsets, (nulls.null_count() > 0).then_some(nulls))
}
