//! The totals of all partitions: the first scan fills them, and the second looks them up.

use datafusion::arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use datafusion::arrow::compute::take;
use datafusion::common::{Result, exec_err};
use spillring::{Pool, Reservation};
use spillring_operators::window::Totals;

use super::numbering::Numbering;
use crate::exec::convert::{Batches, to_host};

/// A vector or a hash table grows by doubling, and holds both sizes while it does.
const GROWTH_FACTOR: usize = 3;

pub(super) struct Table {
    pub numbering: Numbering,
    pub rows_left: u64,
    results: Results,
    _memory: Option<Reservation>,
}

enum Results {
    /// For each call, a value for each partition.
    Finished(Vec<ArrayRef>),
    /// Dense states may fill the share, so results are made from them a batch at a time.
    States(Totals),
}

impl Table {
    /// `None` if the states do not fit in the share of `pool`.
    pub fn gather(
        rows: Batches,
        mut numbering: Numbering,
        mut totals: Totals,
        pool: Option<&Pool>,
    ) -> Result<Option<Self>> {
        let memory = pool.map(|pool| pool.try_reserve(0)).transpose();
        let mut memory = memory.map_err(|error| to_host(error.into()))?;
        let mut state_bytes = totals.partition_bytes();
        match pool.filter(|_| numbering.is_dense()) {
            Some(pool) => totals.preallocate(pool.share_bytes() / state_bytes),
            None => state_bytes *= GROWTH_FACTOR,
        }
        let mut rows_left = 0;
        for batch in rows {
            let batch = batch.map_err(to_host)?;
            rows_left += batch.num_rows() as u64;
            numbering.look_up(&batch)?;
            let bytes = GROWTH_FACTOR * numbering.bytes() + numbering.count() * state_bytes;
            if let Some((pool, memory)) = pool.zip(memory.as_mut())
                && (bytes > pool.share_bytes() || memory.resize_blocking(bytes).is_err())
            {
                return Ok(None);
            }
            totals.add(&batch, numbering.numbers()).map_err(to_host)?;
        }
        let results = match numbering.is_dense() {
            true => Results::States(totals),
            false => Results::Finished(totals.finish().map_err(to_host)?),
        };
        Ok(Some(Self {
            numbering,
            rows_left,
            results,
            _memory: memory,
        }))
    }

    /// The `kept` columns of the next batch, then its results. Checks that the scans agree.
    pub fn attach(
        &mut self,
        batch: Option<RecordBatch>,
        kept: &[usize],
    ) -> Result<Option<Vec<ArrayRef>>> {
        let changed = || exec_err!("a file changed while the query was reading it: run it again");
        let Some(batch) = batch else {
            return if self.rows_left == 0 {
                Ok(None)
            } else {
                changed()
            };
        };
        let count = self.numbering.count();
        self.numbering.look_up(&batch)?;
        match self.rows_left.checked_sub(batch.num_rows() as u64) {
            Some(left) if self.numbering.count() == count => self.rows_left = left,
            _ => return changed(),
        }
        let mut columns: Vec<_> = kept.iter().map(|&at| batch.column(at).clone()).collect();
        let numbers = self.numbering.numbers();
        match &self.results {
            Results::States(totals) => columns.extend(totals.results(numbers).map_err(to_host)?),
            Results::Finished(results) => {
                let numbers = UInt64Array::from_iter_values(numbers.iter().map(|&n| n as u64));
                for values in results {
                    columns.push(take(values, &numbers, None)?);
                }
            }
        }
        Ok(Some(columns))
    }
}
