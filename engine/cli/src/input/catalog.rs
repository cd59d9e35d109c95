//! The session's default schema, which keeps its file tables current.
//!
//! It adds three things to the schema that it wraps. A quoted path or URL is a table. A table whose
//! files have changed between two statements is opened again. A partitioned table is replaced when
//! its files turn out to need a wider schema.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Weak};

use async_trait::async_trait;
use datafusion::catalog::{SchemaProvider, TableProvider};
use datafusion::error::Result as PlanResult;
use datafusion::execution::SessionState;
use datafusion::logical_expr::TableType;
use datafusion::prelude::SessionContext;
use parking_lot::{Mutex, RwLock};
use spillring_datafusion::Views;

use super::file::InputFile;
use super::format::Format;
use super::hive;
use super::listing::Listing;
use super::open::{Opener, without_empty_parts};
use super::partitioned::PartitionedTable;
use crate::{Error, Result, terminal};

type Table = Arc<dyn TableProvider>;

#[derive(Debug)]
pub(crate) struct Catalog {
    inner: Arc<dyn SchemaProvider>,
    /// The session owns the catalog, so this is weak.
    session: Weak<RwLock<SessionState>>,
    /// For the paths that statements name.
    pub(super) opener: Opener,
    named: Mutex<Vec<NamedTable>>,
    /// By path, with the files that each was opened with.
    paths: Mutex<HashMap<String, (Vec<InputFile>, Table)>>,
    statement: Mutex<Statement>,
}

/// A table that a flag has named, unless it reads a pipe.
#[derive(Debug)]
struct NamedTable {
    name: String,
    pattern: String,
    is_hive: bool,
    opener: Opener,
    files: Vec<InputFile>,
    /// A statement may drop it, or give its name to another table.
    table: Weak<dyn TableProvider>,
}

#[derive(Debug, Default)]
struct Statement {
    sql: String,
    /// The names of the tables that it has looked up.
    tables: Vec<String>,
}

impl Catalog {
    /// Wraps the default schema of `context`.
    pub(super) fn install(context: &SessionContext, opener: Opener) -> Result<Arc<Self>> {
        let names = context.copied_config().options().catalog.clone();
        let parent = context.catalog(&names.default_catalog);
        let inner = (parent.as_ref()).and_then(|parent| parent.schema(&names.default_schema));
        let (parent, inner) =
            (parent.zip(inner)).ok_or_else(|| Error::usage("the session has no default schema"))?;
        let catalog = Arc::new(Self {
            inner,
            session: context.state_weak_ref(),
            opener,
            named: Mutex::default(),
            paths: Mutex::default(),
            statement: Mutex::default(),
        });
        parent.register_schema(&names.default_schema, catalog.clone())?;
        Ok(catalog)
    }

    /// Opens and registers the table of a flag.
    pub(super) fn add(
        &self,
        name: String,
        pattern: &str,
        listing: Listing,
        is_hive: bool,
        opener: &Opener,
    ) -> Result<()> {
        let is_stream = listing.is_stream();
        let files = opener.files_of(listing)?;
        let table = self.open(opener, files.clone(), is_hive)?;
        self.deregister_table(&name)?;
        if !is_stream {
            self.named.lock().push(NamedTable {
                name: name.clone(),
                pattern: pattern.to_owned(),
                is_hive,
                opener: opener.clone(),
                files,
                table: Arc::downgrade(&table),
            });
        }
        self.inner.register_table(name, table)?;
        Ok(())
    }

    /// Takes in changed, added and removed files before `sql` is planned. A table that cannot be
    /// opened stays as it was, since the statement may not read it.
    pub(crate) async fn begin_statement(&self, sql: &str) -> Result<()> {
        let statement = Statement {
            sql: sql.to_owned(),
            tables: Vec::new(),
        };
        let is_first = std::mem::replace(&mut *self.statement.lock(), statement)
            .sql
            .is_empty();
        let names: Vec<_> = self.named.lock().iter().map(|t| t.name.clone()).collect();
        for name in names {
            let Some(current) = self.inner.table(&name).await? else {
                continue;
            };
            let mut all_named = self.named.lock();
            let Some(named) = all_named.iter_mut().find(|named| named.name == name) else {
                continue;
            };
            // Listing a bucket is slow, and has only just been done.
            let is_fresh = is_first && crate::remote::is_url(&named.pattern);
            if !is_fresh
                && named.table.ptr_eq(&Arc::downgrade(&current))
                && let Err(cause) = self.refresh(named)
            {
                terminal::note(format_args!("{name} keeps its earlier files: {cause}"));
            }
        }
        Ok(())
    }

    fn refresh(&self, named: &mut NamedTable) -> Result<()> {
        let listing = Listing::of(&named.pattern, named.opener.all_files);
        let files = listing.and_then(|listing| named.opener.files_of(listing));
        if are_same(files.as_deref().unwrap_or_default(), &named.files) {
            return Ok(());
        }
        named.files = files.clone().unwrap_or_default();
        let table = self.open(&named.opener, files?, named.is_hive)?;
        self.replace(named, table)
    }

    fn replace(&self, named: &mut NamedTable, table: Table) -> Result<()> {
        named.table = Arc::downgrade(&table);
        self.inner.deregister_table(&named.name)?;
        self.inner.register_table(named.name.clone(), table)?;
        Ok(())
    }

