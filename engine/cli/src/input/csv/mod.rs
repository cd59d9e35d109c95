//! CSV as people save it.
//!
//! Opening a table reads it through once, to check every row and to choose each column's type from
//! all of its values. Queries then stream it. Files of one table are matched by column name.

mod layout;
mod records;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};

pub(crate) use self::layout::plain_name;
use self::layout::{Layout, unnamed};
use self::records::{Record, Records};
use super::scan::{Batches, FileTable, Files, Remark, batch_of};
use super::value::{ColumnBuilder, Conventions, Evidence, Place, Reading};
use super::{TextArgs, check_column_count};
use crate::Result;
use crate::pieces::{PIECE_BYTES, PIECE_ROWS};
use crate::terminal::{excerpt, note};

pub(super) fn open(paths: Vec<PathBuf>, flags: &TextArgs) -> Result<FileTable> {
    let mut survey = Survey::default();
    let files = (paths
        .iter()
        .map(|path| survey.read(Layout::detect(path, flags)?, flags)))
    .collect::<Result<Vec<_>>>()?;

    let delimiter = files[0].layout.dialect.delimiter;
    let conventions = Conventions::of(survey.columns.iter().map(|c| &c.evidence), delimiter, flags);
    let (mut fields, mut readings, mut remarks) = (Vec::new(), Vec::new(), Vec::new());
    for (id, column) in survey
        .columns
        .iter()
        .enumerate()
        .filter(|(_, column)| column.is_used)
    {
        let (reading, mut said) = conventions.decide(&column.name, &column.evidence);
        if let Some(file) = files.iter().find(|file| !file.columns.contains(&id)) {
            let (path, name) = (file.layout.path.display(), excerpt(&column.name));
            said.push(Remark::note(format!(
                "{path} has no column {name}, so it is NULL there"
            )));
        }
        remarks.extend(said.into_iter().map(|remark| (fields.len(), remark)));
        fields.push(Field::new(&column.name, reading.data_type(), true));
        readings.push((id, reading));
    }
    Ok(FileTable {
        files: Arc::new(CsvFiles { files, readings }),
        schema: Arc::new(Schema::new(fields)),
        remarks,
        size: Some((survey.rows, survey.bytes)),
    })
}

#[derive(Debug)]
struct CsvFile {
    layout: Layout,
    /// For each field, its column in the survey.
    columns: Vec<usize>,
    keeps_blank_rows: bool,
}

impl CsvFile {
    fn rows(&self) -> Result<Rows> {
        Ok(Rows::new(
            self.layout.open()?.1,
            self.columns.len(),
            self.keeps_blank_rows,
        ))
    }
}

/// The records that are rows, each checked against the header.
struct Rows {
    records: Records,
    row: Record,
    width: usize,
    keeps_blank: bool,
    /// Blank records that could have been meant as a row of NULLs.
    skipped: u64,
}

impl Rows {
    fn new(records: Records, width: usize, keeps_blank: bool) -> Self {
        Self {
            records,
            row: Record::default(),
            width,
            keeps_blank,
            skipped: 0,
        }
    }

    fn advance(&mut self) -> Result<bool> {
        while self.records.next(&mut self.row)? {
            let (fields, width) = (self.row.len(), self.width);
            if self.row.is_blank() {
                if self.keeps_blank && fields == width {
                    return Ok(true);
                }
                self.skipped += u64::from(fields == width);
                continue;
            }
            let mend = if fields < width {
                "the file is cut short, or that line is no row"
            } else if (width..fields)
                .filter_map(|at| self.row.get(at))
                .any(|c| !c.text.is_empty())
            {
                "put quotes around a value that holds the delimiter, or give --delimiter or --skip-lines"
            } else {
                return Ok(true);
            };
            let cause = format_args!("has {fields} fields where the header has {width}: {mend}");
            return Err(self.records.text.error(self.row.line, cause));
        }
        Ok(false)
    }
}

#[derive(Default)]
struct Survey {
    columns: Vec<Column>,
    ids: HashMap<String, usize>,
    rows: usize,
    bytes: usize,
}

struct Column {
    name: String,
    evidence: Evidence,
    /// It has a name or a value, and is not just a delimiter at the end of each line.
    is_used: bool,
}

