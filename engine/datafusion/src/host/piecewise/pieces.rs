//! The inputs of a piecewise operator: streams that can be looked into, and divided by key.

use std::collections::VecDeque;
use std::sync::Arc;

use datafusion::arrow::array::{Array, AsArray, RecordBatch, UInt32Array};
use datafusion::arrow::compute::{concat_batches, take_record_batch};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::hash_utils::{RandomState, create_hashes};
use datafusion::error::Result;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::execution::spill_file::SpillFile;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr_common::utils::evaluate_expressions_to_arrays;
use datafusion::physical_plan::{EmptyRecordBatchStream, SpillManager};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

pub(super) type Batches = BoxStream<'static, Result<RecordBatch>>;

/// An amount of data.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Size {
    pub rows: usize,
    pub bytes: usize,
}

impl Size {
    pub fn plus(self, batch: &RecordBatch) -> Self {
        Self {
            rows: self.rows + batch.num_rows(),
            bytes: self.bytes
                + batch
                    .columns()
                    .iter()
                    .map(|column| own_bytes(column))
                    .sum::<usize>(),
        }
    }
}

/// The bytes of an array's own rows. Its buffers may be shared, and much larger.
fn own_bytes(array: &dyn Array) -> usize {
    let viewed = (array
        .as_string_view_opt()
        .map(|views| views.total_buffer_bytes_used()))
    .or(array
        .as_binary_view_opt()
        .map(|views| views.total_buffer_bytes_used()));
    let direct = array.to_data().get_slice_memory_size();
    direct.unwrap_or_else(|_| array.get_array_memory_size()) + viewed.unwrap_or(0)
}

/// Rows that are yet to be used: some in memory, and the rest in a stream.
pub(super) struct Input {
    pub schema: SchemaRef,
    held: VecDeque<RecordBatch>,
    rest: stream::Fuse<Batches>,
    /// Of all its rows, if that is known.
    pub size: Option<Size>,
}

impl From<SendableRecordBatchStream> for Input {
    fn from(batches: SendableRecordBatchStream) -> Self {
        Self::new(batches.schema(), batches.boxed())
    }
}

impl Input {
    fn new(schema: SchemaRef, batches: Batches) -> Self {
        Self {
            schema,
            held: VecDeque::new(),
            rest: batches.fuse(),
            size: None,
        }
    }

    /// Reads into memory while `fits` agrees to the total. Returns whether that was everything.
    /// The batch that did not fit is held too.
    pub async fn hold(&mut self, mut fits: impl FnMut(Size) -> bool) -> Result<bool> {
        let mut size = Size::default();
        while let Some(batch) = self.rest.try_next().await? {
            size = size.plus(&batch);
            self.held.push_back(batch);
            if !fits(size) {
                return Ok(false);
            }
        }
        // What produced the rows may still hold memory.
        self.rest = stream::empty().boxed().fuse();
        Ok(true)
    }

    /// Takes away the rows in memory.
    pub fn take_held(&mut self) -> Self {
        let held = std::mem::take(&mut self.held);
        Self::new(Arc::clone(&self.schema), stream::iter(held).map(Ok).boxed())
    }

    pub fn into_batches(self) -> Batches {
        stream::iter(self.held).map(Ok).chain(self.rest).boxed()
    }

    /// Writes each row to the one of `count` pieces that its keys pick. Each `level` of division
    /// picks independently of the others. Without keys there is one piece.
    pub async fn divide(
        self,
        keys: &[Arc<dyn PhysicalExpr>],
        Division {
            count,
            level,
            batch_bytes,
        }: Division,
        spills: SpillManager,
    ) -> Result<Vec<Piece>> {
        let mut writers = Vec::new();
        for _ in 0..count {
            writers.push((
                spills.create_in_progress_file("dividing by key")?,
                Size::default(),
            ));
        }
        let seed = RandomState::with_seed(u64::from(level) + 1);
        let mut batches = gather(self.into_batches(), batch_bytes, usize::MAX);
        while let Some(batch) = batches.try_next().await? {
            let mut hashes = vec![0; batch.num_rows()];
            create_hashes(
                evaluate_expressions_to_arrays(keys, &batch)?,
                &seed,
                &mut hashes,
            )?;
            let mut rows = vec![Vec::new(); count];
            for (hash, row) in hashes.into_iter().zip(0..) {
                rows[pick(hash, count)].push(row);
            }
            for ((file, size), rows) in writers.iter_mut().zip(rows) {
                if !rows.is_empty() {
                    let part = take_record_batch(&batch, &UInt32Array::from(rows))?;
                    *size = size.plus(&part);
                    file.append_batch(&part)?;
                }
            }
        }
        let pieces = writers.into_iter().map(|(mut file, size)| {
            Ok(Piece {
                file: file.finish()?,
                size,
                spills: spills.clone(),
            })
        });
        pieces.collect()
    }
}

/// DataFusion's hash is fast rather than good, so it is mixed once more.
fn pick(hash: u64, count: usize) -> usize {
    let mixed = (hash ^ hash >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (((mixed >> 32) * count as u64) >> 32) as usize
}

/// How to divide. Both sides of a join are divided alike.
#[derive(Clone, Copy)]
pub(super) struct Division {
    pub count: usize,
    pub level: u32,
    /// How much is divided at a time.
    pub batch_bytes: usize,
}

/// A part of an input, which can be read any number of times.
pub(super) struct Piece {
    file: Option<Arc<dyn SpillFile>>,
    pub size: Size,
    spills: SpillManager,
}

impl Piece {
    /// Reads it in batches of about this size.
    pub fn read(&self, batch: Size) -> Result<Input> {
        let schema = Arc::clone(self.spills.schema());
        let stored = match self.file.clone() {
            Some(file) => self.spills.read_spill_as_stream_unbuffered(file, None)?,
            None => Box::pin(EmptyRecordBatchStream::new(Arc::clone(&schema))),
        };
        let input = Input::new(schema, gather(stored.boxed(), batch.bytes, batch.rows));
        Ok(Input {
            size: Some(self.size),
            ..input
        })
    }
}

/// Joins batches until they reach either size.
fn gather(batches: Batches, bytes: usize, rows: usize) -> Batches {
    let gathered = stream::try_unfold(batches.fuse(), move |mut batches| async move {
        let (mut parts, mut size) = (Vec::new(), Size::default());
        while size.bytes < bytes
            && size.rows < rows
            && let Some(part) = batches.try_next().await?
        {
            size = size.plus(&part);
            parts.push(part);
        }
        let whole = parts
            .first()
            .map(|first| concat_batches(first.schema_ref(), &parts));
        Ok(whole.transpose()?.map(|whole| (whole, batches)))
    });
    gathered.boxed()
}
