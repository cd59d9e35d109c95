//! A fingerprint of all that a result depends on: its tables' contents and the session's settings.
//!
//! It is a hash of each file's identity, size and times, or of the addresses of a table's arrays. Any
//! other kind of table has no fingerprint, so no result over it is kept.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use datafusion::arrow::array::Array;
use datafusion::catalog::{MemTable, TableProvider};
use datafusion::common::{Result, exec_datafusion_err, plan_err};
use datafusion::datasource::listing::ListingTable;
use datafusion::execution::SessionState;
use datafusion::execution::cache::TableScopedPath;
use parking_lot::Mutex;

use super::source::TableId;
use crate::ParquetTable;
use crate::table::BlockTable;

/// The granularity of file times, within which two writes may get the same time. It is a few ticks
/// of the kernel's clock, or two seconds on a file system that keeps whole seconds.
const FINE_TICK: Duration = Duration::from_millis(20);
const COARSE_TICK: Duration = Duration::from_secs(2);

/// Settings that cannot change a result.
const IRRELEVANT_SETTINGS: [&str; 5] = [
    "datafusion.explain.",
    "datafusion.format.",
    "datafusion.execution.batch_size",
    "datafusion.execution.target_partitions",
    "spillring.automatic_view",
];

#[derive(Clone, Debug, Default)]
pub(super) struct Fingerprint {
    digest: DefaultHasher,
    /// Arrays are identified by address. These references keep the addresses from being reused.
    arrays: Vec<Weak<dyn Array>>,
    /// From this time on, any write to a file changes the fingerprint.
    stable_at: Option<SystemTime>,
}

impl PartialEq for Fingerprint {
    fn eq(&self, other: &Self) -> bool {
        self.digest.finish() == other.digest.finish()
    }
}

impl Fingerprint {
    /// Waits until any further write to a file would get a later time than the one that was hashed.
    pub async fn wait_until_stable(&self) {
        let left = self
            .stable_at
            .and_then(|at| at.duration_since(SystemTime::now()).ok());
        if let Some(left) = left {
            // The host's executor may have no timer.
            let sleep = move || std::thread::sleep(left.min(COARSE_TICK));
            drop(tokio::task::spawn_blocking(sleep).await);
        }
    }

    fn add(&mut self, value: impl Hash) {
        value.hash(&mut self.digest);
    }

    fn add_fingerprint(&mut self, other: &Self) {
        self.add(other.digest.finish());
        self.arrays.extend_from_slice(&other.arrays);
        self.stable_at = self.stable_at.max(other.stable_at);
    }

    /// Unlike the time of modification, the time of change cannot be set back.
    fn add_file(&mut self, path: &Path) -> Result<()> {
        let status = path.metadata();
        let status = status
            .map_err(|cause| exec_datafusion_err!("cannot examine {}: {cause}", path.display()))?;
        let changed = Duration::new(status.ctime().max(0) as u64, status.ctime_nsec() as u32);
        self.add((
            path,
            status.dev(),
            status.ino(),
            status.len(),
            status.modified().ok(),
            changed,
        ));
        let tick = if changed.subsec_nanos() == 0 {
            COARSE_TICK
        } else {
            FINE_TICK
        };
        self.stable_at = self
            .stable_at
            .max(Some(SystemTime::UNIX_EPOCH + changed + tick));
        Ok(())
    }

    async fn add_batches(&mut self, table: &MemTable) {
        for partition in &table.batches {
            for batch in partition.read().await.iter() {
                self.add(batch.num_rows());
                for array in batch.columns() {
                    self.add(Arc::as_ptr(array).addr());
                    self.arrays.push(Arc::downgrade(array));
                }
            }
        }
    }

