//! Finds a CSV file's delimiter and its header, from its first rows.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use encoding_rs::Encoding;

use super::records::{Dialect, Record, Records};
use crate::input::TextArgs;
use crate::input::text::Text;
use crate::input::value::Evidence;
use crate::terminal::note;
use crate::{Error, Result};

/// In rising order of preference: of two that split equally well, the rarer in text is meant.
const DELIMITERS: [u8; 4] = [b',', b'|', b';', b'\t'];
const SAMPLE_ROWS: usize = 100;
const SAMPLE_BYTES: usize = 256 << 10;

/// Where the rows of one file are, and how they are split.
#[derive(Clone, Debug)]
pub(super) struct Layout {
    pub(super) path: PathBuf,
    pub(super) dialect: Dialect,
    encoding: Option<&'static Encoding>,
    lines_above: u64,
    has_header: bool,
}

impl Layout {
    pub(super) fn detect(path: &Path, flags: &TextArgs) -> Result<Self> {
        let declared = declared_delimiter(path, flags)?;
        let mut layout = Self {
            path: path.to_owned(),
            dialect: Dialect {
                delimiter: flags.delimiter.or(declared),
                quotes: !flags.no_quotes,
            },
            encoding: flags.encoding,
            lines_above: flags.skip_lines.unwrap_or(declared.is_some().into()),
            has_header: !flags.no_header,
        };
        if layout.dialect.delimiter.is_none() {
            layout.dialect.delimiter = layout.best_delimiter()?;
        }
        let (rows, failure) = layout.sample()?;
        let Some(first) = rows.first() else {
            return Err(failure.unwrap_or_else(|| Error::reading(path, "it has no rows")));
        };
        let is_placed = flags.skip_lines.is_some() || flags.no_header;
        let top = if is_placed { first } else { find_header(&rows) };
        layout.lines_above = top.line - 1;
        let path = path.display();
        if top.line != first.line {
            let line = top.line;
            note(format_args!(
                "the header of {path} is taken from line {line}; --skip-lines moves it"
            ));
        }
        if !is_placed && looks_like_data(top, rows.last()) {
            note(format_args!(
                "the header of {path} looks like data; if it is, give --no-header"
            ));
        }
        Ok(layout)
    }

    /// The header, or the first row if there is none, and a reader that is at the first row.
    pub(super) fn open(&self) -> Result<(Record, Records)> {
        let (mut top, mut records) = (Record::default(), self.open_at_top()?);
        records.next(&mut top)?;
        Ok((
            top,
            if self.has_header {
                records
            } else {
                self.open_at_top()?
            },
        ))
    }

    /// A distinct name for each field of `top`; `None` where the header has a gap.
    pub(super) fn names(&self, top: &Record) -> Vec<Option<String>> {
        let mut taken = HashSet::new();
        let name = |(index, text): (usize, &str)| {
            let base = if self.has_header {
                plain_name(text)
            } else {
                unnamed(index)
            };
            let numbered = (2..).map(|copy| format!("{base}_{copy}"));
            let mut names = std::iter::once(base.clone()).chain(numbered);
            names
                .find(|name| base.is_empty() || taken.insert(name.clone()))
                .filter(|n| !n.is_empty())
        };
        top.cells()
            .map(|cell| cell.text)
            .enumerate()
            .map(name)
            .collect()
    }

    fn open_at_top(&self) -> Result<Records> {
        let mut text = Text::open(&self.path, self.encoding)?;
        while text.line() <= self.lines_above && text.read_line(&mut String::new())? {}
        Ok(Records::new(text, self.dialect))
    }

    /// The first rows that are not blank, and the error that cut them short.
    fn sample(&self) -> Result<(Vec<Record>, Option<Error>)> {
        let mut records = self.open_at_top()?;
        let (mut rows, mut bytes, mut record) = (Vec::new(), 0, Record::default());
        while rows.len() < SAMPLE_ROWS && (bytes < SAMPLE_BYTES || rows.len() < 3) {
            match records.next(&mut record) {
                Ok(true) if record.is_blank() => {}
                Ok(true) => {
                    bytes += record.bytes() + 24 * record.len();
                    rows.push(std::mem::take(&mut record));
                }
                Ok(false) => break,
                Err(error) => return Ok((rows, Some(error))),
            }
        }
        Ok((rows, None))
    }

