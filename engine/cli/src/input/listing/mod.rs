//! Finds the files that a path, a folder, a glob or a URL stands for.

mod local;
mod names;
mod store;

use std::path::PathBuf;

pub(super) use self::local::STANDARD_INPUT;
use self::store::{Download, Found};
use super::file::InputFile;
use crate::{Error, Result, remote, terminal};

pub(super) struct Listing {
    pub(super) entries: Entries,
    /// What a folder holds that may be data, and is not read.
    passed_over: Vec<PathBuf>,
}

/// At least one file, in order of name.
pub(super) enum Entries {
    Local(Vec<PathBuf>),
    Remote(Vec<InputFile>),
    Download(Download),
}

impl Listing {
    /// With `all_files`, the log of a table format is no reason to refuse a folder.
    pub(super) fn of(pattern: &str, all_files: bool) -> Result<Self> {
        let mut passed_over = Vec::new();
        let entries = match remote::is_url(pattern) {
            false => Entries::Local(local::list(pattern, all_files, &mut passed_over)?),
            true => match store::list(pattern, all_files, &mut passed_over)? {
                Found::Objects(files) => Entries::Remote(files),
                Found::Download(download) => Entries::Download(download),
            },
        };
        match &entries {
            Entries::Local(paths) if paths.is_empty() => Err(nothing_found(pattern)),
            Entries::Remote(files) if files.is_empty() => Err(nothing_found(pattern)),
            _ => Ok(Self {
                entries,
                passed_over,
            }),
        }
    }

    /// Whether it is read once into a copy, as a pipe is.
    pub(super) fn is_stream(&self) -> bool {
        match &self.entries {
            Entries::Local(paths) => !paths.iter().all(|path| path.is_file()),
            Entries::Remote(_) => false,
            Entries::Download(_) => true,
        }
    }

    pub(super) fn note_passed_over(&self) {
        let Some((first, others)) = self.passed_over.split_first() else {
            return;
        };
        let others = match others.len() {
            0 => String::new(),
            count => format!(" (and {count} more)"),
        };
        terminal::note(format_args!(
            "{}{others} has no known extension, and is left out; a glob can name it",
            first.display()
        ));
    }
}

fn nothing_found(pattern: &str) -> Error {
    Error::Usage(format!(
        "found no Parquet, CSV, JSON Lines or Arrow file at {pattern}"
    ))
}
