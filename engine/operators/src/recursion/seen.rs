//! The distinct rows of a recursive `UNION` so far.
//!
//! A hash table holds the first of them, and answers at once. When it is full, the rows that it
//! lacks are stored in blocks instead. Each step then ends with an aggregation, which groups the
//! step's rows with all stored ones and keeps the groups that have no stored row. Many small steps
//! would make that quadratic, so they look their rows up in an index once it has paid for itself.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch, UInt32Array};
use arrow::compute::{filter_record_batch, take_record_batch};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use spillring::Pool;

use super::index::{RowIndex, keys_of};
use crate::Result;
use crate::aggregate::{Aggregation, Call, Function};
use crate::flat::{Columns, Layout};
use crate::hash::{KeyHasher, KeyTable, WorkingMemory};
use crate::spool::Spool;

pub(super) type Batches = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

const PAGE_BYTES: usize = 64 << 10;
const TABLE_BYTES: usize = 64 << 10;
/// About how many rows an aggregation reads in the time of one lookup on disk.
const LOOKUP_ROWS: u64 = 256;
/// The table's floor, two spools and an aggregation.
pub(super) const MINIMUM_BYTES: usize = TABLE_BYTES + 4 * PAGE_BYTES + Aggregation::MINIMUM_BYTES;

pub(super) struct Seen {
    pool: Pool,
    layout: Layout,
    hasher: KeyHasher,
    table: KeyTable,
    memory: WorkingMemory,
    is_full: bool,
    /// The distinct rows that the table lacks.
    stored: Spool,
    /// The rows of this step that the table lacks, from the row `deferred_start` on.
    deferred: Spool,
    deferred_start: u64,
    index: RowIndex,
    /// The stored rows that aggregations have read, since the index last caught up.
    regrouped_rows: u64,
    /// The rows of this step that the table lacks.
    lacking_rows: u64,
}

impl Seen {
    pub fn new(pool: &Pool, schema: &SchemaRef) -> Result<Self> {
        Ok(Self {
            pool: pool.clone(),
            layout: Layout::new(schema.clone())?,
            hasher: KeyHasher::random(),
            table: KeyTable::new(schema.fields().len()),
            memory: WorkingMemory::new(pool, TABLE_BYTES),
            is_full: false,
            stored: Spool::new(pool, schema.clone(), PAGE_BYTES)?,
            deferred: Spool::new(pool, schema.clone(), PAGE_BYTES)?,
            deferred_start: 0,
            index: RowIndex::new(pool),
            regrouped_rows: 0,
            lacking_rows: 0,
        })
    }

    /// The rows of `batch` that are known to be new. It defers those that it cannot tell.
    pub fn admit(&mut self, batch: &RecordBatch) -> Result<RecordBatch> {
        self.layout.check(batch)?;
        let (keys, rows) = (keys_of(&self.layout, batch)?, batch.num_rows());
        let (mut hashes, mut numbers) = (Vec::new(), Vec::new());
        self.hasher.hash(keys.columns(), rows, &mut hashes);
        let added_bytes = keys.size_bytes(0..rows) + rows * KeyTable::KEY_OVERHEAD_BYTES;
        // Buffers double as they grow.
        let bytes = 2 * (self.table.size_bytes() + added_bytes);
        self.is_full = self.is_full
            || bytes > TABLE_BYTES.max(self.pool.share_bytes() / 3).min(1 << 30)
            || !self.memory.try_resize(bytes)?;
        if self.is_full {
            let lacks = |row| Some(!self.table.contains(&keys, row, hashes[row]));
            let lacking = filter_record_batch(batch, &(0..rows).map(lacks).collect())?;
            self.lacking_rows += lacking.num_rows() as u64;
            let is_small = self.lacking_rows * LOOKUP_ROWS < self.stored.len();
            let unindexed_rows = self.stored.len() - self.index.len;
            if is_small && unindexed_rows * LOOKUP_ROWS <= self.regrouped_rows {
                return self.look_up(&lacking);
            }
            self.deferred.append(&lacking)?;
            return Ok(batch.slice(0, 0));
        }
        let known = self.table.len();
        self.table.intern_hashed(&keys, &hashes, &mut numbers);
        let mut is_taken = vec![false; self.table.len() - known];
        let is_first = |&row: &u32| {
            let number = (numbers[row as usize] as usize).checked_sub(known);
            number.is_some_and(|new| !std::mem::replace(&mut is_taken[new], true))
        };
        let firsts = UInt32Array::from_iter_values((0..rows as u32).filter(is_first));
        Ok(take_record_batch(batch, &firsts)?)
    }

