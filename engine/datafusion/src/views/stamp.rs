//! A fingerprint of all that a result depends on: its tables' contents and the session's settings.
//!
//! A table of a kind that is not named here has no fingerprint, so no result over it is kept.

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

/// How long after one write a second may still get the same time: a few ticks of the kernel's
/// clock, or two seconds on a file system that keeps no fractions.
const FINE_TICK: Duration = Duration::from_millis(20);
const COARSE_TICK: Duration = Duration::from_secs(2);

/// Settings that cannot change a result.
const IDLE_SETTINGS: [&str; 5] = [
    "datafusion.explain.",
    "datafusion.format.",
    "datafusion.execution.batch_size",
    "datafusion.execution.target_partitions",
    "spillring.automatic_view",
];

#[derive(Clone, Debug, Default)]
pub(super) struct Stamp {
    digest: DefaultHasher,
    /// Arrays are known by their addresses, which these keep from being reused.
    arrays: Vec<Weak<dyn Array>>,
    /// From this time on, any write to a file changes the stamp.
    settles_at: Option<SystemTime>,
}

impl PartialEq for Stamp {
    fn eq(&self, other: &Self) -> bool {
        self.digest.finish() == other.digest.finish()
    }
}

impl Stamp {
    /// Waits until a further write could not hide behind the times that were seen.
    pub async fn settle(&self) {
        let left = self
            .settles_at
            .and_then(|at| at.duration_since(SystemTime::now()).ok());
        if let Some(left) = left {
            // The host's executor may have no timer.
            let nap = move || std::thread::sleep(left.min(COARSE_TICK));
            drop(tokio::task::spawn_blocking(nap).await);
        }
    }

    fn add(&mut self, value: impl Hash) {
        value.hash(&mut self.digest);
    }

    fn add_stamp(&mut self, other: &Self) {
        self.add(other.digest.finish());
        self.arrays.extend_from_slice(&other.arrays);
        self.settles_at = self.settles_at.max(other.settles_at);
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
        self.settles_at = self
            .settles_at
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

/// Takes stamps for one moment: it looks at each table once, however many views read it.
pub(super) struct Stamper<'a> {
    pub state: &'a SessionState,
    watched: &'a Watched,
    settings: Option<Stamp>,
    tables: Vec<(TableId, Stamp)>,
}

impl<'a> Stamper<'a> {
    pub fn new(state: &'a SessionState, watched: &'a Watched) -> Self {
        Self {
            state,
            watched,
            settings: None,
            tables: Vec::new(),
        }
    }

    /// A stamper for now.
    pub fn renewed(&self) -> Self {
        Self::new(self.state, self.watched)
    }

    pub async fn stamp(&mut self, tables: &[TableId]) -> Result<Stamp> {
        let state = self.state;
        let mut stamp = self
            .settings
            .get_or_insert_with(|| of_settings(state))
            .clone();
        for table in tables {
            if self.tables.iter().all(|(seen, _)| seen != table) {
                self.tables
                    .push((table.clone(), self.of_table(table).await?));
            }
            let seen = self.tables.iter().filter(|(seen, _)| seen == table);
            seen.for_each(|(_, part)| stamp.add_stamp(part));
        }
        Ok(stamp)
    }

    async fn of_table(&self, table: &TableId) -> Result<Stamp> {
        let (provider, mut stamp) = (table.provider()?, Stamp::default());
        if let Some(files) = self.watched.files_of(&provider) {
            files.iter().try_for_each(|file| stamp.add_file(file))?;
        } else if let Some(table) = provider.downcast_ref::<ParquetTable>()
            && let Some(files) = table.paths()
        {
            files.iter().try_for_each(|file| stamp.add_file(file))?;
        } else if let Some(table) = provider.downcast_ref::<BlockTable>() {
            stamp.add(table.version());
        } else if let Some(table) = provider.downcast_ref::<MemTable>() {
            stamp.add_batches(table).await;
        } else if let Some(table) = provider.downcast_ref::<ListingTable>() {
            stamp.add_listing(table, self.state).await?;
        } else {
            return plan_err!("changes to {} cannot be seen", table.name);
        }
        Ok(stamp)
    }
}

fn of_settings(state: &SessionState) -> Stamp {
    let mut entries = state.config_options().entries();
    entries.retain(|entry| !IDLE_SETTINGS.iter().any(|idle| entry.key.starts_with(idle)));
    let mut stamp = Stamp::default();
    entries
        .iter()
        .for_each(|entry| stamp.add((&entry.key, &entry.value)));
    stamp
}
