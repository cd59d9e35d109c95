//! Numbers a window's partitions in a hash table, for as long as there is memory for their states.

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::{filter_record_batch, not};

use crate::Result;
use crate::flat::{Columns, FlatBatch, Layout, flat_bytes};
use crate::hash::{KeyHasher, KeyTable, WorkingMemory};
use crate::spool::Spool;
use crate::window::buffer::Workspace;
use crate::window::plan::WindowPlan;

/// Keys are addressed with 32 bits.
const LARGEST_TABLE_BYTES: usize = 2 << 30;

pub(super) struct Numbering {
    columns: Vec<usize>,
    keys: Layout,
    hasher: KeyHasher,
    table: KeyTable,
    state_bytes: usize,
    memory: WorkingMemory,
    /// Present once the table is full: the rows of the partitions that it lacks.
    overflow: Option<Spool>,
    space: Workspace,
}

impl Numbering {
    /// Each partition that gets a number will have `state_bytes` of state.
    pub fn new(plan: &WindowPlan, state_bytes: usize, space: Workspace) -> Result<Self> {
        let mut keys = Layout::keeping(plan.input.clone(), &[])?;
        plan.partition_by
            .iter()
            .try_for_each(|&column| keys.store_key(column).map(drop))?;
        Ok(Self {
            columns: plan.partition_by.clone(),
            table: KeyTable::new(keys.column_count()),
            keys,
            hasher: KeyHasher::random(),
            state_bytes,
            // The evaluators for sorted input, which the minimum provides for, do not exist yet.
            memory: WorkingMemory::new(&space.pool, plan.heap_bytes()),
            overflow: None,
            space,
        })
    }

    pub fn count(&self) -> usize {
        self.table.len()
    }

    pub fn into_overflow(self) -> Option<Spool> {
        self.overflow
    }

    /// The rows of `batch` whose partitions have a number, and those numbers.
    pub fn number(&mut self, mut batch: RecordBatch) -> Result<(RecordBatch, Vec<u32>)> {
        self.keys.check(&batch)?;
        if self.overflow.is_none() && !self.make_room(&batch)? {
            self.overflow = Some(self.space.spool(self.keys.input().clone())?);
        }
        let hash = |keys: &FlatBatch| {
            let mut hashes = Vec::new();
            self.hasher
                .hash(keys.columns(), keys.row_count(), &mut hashes);
            hashes
        };
        if let Some(overflow) = &mut self.overflow {
            let mut is_known = Vec::with_capacity(batch.num_rows());
            self.keys.flatten(&batch, &mut |keys| {
                let rows = hash(keys).into_iter().enumerate();
                is_known.extend(rows.map(|(row, hash)| {
                    self.table.len() > 0 && self.table.contains(keys, row, hash)
                }));
                Ok(())
            })?;
            let is_known = BooleanArray::from(is_known);
            overflow.append(&filter_record_batch(&batch, &not(&is_known)?)?)?;
            batch = filter_record_batch(&batch, &is_known)?;
        }
        let (mut numbers, mut piece) = (Vec::with_capacity(batch.num_rows()), Vec::new());
        if batch.num_rows() > 0 {
            self.keys.flatten(&batch, &mut |keys| {
                self.table.intern(keys, &self.hasher, &mut piece);
                numbers.extend_from_slice(&piece);
                Ok(())
            })?;
        }
        Ok((batch, numbers))
    }

    /// Reserves for the case that every key of `batch` is new.
    fn make_room(&mut self, batch: &RecordBatch) -> Result<bool> {
        let rows = batch.num_rows();
        let key_bytes: usize = self
            .columns
            .iter()
            .map(|&column| flat_bytes(batch.column(column)))
            .sum();
        let table_bytes = self.table.size_bytes() + key_bytes + rows * KeyTable::KEY_OVERHEAD_BYTES;
        // Vectors grow by doubling.
        let bytes = 2 * (table_bytes + (self.table.len() + rows) * self.state_bytes);
        Ok(
            bytes <= (self.space.pool.share_bytes() / 4 * 3).min(LARGEST_TABLE_BYTES)
                && self.memory.try_resize(bytes)?,
        )
    }
}
