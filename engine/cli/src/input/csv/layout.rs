//! Finds a CSV file's delimiter and the place of its header, from its first rows.
//!
//! A flag decides first, then a `sep=` line, then an extension that names a delimiter. Otherwise
//! each usual delimiter is tried, and the one that splits the most rows like the header wins.
//! A tie is refused.

use encoding_rs::Encoding;

use super::chunks::Chunks;
use super::header::{self, find_header};
use super::records::{Chunk, Dialect, Record, Records};
use super::rows::Rows;
use crate::input::file::InputFile;
use crate::input::format::extension;
use crate::input::options::TextArgs;
use crate::input::text::{CHUNK_BYTES, Text};
use crate::terminal::{excerpt, note};
use crate::{Error, Result};

const DELIMITERS: [u8; 4] = [b',', b';', b'\t', b'|'];
const SAMPLE_ROWS: usize = 100;
const SAMPLE_LINES: usize = 1000;
const SAMPLE_BYTES: usize = 256 << 10;

/// Where the rows of one file are, and how they are split.
#[derive(Clone, Debug)]
pub(super) struct Layout {
    pub(super) file: InputFile,
    pub(super) dialect: Dialect,
    pub(super) encoding: Option<&'static Encoding>,
    /// The line that the first row starts on.
    pub(super) first_line: u64,
    /// The fields of each row.
    pub(super) width: usize,
    pub(super) keeps_blank_rows: bool,
}

impl Layout {
    /// The layout and the header, or the first row if there is no header. `None` if the file is blank.
    pub(super) fn detect(file: &InputFile, flags: &TextArgs) -> Result<Option<(Self, Record)>> {
        let mut text = Text::open(file, flags.encoding)?;
        let declared = declared_delimiter(text.peek()?);
        text.skip_lines(flags.skip_lines.unwrap_or(declared.is_some().into()))?;
        let sampler = Sampler {
            head: read_head(text)?,
            flags,
        };
        let delimiter = match flags.delimiter.or(declared) {
            None => sampler.choose_delimiter()?,
            given => given,
        };
        let mut sample = sampler.split(delimiter);
        let Some(last) = sample.rows.last() else {
            return sample.failure.map_or(Ok(None), Err);
        };
        let (top, name) = (&sample.rows[sample.header], file.name().display());
        if sample.header > 0 || (!sampler.is_placed() && header::may_be_title(&sample.rows)) {
            let line = top.line;
            note(format_args!(
                "the header of {name} is taken from line {line}; --skip-lines moves it"
            ));
        }
        if !sampler.is_placed() && header::looks_like_data(top, last) {
            note(format_args!(
                "the header of {name} looks like data; if it is, give --no-header"
            ));
        }
        let layout = Self {
            file: file.clone(),
            dialect: sampler.dialect(delimiter),
            encoding: flags.encoding,
            first_line: if flags.no_header {
                top.line
            } else {
                top.next_line
            },
            width: top.len(),
            keeps_blank_rows: flags.keep_blank_rows,
        };
        Ok(Some((layout, sample.rows.swap_remove(sample.header))))
    }

    pub(super) fn chunks(&self) -> Result<Chunks> {
        let mut text = Text::open(&self.file, self.encoding)?;
        text.skip_lines(self.first_line - 1)?;
        // Each chunk has a cost for each column, so a wide table needs larger ones.
        let chunk_bytes = CHUNK_BYTES.max(128 * self.width);
        Ok(Chunks::new(text, self.dialect, chunk_bytes))
    }

    pub(super) fn rows(&self, chunk: Chunk) -> Rows {
        let records = Records::new(chunk, self.dialect);
        Rows::new(records, self.width, self.keeps_blank_rows)
    }
}

/// The delimiter of a first line like `sep=;`, which Excel understands.
fn declared_delimiter(start: &str) -> Option<u8> {
    match start.as_bytes().split_at_checked(4)? {
        (key, [delimiter, b'\r' | b'\n', ..]) if key.eq_ignore_ascii_case(b"sep=") => {
            Some(*delimiter)
        }
        _ => None,
    }
}

/// The first lines of `text`. The last record may be incomplete.
fn read_head(mut text: Text) -> Result<Chunk> {
    let (mut head, mut line, mut lines) = (String::new(), String::new(), 0);
    let mut first_line = text.line();
    while lines < SAMPLE_LINES && (head.len() < SAMPLE_BYTES || lines < 3) {
        line.clear();
        if !text.read_line(&mut line)? {
            break;
        }
        if head.is_empty() && line.trim().is_empty() && !line.contains('\t') {
            first_line = text.line();
            continue;
        }
        head.push_str(&line);
        lines += 1;
    }
    Ok(Chunk {
        file: text.file,
        text: head,
        line: first_line,
    })
}

struct Sampler<'a> {
    head: Chunk,
    flags: &'a TextArgs,
}

/// The first rows that are not blank, as one delimiter splits them.
struct Sample {
    rows: Vec<Record>,
    /// An index into `rows`, unless there are none.
    header: usize,
    /// The error that cut the rows short.
    failure: Option<Error>,
}