    /// Stores and returns the rows of `batch` that are not stored yet.
    fn look_up(&mut self, batch: &RecordBatch) -> Result<RecordBatch> {
        let (keys, mut hashes) = (keys_of(&self.layout, batch)?, Vec::new());
        self.hasher
            .hash(keys.columns(), batch.num_rows(), &mut hashes);
        let mut new_rows = Vec::new();
        self.regrouped_rows = 0;
        (self.index).catch_up(&self.stored, &self.layout, &self.hasher)?;
        for (row, hash) in hashes.into_iter().enumerate() {
            let is_equal = |number| {
                let held = keys_of(&self.layout, &self.stored.read(number..number + 1)?)?;
                let mut columns = held.columns().zip(keys.columns());
                Ok(columns.all(|(held, given)| held.get(0) == given.get(row)))
            };
            if !self.index.contains(hash, is_equal)? {
                new_rows.push(row as u32);
                self.stored.append(&batch.slice(row, 1))?;
                (self.index).catch_up(&self.stored, &self.layout, &self.hasher)?;
            }
        }
        Ok(take_record_batch(batch, &UInt32Array::from(new_rows))?)
    }

    /// The new rows among the deferred ones. The caller passes each batch to [`Self::store`].
    pub fn resolve_deferred(&mut self) -> Result<Batches> {
        self.lacking_rows = 0;
        if self.deferred_start == self.deferred.len() {
            return Ok(Box::new(std::iter::empty()));
        }
        self.regrouped_rows += self.stored.len();
        let schema = self.layout.output().clone();
        let width = schema.fields().len();
        let flag = Arc::new(Field::new("", DataType::Boolean, false));
        let fields: Vec<_> = schema.fields().iter().cloned().chain([flag]).collect();
        let flagged = Arc::new(Schema::new(fields));
        let calls = vec![Call::new("", Function::BoolAnd(width))];
        let aggregation = Aggregation::new(flagged.clone(), (0..width).collect(), calls)?;

        let rows = read(&self.stored, 0, false, &flagged);
        let rows = rows.chain(read(&self.deferred, self.deferred_start, true, &flagged));
        let groups = aggregation.run(&self.pool, vec![rows])?;
        self.deferred_start = self.deferred.len();
        self.deferred.release_before(self.deferred_start);
        Ok(Box::new(groups.map(move |groups| {
            let groups = groups?;
            let new = filter_record_batch(&groups, groups.column(width).as_boolean())?;
            let restore = |(column, field): (&ArrayRef, &Arc<Field>)| {
                arrow::compute::cast(column, field.data_type())
            };
            let columns = new.columns().iter().zip(schema.fields()).map(restore);
            Ok(RecordBatch::try_new(
                schema.clone(),
                columns.collect::<Result<_, _>>()?,
            )?)
        })))
    }

    pub fn store(&mut self, batch: RecordBatch) -> Result<RecordBatch> {
        self.stored.append(&batch).map(|()| batch)
    }
}

/// The rows of `spool` from `start` on, with `flag` as one more column.
fn read<'a>(
    spool: &'a Spool,
    mut start: u64,
    flag: bool,
    schema: &'a SchemaRef,
) -> impl Iterator<Item = Result<RecordBatch>> + Send + 'a {
    let mut next = move || {
        let (_, mut columns, rows) = spool.read(start..spool.len())?.into_parts();
        start += rows as u64;
        columns.push(Arc::new(BooleanArray::from(vec![flag; rows])));
        let batch = RecordBatch::try_new(schema.clone(), columns)?;
        Ok((rows > 0).then_some(batch))
    };
    std::iter::from_fn(move || next().transpose())
}
