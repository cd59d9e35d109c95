//! A hash index in blocks over the rows of a spool: open addressing with linear probing.
//!
//! Each lookup may read the disk, so it suits steps that add few rows to many.

use arrow::array::RecordBatch;
use spillring::Pool;
use spillring::collections::PagedVec;

use crate::Result;
use crate::flat::{Columns, FlatBatch, Layout};
use crate::hash::KeyHasher;
use crate::key::canonical;
use crate::spool::Spool;

const BLOCK_BYTES: usize = 4 << 10;
const FIRST_SLOTS: usize = 1 << 10;

/// A row's hash, and its number plus one. The number is zero in an empty slot.
type Slot = [u64; 2];

/// The rows of `batch` in the form in which they are hashed and compared.
pub(super) fn keys_of(layout: &Layout, batch: &RecordBatch) -> Result<FlatBatch> {
    let columns: Result<Vec<_>> = batch.columns().iter().map(canonical).collect();
    layout.flatten_arrays(&columns?, batch.num_rows())
}

pub(super) struct RowIndex {
    pool: Pool,
    /// At most half are in use. A hash's top bits choose its slot, so growing writes them in order.
    slots: PagedVec<Slot>,
    /// How many of the spool's first rows it covers.
    pub len: u64,
}

impl RowIndex {
    pub fn new(pool: &Pool) -> Self {
        Self {
            pool: pool.clone(),
            slots: PagedVec::with_block_bytes(pool, BLOCK_BYTES),
            len: 0,
        }
    }

    /// Adds the rows that the spool has got since the last call.
    pub fn catch_up(&mut self, spool: &Spool, layout: &Layout, hasher: &KeyHasher) -> Result<()> {
        self.reserve(spool.len() as usize)?;
        let mut hashes = Vec::new();
        while self.len < spool.len() {
            let keys = keys_of(layout, &spool.read(self.len..spool.len())?)?;
            hasher.hash(keys.columns(), keys.row_count(), &mut hashes);
            for &hash in &hashes {
                self.len += 1;
                insert(&mut self.slots, [hash, self.len])?;
            }
        }
        Ok(())
    }

    /// Whether `is_equal` holds for the number of any row with this hash.
    pub fn contains(&self, hash: u64, is_equal: impl Fn(u64) -> Result<bool>) -> Result<bool> {
        for at in probes(&self.slots, hash) {
            match self.slots.get(at)? {
                [_, 0] => break,
                [held, number] if held == hash && is_equal(number - 1)? => return Ok(true),
                _ => {}
            }
        }
        Ok(false)
    }

    fn reserve(&mut self, rows: usize) -> Result<()> {
        let wanted = (rows * 2).next_power_of_two().max(FIRST_SLOTS);
        if wanted > self.slots.len() {
            let mut grown = PagedVec::with_block_bytes(&self.pool, BLOCK_BYTES);
            grown.resize(wanted, Slot::default())?;
            for slots in self.slots.slices(0..self.slots.len()) {
                let slots = slots?;
                let mut used = slots.iter().filter(|[_, number]| *number > 0);
                used.try_for_each(|&slot| insert(&mut grown, slot))?;
            }
            self.slots = grown;
        }
        Ok(())
    }
}

fn probes(slots: &PagedVec<Slot>, hash: u64) -> impl Iterator<Item = usize> + use<> {
    let first = ((u128::from(hash) * slots.len() as u128) >> 64) as usize;
    (first..slots.len()).chain(0..first)
}

fn insert(slots: &mut PagedVec<Slot>, slot: Slot) -> Result<()> {
    for at in probes(slots, slot[0]) {
        if slots.get(at)?[1] == 0 {
            return Ok(slots.write(at, &[slot])?);
        }
    }
    unreachable!("half of the slots are empty")
}
