//! CSV. By default it has a header, NULL is an empty field, and empty text is `""`.

use std::io::{self, Write};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::common::parsers::CsvQuoteStyle;
use datafusion::config::CsvOptions;

use super::encoder::{Encoder, Stream, Written};

pub(super) struct Csv {
    fields: FieldWriter,
    options: CsvOptions,
}

struct FieldWriter {
    stream: Stream,
    options: CsvOptions,
    escape_formulas: bool,
    /// For each byte, whether a field that holds it needs quotes.
    needs_quotes: [bool; 256],
}

impl Csv {
    pub fn new(
        stream: Stream,
        schema: &Schema,
        options: &CsvOptions,
        escape_formulas: bool,
    ) -> io::Result<Self> {
        // Other readers, and spreadsheets in much of the world, split at all of these.
        let usual = b"\"\n\r,;\t".iter().copied();
        let chosen = [options.delimiter, options.quote].into_iter();
        let mut needs_quotes = [false; 256];
        for byte in usual.chain(chosen).chain(options.terminator) {
            needs_quotes[usize::from(byte)] = true;
        }
        let mut fields = FieldWriter {
            stream,
            options: options.clone(),
            escape_formulas,
            needs_quotes,
        };
        if options.has_header.unwrap_or(true) {
            for (index, field) in schema.fields().iter().enumerate() {
                fields.separate(index)?;
                fields.write_text(field.name())?;
            }
            fields.end_row()?;
        }
        let options = options.clone();
        Ok(Self { fields, options })
    }
}

impl FieldWriter {
    fn separate(&mut self, column: usize) -> io::Result<()> {
        if column > 0 {
            self.stream.write_all(&[self.options.delimiter])?;
        }
        Ok(())
    }

    fn end_row(&mut self) -> io::Result<()> {
        let terminator = self.options.terminator.unwrap_or(b'\n');
        self.stream.write_all(&[terminator])
    }

    fn would_split(&self, text: &str) -> bool {
        text.bytes().any(|b| self.needs_quotes[usize::from(b)])
    }

    /// Writes a number, a time or a Boolean, which is no formula even with a minus sign.
    fn write_scalar(&mut self, text: &str, is_number: bool) -> io::Result<()> {
        let quoted = match self.options.quote_style {
            CsvQuoteStyle::Always => true,
            CsvQuoteStyle::Never => false,
            CsvQuoteStyle::NonNumeric if !is_number => true,
            _ => self.would_split(text),
        };
        self.write_field("", text, quoted)
    }

    fn write_text(&mut self, mut text: &str) -> io::Result<()> {
        if self.options.ignore_leading_whitespace == Some(true) {
            text = text.trim_start();
        }
        if self.options.ignore_trailing_whitespace == Some(true) {
            text = text.trim_end();
        }
        let is_formula = self.escape_formulas
            && (text.starts_with(['\t', '\r'])
                || text.trim_start().starts_with(['=', '+', '-', '@']));
        let quoted = match self.options.quote_style {
            CsvQuoteStyle::Always | CsvQuoteStyle::NonNumeric => true,
            CsvQuoteStyle::Never => false,
            CsvQuoteStyle::Necessary => {
                is_formula
                    || matches!(text, "" | "NULL" | "null" | "\\N" | "N/A" | "n/a" | "#N/A")
                    || self.options.null_value.as_deref() == Some(text)
                    || text.trim().len() < text.len()
                    || self.would_split(text)
            }
        };
        self.write_field(if is_formula { "'" } else { "" }, text, quoted)
    }

    fn write_field(&mut self, prefix: &str, text: &str, quoted: bool) -> io::Result<()> {
        if !quoted {
            return self.stream.write_all(text.as_bytes());
        }
        let quote = self.options.quote;
        let escape = match self.options.double_quote {
            Some(false) => self.options.escape.unwrap_or(b'\\'),
            _ => quote,
        };
        self.stream.write_all(&[quote])?;
        self.stream.write_all(prefix.as_bytes())?;
        let is_special = |byte: &u8| *byte == quote || *byte == escape;
        for part in text.as_bytes().split_inclusive(is_special) {
            match part.split_last() {
                Some((last, before)) if is_special(last) => {
                    self.stream.write_all(before)?;
                    self.stream.write_all(&[escape, *last])?;
                }
                _ => self.stream.write_all(part)?,
            }
        }
        self.stream.write_all(&[quote])
    }
}

impl Encoder for Csv {
    fn write(&mut self, batch: &RecordBatch) -> Written {
        let options = &self.options;
        let formats = FormatOptions::new()
            // Only a NULL inside a list or a struct reaches the formatter.
            .with_null("NULL")
            .with_date_format(options.date_format.as_deref())
            .with_datetime_format(options.datetime_format.as_deref())
            .with_timestamp_format(options.timestamp_format.as_deref())
            .with_timestamp_tz_format(options.timestamp_tz_format.as_deref())
            .with_time_format(options.time_format.as_deref());
        let null = options.null_value.as_deref().unwrap_or_default();
        let mut columns = Vec::with_capacity(batch.num_columns());
        for array in batch.columns() {
            let formatter = ArrayFormatter::try_new(array, &formats)?;
            columns.push((formatter, array.logical_nulls(), kind(array.data_type())));
        }
        let (fields, mut cell) = (&mut self.fields, String::new());
        for row in 0..batch.num_rows() {
            for (index, (formatter, nulls, kind)) in columns.iter().enumerate() {
                fields.separate(index)?;
                if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                    fields.stream.write_all(null.as_bytes())?;
                    continue;
                }
                cell.clear();
                formatter.value(row).write(&mut cell)?;
                match kind {
                    Kind::Text => fields.write_text(&cell)?,
                    Kind::Number => fields.write_scalar(&cell, true)?,
                    Kind::OtherScalar => fields.write_scalar(&cell, false)?,
                }
            }
            fields.end_row()?;
        }
        Ok(())
    }

    fn finish(self: Box<Self>) -> Written {
        self.fields.stream.finish()
    }
}

enum Kind {
    Number,
    OtherScalar,
    Text,
}

fn kind(data_type: &DataType) -> Kind {
    match data_type {
        DataType::Dictionary(_, values) => kind(values),
        other if other.is_numeric() => Kind::Number,
        other if other.is_temporal() || *other == DataType::Boolean => Kind::OtherScalar,
        _ => Kind::Text,
    }
}
