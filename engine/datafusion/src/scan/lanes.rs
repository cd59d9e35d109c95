//! Decodes one ordered stream on several threads, which are its lanes.
//!
//! Lanes usually divide the columns, which takes hardly more memory than one thread. Where one column
//! is most of the work, they take whole row groups in turn, and each decodes ahead until its turn comes.

use std::pin::pin;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::internal_err;
use datafusion::error::Result;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use futures::future::{Either, select};
use futures::{StreamExt, TryStreamExt, stream};
use tokio::sync::mpsc;

use super::reader::{BATCH_BYTES, Reader};
use super::zip::{Batches, ColumnStream, zip};

const MAX_LANES: usize = 8;
/// How many batches a lane may be ahead of its consumer. A page of many batches is decompressed at
/// once, so it takes a deep queue to keep both busy. The shallowest queue counts as in transit.
const MIN_DEPTH: usize = 2;
const MAX_DEPTH: usize = 32;
/// Taking turns costs memory, so it must promise this many times the speed of dividing the columns.
const LEAST_GAIN: f64 = 1.25;

/// All the rows of `reader` in order, decoded on up to `threads` threads.
pub(super) fn read(reader: Arc<Reader>, threads: usize) -> Result<Batches> {
    let columns = column_lanes(&reader, threads);
    let queues = MemoryConsumer::new("ParquetScan").register(&reader.env.memory_pool);
    let depth = (reader.allowance.queue_bytes / BATCH_BYTES).clamp(MIN_DEPTH, MAX_DEPTH);
    let turns = (2..=threads.min(MAX_LANES)).rev();
    let turns = turns.filter_map(|lanes| Turns::new(&reader, lanes, 2 * depth / lanes));
    if let Some(turns) = turns.max_by(|a, b| a.speedup.total_cmp(&b.speedup))
        && turns.speedup >= LEAST_GAIN * speedup(&columns)
        && let Some(readers) = turns.reserve(&reader, &queues)
    {
        return Ok(holding(turns.read(readers)?, queues));
    }

    let all = 0..reader.groups.len();
    // A single lane still filters while its consumer works.
    if columns.len() < 2 && (threads < 2 || columns.is_empty() || reader.filter.is_empty()) {
        return Ok(reader.read(all));
    }
    // The lanes' queues together hold whole batches.
    let grown = queues.try_grow((depth - MIN_DEPTH) * BATCH_BYTES);
    let depth = grown.map_or(MIN_DEPTH, |()| depth);
    let allowance_bytes = reader.allowance.bytes / columns.len();
    let streams = columns.into_iter().map(|ColumnLane { columns, .. }| {
        let lane = reader.sibling(Arc::new(reader.schema.project(&columns)?), allowance_bytes);
        let batches = on_own_thread(Arc::new(lane).read(all.clone()), depth)?;
        Ok(ColumnStream { columns, batches })
    });
    let streams = streams.collect::<Result<_>>()?;
    Ok(holding(zip(Arc::clone(&reader.schema), streams), queues))
}

#[derive(Clone, Default)]
struct ColumnLane {
    work: usize,
    columns: Vec<usize>,
}

/// Deals the columns to lanes, the largest first and each to the lane with the least work.
fn column_lanes(reader: &Reader, threads: usize) -> Vec<ColumnLane> {
    let (groups, fields) = (&reader.groups, reader.schema.fields());
    let filter_bytes = groups.iter().map(|group| reader.filter_bytes(group));
    let filter_bytes = filter_bytes.max().unwrap_or(0).max(1);
    let most = match reader.filter.has_runtime_filters() {
        true => 1,
        false => (reader.allowance.bytes / 2 / filter_bytes).clamp(1, MAX_LANES),
    };
    let work = |name| -> usize { groups.iter().map(|g| g.cost(name).decoded_bytes).sum() };
    let mut columns = Vec::from_iter(fields.iter().map(|field| work(field.name())).zip(0..));
    columns.sort_unstable();
    let mut lanes = vec![ColumnLane::default(); threads.min(most).min(fields.len())];
    for (work, column) in columns.into_iter().rev() {
        if let Some(lane) = lanes.iter_mut().min_by_key(|lane| lane.work) {
            lane.work += work + 1;
            lane.columns.push(column);
        }
    }
    lanes
}

/// Without columns there is no work that other lanes could speed up.
fn speedup(lanes: &[ColumnLane]) -> f64 {
    let work = lanes.iter().map(|lane| lane.work);
    (work.clone().max()).map_or(f64::INFINITY, |most| {
        work.sum::<usize>() as f64 / most as f64
    })
}

/// Lanes that take row groups in turn.
struct Turns {
    lanes: usize,
    depth: usize,
    speedup: f64,
}

impl Turns {
    /// `None` unless the scan's allowance covers this many readers, and each has several groups.
    fn new(reader: &Reader, lanes: usize, depth: usize) -> Option<Self> {
        let batches = || reader.groups.iter().map(|group| reader.batches_in(group));
        // What a lane has not decoded ahead, its consumer waits for.
        let awaited: usize = batches().map(|all| all.saturating_sub(depth)).sum();
        let speedup = batches().sum::<usize>() as f64 / awaited as f64;
        let fits = depth >= MIN_DEPTH && lanes * reader.held_bytes() <= reader.allowance.bytes;
        (fits && reader.groups.len() >= 2 * lanes).then(|| Self {
            lanes,
            depth,
            speedup: speedup.min(lanes as f64),
        })
    }

    /// A reader for each lane, if there is memory for them and their `queues`.
    fn reserve(&self, reader: &Reader, queues: &MemoryReservation) -> Option<Vec<Reader>> {
        let open = |_| {
            let lane = reader.sibling(Arc::clone(&reader.schema), reader.allowance.bytes);
            lane.try_reserve(reader.held_bytes()).then_some(lane)
        };
        let readers = (0..self.lanes).map(open).collect::<Option<_>>()?;
        let queued = self.lanes * self.depth - MIN_DEPTH;
        queues.try_grow(queued * BATCH_BYTES).ok().map(|()| readers)
    }

    /// A lane ends each of its groups with an empty batch.
    fn read(&self, readers: Vec<Reader>) -> Result<Batches> {
        let groups = 0..readers[0].groups.len();
        let start = |(first, reader): (usize, Reader)| {
            let (own, reader) = ((first..groups.end).step_by(self.lanes), Arc::new(reader));
            let batches = stream::iter(own).flat_map(move |group| {
                let end = RecordBatch::new_empty(Arc::clone(&reader.schema));
                let rows = Arc::clone(&reader).read(group..group + 1);
                rows.chain(stream::iter([Ok(end)]))
            });
            on_own_thread(batches.boxed(), self.depth)
        };
        let lanes = readers.into_iter().enumerate().map(start);
        let lanes: Vec<_> = lanes.collect::<Result<_>>()?;
        let in_turn = stream::try_unfold((lanes, groups), async |(mut lanes, mut groups)| {
            while !groups.is_empty() {
                let turn = groups.start % lanes.len();
                match lanes[turn].try_next().await? {
                    Some(batch) if batch.num_rows() == 0 => groups.start += 1,
                    Some(batch) => return Ok(Some((batch, (lanes, groups)))),
                    None => return internal_err!("a lane of a scan ended early"),
                }
            }
            Ok(None)
        });
        Ok(in_turn.boxed())
    }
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
            let mut closed = pin!(sender.closed());
            while let Either::Right((Some(message), _)) = select(&mut closed, messages.next()).await
            {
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
