//! Finds the files that a path, a folder or a glob stands for.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::compression;
use super::file::cannot_open;
use super::format::{self, Format};
use crate::{Error, Result, terminal};

pub(super) const STANDARD_INPUT: &str = "/dev/stdin";

/// The folders in which table formats record which of their data files are current.
const TABLE_LOGS: [(&str, &str); 4] = [
    ("_delta_log", "a Delta Lake table"),
    (".hoodie", "a Hudi table"),
    ("_spark_metadata", "the output of a Spark stream"),
    ("metadata", "an Iceberg table"),
];

#[derive(Debug, Default)]
pub(super) struct Listing {
    /// At least one, in order of name.
    pub(super) paths: Vec<PathBuf>,
    /// What a folder holds that may be data, and is not read.
    passed_over: Vec<PathBuf>,
}

impl Listing {
    /// With `all_files`, the log of a table format is no reason to refuse a folder.
    pub(super) fn of(pattern: &str, all_files: bool) -> Result<Self> {
        // No shell expands the `~` in `t=~/data`.
        let path = match (pattern.strip_prefix("~/"), std::env::home_dir()) {
            (Some(rest), Some(home)) => home.join(rest),
            _ if pattern == "-" => PathBuf::from(STANDARD_INPUT),
            _ => PathBuf::from(pattern),
        };
        let mut listing = Self::default();
        match fs::metadata(&path) {
            Ok(status) if status.is_dir() => listing.add_folder(&path)?,
            Ok(_) => {
                listing.paths.push(path);
                return Ok(listing);
            }
            Err(_) if is_glob(pattern) => listing.add_matches(&path)?,
            Err(cause) => return Err(cannot_open(&path, cause)),
        }
        if listing.paths.is_empty() {
            return Err(Error::Usage(format!(
                "found no Parquet, CSV, JSON Lines or Arrow file at {pattern}"
            )));
        }
        // `**/*` matches a folder and also the files in it.
        listing.paths.sort();
        listing.paths.dedup();
        if !all_files {
            refuse_table_formats(&listing.paths)?;
        }
        Ok(listing)
    }

    pub(super) fn note_passed_over(&self) {
        let unread = |path: &&PathBuf| self.paths.binary_search(path).is_err();
        let mut unread = self.passed_over.iter().filter(unread);
        if let Some(first) = unread.next() {
            let others = match unread.count() {
                0 => String::new(),
                count => format!(" (and {count} more)"),
            };
            terminal::note(format_args!(
                "{}{others} has no known extension, and is left out; a glob can name it",
                first.display()
            ));
        }
    }

    fn add_matches(&mut self, pattern: &Path) -> Result<()> {
        let options = glob::MatchOptions {
            require_literal_leading_dot: true,
            ..glob::MatchOptions::new()
        };
        let matches = glob::glob_with(&pattern.to_string_lossy(), options)
            .map_err(|cause| Error::Usage(format!("bad glob {}: {cause}", pattern.display())))?;
        for found in matches {
            let found = found.map_err(Error::usage)?;
            if is_hidden_from_glob(&found, pattern) {
                continue;
            }
            match found.is_dir() {
                true => self.add_folder(&found)?,
                false => self.paths.push(found),
            }
        }
        Ok(())
    }

    fn add_folder(&mut self, folder: &Path) -> Result<()> {
        for entry in fs::read_dir(folder).map_err(|cause| cannot_open(folder, cause))? {
            let entry = entry.map_err(|cause| cannot_open(folder, cause))?;
            let path = entry.path();
            // A link to a folder is not followed, since it may lead back here.
            let is_folder = entry.file_type().is_ok_and(|kind| kind.is_dir());
            match () {
                () if is_bookkeeping(&path) => {}
                () if is_folder => self.add_folder(&path)?,
                () => self.add_file_of_folder(path),
            }
        }
        Ok(())
    }

