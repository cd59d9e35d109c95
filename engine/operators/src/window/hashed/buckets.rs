//! Radix partitioning of a window's rows by the hash of their partition keys. It keeps their order.

use std::sync::Arc;

use arrow::array::RecordBatch;
use spillring::{Claim, Pool};

use crate::Result;
use crate::flat::{Columns, Layout, Page, Table, View};
use crate::hash::{KeyHasher, PAGE_BYTES, Partition, Partitioner, WorkingMemory};
use crate::window::plan::WindowPlan;
use crate::workers::Inputs;

/// What one thread needs on the heap to make progress.
pub(super) const THREAD_HEAP_BYTES: usize = 512 << 10;
/// What one thread needs in all: beside its heap, a page being read and one being written.
pub(super) const THREAD_BYTES: usize = THREAD_HEAP_BYTES + 2 * PAGE_BYTES;
const LARGEST_BUFFER_BYTES: usize = 16 << 20;
/// Smaller pages cost the disk too many requests.
const SMALLEST_PAGE_BYTES: usize = 16 << 10;

/// The rows of some partitions of the window.
#[derive(Default)]
pub(super) struct Bucket {
    pub rows: Partition,
    keys: Keys,
}

#[derive(Default)]
enum Keys {
    #[default]
    None,
    One(Table),
    /// Several keys, or one for which there was no room.
    Many,
}

impl Keys {
    /// `room_bytes` is how much more the keys that are held may take.
    #[inline]
    fn note(&mut self, keys: &impl Columns, row: usize, room_bytes: &mut usize) {
        match self {
            Self::None if *room_bytes == 0 => *self = Self::Many,
            Self::None => {
                let mut key = Table::new(keys.column_count());
                key.append(keys, row..row + 1);
                *room_bytes = room_bytes.saturating_sub(key.total_bytes());
                *self = Self::One(key);
            }
            Self::One(key)
                if key
                    .columns()
                    .zip(keys.columns())
                    .any(|(held, given)| held.get(0) != given.get(row)) =>
            {
                *self = Self::Many
            }
            _ => {}
        }
    }
}

impl Bucket {
    /// Whether its rows are known to have one key, and so to be together already.
    pub fn is_one_partition(&self) -> bool {
        matches!(self.keys, Keys::One(_))
    }

    pub fn append(&mut self, other: Self) {
        self.rows.append(other.rows);
        match other.keys {
            Keys::None => {}
            Keys::One(key) => self.keys.note(&key, 0, &mut 1),
            Keys::Many => self.keys = Keys::Many,
        }
    }
}

#[derive(Clone)]
pub(super) struct Splitter {
    pub layout: Arc<Layout>,
    key_columns: Vec<usize>,
    pub pool: Pool,
}

/// One thread's part of a split.
struct Split<'a> {
    splitter: &'a Splitter,
    hasher: &'a KeyHasher,
    partitioner: Partitioner,
    keys: Vec<Keys>,
    key_room_bytes: usize,
    hashes: Vec<u64>,
    _memory: WorkingMemory,
}

impl Splitter {
    pub fn new(plan: &WindowPlan, pool: &Pool) -> Result<Self> {
        let mut layout = Layout::new(plan.input.clone())?;
        let key_columns = plan
            .partition_by
            .iter()
            .map(|&column| layout.store_key(column));
        let key_columns = key_columns.collect::<Result<_>>()?;
        Ok(Self {
            layout: Arc::new(layout),
            key_columns,
            pool: pool.clone(),
        })
    }

