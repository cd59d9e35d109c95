//! Top-k: drops the rows that cannot be among the first k, before the sort stores them.
//!
//! A heap holds the k least keys so far, and its greatest is the cutoff. Only keys are held, so the
//! width of the rows does not matter. If the heap outgrows its memory, every further row is kept.

use std::collections::BinaryHeap;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, UInt32Array, make_comparator};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{filter_record_batch, take_record_batch};
use arrow::datatypes::Schema;
use arrow::row::{RowConverter, Rows, SortField};
use parking_lot::Mutex;
use spillring::Pool;

use crate::hash::WorkingMemory;
use crate::{Result, SortKey, canonical};

/// The heap's part of the pool's minimum.
pub(super) const HEAP_BYTES: usize = 64 << 10;
/// What a key costs beside its bytes: its entry, room for the heap to grow, and the allocator's.
const ENTRY_BYTES: usize = 48;

pub(super) struct Cutoff<'a> {
    pool: &'a Pool,
    keys: &'a [SortKey],
    limit: usize,
    converter: RowConverter,
    /// `None` once it has outgrown its memory.
    heap: Mutex<Option<Heap>>,
}

struct Heap {
    keys: BinaryHeap<Box<[u8]>>,
    bytes: usize,
    memory: WorkingMemory,
    /// The cutoff's first column, once there are k keys. It rejects most rows without encoding them.
    first_column: Option<ArrayRef>,
}

impl<'a> Cutoff<'a> {
    /// `None` if there are no keys, or they cannot be encoded.
    pub fn new(pool: &'a Pool, schema: &Schema, keys: &'a [SortKey], limit: usize) -> Option<Self> {
        let field = |key: &SortKey| {
            let data_type = schema.field(key.column()).data_type().clone();
            SortField::new_with_options(data_type, key.options())
        };
        let heap = Heap {
            keys: BinaryHeap::new(),
            bytes: 0,
            memory: WorkingMemory::new(pool, HEAP_BYTES),
            first_column: None,
        };
        let converter = RowConverter::new(keys.iter().map(field).collect()).ok()?;
        (!keys.is_empty()).then(|| Self {
            pool,
            keys,
            limit,
            converter,
            heap: Mutex::new(Some(heap)),
        })
    }

    /// The rows of `batch` that may be among the first k.
    pub fn filter(&self, batch: RecordBatch) -> Result<RecordBatch> {
        let cutoff = self.heap.lock().as_ref().map(|h| h.first_column.clone());
        let batch = match cutoff {
            None => return Ok(batch),
            Some(None) => batch,
            Some(Some(cutoff)) => self.filter_by_first_column(batch, &cutoff)?,
        };
        if batch.num_rows() == 0 {
            return Ok(batch);
        }
        let columns = (self.keys.iter()).map(|key| canonical(batch.column(key.column())));
        let encoded = (self.converter).convert_columns(&columns.collect::<Result<Vec<_>>>()?)?;
        let mut rows: Vec<_> = (0..batch.num_rows() as u32).collect();
        if rows.len() > self.limit {
            rows.select_nth_unstable_by_key(self.limit, |&row| encoded.row(row as usize));
            rows.truncate(self.limit);
            rows.sort_unstable();
        }
        self.offer(&encoded, &mut rows)?;
        Ok(match rows.len() == batch.num_rows() {
            true => batch,
            false => take_record_batch(&batch, &UInt32Array::from(rows))?,
        })
    }

    fn filter_by_first_column(&self, batch: RecordBatch, cutoff: &ArrayRef) -> Result<RecordBatch> {
        let column = canonical(batch.column(self.keys[0].column()))?;
        // A dictionary's cutoff is decoded as a plain value.
        if column.data_type() != cutoff.data_type() {
            return Ok(batch);
        }
        let compare = make_comparator(&column, cutoff, self.keys[0].options())?;
        let keeps_ties = self.keys.len() > 1;
        let kept = BooleanBuffer::collect_bool(column.len(), |row| {
            let order = compare(row, 0);
            order.is_lt() || keeps_ties && order.is_eq()
        });
        Ok(filter_record_batch(&batch, &BooleanArray::from(kept))?)
    }

    /// Retains the `rows` whose keys enter the heap.
    fn offer(&self, encoded: &Rows, rows: &mut Vec<u32>) -> Result<()> {
        let mut guard = self.heap.lock();
        let Some(heap) = guard.as_mut() else {
            return Ok(());
        };
        rows.retain(|&row| heap.offer(encoded.row(row as usize).data(), self.limit));
        let most_bytes = HEAP_BYTES.max(self.pool.share_bytes() / 4);
        if heap.bytes > most_bytes || !heap.memory.try_resize(heap.bytes)? {
            *guard = None;
        } else if let Some(cutoff) = heap.keys.peek().filter(|_| heap.keys.len() == self.limit) {
            let parser = self.converter.parser();
            let columns = self.converter.convert_rows([parser.parse(cutoff)])?;
            heap.first_column = columns.into_iter().next();
        }
        Ok(())
    }
}

impl Heap {
    fn offer(&mut self, key: &[u8], limit: usize) -> bool {
        if self.keys.len() < limit {
            self.bytes += key.len() + ENTRY_BYTES;
            self.keys.push(key.into());
            return true;
        }
        let Some(mut greatest) = self.keys.peek_mut().filter(|greatest| key < &***greatest) else {
            return false;
        };
        self.bytes = self.bytes + key.len() - greatest.len();
        *greatest = key.into();
        true
    }
}
