//! A view's rows: an Arrow stream, cut into blocks of the runtime.
//!
//! 1. Only one page at a time is pinned, and only while it is copied.
//! 2. While a [`Lease`] exists no page is discardable, so a reader finds them all, in memory or on
//!    disk. When the last one ends they are offered to the runtime again.

use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::arrow::array::{Array, RecordBatch};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::execution::SendableRecordBatchStream;
use futures::TryStreamExt;
use parking_lot::Mutex;
use spillring::{Block, Need, Runtime};

use super::worth::{self, Reads};
use super::{ViewOptions, ViewState};
use crate::block_stream::{BlockReader, BlockWriter, block_bytes, spare_pool};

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
            let needs_disk = writer.stream.bytes > limit_bytes as u64;
            let is_hopeless =
                needs_disk && !beats_recomputing(writer.stream.bytes, start.elapsed());
            if !options.kept
                && (is_hopeless || writer.stream.bytes > largest_bytes || writer.is_lost())
            {
                return Ok(None);
            }
        }
        drop(batches);
        writer.finish().await?;

        let (bytes, cost) = (writer.stream.bytes, start.elapsed());
        let is_pageable = options.kept || (options.pageable && beats_recomputing(bytes, cost));
        let pages = Self {
            bytes,
            rows: writer.rows,
            cost,
            is_kept: options.kept,
            is_pageable,
            held: Mutex::new(Held {
                blocks: Some(writer.stream.blocks.into()),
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
    pub fn reader(&self) -> BlockReader {
        self.pages.held.lock().reads.add_one(worth::now());
        let need_after = need(self.pages.is_pageable);
        BlockReader::new(self.blocks.clone(), READ_AHEAD_PAGES, need_after)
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

fn need(is_pageable: bool) -> Need {
    if is_pageable { Need::Later } else { Need::Soon }
}

/// Lets the runtime have a page's memory before any other. One without a rank is never dropped.
fn offer(block: &Block, rank: Option<f64>, is_pageable: bool) {
    block.hint(need(is_pageable));
    if let Some(rank) = rank {
        block.make_discardable(rank * block.len() as f64);
    }
}

struct Writer {
    stream: BlockWriter,
    options: ViewOptions,
    page_bytes: usize,
    schema: SchemaRef,
    start: Instant,
    rows: usize,
}

impl Writer {
    fn new(schema: &SchemaRef, runtime: &Runtime, options: ViewOptions) -> Result<Self> {
        let pool = spare_pool(runtime, "materialized view");
        let page_bytes = block_bytes(runtime.limit_bytes());
        Ok(Self {
            stream: BlockWriter::new(schema, pool, page_bytes)?,
            options,
            page_bytes,
            schema: schema.clone(),
            start: Instant::now(),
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
        let batch = RecordBatch::try_new(self.schema.clone(), batch.columns().to_vec())?;
        for start in (0..batch.num_rows()).step_by(step) {
            let slice = batch.slice(start, step.min(batch.num_rows() - start));
            let pages = self.stream.write(&slice).await?.len();
            self.offer_latest(pages);
        }
        self.rows += batch.num_rows();
        Ok(())
    }

    async fn finish(&mut self) -> Result<()> {
        let pages = self.stream.finish().await?.len();
        self.offer_latest(pages);
        Ok(())
    }

    fn offer_latest(&self, pages: usize) {
        let reads = Reads::new(self.options.expected_reads, worth::now());
        let rank =
            (!self.options.kept).then(|| reads.rank(self.start.elapsed(), self.stream.bytes));
        let latest = self.stream.blocks.iter().rev().take(pages).rev();
        latest.for_each(|block| offer(block, rank, self.options.pageable));
    }

    /// A cheap early sign. Pages rank lower as the result grows, so the latest go first.
    fn is_lost(&self) -> bool {
        let blocks = &self.stream.blocks;
        let latest = blocks.iter().rev().take(2);
        latest.chain(blocks.first()).any(Block::is_discarded)
    }
}