impl Survey {
    fn column_named(&mut self, name: String) -> usize {
        *self.ids.entry(name).or_insert_with_key(|name| {
            self.columns.push(Column {
                name: name.clone(),
                evidence: Evidence::default(),
                is_used: false,
            });
            self.columns.len() - 1
        })
    }

    fn read(&mut self, layout: Layout, flags: &TextArgs) -> Result<CsvFile> {
        let (top, records) = layout.open()?;
        let names = layout.names(&top);
        let mut columns = Vec::new();
        for (index, (name, cell)) in names.iter().zip(top.cells()).enumerate() {
            let mut fallback = unnamed(index);
            while name.is_none() && names.iter().flatten().any(|other| *other == fallback) {
                fallback.push('_');
            }
            let id = self.column_named(name.clone().unwrap_or(fallback));
            self.columns[id].is_used |= name.is_some();
            self.columns[id].evidence.see_header(cell);
            columns.push(id);
        }
        check_column_count(&layout.path, self.columns.len())?;

        let mut rows = Rows::new(records, columns.len(), flags.keep_blank_rows);
        let mut totals_line = None;
        while rows.advance()? {
            let place = Place {
                path: &layout.path,
                line: rows.row.line,
            };
            for (&id, cell) in columns.iter().zip(rows.row.cells()) {
                let column = &mut self.columns[id];
                column.is_used |= !cell.text.is_empty();
                column.evidence.see(cell, &flags.nulls, place);
            }
            totals_line = is_totals(&rows.row).then_some(rows.row.line);
            self.rows += 1;
            self.bytes += rows.row.bytes();
        }

        rows.records.text.note_guess();
        let path = layout.path.display();
        if let Some(line) = totals_line {
            note(format_args!(
                "line {line} of {path} looks like a row of totals, and is read as data"
            ));
        }
        if let skipped @ 1.. = rows.skipped {
            note(format_args!(
                "blank rows skipped in {path}: {skipped}; --keep-blank-rows keeps them"
            ));
        }
        Ok(CsvFile {
            layout,
            columns,
            keeps_blank_rows: flags.keep_blank_rows,
        })
    }
}

fn is_totals(row: &Record) -> bool {
    let label = row
        .cells()
        .map(|cell| cell.text)
        .find(|text| !text.is_empty())
        .unwrap_or_default();
    let label = label.trim_end_matches(':');
    ["total", "totals", "grand total", "sum"]
        .iter()
        .any(|word| label.eq_ignore_ascii_case(word))
}

#[derive(Debug)]
struct CsvFiles {
    files: Vec<CsvFile>,
    /// For each of the table's columns, its column in the survey and how to read it.
    readings: Vec<(usize, Reading)>,
}

impl Files for CsvFiles {
    fn count(&self) -> usize {
        self.files.len()
    }

    fn read(&self, file: usize, columns: &[usize], schema: SchemaRef) -> Result<Batches> {
        let file = &self.files[file];
        let fields: HashMap<usize, usize> = file.columns.iter().copied().zip(0..).collect();
        let builders = columns.iter().map(|&column| {
            let (id, reading) = &self.readings[column];
            (fields.get(id).copied(), ColumnBuilder::new(reading))
        });
        let mut reader = Reader {
            rows: file.rows()?,
            builders: builders.collect(),
            schema,
        };
        Ok(Box::new(std::iter::from_fn(move || {
            reader.next_batch().transpose()
        })))
    }
}

struct Reader {
    rows: Rows,
    /// Each with its field in this file.
    builders: Vec<(Option<usize>, ColumnBuilder)>,
    schema: SchemaRef,
}

impl Reader {
    fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        let (mut rows, mut bytes) = (0, 0);
        while rows < PIECE_ROWS && bytes < PIECE_BYTES && self.rows.advance()? {
            let row = &self.rows.row;
            for (field, builder) in &mut self.builders {
                builder
                    .push(field.and_then(|field| row.get(field)))
                    .ok_or_else(|| {
                        self.rows
                            .records
                            .text
                            .error(row.line, "has changed since the file was opened")
                    })?;
            }
            rows += 1;
            bytes += row.bytes() + 8 * self.builders.len();
        }
        let columns = self
            .builders
            .iter_mut()
            .map(|(_, builder)| builder.finish());
        (rows > 0)
            .then(|| batch_of(&self.schema, columns.collect(), rows))
            .transpose()
    }
}
