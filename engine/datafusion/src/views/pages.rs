//! A view's rows: an Arrow stream, cut into blocks of the runtime.
//!
//! 1. Only one page at a time is pinned, and only while it is copied.
//! 2. While a [`Lease`] exists no page is discardable, so a reader finds them all, in memory or on
//!    disk. When the last one ends they are offered to the runtime again.

use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::buffer::Buffer;
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::arrow::ipc::reader::StreamDecoder;
use datafusion::arrow::ipc::writer::StreamWriter;
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::SendableRecordBatchStream;
use futures::TryStreamExt;
use parking_lot::Mutex;
use spillring::{Block, Need, Pool, Runtime, Share};

use super::worth::{self, Reads};
use super::{ViewOptions, ViewState};

const READ_AHEAD_PAGES: usize = 4;

#[derive(Debug)]
pub(super) struct Pages {
    pub bytes: u64,
    pub rows: usize,
    /// How long the rows took to compute.
    pub cost: Duration,
    is_kept: bool,
    is_pageable: bool,
    held: Mutex<Held>,
}

#[derive(Debug)]
struct Held {
    /// `None` once any of them is lost.
    blocks: Option<Arc<[Block]>>,
    leases: usize,
    reads: Reads,
}

impl Pages {
    /// Stores `batches`. `None` if they were discarded as they came, or are not worth their size.
    pub async fn store(
        mut batches: SendableRecordBatchStream,
        schema: &SchemaRef,
        runtime: &Runtime,
        options: ViewOptions,
        largest_bytes: u64,
    ) -> Result<Option<Lease>> {
        let (start, limit_bytes) = (Instant::now(), runtime.limit_bytes());
        let beats_recomputing = |bytes, cost| runtime.reload_time(bytes) < cost;
        let mut writer = Writer::new(schema, runtime, options)?;
        while let Some(batch) = batches.try_next().await? {
            writer.write(&batch).await?;
            let needs_disk = writer.bytes > limit_bytes as u64;
            let is_hopeless = needs_disk && !beats_recomputing(writer.bytes, start.elapsed());
            if !options.kept && (is_hopeless || writer.bytes > largest_bytes || writer.is_lost()) {
                return Ok(None);
            }
        }
        drop(batches);
        writer.stream.finish()?;
        writer.flush(1).await?;

        let (bytes, cost) = (writer.bytes, start.elapsed());
        let is_pageable = options.kept || (options.pageable && beats_recomputing(bytes, cost));
        let pages = Self {
            bytes,
            rows: writer.rows,
            cost,
            is_kept: options.kept,
            is_pageable,
            held: Mutex::new(Held {
                blocks: Some(writer.blocks.into()),
                leases: 0,
                reads: Reads::new(options.expected_reads, worth::now()),
            }),
        };
        Ok(Arc::new(pages).lease())
    }

    pub fn lease(self: &Arc<Self>) -> Option<Lease> {
        let mut held = self.held.lock();
        let blocks = held.blocks.clone()?;
        if held.leases == 0 && !blocks.iter().all(Block::keep) {
            held.blocks = None;
            return None;
        }
        held.leases += 1;
        let pages = self.clone();
        Some(Lease { pages, blocks })
    }

    pub fn state(&self) -> ViewState {
        let mut held = self.held.lock();
        held.blocks
            .take_if(|blocks| blocks.iter().any(Block::is_discarded));
        match &held.blocks {
            None => ViewState::Discarded,
            Some(blocks) if blocks.iter().all(Block::is_resident) => ViewState::InMemory,
            Some(_) => ViewState::OnDisk,
        }
    }

    pub fn rank(&self) -> f64 {
        self.held.lock().reads.rank(self.cost, self.bytes)
    }
}

/// The right to read all of a view's pages.
#[derive(Debug)]
pub(super) struct Lease {
    pub pages: Arc<Pages>,
    blocks: Arc<[Block]>,
}