impl Sampler<'_> {
    /// Whether the flags say where the table starts.
    fn is_placed(&self) -> bool {
        self.flags.skip_lines.is_some() || self.flags.no_header
    }

    fn dialect(&self, delimiter: Option<u8>) -> Dialect {
        Dialect {
            delimiter,
            quotes: !self.flags.no_quotes,
            escape: self.flags.escape.filter(|&escape| escape != b'"'),
            allows_padding: true,
        }
    }

    fn split(&self, delimiter: Option<u8>) -> Sample {
        let mut records = Records::new(self.head.clone(), self.dialect(delimiter));
        let (mut rows, mut bytes, mut record) = (Vec::new(), 0, Record::default());
        let mut failure = None;
        while rows.len() < SAMPLE_ROWS && (bytes < SAMPLE_BYTES || rows.len() < 3) {
            match records.next(&mut record) {
                Ok(true) if record.is_blank() => {}
                Ok(true) => {
                    bytes += record.bytes() + 24 * record.len();
                    rows.push(std::mem::take(&mut record));
                }
                ended => {
                    failure = ended.err();
                    break;
                }
            }
        }
        let header = if self.is_placed() {
            0
        } else {
            find_header(&rows)
        };
        Sample {
            rows,
            header,
            failure,
        }
    }

    /// `None` for a file of one column.
    fn choose_delimiter(&self) -> Result<Option<u8>> {
        let name = self.head.file.name();
        let extension = extension(name);
        let named = match extension.as_deref() {
            Some("tsv" | "tab") => Some(b'\t'),
            Some("psv") => Some(b'|'),
            _ => None,
        };
        let (mut fitting, mut unclear, mut failure) = (Vec::new(), None, None);
        for delimiter in DELIMITERS {
            let sample = self.split(Some(delimiter));
            match sample.score() {
                _ if sample.rows.is_empty() => failure = failure.or(sample.failure),
                None => {}
                Some(_) if sample.may_be_one_column(delimiter) => {
                    unclear = Some((delimiter, sample.rows[sample.header].line));
                }
                Some(score) => fitting.push((delimiter, score)),
            }
        }
        let best = fitting.iter().map(|(_, score)| *score).max();
        let splits_as_named = fitting.iter().any(|(d, _)| Some(*d) == named);
        let winners = fitting.iter().filter(|(_, score)| Some(*score) == best);
        let winners: Vec<u8> = winners.map(|(delimiter, _)| *delimiter).collect();
        let is_csv = extension.as_deref() == Some("csv");
        let passed_over = |other: u8| {
            let (name, other) = (name.display(), spelled(other));
            note(format_args!(
                "{name} is not split at {other}, because of its extension; --delimiter chooses"
            ));
        };
        match (&winners[..], unclear) {
            _ if named.is_some() => {
                if let (false, Some(&other)) = (splits_as_named, winners.first()) {
                    passed_over(other);
                }
                Ok(named)
            }
            (&[only], _) => Ok(Some(only)),
            ([b',', b'|'], _) | ([], Some((b'|', _))) if is_csv => {
                passed_over(b'|');
                Ok((!winners.is_empty()).then_some(b','))
            }
            (&[a, b, ..], _) => {
                let (a, b) = (spelled(a), spelled(b));
                let cause =
                    format_args!("both {a} and {b} split it into columns: give --delimiter");
                Err(Error::reading(name, cause))
            }
            ([], Some((delimiter, line))) => {
                let cause = format_args!(
                    "may be the header of a table that is split at {}, or a value in one column: \
                     give --skip-lines {}, or --skip-lines 0 for one column (and --delimiter to \
                     name another)",
                    spelled(delimiter),
                    line - 1
                );
                Err(self.head.file.error_at(line, cause))
            }
            ([], None) => failure.map_or(Ok(None), Err),
        }
    }
}

impl Sample {
    /// How many rows have as many fields as the header, and whether that is all of them and the
    /// header is made of words. `None` if the delimiter makes no table of the rows.
    fn score(&self) -> Option<(usize, bool)> {
        let table = &self.rows[self.header..];
        let top = table.first().filter(|top| top.len() > 1)?;
        let agreeing = table.iter().filter(|row| row.len() == top.len()).count();
        // One column of text with a few delimiters in it can pass for titles above a table.
        let is_sparse = agreeing * 4 < table.len() * 3;
        let has_no_rows = table.len() == 1 && self.header > 0;
        if (self.header > 0 && is_sparse)
            || (has_no_rows && !header::is_set_apart(&self.rows, self.header))
        {
            return None;
        }
        Some((agreeing, agreeing == table.len() && header::typed(top) == 0))
    }

    /// Whether the header is below other lines, and nothing shows that those are titles.
    fn may_be_one_column(&self, delimiter: u8) -> bool {
        let (rows, index) = (&self.rows, self.header);
        if index == 0
            || rows[..index].iter().any(|row| row.len() > 1)
            || header::is_set_apart(rows, index)
            || header::names_typed_column(rows, index)
        {
            return false;
        }
        // Prose has a space after each comma, and no tabs.
        let second = rows[index].get_with_spaces(1);
        match delimiter {
            b'\t' => false,
            b',' => second.is_some_and(|cell| !cell.quoted && cell.text.starts_with(' ')),
            _ => true,
        }
    }
}

fn spelled(delimiter: u8) -> String {
    match delimiter {
        b'\t' => "tabs".to_owned(),
        other => excerpt(&char::from(other).to_string()),
    }
}