    async fn add_listing(&mut self, table: &ListingTable, state: &SessionState) -> Result<()> {
        // DataFusion remembers a folder's listing for ever, which would hide every change.
        if let Some(listings) = state.runtime_env().cache_manager.get_list_files_cache() {
            for url in table.table_paths() {
                let (table, path) = (url.get_table_ref().clone(), url.prefix().clone());
                listings.remove(&TableScopedPath { table, path });
            }
        }
        let listed = table.list_files_for_scan(state, &[], None).await?;
        let files = listed.file_groups.iter().flat_map(|group| group.iter());
        let mut files: Vec<_> = files.map(|file| &file.object_meta).collect();
        files.sort_by_key(|file| &file.location);
        let is_local = table.table_paths().iter().all(|url| url.scheme() == "file");
        for file in files {
            self.add((
                &file.location,
                file.size,
                file.last_modified,
                &file.e_tag,
                &file.version,
            ));
            if is_local {
                self.add_file(&Path::new("/").join(file.location.as_ref()))?;
            } else if file.e_tag.is_none() && file.version.is_none() {
                return plan_err!("the store of {} tells no versions", file.location);
            }
        }
        Ok(())
    }
}

/// A table that the host says is a function of these files.
type Watch = (Weak<dyn TableProvider>, Vec<PathBuf>);

#[derive(Debug, Default)]
pub(super) struct Watched(Mutex<Vec<Watch>>);

impl Watched {
    pub fn add(&self, table: &Arc<dyn TableProvider>, files: Vec<PathBuf>) {
        let (mut watches, table) = (self.0.lock(), Arc::downgrade(table));
        watches.retain(|(other, _)| other.strong_count() > 0 && !other.ptr_eq(&table));
        watches.push((table, files));
    }

    fn files_of(&self, table: &Arc<dyn TableProvider>) -> Option<Vec<PathBuf>> {
        let (watches, table) = (self.0.lock(), Arc::downgrade(table));
        let watch = watches.iter().find(|(other, _)| other.ptr_eq(&table));
        watch.map(|(_, files)| files.clone())
    }
}

/// Computes fingerprints, and caches them, so that each table is examined once for all views.
pub(super) struct Fingerprinter<'a> {
    pub state: &'a SessionState,
    watched: &'a Watched,
    settings: Option<Fingerprint>,
    tables: Vec<(TableId, Fingerprint)>,
}

impl<'a> Fingerprinter<'a> {
    pub fn new(state: &'a SessionState, watched: &'a Watched) -> Self {
        Self {
            state,
            watched,
            settings: None,
            tables: Vec::new(),
        }
    }

    /// A copy with an empty cache, which examines the tables again.
    pub fn without_cache(&self) -> Self {
        Self::new(self.state, self.watched)
    }

    pub async fn fingerprint(&mut self, tables: &[TableId]) -> Result<Fingerprint> {
        let state = self.state;
        let mut fingerprint = self
            .settings
            .get_or_insert_with(|| of_settings(state))
            .clone();
        for table in tables {
            if self.tables.iter().all(|(seen, _)| seen != table) {
                self.tables
                    .push((table.clone(), self.of_table(table).await?));
            }
            let seen = self.tables.iter().filter(|(seen, _)| seen == table);
            seen.for_each(|(_, part)| fingerprint.add_fingerprint(part));
        }
        Ok(fingerprint)
    }

    async fn of_table(&self, table: &TableId) -> Result<Fingerprint> {
        let (provider, mut fingerprint) = (table.provider()?, Fingerprint::default());
        if let Some(files) = self.watched.files_of(&provider) {
            files
                .iter()
                .try_for_each(|file| fingerprint.add_file(file))?;
        } else if let Some(table) = provider.downcast_ref::<ParquetTable>()
            && let Some(files) = table.paths()
        {
            files
                .iter()
                .try_for_each(|file| fingerprint.add_file(file))?;
        } else if let Some(table) = provider.downcast_ref::<BlockTable>() {
            fingerprint.add(table.version());
        } else if let Some(table) = provider.downcast_ref::<MemTable>() {
            fingerprint.add_batches(table).await;
        } else if let Some(table) = provider.downcast_ref::<ListingTable>() {
            fingerprint.add_listing(table, self.state).await?;
        } else {
            return plan_err!("changes to {} cannot be seen", table.name);
        }
        Ok(fingerprint)
    }
}

fn of_settings(state: &SessionState) -> Fingerprint {
    let mut entries = state.config_options().entries();
    entries.retain(|entry| {
        !IRRELEVANT_SETTINGS
            .iter()
            .any(|prefix| entry.key.starts_with(prefix))
    });
    let mut fingerprint = Fingerprint::default();
    entries
        .iter()
        .for_each(|entry| fingerprint.add((&entry.key, &entry.value)));
    fingerprint
}
