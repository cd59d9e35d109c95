//! Turns `--table NAME=PATH` into tables that are read in bounded memory.

mod catalog;
mod compression;
mod csv;
mod external;
mod file;
mod format;
mod hive;
mod ipc;
mod json;
mod listing;
mod object;
mod open;
mod options;
mod parallel;
mod partitioned;
mod reader;
mod scan;
mod table;
mod text;
mod value;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::{Args, ValueHint};
use datafusion::prelude::SessionContext;

pub(crate) use self::catalog::Catalog;
use self::format::Format;
use self::listing::{Entries, Listing};
use self::open::Opener;
use self::options::{TextArgs, plain_name};
use self::parallel::Workers;
use crate::{Error, Result, remote};

/// The flags that name tables, and settle what their files leave open.
#[derive(Args, Clone, Debug)]
pub struct TableArgs {
    /// A table: Parquet, CSV, JSON Lines or Arrow; a file, a folder, a quoted glob or an s3:// or
    /// https:// URL. Without NAME=, it is named after the file
    #[arg(short, long = "table", value_name = "NAME=PATH", value_hint = ValueHint::AnyPath)]
    tables: Vec<String>,

    /// Read folder names such as year=2025 as columns, and open only the files that a query needs
    #[arg(long)]
    hive: bool,

    /// Read every file of a Delta Lake, Iceberg or Hudi folder, although some may hold deleted rows
    #[arg(long)]
    all_files: bool,

    #[command(flatten)]
    text: TextArgs,
}

/// Keeps the copies of piped inputs, which their tables read. Drop it after the last query.
#[derive(Debug, Default)]
#[must_use]
pub struct PipeCopies {
    _owner: Option<Arc<Catalog>>,
}

impl TableArgs {
    /// Opens each table and registers it. An input that is a pipe is first copied into `scratch`.
    pub fn register(&self, context: &SessionContext, scratch: &Path) -> Result<PipeCopies> {
        let catalog = self.install(context, scratch)?;
        catalog.widen_all()?;
        Ok(PipeCopies {
            _owner: Some(catalog),
        })
    }

    /// The name of each table, with its files if they are local Parquet files and all of its columns
    /// are stored in them.
    pub fn parquet_files(&self) -> Result<Vec<(String, Option<Vec<PathBuf>>)>> {
        let list = |flag: &String| {
            let (name, path) = split_flag(flag)?;
            let listing = Listing::of(path, self.all_files)?;
            let (Entries::Local(paths), false) = (&listing.entries, listing.is_stream()) else {
                return Ok((name, None));
            };
            let files = paths.iter().map(|path| open::local_file(path));
            let mut files = open::without_empty_parts(files.collect::<Result<_>>()?);
            let is_plain =
                !self.hive || hive::assign_partitions(&mut files, &self.text)?.is_empty();
            let is_parquet = is_plain && Format::of_all(&files)? == Format::Parquet;
            let paths = files.iter().map(|file| Some(file.local_path()?.to_owned()));
            Ok((name, paths.collect::<Option<_>>().filter(|_| is_parquet)))
        };
        self.tables.iter().map(list).collect()
    }

    /// Like [`Self::register`], for a caller that tells the catalog of each statement.
    pub(crate) fn install(&self, context: &SessionContext, scratch: &Path) -> Result<Arc<Catalog>> {
        let workers = Workers::new(context.copied_config().target_partitions());
        external::install(context, workers.clone());
        let opener = Opener::new(self.text.clone(), self.all_files, workers, scratch);
        let catalog = Catalog::install(context, opener)?;
        self.add_to(&catalog)?;
        Ok(catalog)
    }

    /// Opens each table with these options, in place of any table of its name.
    pub(crate) fn add_to(&self, catalog: &Catalog) -> Result<()> {
        // All names and paths are checked first, since opening a large CSV file reads all of it.
        let mut found: Vec<(String, &str, Listing)> = Vec::new();
        for flag in &self.tables {
            let (name, path) = split_flag(flag)?;
            if found.iter().any(|(other, ..)| *other == name) {
                return Err(Error::Usage(format!(
                    "two tables are named {name}: rename one, or give a folder or a glob"
                )));
            }
            let listing = Listing::of(path, self.all_files)?;
            listing.note_passed_over();
            found.push((name, path, listing));
        }
        let opener = catalog
            .opener
            .with_options(self.text.clone(), self.all_files);
        for (name, pattern, listing) in found {
            catalog.add(name, pattern, listing, self.hive, &opener)?;
        }
        Ok(())
    }
}

/// Splits `NAME=PATH`. Names are folded to lower case, as SQL folds them.
fn split_flag(flag: &str) -> Result<(String, &str)> {
    let (name, path) = match flag.split_once('=') {
        Some((name, path)) if !name.contains('/') => (name.trim().to_lowercase(), path),
        _ => {
            let shown = remote::without_secrets(flag);
            let stem = Path::new(&shown).file_prefix().unwrap_or_default();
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
