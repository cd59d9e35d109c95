//! A table for people to read.
//!
//! Column widths come from the first rows, and the rest stream past them: a later, wider value
//! pushes its row out of line. Values are cut short only on a terminal.

use std::io::{self, BufWriter, Write};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::Schema;
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use spillring_datafusion::write::{Encoder, Sink, Written};
use unicode_width::UnicodeWidthStr;

use crate::pieces::PIECE_BYTES;
use crate::terminal::escape;

const MEASURED_ROWS: usize = 1000;
const WIDEST_COLUMN: usize = 80;

type Stream = BufWriter<Sink>;

pub(super) struct Table {
    stream: Stream,
    columns: Vec<Column>,
    /// The header and the first rows, until the widths are settled.
    held: Option<Vec<Vec<String>>>,
    held_bytes: usize,
    rows: u64,
    max_rows: u64,
    on_terminal: bool,
}

struct Column {
    width: usize,
    is_number: bool,
}

impl Table {
    pub(super) fn new(sink: Sink, schema: &Schema, max_rows: u64, on_terminal: bool) -> Self {
        let fields = schema.fields().iter();
        let header = fields
            .clone()
            .map(|field| cell(field.name(), on_terminal))
            .collect();
        let columns = fields.map(|field| Column {
            width: 0,
            is_number: field.data_type().is_numeric(),
        });
        Self {
            stream: BufWriter::new(sink),
            columns: columns.collect(),
            held: Some(vec![header]),
            held_bytes: 0,
            rows: 0,
            max_rows,
            on_terminal,
        }
    }

    fn push(&mut self, row: Vec<String>) -> io::Result<()> {
        let Some(held) = &mut self.held else {
            return self.print_row(&row);
        };
        self.held_bytes += row
            .iter()
            .map(|cell| size_of::<String>() + cell.len())
            .sum::<usize>();
        held.push(row);
        if held.len() > MEASURED_ROWS || self.held_bytes > PIECE_BYTES {
            self.print_held()?;
        }
        Ok(())
    }

    fn print_held(&mut self) -> io::Result<()> {
        let Some(held) = self.held.take() else {
            return Ok(());
        };
        for row in &held {
            for (column, cell) in self.columns.iter_mut().zip(row) {
                column.width = column.width.max(cell.width().min(WIDEST_COLUMN));
            }
        }
        self.print_rule()?;
        self.print_row(&held[0])?;
        self.print_rule()?;
        held[1..].iter().try_for_each(|row| self.print_row(row))
    }

    fn print_rule(&mut self) -> io::Result<()> {
        for column in &self.columns {
            write!(self.stream, "+{:-<1$}", "", column.width + 2)?;
        }
        writeln!(self.stream, "+")
    }

    fn print_row(&mut self, row: &[String]) -> io::Result<()> {
        for (column, cell) in self.columns.iter().zip(row) {
            let gap = column.width.saturating_sub(cell.width());
            let (before, after) = if column.is_number { (gap, 0) } else { (0, gap) };
            write!(self.stream, "| {:before$}{cell}{:after$} ", "", "")?;
        }
        writeln!(self.stream, "|")
    }
}

impl Encoder for Table {
    fn write(&mut self, batch: &RecordBatch) -> Written {
        let shown = self
            .max_rows
            .saturating_sub(self.rows)
            .min(batch.num_rows() as u64);
        self.rows += batch.num_rows() as u64;
        let formatters = formatters(batch)?;
        for row in 0..shown as usize {
            let cells = formatters
                .iter()
                .map(|column| Ok(cell(&column.value(row).try_to_string()?, self.on_terminal)));
            self.push(cells.collect::<Written<_>>()?)?;
        }
        Ok(())
    }

    fn finish(mut self: Box<Self>) -> Written {
        self.print_held()?;
        self.print_rule()?;
        if self.rows > self.max_rows {
            let (shown, rows) = (self.max_rows, self.rows);
            writeln!(self.stream, "{shown} of {rows} rows; --max-rows shows more")?;
        }
        Ok(self.stream.flush()?)
    }
}

fn formatters(batch: &RecordBatch) -> Written<Vec<ArrayFormatter<'_>>> {
    const OPTIONS: FormatOptions = FormatOptions::new().with_null("NULL");
    batch
        .columns()
        .iter()
        .map(|array| Ok(ArrayFormatter::try_new(array, &OPTIONS)?))
        .collect()
}

fn cell(text: &str, on_terminal: bool) -> String {
    let text = escape(text);
    if on_terminal && text.chars().nth(WIDEST_COLUMN).is_some() {
        return text.chars().take(WIDEST_COLUMN - 1).chain(['…']).collect();
    }
    text.into_owned()
}

/// The result of `EXPLAIN`: each plan's title, then its lines.
pub(super) struct PlanText(Stream);

impl PlanText {
    pub(super) fn new(sink: Sink) -> Self {
        Self(BufWriter::new(sink))
    }
}

impl Encoder for PlanText {
    fn write(&mut self, batch: &RecordBatch) -> Written {
        let formatters = formatters(batch)?;
        for row in 0..batch.num_rows() {
            for (index, column) in formatters.iter().enumerate() {
                let indent = if index == 0 { "" } else { "  " };
                for line in column.value(row).try_to_string()?.lines() {
                    writeln!(self.0, "{indent}{}", escape(line))?;
                }
            }
        }
        Ok(())
    }

    fn finish(mut self: Box<Self>) -> Written {
        Ok(self.0.flush()?)
    }
}
