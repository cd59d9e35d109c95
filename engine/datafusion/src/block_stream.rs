//! Record batches as an Arrow IPC stream that is cut into blocks of the runtime.
//!
//! Materialized views and tables keep their rows this way. Only one block at a time is pinned, and
//! only while it is copied, so the runtime may spill all of a stream at any moment.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::buffer::Buffer;
use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::arrow::ipc::reader::StreamDecoder;
use datafusion::arrow::ipc::writer::StreamWriter;
use datafusion::common::{DataFusionError, Result};
use spillring::{Block, Need, Pool, Runtime, Share};

/// The size of a stream's blocks, apart from its last.
pub(crate) fn block_bytes(limit_bytes: usize) -> usize {
    (limit_bytes / 256)
        .next_power_of_two()
        .clamp(16 << 10, 256 << 10)
}

/// A pool without a minimum or a share, which therefore takes nothing from any query's.
pub(crate) fn spare_pool(runtime: &Runtime, name: &'static str) -> Pool {
    let pools = runtime.try_admit(&[Share::named(name).at_most(0).on_credit()]);
    let pool = pools.and_then(|mut pools| pools.pop());
    pool.expect("a share without a minimum always fits")
}

pub(crate) struct BlockWriter {
    pool: Pool,
    block_bytes: usize,
    stream: StreamWriter<Vec<u8>>,
    pub blocks: Vec<Block>,
    /// The total size of `blocks`.
    pub bytes: u64,
}

impl BlockWriter {
    pub fn new(schema: &Schema, pool: Pool, block_bytes: usize) -> Result<Self> {
        Ok(Self {
            pool,
            block_bytes,
            stream: StreamWriter::try_new(Vec::new(), schema)?,
            blocks: Vec::new(),
            bytes: 0,
        })
    }

    /// Appends a batch, and returns the blocks that it has filled.
    pub async fn write(&mut self, batch: &RecordBatch) -> Result<&[Block]> {
        let columns = batch.columns().iter().map(compact).collect();
        self.stream
            .write(&RecordBatch::try_new(batch.schema(), columns)?)?;
        self.flush(self.block_bytes).await
    }

    /// Ends the stream, and returns its last blocks.
    pub async fn finish(&mut self) -> Result<&[Block]> {
        self.stream.finish()?;
        self.flush(1).await
    }

    /// Moves what is encoded into blocks, while there are at least `least_bytes` of it.
    async fn flush(&mut self, least_bytes: usize) -> Result<&[Block]> {
        let (encoded, first, mut done) = (self.stream.get_mut(), self.blocks.len(), 0);
        while encoded.len() - done >= least_bytes {
            let len = self.block_bytes.min(encoded.len() - done);
            let mut block = self.pool.allocate(len).await.map_err(external)?;
            block.copy_from_slice(&encoded[done..done + len]);
            self.blocks.push(block.unpin());
            self.bytes += len as u64;
            done += len;
        }
        encoded.drain(..done);
        encoded.shrink_to(4 * self.block_bytes);
        Ok(&self.blocks[first..])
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

pub(crate) struct BlockReader {
    blocks: Arc<[Block]>,
    read_ahead_blocks: usize,
    /// The hint that a block gets once it has been read.
    need_after: Need,
    next: usize,
    undecoded: Buffer,
    decoder: StreamDecoder,
}

impl BlockReader {
    pub fn new(blocks: Arc<[Block]>, read_ahead_blocks: usize, need_after: Need) -> Self {
        Self {
            blocks,
            read_ahead_blocks,
            need_after,
            next: 0,
            undecoded: Buffer::default(),
            decoder: StreamDecoder::new(),
        }
    }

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
            let ahead = self.blocks[self.next..].iter().take(self.read_ahead_blocks);
            ahead
                .filter(|block| !block.is_resident())
                .for_each(Block::prefetch);
            self.undecoded = Buffer::from(&*block.pin().await.map_err(external)?);
            block.hint(self.need_after);
        }
    }
}

fn external(error: spillring::Error) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}
