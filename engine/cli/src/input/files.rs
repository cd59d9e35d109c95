//! Finds the files of a table, and tells their format.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::text::Text;
use crate::{Error, Result, terminal};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Format {
    Parquet,
    Csv,
    Json,
    Arrow,
}

impl Format {
    fn of_name(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_string_lossy().to_lowercase();
        let name = name.trim_end_matches(".gz").trim_end_matches(".zst");
        match name.rsplit_once('.')?.1 {
            "parquet" | "pq" | "parq" => Some(Self::Parquet),
            "csv" | "tsv" | "tab" | "psv" => Some(Self::Csv),
            "jsonl" | "ndjson" | "json" => Some(Self::Json),
            "arrow" | "arrows" | "feather" | "ipc" => Some(Self::Arrow),
            _ => None,
        }
    }

    /// A file's first bytes outrank its name.
    fn of_file(path: &Path) -> Result<Self> {
        let mut start = Vec::new();
        File::open(path)
            .and_then(|file| file.take(8).read_to_end(&mut start))
            .map_err(|cause| unusable(path, cause))?;
        match (&start[..], Self::of_name(path)) {
            ([], _) => Err(Error::reading(path, "it is empty")),
            ([b'P', b'A', b'R', b'1', 0x15, ..], _) => Ok(Self::Parquet),
            (b"ARROW1\0\0" | [0xff, 0xff, 0xff, 0xff, ..], _) => Ok(Self::Arrow),
            ([b'P', b'K', 3, 4, ..] | [0xd0, 0xcf, 0x11, 0xe0, ..], _) => Err(Error::reading(
                path,
                "it is a workbook or a ZIP archive: save it as CSV, or unpack it",
            )),
            (_, Some(format)) => Ok(format),
            _ if Text::open(path, None)?
                .peek()?
                .trim_start()
                .starts_with(['{', '[']) =>
            {
                Ok(Self::Json)
            }
            _ => Ok(Self::Csv),
        }
    }
}

/// The one format of all `paths`, which are not empty.
pub(super) fn common_format(paths: &[PathBuf]) -> Result<Format> {
    let format = Format::of_file(&paths[0])?;
    for path in &paths[1..] {
        if Format::of_file(path)? != format {
            return Err(Error::Usage(format!(
                "{} and {} are in different formats: pick one with a glob, such as '*.parquet'",
                paths[0].display(),
                path.display()
            )));
        }
    }
    Ok(format)
}

/// The files that a path or a glob stands for: at least one, in order of name.
pub(super) fn find(pattern: &str) -> Result<Vec<PathBuf>> {
    // No shell expands the `~` in `t=~/data`.
    let path = match (pattern.strip_prefix("~/"), std::env::home_dir()) {
        (Some(rest), Some(home)) => home.join(rest),
        _ if pattern == "-" => PathBuf::from("/dev/stdin"),
        _ => PathBuf::from(pattern),
    };
    let mut files = Vec::new();
    match fs::metadata(&path) {
        Ok(_) => collect(path, &mut files)?,
        Err(_) if pattern.contains(['*', '?', '[']) => {
            let options = glob::MatchOptions {
                require_literal_leading_dot: true,
                ..glob::MatchOptions::new()
            };
            let matches = glob::glob_with(&path.to_string_lossy(), options)
                .map_err(|cause| Error::Usage(format!("bad glob {pattern}: {cause}")))?;
            for found in matches {
                let found = found.map_err(Error::usage)?;
                if !is_bookkeeping(&found) || Format::of_name(&found).is_some() {
                    collect(found, &mut files)?;
                }
            }
        }
        Err(cause) => return Err(unusable(&path, cause)),
    }
    if files.is_empty() {
        return Err(Error::Usage(format!(
            "found no Parquet, CSV, JSON Lines or Arrow file at {pattern}"
        )));
    }
    // `**/*` matches a folder and also the files in it.
    files.sort();
    files.dedup();

    Ok(files)
}

/// Hive and Spark keep a column's value in a folder's name, such as `year=2025`, and not in the files.
pub(super) fn note_partition_folder(files: &[PathBuf]) {
    let (first, last) = (&files[0], &files[files.len() - 1]);
    let differing = first
        .parent()
        .into_iter()
        .flatten()
        .zip(last)
        .find(|(a, b)| a != b);
    if let Some((folder, _)) =
        differing.filter(|(folder, _)| folder.as_encoded_bytes().contains(&b'='))
    {
        let folder = folder.display();
        terminal::note(format_args!(
            "folder names such as {folder} are not read as columns"
        ));
    }
}

fn collect(path: PathBuf, files: &mut Vec<PathBuf>) -> Result<()> {
    if !path.is_dir() {
        files.push(path);
        return Ok(());
    }
    for entry in fs::read_dir(&path).map_err(|cause| unusable(&path, cause))? {
        let entry = entry.map_err(|cause| unusable(&path, cause))?;
        // A link to a folder is not followed, since it may lead back here.
        let is_folder = entry.file_type().is_ok_and(|kind| kind.is_dir());
        let path = entry.path();
        if !is_bookkeeping(&path) && (is_folder || Format::of_name(&path).is_some()) {
            collect(path, files)?;
        }
    }
    Ok(())
}

/// Hidden files, and the likes of `_SUCCESS` and `_delta_log` that writers leave beside data.
fn is_bookkeeping(path: &Path) -> bool {
    path.file_name()
        .is_some_and(|name| matches!(name.as_encoded_bytes(), [b'.' | b'_', ..]))
}

/// A nameless copy of all that a pipe delivers, because a table is read more than once.
pub(super) fn copy_pipe(path: &Path, folder: &Path) -> Result<File> {
    let mut pipe = File::open(path).map_err(|cause| unusable(path, cause))?;
    let copied = tempfile::tempfile_in(folder)
        .and_then(|mut copy| io::copy(&mut pipe, &mut copy).map(|_| copy));
    copied.map_err(|cause| {
        Error::Failed(format!(
            "cannot copy {} into {}: {cause}",
            path.display(),
            folder.display()
        ))
    })
}

fn unusable(path: &Path, cause: io::Error) -> Error {
    Error::Usage(format!("cannot open {}: {cause}", path.display()))
}