    pub fn keys<'a>(&self, rows: &'a impl Columns) -> View<'a> {
        let columns = self.key_columns.iter().map(|&index| rows.column(index));
        View {
            columns: columns.collect(),
            rows: rows.row_count(),
        }
    }

    /// How many of `wanted` threads the share allows, and the claim for all but the first.
    pub fn claim_threads(&self, wanted: usize) -> (usize, Claim) {
        let affordable = (self.pool.share_bytes() / (8 * THREAD_BYTES)).clamp(1, wanted.max(1));
        let claim = self.pool.claim((affordable - 1) * THREAD_BYTES);
        (1 + claim.bytes() / THREAD_BYTES, claim)
    }

    pub fn split_inputs<I>(&self, inputs: Vec<I>, threads: usize) -> Result<Vec<Bucket>>
    where
        I: Iterator<Item = Result<RecordBatch>> + Send,
    {
        // A single input gets a single thread, which keeps its order.
        let ((threads, _claim), hasher) = (
            self.claim_threads(threads.min(inputs.len())),
            KeyHasher::random(),
        );
        let buffer_bytes =
            (self.pool.share_bytes() / 3 / threads).clamp(THREAD_HEAP_BYTES, LARGEST_BUFFER_BYTES);
        let fan_out = 1 << (buffer_bytes / SMALLEST_PAGE_BYTES).min(512).ilog2();
        let inputs = Inputs::new(inputs);
        let splits = inputs.drain("window", threads, |_| {
            let mut split = Split::new(self, &hasher, fan_out, buffer_bytes)?;
            for batch in inputs.items() {
                self.layout.flatten(&batch?, &mut |rows| split.push(rows))?;
            }
            split.finish()
        })?;
        let mut buckets: Vec<_> = (0..fan_out).map(|_| Bucket::default()).collect();
        for split in splits {
            buckets
                .iter_mut()
                .zip(split)
                .for_each(|(bucket, part)| bucket.append(part));
        }
        Ok(buckets)
    }

    /// Splits a bucket that does not fit in `room_bytes`, with another hash function.
    pub fn split_again(&self, bucket: Bucket, room_bytes: usize) -> Result<Vec<Bucket>> {
        let buffer_bytes = room_bytes.clamp(THREAD_HEAP_BYTES, LARGEST_BUFFER_BYTES);
        let (hasher, fan_out) = (
            KeyHasher::random(),
            (buffer_bytes / SMALLEST_PAGE_BYTES).min(64),
        );
        let mut split = Split::new(self, &hasher, 1 << fan_out.ilog2(), buffer_bytes)?;
        for page in bucket.rows.into_pages(buffer_bytes / 2) {
            split.push(&Page::new(&page.block.pin_blocking()?))?;
        }
        split.finish()
    }
}

impl<'a> Split<'a> {
    fn new(
        splitter: &'a Splitter,
        hasher: &'a KeyHasher,
        fan_out: usize,
        buffer_bytes: usize,
    ) -> Result<Self> {
        let mut memory = WorkingMemory::new(&splitter.pool, THREAD_HEAP_BYTES);
        let buffer_bytes = memory.grow_toward(buffer_bytes)?;
        Ok(Self {
            splitter,
            hasher,
            partitioner: Partitioner::new(
                &splitter.pool,
                splitter.layout.column_count(),
                fan_out,
                buffer_bytes,
            ),
            keys: (0..fan_out).map(|_| Keys::None).collect(),
            key_room_bytes: buffer_bytes / 8,
            hashes: Vec::new(),
            _memory: memory,
        })
    }

    fn push(&mut self, rows: &impl Columns) -> Result<()> {
        let (keys, fan_out) = (self.splitter.keys(rows), self.keys.len());
        self.hasher
            .hash(keys.columns(), keys.rows, &mut self.hashes);
        for (row, &hash) in self.hashes.iter().enumerate() {
            self.keys[Partitioner::partition_of(hash, fan_out)].note(
                &keys,
                row,
                &mut self.key_room_bytes,
            );
        }
        self.partitioner.push(rows, &self.hashes)
    }

    fn finish(self) -> Result<Vec<Bucket>> {
        let buckets = self.partitioner.finish()?.into_iter().zip(self.keys);
        Ok(buckets.map(|(rows, keys)| Bucket { rows, keys }).collect())
    }
}