impl Lease {
    pub fn reader(&self) -> Reader {
        self.pages.held.lock().reads.add_one(worth::now());
        Reader {
            blocks: self.blocks.clone(),
            is_pageable: self.pages.is_pageable,
            next: 0,
            undecoded: Buffer::default(),
            decoder: StreamDecoder::new(),
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let (pages, mut held) = (&self.pages, self.pages.held.lock());
        held.leases -= 1;
        if held.leases > 0 {
            return;
        }
        if !pages.is_pageable && !self.blocks.iter().all(Block::is_resident) {
            held.blocks = None;
            return;
        }
        let rank = (!pages.is_kept).then(|| held.reads.rank(pages.cost, pages.bytes));
        self.blocks
            .iter()
            .for_each(|block| offer(block, rank, pages.is_pageable));
    }
}

/// Lets the runtime have a page's memory before any other. One without a rank is never dropped.
fn offer(block: &Block, rank: Option<f64>, is_pageable: bool) {
    block.hint(if is_pageable { Need::Later } else { Need::Soon });
    if let Some(rank) = rank {
        block.make_discardable(rank * block.len() as f64);
    }
}

pub(super) struct Reader {
    blocks: Arc<[Block]>,
    is_pageable: bool,
    next: usize,
    undecoded: Buffer,
    decoder: StreamDecoder,
}

impl Reader {
    pub async fn next(&mut self) -> Result<Option<RecordBatch>> {
        loop {
            if let Some(batch) = self.decoder.decode(&mut self.undecoded)? {
                return Ok(Some(batch));
            }
            let Some(block) = self.blocks.get(self.next) else {
                self.decoder.finish()?;
                return Ok(None);
            };
            self.next += 1;
            let ahead = self.blocks[self.next..].iter().take(READ_AHEAD_PAGES);
            ahead
                .filter(|block| !block.is_resident())
                .for_each(Block::prefetch);
            self.undecoded = Buffer::from(&*block.pin().await.map_err(external)?);
            offer(block, None, self.is_pageable);
        }
    }
}

struct Writer {
    pool: Pool,
    options: ViewOptions,
    page_bytes: usize,
    schema: SchemaRef,
    stream: StreamWriter<Vec<u8>>,
    start: Instant,
    blocks: Vec<Block>,
    bytes: u64,
    rows: usize,
}

impl Writer {
    fn new(schema: &SchemaRef, runtime: &Runtime, options: ViewOptions) -> Result<Self> {
        // With no minimum and no share, the pool takes nothing from any query's.
        let share = Share::named("materialized view").at_most(0).on_credit();
        let pool = runtime
            .try_admit(&[share])
            .and_then(|mut pools| pools.pop());
        Ok(Self {
            pool: pool.expect("a share without a minimum always fits"),
            options,
            page_bytes: (runtime.limit_bytes() / 256)
                .next_power_of_two()
                .clamp(16 << 10, 256 << 10),
            schema: schema.clone(),
            stream: StreamWriter::try_new(Vec::new(), schema)?,
            start: Instant::now(),
            blocks: Vec::new(),
            bytes: 0,
            rows: 0,
        })
    }

    /// Cuts `batch` to about a page, which is then all that a reader holds.
    async fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let sizes = batch
            .columns()
            .iter()
            .map(|column| column.to_data().get_slice_memory_size());
        let bytes = sizes.sum::<Result<usize, _>>()?;
        let step = batch
            .num_rows()
            .div_ceil(bytes / self.page_bytes + 1)
            .max(1);
        for start in (0..batch.num_rows()).step_by(step) {
            let slice = batch.slice(start, step.min(batch.num_rows() - start));
            let columns = slice.columns().iter().map(compact).collect();
            self.stream
                .write(&RecordBatch::try_new(self.schema.clone(), columns)?)?;
            self.flush(self.page_bytes).await?;
        }
        self.rows += batch.num_rows();
        Ok(())
    }

    /// Moves what is encoded into pages, while there are at least `least_bytes` of it.
    async fn flush(&mut self, least_bytes: usize) -> Result<()> {
        let (encoded, mut done) = (self.stream.get_mut(), 0);
        while encoded.len() - done >= least_bytes {
            let len = self.page_bytes.min(encoded.len() - done);
            let mut page = self.pool.allocate(len).await.map_err(external)?;
            page.copy_from_slice(&encoded[done..done + len]);
            done += len;
            self.bytes += len as u64;

            let reads = Reads::new(self.options.expected_reads, worth::now());
            let rank = (!self.options.kept).then(|| reads.rank(self.start.elapsed(), self.bytes));
            let block = page.unpin();
            offer(&block, rank, self.options.pageable);
            self.blocks.push(block);
        }
        encoded.drain(..done);
        Ok(())
    }

    /// A cheap early sign. Pages rank lower as the result grows, so the latest go first.
    fn is_lost(&self) -> bool {
        let latest = self.blocks.iter().rev().take(2);
        latest.chain(self.blocks.first()).any(Block::is_discarded)
    }
}

/// A slice of string views would be written with all the text that its array points into.
fn compact(column: &ArrayRef) -> ArrayRef {
    match column.data_type() {
        DataType::Utf8View => Arc::new(column.as_string_view().gc()),
        DataType::BinaryView => Arc::new(column.as_binary_view().gc()),
        _ => column.clone(),
    }
}

fn external(error: spillring::Error) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}
