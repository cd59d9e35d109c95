//! Turns row groups into batches, within an allowance of memory.
//!
//! Normally every column is open at once. Where a page of each would exceed the allowance, the
//! columns are read a band at a time into spill files, and the rows are put together from those.

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::physical_plan::SpillManager;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, SpillMetrics};
use futures::{StreamExt, TryStreamExt, stream};
use tokio::sync::mpsc;

use super::decode::{BatchSize, Buffers, decode};
use super::file::RowGroup;
use super::zip::{Batches, ColumnStream, zip};
use crate::host::limit_bytes;

const BATCH_BYTES: usize = 1 << 20;
const MIN_ALLOWANCE_BYTES: usize = 12 << 20;
/// What the reader of a band's spill file holds beside its batch.
const SPILL_READER_BYTES: usize = 64 << 10;
const MAX_LANES: usize = 8;
/// How many batches a lane may be ahead of its consumer. A page of many batches is decompressed at
/// once, so it takes a deep queue to keep both busy.
const LANE_DEPTHS: (usize, usize) = (2, 32);

/// What the pages that a scan has open may take.
#[derive(Clone, Copy, Debug)]
pub(super) struct Allowance {
    /// For all its readers together.
    pub bytes: usize,
    lane_depth: usize,
}

impl Allowance {
    pub fn within(limit_bytes: usize) -> Self {
        Self {
            bytes: (limit_bytes / 4).max(MIN_ALLOWANCE_BYTES),
            lane_depth: (limit_bytes / 8 / BATCH_BYTES).clamp(LANE_DEPTHS.0, LANE_DEPTHS.1),
        }
    }

    /// What one reader of these groups holds at most, as far as the footers tell. Never zero.
    pub fn reader_bytes(self, groups: &[RowGroup], schema: &Schema) -> usize {
        let held = groups.iter().map(|group| self.apply(group, schema));
        held.max().unwrap_or(0).max(1)
    }

    /// The pages and the batch that a reader of the group holds.
    fn apply(self, group: &RowGroup, schema: &Schema) -> usize {
        let costs = schema.fields().iter().map(|field| group.cost(field.name()));
        let (open, decoded) = costs.fold((0, 0), |(open, decoded), cost| {
            (open + cost.open_bytes, decoded + cost.decoded_bytes)
        });
        open.min(self.bytes) + decoded.min(BATCH_BYTES)
    }
}

/// Reads some of the columns of a scan, one row group after another.
pub(super) struct Reader {
    /// All the scan's columns. They decide the size of batches, so all readers cut alike.
    scanned: SchemaRef,
    /// The columns of this reader.
    schema: SchemaRef,
    max_rows: usize,
    allowance: Allowance,
    env: Arc<RuntimeEnv>,
    buffers: Arc<Buffers>,
}

impl Reader {
    pub fn new(schema: SchemaRef, context: &TaskContext, limit: Option<usize>) -> Self {
        let env = context.runtime_env();
        let batch_rows = context.session_config().batch_size();
        Self {
            scanned: Arc::clone(&schema),
            schema,
            max_rows: batch_rows.min(limit.unwrap_or(usize::MAX)).max(1),
            allowance: Allowance::within(limit_bytes(&env)),
            buffers: buffers(&env),
            env,
        }
    }

    /// Asks for the memory before reading. Otherwise the reader takes it without asking.
    pub fn try_reserve(&self, bytes: usize) -> bool {
        self.buffers.try_reserve(bytes)
    }

    /// Decodes on the thread that polls.
    pub fn read(self, groups: impl Iterator<Item = RowGroup> + Send + 'static) -> Batches {
        stream::iter(groups)
            .map(move |group| self.read_group(&group))
            .try_flatten()
            .boxed()
    }

    /// Decodes on up to `lanes` threads, each with its own columns, which keeps the order of the
    /// rows and takes hardly more memory than one thread.
    pub fn read_in_lanes(self, groups: Arc<[RowGroup]>, lanes: usize) -> Batches {
        let in_order =
            |groups: Arc<[RowGroup]>| (0..groups.len()).map(move |at| groups[at].clone());
        let lanes = lanes.min(MAX_LANES).min(self.schema.fields().len());
        if lanes < 2 {
            return self.read(in_order(groups));
        }
        // The lanes' queues together hold whole batches. The shallowest count as in transit.
        let queues = MemoryConsumer::new("ParquetScan").register(&self.env.memory_pool);
        let extra_bytes = (self.allowance.lane_depth - LANE_DEPTHS.0) * BATCH_BYTES;
        let depth = queues
            .try_grow(extra_bytes)
            .map_or(LANE_DEPTHS.0, |()| self.allowance.lane_depth);
        let streams = balance(&groups, &self.schema, lanes)
            .into_iter()
            .map(|columns| {
                let lane = Self {
                    scanned: Arc::clone(&self.scanned),
                    schema: Arc::new(self.schema.project(&columns)?),
                    allowance: Allowance {
                        bytes: self.allowance.bytes / lanes,
                        ..self.allowance
                    },
                    env: Arc::clone(&self.env),
                    buffers: buffers(&self.env),
                    ..self
                };
                let batches = on_own_thread(lane.read(in_order(Arc::clone(&groups))), depth)?;
                Ok(ColumnStream { columns, batches })
            });
        match streams.collect::<Result<_>>() {
            Ok(streams) => holding(zip(self.schema, streams), queues),
            Err(error) => stream::iter([Err(error)]).boxed(),
        }
    }

