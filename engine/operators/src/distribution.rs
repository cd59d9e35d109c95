//! A distribution sort of rows that are numbered by distinct integers.
//!
//! Rows are radix partitioned by the top bits of their numbers, and a bucket that is too large is
//! partitioned again. Within a bucket each number is its row's place, so nothing is compared.

use std::fmt;

use arrow::array::{AsArray, RecordBatch, UInt32Array, UInt64Array};
use arrow::compute::take_record_batch;
use arrow::datatypes::{DataType, SchemaRef, UInt32Type};
use spillring::{Pool, Share};

use crate::flat::{Columns, Layout, Page, Table};
use crate::hash::{PAGE_BYTES, Partition, Partitioner, WorkingMemory};
use crate::{Error, Result};

const SMALLEST_HEAP_BYTES: usize = 512 << 10;
const LARGEST_HEAP_BYTES: usize = 16 << 20;
/// A bucket of this size is put in order within a core's own cache.
const CACHED_BUCKET_BYTES: usize = 2 << 20;
/// Smaller pages cost the disk too many requests.
const SMALLEST_PAGE_BYTES: usize = 16 << 10;
/// The place of a number that no row has.
const VACANT: u32 = u32::MAX;

/// Rows whose numbers differ from `first` in only the low `bits` bits.
struct Bucket {
    rows: Partition,
    first: u64,
    bits: u32,
}

impl Bucket {
    /// The rows, their numbers at full width, and a place for each possible number.
    fn loaded_bytes(&self) -> usize {
        let places = size_of::<u32>().saturating_mul(1 << self.bits.min(usize::BITS - 1));
        places.saturating_add(self.rows.bytes + self.rows.rows * size_of::<u64>())
    }
}

/// Rows in the order of their first column, which has distinct values of `UInt32` or `UInt64`.
///
/// The other columns must have a fixed width.
pub struct DistributionSort {
    layout: Layout,
    pool: Pool,
    /// Those that are yet to be loaded. The next is last.
    buckets: Vec<Bucket>,
    loaded: RecordBatch,
    /// The rows of `loaded` that are yet to be taken, in order.
    order: UInt32Array,
    memory: WorkingMemory,
}

impl DistributionSort {
    /// The memory to admit it with.
    pub fn share() -> Share {
        Share::named("distribution sort")
            .at_least(SMALLEST_HEAP_BYTES + 2 * PAGE_BYTES)
            .expecting(256 << 20)
    }

    /// Drains `input`, whose numbers are below `end`.
    pub fn run(
        pool: &Pool,
        schema: SchemaRef,
        end: u64,
        input: impl Iterator<Item = Result<RecordBatch>>,
    ) -> Result<Self> {
        let mut sort = Self {
            loaded: RecordBatch::new_empty(schema.clone()),
            layout: Layout::new(schema)?,
            pool: pool.clone(),
            buckets: Vec::new(),
            order: UInt32Array::new_null(0),
            memory: WorkingMemory::new(pool, SMALLEST_HEAP_BYTES),
        };
        let bits = u64::BITS - end.saturating_sub(1).leading_zeros();
        let buffer_bytes = sort.memory.grow_toward(sort.room_bytes())?;
        sort.buckets = sort.split(input, 0, bits.max(1), buffer_bytes)?;
        Ok(sort)
    }

    /// The next rows: at least one, and at most `most`. `None` after the last.
    pub fn take(&mut self, most: usize) -> Result<Option<RecordBatch>> {
        while self.order.is_empty() {
            self.loaded = RecordBatch::new_empty(self.layout.output().clone());
            self.order = UInt32Array::new_null(0);
            let Some(bucket) = self.buckets.pop() else {
                return Ok(None);
            };
            self.open(bucket)?;
        }
        let count = most.clamp(1, self.order.len());
        let rows = take_record_batch(&self.loaded, &self.order.slice(0, count))?;
        self.order = self.order.slice(count, self.order.len() - count);
        Ok(Some(rows))
    }

    /// The other half of the share is for pages on their way to and from the disk.
    fn room_bytes(&self) -> usize {
        (self.pool.share_bytes() / 2).clamp(SMALLEST_HEAP_BYTES, LARGEST_HEAP_BYTES)
    }

