//! Stores a view's rows as an Arrow IPC stream, split into blocks of the runtime.
//!
//! 1. Only one page at a time is pinned, and only while it is copied.
//! 2. While a [`Lease`] exists no page is discardable, so a reader finds them all, in memory or on
//!    disk. When the last lease ends, the pages become discardable again.

use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::arrow::array::{Array, RecordBatch};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::execution::SendableRecordBatchStream;
use futures::TryStreamExt;
use parking_lot::Mutex;
use spillring::{Block, Need, Runtime};

use super::benefit::{self, Reads};
use super::info::{ViewOptions, ViewState};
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
    state: Mutex<PagesState>,
}

#[derive(Debug)]
struct PagesState {
    /// `None` once any of them is lost.
    blocks: Option<Arc<[Block]>>,
    leases: usize,
    reads: Reads,
}

impl Pages {
    /// Stores `batches`. Returns `None` if pages were discarded while it was writing, or if the
    /// result is too large, or is slower to read from disk than to compute.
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
            let is_slower_from_disk =
                needs_disk && !beats_recomputing(writer.stream.bytes, start.elapsed());
            if !options.kept
                && (is_slower_from_disk
                    || writer.stream.bytes > largest_bytes
                    || writer.has_lost_pages())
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
            state: Mutex::new(PagesState {
                blocks: Some(writer.stream.blocks.into()),
                leases: 0,
                reads: Reads::new(options.expected_reads, benefit::now()),
            }),
        };
        Ok(Arc::new(pages).lease())
    }

    pub fn lease(self: &Arc<Self>) -> Option<Lease> {
        let mut state = self.state.lock();
        let blocks = state.blocks.clone()?;
        if state.leases == 0 && !blocks.iter().all(Block::keep) {
            state.blocks = None;
            return None;
        }
        state.leases += 1;
        let pages = self.clone();
        Some(Lease { pages, blocks })
    }

    pub fn state(&self) -> ViewState {
        let mut state = self.state.lock();
        state
            .blocks
            .take_if(|blocks| blocks.iter().any(Block::is_discarded));
        match &state.blocks {
            None => ViewState::Discarded,
            Some(blocks) if blocks.iter().all(Block::is_resident) => ViewState::InMemory,
            Some(_) => ViewState::OnDisk,
        }
    }

    pub fn rank(&self) -> f64 {
        self.state.lock().reads.rank(self.cost, self.bytes)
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
        self.pages.state.lock().reads.add_one(benefit::now());
        let need_after = need(self.pages.is_pageable);
        BlockReader::new(self.blocks.clone(), READ_AHEAD_PAGES, need_after)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let (pages, mut state) = (&self.pages, self.pages.state.lock());
        state.leases -= 1;
        if state.leases > 0 {
            return;
        }
        if !pages.is_pageable && !self.blocks.iter().all(Block::is_resident) {
            state.blocks = None;
            return;
        }
        let rank = (!pages.is_kept).then(|| state.reads.rank(pages.cost, pages.bytes));
        self.blocks
            .iter()
            .for_each(|block| make_evictable(block, rank, pages.is_pageable));
    }
}

fn need(is_pageable: bool) -> Need {
    if is_pageable { Need::Later } else { Need::Soon }
}

/// Lets the runtime evict a page before any query's blocks. One without a rank is never dropped.
fn make_evictable(block: &Block, rank: Option<f64>, is_pageable: bool) {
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

    /// Writes `batch` in slices of about one page, so that a reader holds no more than that.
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
            self.make_latest_evictable(pages);
        }
        self.rows += batch.num_rows();
        Ok(())
    }

    async fn finish(&mut self) -> Result<()> {
        let pages = self.stream.finish().await?.len();
        self.make_latest_evictable(pages);
        Ok(())
    }

    fn make_latest_evictable(&self, pages: usize) {
        let reads = Reads::new(self.options.expected_reads, benefit::now());
        let rank =
            (!self.options.kept).then(|| reads.rank(self.start.elapsed(), self.stream.bytes));
        let latest = self.stream.blocks.iter().rev().take(pages).rev();
        latest.for_each(|block| make_evictable(block, rank, self.options.pageable));
    }

    /// Checks only the pages that are likeliest to be dropped: ranks fall as the result grows.
    fn has_lost_pages(&self) -> bool {
        let blocks = &self.stream.blocks;
        let latest = blocks.iter().rev().take(2);
        latest.chain(blocks.first()).any(Block::is_discarded)
    }
}
