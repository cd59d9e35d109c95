//! Runs `COPY`: hands the query's batches to a blocking thread, which encodes and writes them.

use std::hash::{BuildHasher, RandomState};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;
use std::{fmt, fs};

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{Result, exec_datafusion_err};
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::datasource::sink::DataSink;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType};
use futures::TryStreamExt;
use tokio::sync::mpsc;

use super::destination::{Destination, Existing, folder_of};
use super::encoder::{Encoder, Written, describe};
use super::file::PendingFile;
use super::folder::PendingFolder;
use super::format::Format;
use super::hive;
use super::upload::PendingObjects;

#[derive(Clone, Debug)]
pub(super) enum Location {
    Local(PathBuf),
    Remote(ListingTableUrl),
}

/// What one `COPY` writes, and where. Its input comes with equal `keys` together.
#[derive(Clone, Debug)]
pub(super) struct FileSink {
    /// The target as the statement spells it.
    pub name: String,
    pub location: Location,
    pub is_single_file: bool,
    pub existing: Existing,
    pub format: Format,
    pub schema: SchemaRef,
    /// The columns that name folders.
    pub keys: Vec<usize>,
    /// The columns that go into files.
    pub stored: Vec<usize>,
}

/// What the writing thread receives. If the channel closes before the end, the query has failed.
enum Message {
    Rows(RecordBatch),
    End,
}

impl FileSink {
    fn destination(&self, env: &RuntimeEnv) -> Written<Box<dyn Destination>> {
        Ok(match &self.location {
            Location::Local(path) if self.is_single_file => {
                fs::create_dir_all(folder_of(path))?;
                Box::new(PendingFile::create(path)?)
            }
            Location::Local(path) => Box::new(PendingFolder::create(path, self.existing)?),
            Location::Remote(url) => {
                let (store, path) = (env.object_store(url)?, url.prefix().clone());
                Box::new(match self.is_single_file {
                    true => PendingObjects::object(store, path),
                    false => PendingObjects::folder(store, path, self.existing)?,
                })
            }
        })
    }

    fn write(&self, env: &RuntimeEnv, mut messages: mpsc::Receiver<Message>) -> Written<u64> {
        let mut destination = self.destination(env)?;
        let schema = self.schema.project(&self.stored)?;
        let (run, extension, mut files) = (run_name(), self.format.extension(), 0..);
        let mut create = |folder: &str| -> Written<Box<dyn Encoder>> {
            let number: u64 = files.next().unwrap_or_default();
            let sink = destination.create(&format!("{folder}part-{run}-{number}.{extension}"))?;
            let scratch = destination.scratch_folder();
            self.format.open(sink, &schema, &scratch)
        };
        // A result without rows still makes a file, unless it would need a partition to be in.
        let mut open = match self.keys.is_empty() {
            true => Some((String::new(), create("")?)),
            false => None,
        };
        let mut rows = 0;
        while let Message::Rows(batch) = messages.blocking_recv().ok_or("the query failed")? {
            let _span = tracing::debug_span!("write output").entered();
            let stored = batch.project(&self.stored)?;
            for (run, folder) in hive::folders(&batch.project(&self.keys)?)? {
                if let Some((_, encoder)) = open.take_if(|(current, _)| *current != folder) {
                    encoder.finish()?;
                }
                let (_, encoder) = match &mut open {
                    Some(open) => open,
                    none => none.insert((folder.clone(), create(&folder)?)),
                };
                encoder.write(&stored.slice(run.start, run.len()))?;
            }
            rows += batch.num_rows() as u64;
        }
        open.map_or(Ok(()), |(_, encoder)| encoder.finish())?;
        destination.commit()?;
        Ok(rows)
    }
}

/// Tells the files of this run from those of others in one folder. Later runs sort later.
fn run_name() -> String {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let random = RandomState::new().hash_one(now) as u32;
    format!("{:011x}{random:08x}", now.as_millis())
}

#[async_trait]
impl DataSink for FileSink {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    async fn write_all(
        &self,
        mut batches: SendableRecordBatchStream,
        context: &Arc<TaskContext>,
    ) -> Result<u64> {
        let (sender, receiver) = mpsc::channel(1);
        let (sink, env) = (self.clone(), context.runtime_env());
        let writer = tokio::task::spawn_blocking(move || sink.write(&env, receiver));
        // A send fails only if the writer has, and its error is reported below.
        let feed = async {
            while let Some(batch) = batches.try_next().await? {
                let _ = sender.send(Message::Rows(batch)).await;
            }
            let _ = sender.send(Message::End).await;
            Result::<()>::Ok(())
        };
        let fed = tokio::select! {
            biased;
            () = sender.closed() => Ok(()),
            fed = feed => fed,
        };
        drop((batches, sender));
        // Waiting even after a failure lets the writer remove what it has written.
        let written = writer.await.unwrap_or_else(|panic| Err(panic.into()));
        fed?;
        if let Some(listings) = context.runtime_env().cache_manager.get_list_files_cache() {
            listings.clear();
        }
        written.map_err(|e| exec_datafusion_err!("cannot write {}: {}", self.name, describe(&*e)))
    }
}

impl DisplayAs for FileSink {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let (name, format) = (&self.name, self.format.extension());
        write!(f, "SpillringFileSink(to={name}, format={format})")
    }
}
