//! Lists local files.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::names::{self, GLOB_OPTIONS, Role, TABLE_LOGS};
use crate::input::file::cannot_open;
use crate::{Error, Result};

pub(in crate::input) const STANDARD_INPUT: &str = "/dev/stdin";

/// The files at `pattern`, in order of name.
pub(super) fn list(
    pattern: &str,
    all_files: bool,
    passed_over: &mut Vec<PathBuf>,
) -> Result<Vec<PathBuf>> {
    // No shell expands the `~` in `t=~/data`.
    let path = match (pattern.strip_prefix("~/"), std::env::home_dir()) {
        (Some(rest), Some(home)) => home.join(rest),
        _ if pattern == "-" => PathBuf::from(STANDARD_INPUT),
        _ => PathBuf::from(pattern),
    };
    let mut files = Vec::new();
    match fs::metadata(&path) {
        Ok(status) if status.is_dir() => add_folder(&path, &mut files, passed_over)?,
        Ok(_) => return Ok(vec![path]),
        Err(_) if names::is_glob(pattern) => {
            let matches = glob::glob_with(&path.to_string_lossy(), GLOB_OPTIONS)
                .map_err(|cause| Error::Usage(format!("bad glob {pattern}: {cause}")))?;
            for found in matches {
                match found.map_err(Error::usage)? {
                    found if names::is_hidden_from_glob(&found, &path) => {}
                    found if found.is_dir() => add_folder(&found, &mut files, passed_over)?,
                    found => files.push(found),
                }
            }
        }
        Err(cause) => return Err(cannot_open(&path, cause)),
    }
    // `**/*` matches a folder and also the files in it.
    files.sort();
    files.dedup();
    passed_over.retain(|path| files.binary_search(path).is_err());
    if !all_files {
        refuse_table_formats(&files)?;
    }
    Ok(files)
}

fn add_folder(
    folder: &Path,
    files: &mut Vec<PathBuf>,
    passed_over: &mut Vec<PathBuf>,
) -> Result<()> {
    for entry in fs::read_dir(folder).map_err(|cause| cannot_open(folder, cause))? {
        let entry = entry.map_err(|cause| cannot_open(folder, cause))?;
        let path = entry.path();
        // A link to a folder is not followed, since it may lead back here.
        let is_folder = entry.file_type().is_ok_and(|kind| kind.is_dir());
        match names::role(&path) {
            _ if names::is_bookkeeping(&path) => {}
            _ if is_folder => add_folder(&path, files, passed_over)?,
            Role::Data => files.push(path),
            Role::Unknown => passed_over.push(path),
            Role::Document => {}
        }
    }
    Ok(())
}

/// Looks for a log beside each folder that the files lie in. The log's own files may be queried.
fn refuse_table_formats(files: &[PathBuf]) -> Result<()> {
    let absolute = |path| std::path::absolute(path).map_err(|cause| cannot_open(path, cause));
    let files = files.iter().map(|path| absolute(path));
    let files = files.collect::<Result<Vec<_>>>()?;
    let mut checked = HashSet::new();
    let folders = files.iter().flat_map(|file| file.ancestors().skip(1));
    for folder in folders.filter(|folder| checked.insert(*folder)) {
        for (name, kind) in TABLE_LOGS {
            let log = folder.join(name);
            let mut entries = fs::read_dir(&log).into_iter().flatten().flatten();
            if entries.any(|entry| names::is_log_entry(name, &entry.path()))
                && !files.iter().all(|file| file.starts_with(&log))
            {
                return Err(names::table_format_error(folder, kind));
            }
        }
    }
    Ok(())
}
