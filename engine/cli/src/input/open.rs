//! Opens a list of files as a table, with the reader for their format.

use std::path::PathBuf;
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use spillring_datafusion::ParquetTable;

use super::file::InputFile;
use super::format::Format;
use super::options::TextArgs;
use super::parallel::Workers;
use super::{csv, ipc, json, listing};
use crate::{Error, Result, limits, terminal};

/// The settings that all tables of a session are opened with.
#[derive(Clone, Debug)]
pub(super) struct Opener {
    pub(super) text: TextArgs,
    pub(super) all_files: bool,
    pub(super) workers: Workers,
}

impl Opener {
    pub(super) fn open(&self, files: Vec<InputFile>) -> Result<Arc<dyn TableProvider>> {
        listing::note_partition_folder(files[0].name(), files[files.len() - 1].name());
        let empty = files.iter().find(|file| file.len() == 0).cloned();
        let files = without_empty_parts(files);
        let (first, format) = (files[0].clone(), Format::of_all(&files)?);
        // A binary file has a schema even without rows, so an empty one may be a failed write.
        if let (Some(empty), Format::Parquet | Format::Arrow) = (empty, format) {
            let name = empty.name().display();
            terminal::note(format_args!("{name} is empty, and is left out"));
        }
        let paths = || files.iter().map(|file| file.path().to_owned()).collect();
        // These two readers know the copy of a pipe only by its descriptor.
        let named = |error: Error| {
            let (path, name) = (
                first.path().to_string_lossy(),
                first.name().to_string_lossy(),
            );
            Error::Failed(error.to_string().replace(&*path, &name))
        };
        let table: Arc<dyn TableProvider> = match format {
            Format::Parquet => Arc::new(ParquetTable::open(paths()).map_err(|e| named(e.into()))?),
            Format::Arrow => Arc::new(ipc::open(paths()).map_err(named)?),
            Format::Csv => Arc::new(csv::open(files, &self.text, &self.workers)?),
            Format::Json => Arc::new(json::open(files, &self.text, &self.workers)?),
        };
        if table.schema().fields().len() > limits::COLUMNS {
            let cause = format_args!("it has more columns than the limit of {}", limits::COLUMNS);
            return Err(Error::reading(first.name(), cause));
        }
        Ok(table)
    }
}

pub(super) fn local_files(paths: &[PathBuf]) -> Result<Vec<InputFile>> {
    let file = |path: &PathBuf| InputFile::local(path.clone(), path);
    paths.iter().map(file).collect()
}

/// A writer leaves an empty file for each of its tasks that had no rows.
pub(super) fn without_empty_parts(mut files: Vec<InputFile>) -> Vec<InputFile> {
    if files.iter().any(|file| file.len() > 0) {
        files.retain(|file| file.len() > 0);
    }
    files
}
