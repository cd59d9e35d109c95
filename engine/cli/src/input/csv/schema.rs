//! Infers the schema of CSV files by reading them through once.
//!
//! Chunks are profiled in parallel. Their profiles are merged into one for each file, which settles
//! the file's decimal marks, and then into the table's, where columns are matched by name.

use std::collections::HashMap;
use std::sync::Arc;

use super::header::column_names;
use super::layout::Layout;
use super::records::{Chunk, Record};
use crate::input::file::InputFile;
use crate::input::options::TextArgs;
use crate::input::parallel::{self, Job, Jobs, Workers};
use crate::input::value::{ColumnProfile, DecimalMark, Location, choose_marks};
use crate::terminal::note;
use crate::{Error, Result, limits};

#[derive(Default)]
pub(super) struct TableProfile {
    pub(super) files: Vec<CsvFile>,
    pub(super) columns: Vec<Column>,
    ids: HashMap<String, usize>,
    pub(super) rows: usize,
    pub(super) bytes: usize,
}

#[derive(Debug)]
pub(super) struct CsvFile {
    pub(super) layout: Layout,
    /// For each field, its index in [`TableProfile::columns`] and its decimal mark.
    pub(super) fields: Vec<(usize, DecimalMark)>,
}

pub(super) struct Column {
    pub(super) name: String,
    pub(super) profile: ColumnProfile,
    /// It has a name or a value, and is not just a delimiter at the end of each line.
    pub(super) is_used: bool,
}

/// What is known of a file before its rows are read.
struct FileStart {
    layout: Layout,
    header: Record,
    nulls: Vec<String>,
}

/// The profile of some consecutive rows of one file.
struct RowsProfile {
    file: Arc<FileStart>,
    fields: Vec<ColumnProfile>,
    rows: usize,
    bytes: usize,
    blank_rows: u64,
    /// The line of the last row, if it looks like a row of totals.
    totals_line: Option<u64>,
}

impl TableProfile {
    pub(super) fn of(files: Vec<InputFile>, flags: &TextArgs, workers: &Workers) -> Result<Self> {
        let (name, owned_flags) = (files[0].name().to_owned(), flags.clone());
        let jobs = parallel::chain(files.len(), move |at| jobs(&files[at], &owned_flags));
        let (mut table, mut current) = (Self::default(), None::<RowsProfile>);
        for chunk in workers.run(jobs) {
            let chunk = chunk?;
            match &mut current {
                Some(file) if Arc::ptr_eq(&file.file, &chunk.file) => file.merge(chunk),
                _ => (current.replace(chunk)).map_or(Ok(()), |file| table.add(file, flags))?,
            }
        }
        let last = current.ok_or_else(|| Error::reading(&name, "it has no rows"))?;
        table.add(last, flags)?;
        Ok(table)
    }

    fn add(&mut self, mut profile: RowsProfile, flags: &TextArgs) -> Result<()> {
        profile.note_oddities();
        let FileStart { layout, header, .. } = &*profile.file;
        let delimiter = layout.dialect.delimiter;
        let marks = choose_marks(&mut profile.fields, delimiter, flags.overrides().decimal);
        let names = column_names(header, flags.no_header).into_iter();
        let mut ids = Vec::new();
        for (((name, is_named), cell), mut field) in names.zip(header.cells()).zip(profile.fields) {
            let id = self.column_named(name);
            field.see_header(cell);
            self.columns[id].is_used |= is_named || !field.is_empty();
            self.columns[id].profile.merge_file(field);
            ids.push(id);
        }
        if self.columns.len() > limits::COLUMNS {
            let cause = format_args!("it has more columns than the limit of {}", limits::COLUMNS);
            return Err(Error::reading(layout.file.name(), cause));
        }
        self.rows += profile.rows;
        self.bytes += profile.bytes;
        self.files.push(CsvFile {
            layout: layout.clone(),
            fields: ids.into_iter().zip(marks).collect(),
        });
        Ok(())
    }

    fn column_named(&mut self, name: String) -> usize {
        *self.ids.entry(name).or_insert_with_key(|name| {
            self.columns.push(Column {
                name: name.clone(),
                profile: ColumnProfile::default(),
                is_used: false,
            });
            self.columns.len() - 1
        })
    }
}

fn jobs(file: &InputFile, flags: &TextArgs) -> Result<Jobs<RowsProfile>> {
    let Some((layout, header)) = Layout::detect(file, flags)? else {
        return Ok(Box::new(std::iter::empty()));
    };
    let mut chunks = layout.chunks()?;
    let file = Arc::new(FileStart {
        layout,
        header,
        nulls: flags.nulls.clone(),
    });
    let mut next_job = move || {
        let Some(chunk) = chunks.next()? else {
            chunks.text.note_guess();
            return Ok(None);
        };
        let file = file.clone();
        let bytes = 2 * chunk.text.len() + 2 * size_of::<ColumnProfile>() * file.layout.width;
        Ok(Some(Job::new(bytes, move || RowsProfile::of(file, chunk))))
    };
    Ok(Box::new(std::iter::from_fn(move || next_job().transpose())))
}

impl RowsProfile {
    fn of(file: Arc<FileStart>, chunk: Chunk) -> Result<Self> {
        let mut fields = Vec::new();
        fields.resize_with(file.layout.width, ColumnProfile::default);
        let bytes = chunk.text.len();
        let mut reader = file.layout.rows(chunk);
        let (mut rows, mut totals_line) = (0, None);
        while reader.advance()? {
            let location = Location {
                path: file.layout.file.name(),
                line: reader.row.line,
            };
            for (field, cell) in fields.iter_mut().zip(reader.row.cells()) {
                field.see(cell, &file.nulls, location);
            }
            totals_line = is_totals(&reader.row).then_some(reader.row.line);
            rows += 1;
        }
        Ok(Self {
            file,
            fields,
            rows,
            bytes,
            blank_rows: reader.skipped,
            totals_line,
        })
    }

    fn merge(&mut self, later: Self) {
        for (field, later) in self.fields.iter_mut().zip(later.fields) {
            field.merge(later);
        }
        if later.rows > 0 {
            self.totals_line = later.totals_line;
        }
        self.rows += later.rows;
        self.bytes += later.bytes;
        self.blank_rows += later.blank_rows;
    }

    fn note_oddities(&self) {
        let name = self.file.layout.file.name().display();
        if let Some(line) = self.totals_line {
            note(format_args!(
                "line {line} of {name} looks like a row of totals, and is read as data"
            ));
        }
        if let skipped @ 1.. = self.blank_rows {
            note(format_args!(
                "blank rows skipped in {name}: {skipped}; --keep-blank-rows keeps them"
            ));
        }
    }
}

fn is_totals(row: &Record) -> bool {
    let mut texts = row.cells().map(|cell| cell.text);
    let label = texts.find(|text| !text.is_empty()).unwrap_or_default();
    let label = label.trim_end_matches(':');
    ["total", "totals", "grand total", "sum"]
        .iter()
        .any(|word| label.eq_ignore_ascii_case(word))
}
