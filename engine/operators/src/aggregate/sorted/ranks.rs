//! `mode` and `percentile_disc`, over each group's values in order and without NULLs.

use arrow::array::{Array, ArrayRef, RecordBatch};
use spillring::Pool;

use super::reducer::Reducer;
use crate::flat::{Columns, Layout, Table, View};
use crate::percentile::Percentile;
use crate::spool::Spool;
use crate::{Result, canonical};

/// Finds the first of the longest runs of equal values.
#[derive(Default)]
pub(super) struct Mode {
    /// The flat bytes of the last value, and how often it has come in this group.
    run: (Vec<u8>, u64),
    /// The same for the most frequent value so far.
    best: (Vec<u8>, u64),
}

impl Reducer for Mode {
    fn reduce(&mut self, arguments: &[ArrayRef], ends: &[usize]) -> Result<Vec<ArrayRef>> {
        let layout = Layout::of_types([arguments[0].data_type()])?;
        let rows = arguments[0].len();
        let values = layout.flatten_arrays(&[canonical(&arguments[0])?], rows)?;
        let (mut modes, mut ends) = (Table::new(1), ends.iter().peekable());
        for row in 0..rows {
            let value = values.column(0).value(row);
            if self.run.1 == 0 || self.run.0 != value {
                value.clone_into(&mut self.run.0);
                self.run.1 = 0;
            }
            self.run.1 += 1;
            if self.run.1 > self.best.1 {
                self.best.0.clone_from(&self.run.0);
                self.best.1 = self.run.1;
            }
            if ends.next_if_eq(&&(row + 1)).is_some() {
                modes.append(&View::of_value(&self.best.0), 0..1);
                (self.run.1, self.best.1) = (0, 0);
            }
        }
        Ok(layout.restore(modes)?.columns().to_vec())
    }

    fn size_bytes(&self) -> usize {
        self.run.0.len() + self.best.0.len()
    }
}

/// A rank is known only when its group ends, so the group's values wait in a spool.
pub(super) struct Nth {
    percentile: Percentile,
    pool: Pool,
    spool: Option<Spool>,
    /// The number in the spool of the open group's first value.
    start: u64,
}

impl Nth {
    const PAGE_BYTES: usize = 64 << 10;

    pub fn new(percentile: &Percentile, pool: &Pool) -> Self {
        Self {
            percentile: percentile.clone(),
            pool: pool.clone(),
            spool: None,
            start: 0,
        }
    }
}

impl Reducer for Nth {
    fn reduce(&mut self, arguments: &[ArrayRef], ends: &[usize]) -> Result<Vec<ArrayRef>> {
        let batch = RecordBatch::try_from_iter_with_nullable([("", arguments[0].clone(), true)])?;
        let spool = match &mut self.spool {
            Some(spool) => spool,
            none => none.insert(Spool::new(&self.pool, batch.schema(), Self::PAGE_BYTES)?),
        };
        let before = spool.len();
        spool.append(&batch)?;
        let choose = |&end: &usize| {
            let start = std::mem::replace(&mut self.start, before + end as u64);
            Some(start + self.percentile.position(self.start - start).0)
        };
        let chosen: Vec<_> = ends.iter().map(choose).collect();
        let (mut parts, mut taken) = (Vec::new(), 0);
        while taken < chosen.len() {
            let part = spool.take(&chosen[taken..])?;
            taken += part.num_rows();
            parts.push(part.column(0).clone());
        }
        spool.release_before(self.start);
        Ok(parts)
    }

    fn size_bytes(&self) -> usize {
        0
    }
}
