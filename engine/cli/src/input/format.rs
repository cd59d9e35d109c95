//! Tells the format of a file from its signature, or else from its extension.

use std::io::Read;
use std::path::Path;

use super::compression;
use super::file::InputFile;
use super::text::Text;
use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Format {
    Parquet,
    Csv,
    Json,
    Arrow,
}

/// A file's extension in lower case, ignoring that of a codec: `csv` for `a.CSV.gz`.
pub(super) fn extension(path: &Path) -> Option<String> {
    let name = path.file_name()?.to_string_lossy().to_lowercase();
    let name = compression::strip_extension(&name).unwrap_or(&name);
    Some(name.rsplit_once('.')?.1.to_owned())
}

impl Format {
    pub(super) fn of_name(path: &Path) -> Option<Self> {
        match &*extension(path)? {
            "parquet" | "pq" | "parq" => Some(Self::Parquet),
            "csv" | "tsv" | "tab" | "psv" => Some(Self::Csv),
            "jsonl" | "ndjson" | "json" => Some(Self::Json),
            "arrow" | "arrows" | "feather" | "ipc" => Some(Self::Arrow),
            _ => None,
        }
    }

    /// The one format of all `files`, of which there is at least one.
    pub(super) fn of_all(files: &[InputFile]) -> Result<Self> {
        let format = Self::of_file(&files[0])?;
        for file in &files[1..] {
            if Self::of_name(file.name()) != Some(format) && Self::of_file(file)? != format {
                return Err(Error::Usage(format!(
                    "{} and {} are in different formats: pick one with a glob, such as '*.parquet'",
                    files[0].name().display(),
                    file.name().display()
                )));
            }
        }
        Ok(format)
    }

    fn of_file(file: &InputFile) -> Result<Self> {
        let mut start = Vec::new();
        let read = file.open()?.take(8).read_to_end(&mut start);
        read.map_err(|cause| Error::reading(file.name(), cause))?;
        match &start[..] {
            [] => return Err(Error::reading(file.name(), "it is empty")),
            [b'P', b'A', b'R', b'1', 0x15, ..] => return Ok(Self::Parquet),
            b"ARROW1\0\0" | [0xff, 0xff, 0xff, 0xff, ..] => return Ok(Self::Arrow),
            _ => {}
        }
        // Opening it as text also refuses the binary formats that have a signature.
        let mut text = Text::open(file, None)?;
        Ok(match Self::of_name(file.name()) {
            Some(format) => format,
            None if text.peek()?.trim_start().starts_with(['{', '[']) => Self::Json,
            None => Self::Csv,
        })
    }
}
