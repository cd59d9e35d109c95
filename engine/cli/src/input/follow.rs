//! Opens a table again when its files have changed between two statements.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::{Arc, Weak};

use datafusion::catalog::TableProvider;
use datafusion::common::TableReference;
use datafusion::prelude::SessionContext;
use parking_lot::Mutex;
use spillring_datafusion::Views;

use super::{TableArgs, files};
use crate::{Result, terminal};

/// Each file with its length and its time of change.
type Listing = Vec<(PathBuf, Option<(u64, i64, i64)>)>;

fn listing(paths: &[PathBuf]) -> Listing {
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
    args: TableArgs,
    name: TableReference,
    /// `None` if it is read from a copy of a pipe.
    pattern: Option<String>,
    opened: Mutex<(Listing, Weak<dyn TableProvider>)>,
}

impl Followed {
    pub(super) fn open(
        args: &TableArgs,
        context: &SessionContext,
        name: String,
        pattern: Option<&str>,
        paths: Vec<PathBuf>,
    ) -> Result<Self> {
        let (name, seen) = (TableReference::bare(name), listing(&paths));
        let table = open_watched(args, context, paths)?;
        let opened = Mutex::new((seen, Arc::downgrade(&table)));
        context.register_table(name.clone(), table)?;
        let (args, pattern) = (args.clone(), pattern.map(str::to_owned));
        Ok(Self {
            args,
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
        let paths = files::find(pattern);
        let now = listing(paths.as_deref().unwrap_or_default());
        // A statement may have given the name to another table.
        if now == *seen || !table.ptr_eq(&Arc::downgrade(&current)) {
            return Ok(());
        }
        *seen = now;
        match paths.and_then(|paths| open_watched(&self.args, context, paths)) {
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
    args: &TableArgs,
    context: &SessionContext,
    paths: Vec<PathBuf>,
) -> Result<Arc<dyn TableProvider>> {
    let table = args.open(paths.clone())?;
    if let Ok(views) = Views::of(context) {
        views.watch(&table, paths);
    }
    Ok(table)
}