    fn add_file_of_folder(&mut self, path: PathBuf) {
        let name = path.file_name().unwrap_or_default();
        let name = name.to_string_lossy().to_lowercase();
        let extension = format::extension(&path);
        // Hadoop and Athena name their parts like `part-00000.gz`.
        let is_bare_part = extension.is_none() && compression::strip_extension(&name).is_some();
        let is_document = name.starts_with("readme")
            || name.starts_with("license")
            || matches!(extension.as_deref(), Some("md" | "crc"));
        if Format::of_name(&path).is_some() || is_bare_part {
            self.paths.push(path);
        } else if !is_document {
            self.passed_over.push(path);
        }
    }
}

fn is_glob(pattern: &str) -> bool {
    pattern.contains(['*', '?', '['])
}

/// Hidden files, and the likes of `_SUCCESS` and `_temporary` that writers leave beside data.
/// A folder such as `_day=1` holds a partition.
fn is_bookkeeping(path: &Path) -> bool {
    match path.file_name().map(|name| name.as_encoded_bytes()) {
        Some([b'.', ..]) => true,
        Some([b'_', rest @ ..]) => !rest.contains(&b'='),
        _ => false,
    }
}

/// Whether `found` is bookkeeping, or lies in a folder of it that only a wildcard matched.
fn is_hidden_from_glob(found: &Path, pattern: &Path) -> bool {
    let is_spelled_out =
        |folder: &Path| pattern.iter().any(|name| Some(name) == folder.file_name());
    let mut folders = found.ancestors().skip(1);
    (is_bookkeeping(found) && Format::of_name(found).is_none())
        || folders.any(|folder| is_bookkeeping(folder) && !is_spelled_out(folder))
}

/// A table format leaves deleted and replaced rows in its folder, and only its log tells them apart.
fn refuse_table_formats(paths: &[PathBuf]) -> Result<()> {
    let mut checked = HashSet::new();
    for path in paths {
        let path = std::path::absolute(path).map_err(|cause| cannot_open(path, cause))?;
        for folder in path.ancestors().skip(1) {
            if !checked.insert(folder.to_owned()) {
                break;
            }
            for (log, kind) in TABLE_LOGS {
                let log = folder.join(log);
                // The files of the log itself may be queried.
                if is_table_log(&log) && !paths_lie_in(paths, &log) {
                    return Err(table_format_error(folder, kind));
                }
            }
        }
    }
    Ok(())
}

fn paths_lie_in(paths: &[PathBuf], folder: &Path) -> bool {
    let lies_in = |path| std::path::absolute(path).is_ok_and(|path| path.starts_with(folder));
    paths.iter().all(lies_in)
}

fn is_table_log(folder: &Path) -> bool {
    let Ok(mut entries) = fs::read_dir(folder) else {
        return false;
    };
    !folder.ends_with("metadata")
        || entries.any(|entry| entry.is_ok_and(|entry| is_iceberg_metadata(&entry.path())))
}

fn is_iceberg_metadata(path: &Path) -> bool {
    path.to_string_lossy().ends_with(".metadata.json")
}

fn table_format_error(folder: &Path, kind: &str) -> Error {
    Error::Failed(format!(
        "{} is {kind}, whose files also hold deleted and uncommitted rows, and its log is not \
         read: export it as plain files, or give --all-files to read every file",
        folder.display()
    ))
}

/// Hive and Spark keep a column's value in a folder's name, such as `year=2025`, and not in the files.
pub(super) fn note_partition_folder(first: &Path, last: &Path) {
    let folders = first.parent().into_iter().flatten();
    let differing = folders.zip(last).find(|(a, b)| a != b);
    if let Some((folder, _)) =
        differing.filter(|(folder, _)| folder.as_encoded_bytes().contains(&b'='))
    {
        let folder = folder.display();
        terminal::note(format_args!(
            "folder names such as {folder} are not read as columns"
        ));
    }
}