    /// The delimiter that gives the most rows the same number of fields, the header among them.
    fn best_delimiter(&self) -> Result<Option<u8>> {
        let mut best = None;
        let mut refusal = None;
        for delimiter in DELIMITERS {
            let dialect = Dialect {
                delimiter: Some(delimiter),
                ..self.dialect
            };
            let (rows, failure) = Self {
                dialect,
                ..self.clone()
            }
            .sample()?;
            if rows.is_empty() {
                refusal = refusal.or(failure);
                continue;
            }
            let header = find_header(&rows);
            let below = rows.iter().filter(|row| row.line >= header.line);
            let agreeing = below
                .clone()
                .filter(|row| row.len() == header.len())
                .count();
            // One column of text with commas in it can pass for a title above a short table.
            let is_doubtful = header.line != rows[0].line && agreeing * 4 < below.count() * 3;
            let score = (agreeing, header.len());
            if header.len() > 1 && !is_doubtful && best.is_none_or(|(most, _)| score >= most) {
                best = Some((score, delimiter));
            }
        }
        match (best, refusal) {
            (None, Some(error)) => Err(error),
            _ => Ok(best.map(|(_, delimiter)| delimiter)),
        }
    }
}

/// A column's name as SQL takes it without quotes: `Unit Price ` becomes `unit_price`.
pub(crate) fn plain_name(name: &str) -> String {
    name.split_whitespace()
        .collect::<Vec<_>>()
        .join("_")
        .to_lowercase()
}

pub(super) fn unnamed(index: usize) -> String {
    format!("column_{}", index + 1)
}

/// The delimiter of a first line like `sep=;`, which Excel understands.
fn declared_delimiter(path: &Path, flags: &TextArgs) -> Result<Option<u8>> {
    let mut text = Text::open(path, flags.encoding)?;
    Ok(match text.peek()?.as_bytes() {
        [
            b's' | b'S',
            b'e' | b'E',
            b'p' | b'P',
            b'=',
            delimiter,
            b'\r' | b'\n',
            ..,
        ] => Some(*delimiter),
        _ => None,
    })
}

/// The first row, unless it is a title, a comment or a row of group names above a fuller row.
fn find_header(rows: &[Record]) -> &Record {
    let filled = |row: &Record| row.cells().filter(|cell| !cell.text.is_empty()).count();
    let width = table_width(rows);
    for (index, row) in rows.iter().enumerate() {
        // The first name may be missing, above row labels.
        let is_full =
            row.len() >= width && row.cells().take(width).skip(1).all(|c| !c.text.is_empty());
        if !is_full || (is_comment(row) && rows[index + 1..].first().is_some_and(|r| typed(r) == 0))
        {
            continue;
        }
        let above = &rows[..index];
        let follows_titles = above.iter().all(|row| is_comment(row) || filled(row) == 1);
        let is_header = match typed(row) {
            0 => follows_titles || rows[index + 1..].iter().any(|row| typed(row) > 0),
            // Years are often column names, but then the first column has a word for its name.
            _ => {
                follows_titles
                    && width > 2
                    && row.get(0).is_some_and(|c| !Evidence::is_typed(c.text))
            }
        };
        return if is_header {
            row
        } else {
            above.iter().find(|row| filled(row) > 1).unwrap_or(&rows[0])
        };
    }
    rows.iter()
        .find(|row| row.len() >= width && filled(row) * 2 > width)
        .unwrap_or(&rows[0])
}

/// The columns that are in use, among rows of the commonest length.
fn table_width(rows: &[Record]) -> usize {
    let mut counts = BTreeMap::new();
    for row in rows.iter().filter(|row| row.len() > 1 && !is_comment(row)) {
        *counts.entry(row.len()).or_insert(0) += 1;
    }
    let len = counts
        .iter()
        .max_by_key(|(_, count)| **count)
        .map_or(1, |(len, _)| *len);
    let last_len = rows.last().map_or(1, Record::len);
    // Lines of `key,value` above a table can outnumber its rows.
    let len = if last_len > len && counts.get(&last_len) > Some(&1) {
        last_len
    } else {
        len
    };
    let used = |row: &Record| {
        row.cells()
            .enumerate()
            .filter(|(_, c)| !c.text.is_empty())
            .last()
            .map(|c| c.0)
    };
    rows.iter()
        .filter(|row| row.len() == len)
        .filter_map(used)
        .max()
        .map_or(len, |last| last + 1)
}

fn is_comment(row: &Record) -> bool {
    row.get(0)
        .is_some_and(|cell| !cell.quoted && cell.text.starts_with("# "))
}

fn typed(row: &Record) -> usize {
    row.cells()
        .filter(|cell| Evidence::is_typed(cell.text))
        .count()
}

fn looks_like_data(header: &Record, last: Option<&Record>) -> bool {
    typed(header) > 0 && last.is_some_and(|last| typed(header) >= typed(last))
}