    fn read_group(&self, group: &RowGroup) -> Result<Batches> {
        if self.schema.fields().is_empty() {
            return Ok(self.count_rows(group.rows()));
        }
        let size = BatchSize::new(group, &self.scanned, self.max_rows, BATCH_BYTES);
        let held = self.allowance.apply(group, &self.schema);
        self.buffers.expect(held);
        let bands = self.bands(group);
        if bands.len() == 1 || !self.env.disk_manager.tmp_files_enabled() {
            return decode(group, &self.schema, size, &self.buffers);
        }
        let mut parts = Vec::new();
        for columns in bands {
            parts.push((Arc::new(self.schema.project(&columns)?), columns));
        }
        let (group, schema) = (group.clone(), Arc::clone(&self.schema));
        let (env, buffers) = (Arc::clone(&self.env), Arc::clone(&self.buffers));
        let transpose = async move {
            let mut streams = Vec::new();
            for (band, columns) in parts {
                let batches = decode(&group, &band, size, &buffers)?;
                let batches = through_spill_file(batches, band, &env).await?;
                streams.push(ColumnStream { columns, batches });
            }
            buffers.expect(BATCH_BYTES + streams.len() * SPILL_READER_BYTES);
            buffers.free_idle();
            Result::<_>::Ok(zip(schema, streams))
        };
        Ok(stream::once(transpose).try_flatten().boxed())
    }

    /// Divides the columns into runs that can be open together.
    fn bands(&self, group: &RowGroup) -> Vec<Vec<usize>> {
        let mut bands: Vec<Vec<usize>> = Vec::new();
        let mut room = 0;
        for (column, field) in self.schema.fields().iter().enumerate() {
            // A page that is too large by itself is no reason to set its column apart.
            let bytes = group
                .cost(field.name())
                .open_bytes
                .min(self.allowance.bytes / 2);
            match bands.last_mut() {
                Some(band) if bytes <= room => band.push(column),
                _ => {
                    bands.push(vec![column]);
                    room = self.allowance.bytes;
                }
            }
            room -= bytes;
        }
        bands
    }

    fn count_rows(&self, rows: usize) -> Batches {
        let (schema, step) = (Arc::clone(&self.schema), self.max_rows);
        let batches = (0..rows).step_by(step).map(move |start| {
            let options = RecordBatchOptions::new().with_row_count(Some(step.min(rows - start)));
            Ok(RecordBatch::try_new_with_options(
                Arc::clone(&schema),
                Vec::new(),
                &options,
            )?)
        });
        stream::iter(batches).boxed()
    }
}

fn buffers(env: &RuntimeEnv) -> Arc<Buffers> {
    Buffers::new(MemoryConsumer::new("ParquetScan").register(&env.memory_pool))
}

/// Deals the columns to lanes, the largest first and each to the lane with the least work.
fn balance(groups: &[RowGroup], schema: &Schema, lanes: usize) -> Vec<Vec<usize>> {
    let work = |name| {
        groups
            .iter()
            .map(|group| group.cost(name).decoded_bytes)
            .sum::<usize>()
    };
    let mut columns: Vec<_> = schema
        .fields()
        .iter()
        .map(|f| work(f.name()))
        .zip(0..)
        .collect();
    columns.sort_unstable();
    let mut dealt = vec![(0, Vec::new()); lanes];
    for (work, column) in columns.into_iter().rev() {
        if let Some((load, lane)) = dealt.iter_mut().min() {
            *load += work + 1;
            lane.push(column);
        }
    }
    dealt.into_iter().map(|(_, lane)| lane).collect()
}

/// Keeps `memory` reserved until the last batch.
fn holding(batches: Batches, memory: MemoryReservation) -> Batches {
    let next = async |(mut batches, memory): (Batches, _)| {
        Some((batches.next().await?, (batches, memory)))
    };
    stream::unfold((batches, memory), next).fuse().boxed()
}

/// Runs a stream `depth` batches ahead of its consumer. The thread ends when the consumer is dropped.
fn on_own_thread(batches: Batches, depth: usize) -> Result<Batches> {
    // Every message may wake a thread, so a deep queue takes several batches in one.
    let per_message = depth.div_ceil(4);
    let (sender, mut receiver) = mpsc::channel(depth / per_message);
    let mut messages = batches.ready_chunks(per_message);
    // DataFusion's own spill files are read through Tokio.
    let tokio = tokio::runtime::Handle::try_current();
    let lane = std::thread::Builder::new().name("spillring-scan".to_owned());
    lane.spawn(move || {
        let _context = tokio.as_ref().map(|tokio| tokio.enter());
        futures::executor::block_on(async {
            while let Some(message) = messages.next().await {
                let failed = message.iter().any(Result::is_err);
                if sender.send(message).await.is_err() || failed {
                    break;
                }
            }
            drop(messages);
        });
    })?;
    let messages = stream::poll_fn(move |cx| receiver.poll_recv(cx));
    Ok(messages.flat_map(stream::iter).boxed())
}

async fn through_spill_file(
    mut batches: Batches,
    schema: SchemaRef,
    env: &Arc<RuntimeEnv>,
) -> Result<Batches> {
    let metrics = SpillMetrics::new(&ExecutionPlanMetricsSet::new(), 0);
    let spills = SpillManager::new(Arc::clone(env), metrics, schema);
    let mut file = spills.create_in_progress_file("scanning many columns")?;
    while let Some(batch) = batches.try_next().await? {
        file.append_batch(&batch)?;
        // Lets a cancelled query stop here.
        tokio::task::consume_budget().await;
    }
    Ok(match file.finish()? {
        Some(file) => spills.read_spill_as_stream_unbuffered(file, None)?.boxed(),
        None => stream::empty().boxed(),
    })
}