    /// Loads the bucket if it fits, and otherwise puts its parts in its place.
    fn open(&mut self, bucket: Bucket) -> Result<()> {
        let (room_bytes, bytes) = (self.room_bytes(), bucket.loaded_bytes());
        if bucket.bits == 0 || bytes <= room_bytes && self.memory.try_resize(bytes)? {
            return self.load(bucket);
        }
        let buffer_bytes = self.memory.grow_toward(room_bytes)?;
        let pages = bucket.rows.into_pages(buffer_bytes / 2);
        let rows = pages.map(|page| {
            self.layout
                .restore_copy(&Page::new(&page.block.pin_blocking()?))
        });
        let parts = self.split(rows, bucket.first, bucket.bits, buffer_bytes)?;
        self.buckets.extend(parts);
        Ok(())
    }

    /// Divides rows by the top of the low `bits` bits of their numbers. The first bucket is last.
    fn split(
        &self,
        rows: impl Iterator<Item = Result<RecordBatch>>,
        first: u64,
        bits: u32,
        buffer_bytes: usize,
    ) -> Result<Vec<Bucket>> {
        let fields = self.layout.output().fields().iter();
        let widths = fields.map(|field| field.data_type().primitive_width().unwrap_or(1));
        let row_bytes = widths.sum::<usize>() + size_of::<u64>() + size_of::<u32>();
        let bucket_rows = (CACHED_BUCKET_BYTES.min(buffer_bytes) / row_bytes).max(1);
        let most_bits = (buffer_bytes / SMALLEST_PAGE_BYTES).ilog2();
        let digit_bits = bits.saturating_sub(bucket_rows.ilog2()).clamp(1, most_bits);

        let columns = self.layout.column_count();
        let mut partitioner = Partitioner::new(&self.pool, columns, 1 << digit_bits, buffer_bytes);
        let mut digits = Vec::new();
        for batch in rows {
            let batch = batch?;
            self.layout.check(&batch)?;
            let numbers = numbers_of(&batch)?;
            let offsets = numbers.values().iter().map(|n| n.wrapping_sub(first));
            if offsets.clone().fold(0, |all, offset| all | offset) >> (bits - 1) > 1 {
                return Err(Error::Invalid("a row's number is out of range".into()));
            }
            digits.clear();
            digits.extend(offsets.map(|offset| offset << (u64::BITS - bits)));
            partitioner.push(&self.layout.flatten_batch(&batch)?, &digits)?;
        }
        let bits = bits - digit_bits;
        let parts = partitioner.finish()?.into_iter().enumerate().rev();
        let buckets = parts.map(|(digit, rows)| Bucket {
            rows,
            first: first + ((digit as u64) << bits),
            bits,
        });
        Ok(buckets.filter(|bucket| bucket.rows.rows > 0).collect())
    }

    fn load(&mut self, bucket: Bucket) -> Result<()> {
        let (mut table, bytes) = (Table::new(self.layout.column_count()), bucket.rows.bytes);
        for page in bucket.rows.into_pages(self.room_bytes()) {
            let guard = page.block.pin_blocking()?;
            let is_first = table.row_count() == 0;
            table.append(&Page::new(&guard), 0..page.rows);
            if is_first {
                table.reserve(bytes);
            }
        }
        if let Some(next) = self.buckets.last() {
            next.rows.prefetch(self.room_bytes());
        }
        self.loaded = self.layout.restore(table)?;

        let mut places = vec![VACANT; 1 << bucket.bits];
        for (number, row) in numbers_of(&self.loaded)?.values().iter().zip(0..) {
            places[(number - bucket.first) as usize] = row;
        }
        places.retain(|&row| row != VACANT);
        if places.len() < self.loaded.num_rows() {
            return Err(Error::Invalid("two rows have the same number".into()));
        }
        self.order = places.into();
        Ok(())
    }
}

fn numbers_of(batch: &RecordBatch) -> Result<UInt64Array> {
    let numbers = batch.column(0);
    match numbers.data_type() {
        DataType::UInt32 => Ok(numbers.as_primitive::<UInt32Type>().unary(u64::from)),
        DataType::UInt64 => Ok(numbers.as_primitive().clone()),
        other => Err(Error::Invalid(format!(
            "rows cannot be numbered in {other}"
        ))),
    }
}

impl fmt::Debug for DistributionSort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DistributionSort").finish_non_exhaustive()
    }
}
