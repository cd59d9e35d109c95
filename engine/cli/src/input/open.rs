//! Opens a list of files as a table, with the reader for their format.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use datafusion::arrow::datatypes::Fields;
use datafusion::catalog::TableProvider;
use parking_lot::Mutex;
use spillring_datafusion::ParquetTable;

use super::file::{InputFile, cannot_open};
use super::format::Format;
use super::listing::{Entries, Listing, STANDARD_INPUT};
use super::options::TextArgs;
use super::parallel::Workers;
use super::table::FileTable;
use super::{csv, ipc, json};
use crate::{Error, Result, limits, terminal};

/// The settings that all tables of a session are opened with.
#[derive(Clone, Debug)]
pub(super) struct Opener {
    pub(super) text: TextArgs,
    pub(super) all_files: bool,
    workers: Workers,
    /// The folder for `copies`.
    scratch: PathBuf,
    /// Nameless copies of inputs that can be read only once, because a table is read many times.
    copies: Arc<Mutex<Vec<File>>>,
}

impl Opener {
    pub(super) fn new(text: TextArgs, all_files: bool, workers: Workers, scratch: &Path) -> Self {
        Self {
            text,
            all_files,
            workers,
            scratch: scratch.to_owned(),
            copies: Arc::default(),
        }
    }

    /// An opener for the same session, with other options.
    pub(super) fn with_options(&self, text: TextArgs, all_files: bool) -> Self {
        Self {
            text,
            all_files,
            ..self.clone()
        }
    }

    /// The current version of each file of a listing. A stream is copied first.
    pub(super) fn files_of(&self, listing: Listing) -> Result<Vec<InputFile>> {
        let local = |path: &PathBuf| {
            if path.is_file() {
                return local_file(path);
            }
            let name = name_of(path);
            let mut pipe = File::open(path).map_err(|cause| cannot_open(name, cause))?;
            self.copy(name, |copy| io::copy(&mut pipe, copy).map(drop))
        };
        match listing.entries {
            Entries::Local(paths) => paths.iter().map(local).collect(),
            Entries::Remote(files) => Ok(files),
            Entries::Download(download) => {
                let file = self.copy(download.name.as_ref(), |copy| download.write_to(copy));
                Ok(vec![file?])
            }
        }
    }

    fn copy(
        &self,
        name: &Path,
        fill: impl FnOnce(&mut File) -> io::Result<()>,
    ) -> Result<InputFile> {
        let copied = tempfile::tempfile_in(&self.scratch)
            .and_then(|mut copy| fill(&mut copy).map(|()| copy));
        let copy = copied.map_err(|cause| {
            let (name, folder) = (name.display(), self.scratch.display());
            Error::Failed(format!("cannot copy {name} into {folder}: {cause}"))
        })?;
        let file = InputFile::local(crate::output::descriptor_path(&copy), name);
        self.copies.lock().push(copy);
        file
    }

    /// `files` have their values of the `partition_columns`.
    pub(super) fn open(
        &self,
        files: Vec<InputFile>,
        partition_columns: &Fields,
    ) -> Result<Arc<dyn TableProvider>> {
        let empty = files.iter().find(|file| file.len() == 0).cloned();
        let files = without_empty_parts(files);
        let (first, format) = (files[0].clone(), Format::of_all(&files)?);
        // A binary file has a schema even without rows, so an empty one may be a failed write.
        if let (Some(empty), Format::Parquet | Format::Arrow) = (empty, format) {
            let name = empty.name().display();
            terminal::note(format_args!("{name} is empty, and is left out"));
        }
        let keyed = |table: FileTable| Arc::new(table.with_partition_columns(partition_columns));
        let table: Arc<dyn TableProvider> = match format {
            Format::Parquet => Arc::new(open_parquet(&files, partition_columns)?),
            Format::Arrow => keyed(ipc::open(files)?),
            Format::Csv => keyed(csv::open(files, &self.text, &self.workers)?),
            Format::Json => keyed(json::open(files, &self.text, &self.workers)?),
        };
        if table.schema().fields().len() > limits::COLUMNS {
            let cause = format_args!("it has more columns than the limit of {}", limits::COLUMNS);
            return Err(Error::reading(first.name(), cause));
        }
        Ok(table)
    }
}

fn open_parquet(files: &[InputFile], partition_columns: &Fields) -> Result<ParquetTable> {
    let inputs = files.iter().map(|file| file.to_parquet(partition_columns));
    let inputs = inputs.collect::<Result<_>>()?;
    Ok(ParquetTable::open_partitioned(inputs, partition_columns)?)
}

pub(super) fn local_file(path: &Path) -> Result<InputFile> {
    InputFile::local(path.to_owned(), name_of(path))
}

fn name_of(path: &Path) -> &Path {
    match path == Path::new(STANDARD_INPUT) {
        true => Path::new("standard input"),
        false => path,
    }
}

/// A writer leaves an empty file for each of its tasks that had no rows.
pub(super) fn without_empty_parts(mut files: Vec<InputFile>) -> Vec<InputFile> {
    if files.iter().any(|file| file.len() > 0) {
        files.retain(|file| file.len() > 0);
    }
    files
}
