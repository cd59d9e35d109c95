//! Opens a table again when its files have changed between two statements.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::{Arc, Weak};

use datafusion::catalog::TableProvider;
use datafusion::common::TableReference;
use datafusion::prelude::SessionContext;
use parking_lot::Mutex;
use spillring_datafusion::Views;

use super::file::InputFile;
use super::listing::Listing;
use super::open::{Opener, local_files};
use crate::{Result, terminal};

/// Each file with its length and its time of change.
type Versions = Vec<(PathBuf, Option<(u64, i64, i64)>)>;

fn versions(paths: &[PathBuf]) -> Versions {
    let version = |path: &PathBuf| {
        let status = path.metadata().ok()?;
        Some((status.len(), status.ctime(), status.ctime_nsec()))
    };
    paths
        .iter()
        .map(|path| (path.clone(), version(path)))
        .collect()
}

/// A table that was named by a flag.
#[derive(Debug)]
pub(crate) struct Followed {
    opener: Opener,
    name: TableReference,
    /// `None` if it is read from a copy of a pipe.
    pattern: Option<String>,
    opened: Mutex<(Versions, Weak<dyn TableProvider>)>,
}

impl Followed {
    pub(super) fn open(
        opener: &Opener,
        context: &SessionContext,
        name: String,
        pattern: Option<&str>,
        files: Vec<InputFile>,
    ) -> Result<Self> {
        let (name, seen) = (TableReference::bare(name), versions(&paths_of(&files)));
        let table = open_watched(opener, context, files)?;
        let opened = Mutex::new((seen, Arc::downgrade(&table)));
        context.register_table(name.clone(), table)?;
        let (opener, pattern) = (opener.clone(), pattern.map(str::to_owned));
        Ok(Self {
            opener,
            name,
            pattern,
            opened,
        })
    }

    /// Takes in changed, added and removed files. A table that cannot be opened stays as it was,
    /// since the next statement may not read it.
    pub(crate) async fn catch_up(&self, context: &SessionContext) -> Result<()> {
        let (Some(pattern), Ok(current)) = (
            &self.pattern,
            context.table_provider(self.name.clone()).await,
        ) else {
            return Ok(());
        };
        let (seen, table) = &mut *self.opened.lock();
        let paths = Listing::of(pattern, self.opener.all_files).map(|listing| listing.paths);
        let now = versions(paths.as_deref().unwrap_or_default());
        // A statement may have given the name to another table.
        if now == *seen || !table.ptr_eq(&Arc::downgrade(&current)) {
            return Ok(());
        }
        *seen = now;
        let files = paths.and_then(|paths| local_files(&paths));
        match files.and_then(|files| open_watched(&self.opener, context, files)) {
            Ok(reopened) => {
                *table = Arc::downgrade(&reopened);
                context.deregister_table(self.name.clone())?;
                context.register_table(self.name.clone(), reopened)?;
            }
            Err(cause) => terminal::note(format_args!(
                "{} keeps its earlier files: {cause}",
                self.name
            )),
        }
        Ok(())
    }
}

fn open_watched(
    opener: &Opener,
    context: &SessionContext,
    files: Vec<InputFile>,
) -> Result<Arc<dyn TableProvider>> {
    let paths = paths_of(&files);
    let table = opener.open(files)?;
    if let Ok(views) = Views::of(context) {
        views.watch(&table, paths);
    }
    Ok(table)
}

fn paths_of(files: &[InputFile]) -> Vec<PathBuf> {
    files.iter().map(|file| file.path().to_owned()).collect()
}
