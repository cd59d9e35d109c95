//! Turns `--table NAME=PATH` into tables that are read in bounded memory.

mod csv;
mod files;
mod follow;
mod ipc;
mod json;
mod scan;
mod text;
mod value;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::{Args, ValueHint};
use datafusion::catalog::TableProvider;
use datafusion::prelude::SessionContext;
use encoding_rs::Encoding;
use spillring_datafusion::ParquetTable;

pub(crate) use self::csv::plain_name;
use self::files::Format;
pub(crate) use self::follow::Followed;
use self::value::{DateOrder, DecimalMark};
use crate::{Error, Result, limits};

/// The flags that name tables, and settle what their files leave open.
#[derive(Args, Clone, Debug)]
pub struct TableArgs {
    /// A table: Parquet, CSV, JSON Lines or Arrow; a file, a folder or a quoted glob. Without
    /// NAME=, it is named after the file
    #[arg(short, long = "table", value_name = "NAME=PATH", value_hint = ValueHint::AnyPath)]
    tables: Vec<String>,

    #[command(flatten)]
    text: TextArgs,
}

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "CSV and JSON input (detected unless given)")]
struct TextArgs {
    /// The character between fields, or `tab`
    #[arg(long, value_name = "CHAR", value_parser = parse_delimiter)]
    delimiter: Option<u8>,

    /// The text's encoding, such as utf-8, windows-1251 or shift_jis
    #[arg(long, value_name = "NAME", value_parser = parse_encoding)]
    encoding: Option<&'static Encoding>,

    /// Whether 03/04/2025 has its day or its month first
    #[arg(long, value_enum, value_name = "ORDER", ignore_case = true)]
    date_order: Option<DateOrder>,

    /// The decimal mark: whether 1,234 is over a thousand or under two
    #[arg(long, value_enum, value_name = "MARK", ignore_case = true)]
    decimal: Option<DecimalMark>,

    /// A spelling of NULL, in place of the usual ones; may be repeated
    #[arg(long = "null", value_name = "TEXT", allow_hyphen_values = true)]
    nulls: Vec<String>,

    /// Read this column as text, exactly as it is written; may be repeated
    #[arg(long, value_name = "COLUMN")]
    as_text: Vec<String>,

    /// The number of lines above the header
    #[arg(long, value_name = "N")]
    skip_lines: Option<u64>,

    /// The first row is data; columns are named column_1, column_2, ...
    #[arg(long)]
    no_header: bool,

    /// A double quote is a character like any other
    #[arg(long)]
    no_quotes: bool,

    /// A row with no values is a row of NULLs, and is not skipped
    #[arg(long)]
    keep_blank_rows: bool,
}

impl TextArgs {
    fn keeps_as_text(&self, column: &str) -> bool {
        self.as_text
            .iter()
            .any(|name| plain_name(name) == plain_name(column))
    }
}

fn parse_delimiter(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        b"comma" => Ok(b','),
        b"semicolon" => Ok(b';'),
        &[byte] if !matches!(byte, b'"' | b'\n' | b'\r') => Ok(byte),
        _ => Err("give one ASCII character, or `tab`"),
    }
}

fn parse_encoding(label: &str) -> Result<&'static Encoding, &'static str> {
    Encoding::for_label_no_replacement(label.as_bytes())
        .ok_or("not a known encoding: try utf-8, utf-16le, windows-1252, gbk or shift_jis")
}

/// Keeps the copies of piped inputs, which their tables read. Drop it after the last query.
#[derive(Debug, Default)]
#[must_use]
pub struct PipeCopies(Vec<File>);

impl TableArgs {
    /// Opens each table and registers it. An input that is a pipe is first copied into `scratch`.
    pub fn register(&self, context: &SessionContext, scratch: &Path) -> Result<PipeCopies> {
        Ok(self.register_followed(context, scratch)?.0)
    }

    /// The name of each table, with its files if they are Parquet.
    pub fn parquet_files(&self) -> Result<Vec<(String, Option<Vec<PathBuf>>)>> {
        let list = |flag: &String| {
            let (name, path) = split_flag(flag)?;
            let paths = files::find(path)?;
            let is_parquet = paths.iter().all(|path| path.is_file())
                && matches!(files::common_format(&paths)?, Format::Parquet);
            Ok((name, is_parquet.then_some(paths)))
        };
        self.tables.iter().map(list).collect()
    }

    pub(crate) fn register_followed(
        &self,
        context: &SessionContext,
        scratch: &Path,
    ) -> Result<(PipeCopies, Vec<Followed>)> {
        // All names and paths are checked first, since opening a large CSV file reads all of it.
        let mut found: Vec<(String, &str, Vec<PathBuf>)> = Vec::new();
        for flag in &self.tables {
            let (name, path) = split_flag(flag)?;
            if found.iter().any(|(other, ..)| *other == name) {
                return Err(Error::Usage(format!(
                    "two tables are named {name}: rename one, or give a folder or a glob"
                )));
            }
            found.push((name, path, files::find(path)?));
        }
        let (mut copies, mut tables) = (PipeCopies::default(), Vec::new());
        for (name, pattern, mut paths) in found {
            let pattern = paths.iter().all(|path| path.is_file()).then_some(pattern);
            for path in paths.iter_mut().filter(|path| !path.is_file()) {
                let copy = files::copy_pipe(path, scratch)?;
                *path = crate::output::descriptor_path(&copy);
                copies.0.push(copy);
            }
            tables.push(Followed::open(self, context, name, pattern, paths)?);
        }
        Ok((copies, tables))
    }

    fn open(&self, paths: Vec<PathBuf>) -> Result<Arc<dyn TableProvider>> {
        files::note_partition_folder(&paths);
        let first = paths[0].clone();
        let table: Arc<dyn TableProvider> = match files::common_format(&paths)? {
            Format::Parquet => Arc::new(ParquetTable::open(paths)?),
            Format::Csv => Arc::new(csv::open(paths, &self.text)?),
            Format::Json => Arc::new(json::open(paths, &self.text)?),
            Format::Arrow => Arc::new(ipc::open(paths)?),
        };
        check_column_count(&first, table.schema().fields().len())?;
        Ok(table)
    }
}

fn check_column_count(path: &Path, columns: usize) -> Result<()> {
    if columns <= limits::COLUMNS {
        return Ok(());
    }
    let limit = limits::COLUMNS;
    Err(Error::reading(
        path,
        format_args!("it has more columns than the limit of {limit}"),
    ))
}

/// Splits `NAME=PATH`. Names are folded to lower case, as SQL folds them.
fn split_flag(flag: &str) -> Result<(String, &str)> {
    let (name, path) = match flag.split_once('=') {
        Some((name, path)) if !name.contains('/') => (name.trim().to_lowercase(), path),
        _ => {
            let stem = Path::new(flag).file_prefix().unwrap_or_default();
            (plain_name(&stem.to_string_lossy()), flag)
        }
    };
    if name.is_empty() || name.contains(['*', '?']) || path.is_empty() {
        return Err(Error::Usage(format!(
            "--table wants NAME=PATH, and got `{flag}`"
        )));
    }
    Ok((name, path))
}
