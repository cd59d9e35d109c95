//! Builds an Arrow column from cells, in the format that was inferred for it.

use std::sync::Arc;

use datafusion::arrow::array::Array;
use datafusion::arrow::array::{
    ArrayRef, BooleanBuilder, Date32Builder, Decimal128Builder, Float64Builder, Int64Builder,
    StringBuilder, make_array,
};
use datafusion::arrow::compute::kernels::cast_utils::parse_decimal;
use datafusion::arrow::datatypes::{
    DECIMAL128_MAX_PRECISION, DataType, Date32Type, Decimal128Type, TimeUnit,
};

use super::cell::{Cell, parse_boolean};
use super::number::{self, DecimalMark};
use super::time::{self, DateOrder};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    Text,
    Boolean,
    Integer,
    Float,
    /// With this many digits after the mark.
    Decimal(i8),
    Date(DateOrder),
    Timestamp {
        order: DateOrder,
        nanoseconds: bool,
        utc: bool,
    },
}

/// How the cells of one column become values.
#[derive(Clone, Debug)]
pub(in crate::input) struct ColumnFormat {
    pub(super) kind: Kind,
    /// The spellings of NULL, beside the empty cell.
    pub(super) nulls: Vec<String>,
    /// Whether quotes keep text from being NULL.
    pub(super) quotes_matter: bool,
    /// Whether spaces around a value without quotes are part of it.
    pub(in crate::input) keeps_spaces: bool,
}

impl ColumnFormat {
    pub(in crate::input) fn data_type(&self) -> DataType {
        match self.kind {
            Kind::Text => DataType::Utf8,
            Kind::Boolean => DataType::Boolean,
            Kind::Integer => DataType::Int64,
            Kind::Float => DataType::Float64,
            Kind::Decimal(scale) => DataType::Decimal128(DECIMAL128_MAX_PRECISION, scale),
            Kind::Date(_) => DataType::Date32,
            Kind::Timestamp {
                nanoseconds, utc, ..
            } => DataType::Timestamp(
                if nanoseconds {
                    TimeUnit::Nanosecond
                } else {
                    TimeUnit::Microsecond
                },
                utc.then(|| "UTC".into()),
            ),
        }
    }

    /// The cell's text, unless it is NULL.
    fn text_of<'a>(&self, cell: Cell<'a>) -> Option<&'a str> {
        let text = match self.kind {
            Kind::Text if cell.quoted && self.quotes_matter => return Some(cell.text),
            Kind::Text => cell.text,
            _ => cell.text.trim(),
        };
        (!text.is_empty() && !self.nulls.iter().any(|null| null == text)).then_some(text)
    }
}

pub(in crate::input) struct ColumnBuilder {
    format: ColumnFormat,
    values: Values,
    plain: String,
}

enum Values {
    Text(StringBuilder),
    Boolean(BooleanBuilder),
    Integer(Int64Builder, DecimalMark),
    Float(Float64Builder, DecimalMark),
    Decimal(Decimal128Builder, DecimalMark, i8),
    Date(Date32Builder, DateOrder),
    Microseconds(Int64Builder, DateOrder),
    Nanoseconds(Int64Builder, DateOrder),
}

impl ColumnBuilder {
    pub(in crate::input) fn new(format: &ColumnFormat, mark: DecimalMark) -> Self {
        // Builders start empty: their default capacity is megabytes over a wide table.
        let integers = Int64Builder::with_capacity(0);
        let values = match format.kind {
            Kind::Text => Values::Text(StringBuilder::with_capacity(0, 0)),
            Kind::Boolean => Values::Boolean(BooleanBuilder::with_capacity(0)),
            Kind::Integer => Values::Integer(integers, mark),
            Kind::Float => Values::Float(Float64Builder::with_capacity(0), mark),
            Kind::Decimal(scale) => {
                let decimals = Decimal128Builder::with_capacity(0);
                Values::Decimal(decimals.with_data_type(format.data_type()), mark, scale)
            }
            Kind::Date(order) => Values::Date(Date32Builder::with_capacity(0), order),
            Kind::Timestamp {
                order,
                nanoseconds: true,
                ..
            } => Values::Nanoseconds(integers, order),
            Kind::Timestamp { order, .. } => Values::Microseconds(integers, order),
        };
        Self {
            format: format.clone(),
            values,
            plain: String::new(),
        }
    }

    /// Appends a cell, or NULL for a missing one. `None` if the cell does not fit the format.
    pub(in crate::input) fn push(&mut self, cell: Option<Cell>) -> Option<()> {
        let text = cell.and_then(|cell| self.format.text_of(cell));
        let plain = &mut self.plain;
        let moment = |text, order| time::read(text, order).map(|(moment, _)| moment.and_utc());
        match &mut self.values {
            Values::Text(values) => values.append_option(text),
            Values::Boolean(values) => values.append_option(parsed(text, parse_boolean)?),
            Values::Integer(values, mark) => values.append_option(parsed(text, |text| {
                text.parse()
                    .ok()
                    .or_else(|| plain_number(text, *mark, plain)?.parse().ok())
            })?),
            Values::Float(values, mark) => values.append_option(parsed(text, |text| {
                plain_number(text, *mark, plain)?.parse().ok()
            })?),
            Values::Decimal(values, mark, scale) => values.append_option(parsed(text, |text| {
                let plain = plain_number(text, *mark, plain)?;
                parse_decimal::<Decimal128Type>(plain, DECIMAL128_MAX_PRECISION, *scale).ok()
            })?),
            Values::Date(values, order) => values.append_option(parsed(text, |text| {
                Some(Date32Type::from_naive_date(
                    moment(text, *order)?.date_naive(),
                ))
            })?),
            Values::Microseconds(values, order) => values.append_option(parsed(text, |text| {
                Some(moment(text, *order)?.timestamp_micros())
            })?),
            Values::Nanoseconds(values, order) => values.append_option(parsed(text, |text| {
                moment(text, *order)?.timestamp_nanos_opt()
            })?),
        }
        Some(())
    }

    /// Takes the values so far, and leaves the builder empty.
    pub(in crate::input) fn finish(&mut self) -> ArrayRef {
        match &mut self.values {
            Values::Text(values) => Arc::new(values.finish()),
            Values::Boolean(values) => Arc::new(values.finish()),
            Values::Integer(values, _) => Arc::new(values.finish()),
            Values::Float(values, _) => Arc::new(values.finish()),
            Values::Decimal(values, ..) => Arc::new(values.finish()),
            Values::Date(values, _) => Arc::new(values.finish()),
            Values::Microseconds(values, _) | Values::Nanoseconds(values, _) => {
                let data = values.finish().into_data().into_builder();
                let data = data.data_type(self.format.data_type()).build();
                make_array(data.expect("a timestamp is laid out as a 64-bit integer"))
            }
        }
    }
}

/// `Some(None)` for NULL, and `None` for text that does not parse.
fn parsed<'a, T>(
    text: Option<&'a str>,
    parse: impl FnOnce(&'a str) -> Option<T>,
) -> Option<Option<T>> {
    text.map_or(Some(None), |text| parse(text).map(Some))
}

fn plain_number<'a>(text: &str, mark: DecimalMark, plain: &'a mut String) -> Option<&'a str> {
    number::read(text, mark, plain).map(|_| plain.as_str())
}
