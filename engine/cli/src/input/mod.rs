//! Turns `--table NAME=PATH` into tables that are read in bounded memory.

mod compression;
mod csv;
mod file;
mod follow;
mod format;
mod ipc;
mod json;
mod listing;
mod open;
mod options;
mod parallel;
mod scan;
mod text;
mod value;

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use clap::{Args, ValueHint};
use datafusion::prelude::SessionContext;

use self::file::{InputFile, cannot_open};
pub(crate) use self::follow::Followed;
use self::format::Format;
use self::listing::{Listing, STANDARD_INPUT};
use self::open::Opener;
use self::options::TextArgs;
pub(crate) use self::options::plain_name;
use self::parallel::Workers;
use crate::{Error, Result};

/// The flags that name tables, and settle what their files leave open.
#[derive(Args, Clone, Debug)]
pub struct TableArgs {
    /// A table: Parquet, CSV, JSON Lines or Arrow; a file, a folder or a quoted glob. Without
    /// NAME=, it is named after the file
    #[arg(short, long = "table", value_name = "NAME=PATH", value_hint = ValueHint::AnyPath)]
    tables: Vec<String>,

    /// Read every file of a Delta Lake, Iceberg or Hudi folder, although some may hold deleted rows
    #[arg(long)]
    all_files: bool,

    #[command(flatten)]
    text: TextArgs,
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
            let paths = Listing::of(path, self.all_files)?.paths;
            if !paths.iter().all(|path| path.is_file()) {
                return Ok((name, None));
            }
            let files = open::without_empty_parts(open::local_files(&paths)?);
            let is_parquet = Format::of_all(&files)? == Format::Parquet;
            let paths = files.iter().map(|file| file.path().to_owned());
            Ok((name, is_parquet.then(|| paths.collect())))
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
            let listing = Listing::of(path, self.all_files)?;
            listing.note_passed_over();
            found.push((name, path, listing.paths));
        }
        let opener = Opener {
            text: self.text.clone(),
            all_files: self.all_files,
            workers: Workers::new(context.copied_config().target_partitions()),
        };
        let (mut copies, mut tables) = (PipeCopies::default(), Vec::new());
        for (name, pattern, paths) in found {
            let pattern = paths.iter().all(|path| path.is_file()).then_some(pattern);
            let files = paths.iter().map(|path| match path.is_file() {
                true => InputFile::local(path.clone(), name_of(path)),
                false => copies.add(path, scratch),
            });
            let files = files.collect::<Result<_>>()?;
            tables.push(Followed::open(&opener, context, name, pattern, files)?);
        }
        Ok((copies, tables))
    }
}

impl PipeCopies {
    /// Copies all that a pipe delivers to a nameless file, because a table is read more than once.
    fn add(&mut self, path: &Path, folder: &Path) -> Result<InputFile> {
        let name = name_of(path);
        let mut pipe = File::open(path).map_err(|cause| cannot_open(name, cause))?;
        let copied = tempfile::tempfile_in(folder)
            .and_then(|mut copy| io::copy(&mut pipe, &mut copy).map(|_| copy));
        let copy = copied.map_err(|cause| {
            let (name, folder) = (name.display(), folder.display());
            Error::Failed(format!("cannot copy {name} into {folder}: {cause}"))
        })?;
        let file = InputFile::local(crate::output::descriptor_path(&copy), name);
        self.0.push(copy);
        file
    }
}

fn name_of(path: &Path) -> &Path {
    match path == Path::new(STANDARD_INPUT) {
        true => Path::new("standard input"),
        false => path,
    }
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
