//! A run of a table's rows, which is the unit that one thread scans.
//!
//! Its columns are stored in a few groups, each a stream of its own with the same batch boundaries.
//! A query reads only the groups that hold its columns.

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::compute::concat_batches;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{Result, internal_datafusion_err};
use spillring::{Block, Need, Pool, Runtime};

use crate::block_stream::{BlockReader, BlockWriter, block_bytes, spare_pool};
use crate::pieces::{PIECE_BYTES, pieces};

const SEGMENT_BYTES: u64 = 16 << 20;
/// A reader or a writer holds about a block for each group.
pub(super) const MAX_GROUPS: usize = 8;
/// Each group takes at least a page of memory, so a statement that stores fewer bytes than
/// this, such as an `INSERT` of one row, gets one group.
const GROUPED_BYTES: usize = 32 << 10;
const READ_AHEAD_BLOCKS: usize = 2;

#[derive(Clone, Debug)]
pub(super) struct Segment {
    pub rows: usize,
    pub bytes: u64,
    /// Group `g` holds this many columns, from column `g * group_width` on.
    group_width: usize,
    groups: Arc<[Arc<[Block]>]>,
}

impl Segment {
    /// Reads the table's `columns`, whose schema is `schema`.
    pub fn reader(&self, columns: &[usize], schema: SchemaRef) -> SegmentReader {
        let mut wanted = Vec::from_iter(columns.iter().map(|column| column / self.group_width));
        wanted.sort_unstable();
        wanted.dedup();
        let locate = |column: &usize| {
            let reader = wanted.partition_point(|&group| group < column / self.group_width);
            (reader, column % self.group_width)
        };
        let open = |&group: &usize| {
            let blocks = Arc::clone(&self.groups[group]);
            BlockReader::new(blocks, READ_AHEAD_BLOCKS, Need::Later)
        };
        SegmentReader {
            columns: columns.iter().map(locate).collect(),
            readers: wanted.iter().map(open).collect(),
            schema,
            rows_left: self.rows,
        }
    }
}

pub(super) struct SegmentReader {
    readers: Vec<BlockReader>,
    /// For each column, the index of its reader and its index in that reader's batches.
    columns: Vec<(usize, usize)>,
    schema: SchemaRef,
    rows_left: usize,
}

impl SegmentReader {
    pub async fn next(&mut self, max_rows_without_columns: usize) -> Result<Option<RecordBatch>> {
        if self.rows_left == 0 {
            return Ok(None);
        }
        let mut parts = Vec::new();
        for reader in &mut self.readers {
            let too_short = || internal_datafusion_err!("a table's segment has lost rows");
            parts.push(reader.next().await?.ok_or_else(too_short)?);
        }
        let rows = match parts.first() {
            Some(part) => part.num_rows(),
            None => self.rows_left.min(max_rows_without_columns),
        };
        self.rows_left -= rows;
        let columns = self.columns.iter();
        let columns = columns.map(|&(part, column)| Arc::clone(parts[part].column(column)));
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        let schema = Arc::clone(&self.schema);
        let batch = RecordBatch::try_new_with_options(schema, columns.collect(), &options)?;
        Ok(Some(batch))
    }
}

/// Stores batches of one schema as segments.
pub(super) struct SegmentWriter {
    pool: Pool,
    block_bytes: usize,
    pending: Vec<RecordBatch>,
    pending_bytes: usize,
    open: Option<OpenSegment>,
    finished: Vec<Segment>,
}

struct OpenSegment {
    /// Each with the indexes of its columns.
    groups: Vec<(Vec<usize>, BlockWriter)>,
    group_width: usize,
    rows: usize,
}

impl OpenSegment {
    fn bytes(&self) -> u64 {
        self.groups.iter().map(|(_, writer)| writer.bytes).sum()
    }
}

impl SegmentWriter {
    pub fn new(runtime: &Runtime) -> Self {
        Self {
            pool: spare_pool(runtime, "table"),
            block_bytes: block_bytes(runtime.limit_bytes()),
            pending: Vec::new(),
            pending_bytes: 0,
            open: None,
            finished: Vec::new(),
        }
    }

    /// Small batches, such as those of a selective filter, are stored together.
    pub async fn write(&mut self, batch: RecordBatch) -> Result<()> {
        let bytes = batch.get_array_memory_size();
        let fields = batch.schema_ref().flattened_fields();
        // The dictionaries of several batches may not fit one type of key.
        let has_dictionary = fields.iter().any(|field| field.dict_is_ordered().is_some());
        if has_dictionary || self.pending_bytes + bytes > PIECE_BYTES {
            self.store_pending().await?;
        }
        self.pending.push(batch);
        self.pending_bytes += bytes;
        if self.pending_bytes > PIECE_BYTES {
            self.store_pending().await?;
        }
        Ok(())
    }

    async fn store_pending(&mut self) -> Result<()> {
        self.pending_bytes = 0;
        let batch = match std::mem::take(&mut self.pending).as_slice() {
            [] => return Ok(()),
            [one] => one.clone(),
            several => concat_batches(several[0].schema_ref(), several)?,
        };
        for piece in pieces(batch) {
            let mut open = match self.open.take() {
                Some(open) => open,
                None => self.start(&piece)?,
            };
            for (columns, writer) in &mut open.groups {
                release(writer.write(&piece.project(columns)?).await?);
            }
            open.rows += piece.num_rows();
            match open.bytes() >= SEGMENT_BYTES {
                true => self.end(open).await?,
                false => self.open = Some(open),
            }
        }
        Ok(())
    }

    pub async fn finish(mut self) -> Result<Vec<Segment>> {
        self.store_pending().await?;
        if let Some(open) = self.open.take() {
            self.end(open).await?;
        }
        Ok(self.finished)
    }

    fn start(&self, first: &RecordBatch) -> Result<OpenSegment> {
        let is_small = self.finished.is_empty() && first.get_array_memory_size() < GROUPED_BYTES;
        let groups = if is_small { 1 } else { MAX_GROUPS };
        let group_width = first.num_columns().div_ceil(groups).max(1);
        let columns = Vec::from_iter(0..first.num_columns());
        let groups = columns.chunks(group_width).map(|columns| {
            let schema = first.schema_ref().project(columns)?;
            let writer = BlockWriter::new(&schema, self.pool.clone(), self.block_bytes)?;
            Ok((columns.to_vec(), writer))
        });
        Ok(OpenSegment {
            groups: groups.collect::<Result<_>>()?,
            group_width,
            rows: 0,
        })
    }

    async fn end(&mut self, mut open: OpenSegment) -> Result<()> {
        for (_, writer) in &mut open.groups {
            release(writer.finish().await?);
        }
        let bytes = open.bytes();
        let groups = open.groups.into_iter();
        self.finished.push(Segment {
            rows: open.rows,
            bytes,
            group_width: open.group_width,
            groups: groups.map(|(_, writer)| writer.blocks.into()).collect(),
        });
        Ok(())
    }
}

/// Lets the runtime spill these blocks before those of any running operator.
fn release(blocks: &[Block]) {
    blocks.iter().for_each(|block| block.hint(Need::Later));
}