    /// The names that the current statement has looked up.
    pub(crate) fn tables_of_statement(&self) -> Vec<String> {
        self.statement.lock().tables.clone()
    }

    /// Replaces each partitioned table among `used` for which a wider schema has been
    /// found. With `open_all`, all their files are looked at first. True if any was replaced.
    pub(crate) fn widen(&self, used: &[String], open_all: bool) -> Result<bool> {
        let successor = |table: &Table| {
            let table = table.downcast_ref::<PartitionedTable>()?;
            if open_all {
                // A file that cannot be read is an error only for a scan that needs it.
                table.open_all().ok()?;
            }
            let successor: Table = Arc::new(table.take_successor()?);
            self.watch(&successor, table.files());
            Some(successor)
        };
        let mut has_widened = false;
        for named in self.named.lock().iter_mut() {
            let table = named.table.upgrade().filter(|_| used.contains(&named.name));
            if let Some(wider) = table.as_ref().and_then(successor) {
                self.replace(named, wider)?;
                has_widened = true;
            }
        }
        let mut paths = self.paths.lock();
        for (_, (_, table)) in paths.iter_mut().filter(|(path, _)| used.contains(path)) {
            if let Some(wider) = successor(table) {
                (*table, has_widened) = (wider, true);
            }
        }
        Ok(has_widened)
    }

    /// Gives every partitioned table the schema of all its files, for a caller that cannot plan twice.
    pub(super) fn widen_all(&self) -> Result<()> {
        let names: Vec<_> = self.named.lock().iter().map(|t| t.name.clone()).collect();
        self.widen(&names, true).map(drop)
    }

    fn open(&self, opener: &Opener, files: Vec<InputFile>, is_hive: bool) -> Result<Table> {
        let mut parts = without_empty_parts(files.clone());
        let columns = match is_hive {
            true => hive::assign_partitions(&mut parts, &opener.text)?,
            false => Default::default(),
        };
        let table = if columns.is_empty() {
            hive::note_unread_partitions(&parts);
            opener.open(files.clone(), &columns)?
        } else {
            Arc::new(PartitionedTable::open(opener.clone(), parts, columns)?)
        };
        self.watch(&table, &files);
        Ok(table)
    }

    /// Allows materialized views over a table of local files.
    fn watch(&self, table: &Table, files: &[InputFile]) {
        let paths = files.iter().map(|file| Some(file.local_path()?.to_owned()));
        if let (Some(paths), Some(state)) = (paths.collect(), self.session.upgrade())
            && let Ok(views) = Views::of(&SessionContext::new_with_state(state.read().clone()))
        {
            views.watch(table, paths);
        }
    }

    /// The table at `path`, or `None` if that is the name of no table and was not meant as a path.
    fn table_at(&self, path: &str, is_first_lookup: bool) -> Result<Option<Table>> {
        let known = self.paths.lock().get(path).cloned();
        let is_quoted = self.statement.lock().sql.contains(&format!("'{path}'"));
        let is_path = path.contains(['/', '*']) || Format::of_name(path.as_ref()).is_some();
        match &known {
            Some((_, table)) if !is_first_lookup => return Ok(Some(table.clone())),
            _ if is_path || (is_quoted && (path == "-" || Path::new(path).exists())) => {}
            _ => return Ok(None),
        }
        let listing = match Listing::of(path, self.opener.all_files) {
            // In double quotes, it may be the name of a table that is being created.
            Err(_) if !is_quoted => return Ok(None),
            listing => listing?,
        };
        if known.is_none() {
            listing.note_passed_over();
        }
        // A pipe can be read only once.
        if let (Some((_, table)), true) = (&known, listing.is_stream()) {
            return Ok(Some(table.clone()));
        }
        let files = self.opener.files_of(listing)?;
        let table = match known {
            Some((seen, table)) if are_same(&seen, &files) => table,
            _ => self.open(&self.opener, files.clone(), true)?,
        };
        (self.paths.lock()).insert(path.to_owned(), (files, table.clone()));
        Ok(Some(table))
    }
}

fn are_same(a: &[InputFile], b: &[InputFile]) -> bool {
    a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a.is_same_version(b))
}

#[async_trait]
impl SchemaProvider for Catalog {
    fn table_names(&self) -> Vec<String> {
        self.inner.table_names()
    }

    async fn table(&self, name: &str) -> PlanResult<Option<Table>> {
        let is_first_lookup = {
            let tables = &mut self.statement.lock().tables;
            let is_new = !tables.iter().any(|other| other == name);
            tables.extend(is_new.then(|| name.to_owned()));
            is_new
        };
        match self.inner.table(name).await? {
            None => Ok(self.table_at(name, is_first_lookup)?),
            found => Ok(found),
        }
    }

    async fn table_type(&self, name: &str) -> PlanResult<Option<TableType>> {
        self.inner.table_type(name).await
    }

    fn register_table(&self, name: String, table: Table) -> PlanResult<Option<Table>> {
        self.inner.register_table(name, table)
    }

    fn deregister_table(&self, name: &str) -> PlanResult<Option<Table>> {
        self.named.lock().retain(|named| named.name != name);
        self.inner.deregister_table(name)
    }

    fn table_exist(&self, name: &str) -> bool {
        self.inner.table_exist(name)
    }
}
