//! CSV with a header. NULL is an empty field, and empty text is `""`.

use std::io::{self, Write};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};

use super::{Encoder, Stream, Written};

pub(super) struct Csv {
    stream: Stream,
    delimiter: u8,
    escape_formulas: bool,
}

impl Csv {
    pub(super) fn new(
        stream: Stream,
        schema: &Schema,
        delimiter: u8,
        escape_formulas: bool,
    ) -> io::Result<Self> {
        let mut csv = Self {
            stream,
            delimiter,
            escape_formulas,
        };
        for (index, field) in schema.fields().iter().enumerate() {
            csv.separate(index)?;
            csv.write_text(field.name())?;
        }
        csv.stream.write_all(b"\n")?;
        Ok(csv)
    }

    fn separate(&mut self, column: usize) -> io::Result<()> {
        if column > 0 {
            self.stream.write_all(&[self.delimiter])?;
        }
        Ok(())
    }

    fn write_text(&mut self, text: &str) -> io::Result<()> {
        let is_formula = self.escape_formulas
            && (text.starts_with(['\t', '\r'])
                || text.trim_start().starts_with(['=', '+', '-', '@']));
        // Other readers, and spreadsheets in much of the world, split at these too.
        let splits = |byte| matches!(byte, b'"' | b'\n' | b'\r' | b',' | b';' | b'\t');
        let is_plain = !matches!(text, "" | "NULL" | "null" | "\\N" | "N/A" | "n/a" | "#N/A")
            && text.trim().len() == text.len()
            && !text.bytes().any(splits);
        if is_plain && !is_formula {
            return self.stream.write_all(text.as_bytes());
        }
        self.stream
            .write_all(if is_formula { b"\"'" } else { b"\"" })?;
        for part in text.split_inclusive('"') {
            self.stream.write_all(part.as_bytes())?;
            if part.ends_with('"') {
                self.stream.write_all(b"\"")?;
            }
        }
        self.stream.write_all(b"\"")
    }
}

impl Encoder for Csv {
    fn write(&mut self, batch: &RecordBatch) -> Written {
        // Only a NULL inside a list or a struct reaches the formatter.
        let options = FormatOptions::new().with_null("NULL");
        let mut columns = Vec::with_capacity(batch.num_columns());
        for array in batch.columns() {
            let formatter = ArrayFormatter::try_new(array, &options)?;
            columns.push((formatter, array.logical_nulls(), is_bare(array.data_type())));
        }
        let mut cell = String::new();
        for row in 0..batch.num_rows() {
            for (index, (formatter, nulls, is_bare)) in columns.iter().enumerate() {
                self.separate(index)?;
                if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                    continue;
                }
                cell.clear();
                formatter.value(row).write(&mut cell)?;
                if *is_bare {
                    self.stream.write_all(cell.as_bytes())?;
                } else {
                    self.write_text(&cell)?;
                }
            }
            self.stream.write_all(b"\n")?;
        }
        Ok(())
    }

    fn finish(mut self: Box<Self>) -> Written {
        Ok(self.stream.flush()?)
    }
}

/// Whether values of this type never need quotes, and are no formula even with a minus sign.
fn is_bare(data_type: &DataType) -> bool {
    match data_type {
        DataType::Dictionary(_, values) => is_bare(values),
        other => other.is_numeric() || other.is_temporal() || *other == DataType::Boolean,
    }
}
