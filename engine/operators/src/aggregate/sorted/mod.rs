//! Sort-based aggregation, for lists, modes, percentiles of text and the caller's aggregates.
//!
//! The external sort brings each group's rows together and in order. They then stream through one
//! [`Reducer`] for each aggregate, which holds the state of a single group.

mod lists;
mod ranks;
mod reducer;
mod user;

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array, new_null_array};
use arrow::compute::take_arrays;
use arrow::datatypes::{DataType, Field};
use spillring::Pool;

use self::lists::{Concatenation, List};
use self::ranks::{Mode, Nth};
use self::reducer::{Reducer, concat};
use self::user::User;
use super::boundaries::Boundaries;
use super::budget::Budget;
use super::rows::{Rows, pick};
use super::store::{self, RowStore};
use crate::flat::Layout;
use crate::foreign::Aggregate;
use crate::hash::Partition;
use crate::percentile::Percentile;
use crate::{Result, Sort, SortKey};

#[derive(Clone)]
pub(super) enum Reduction {
    List,
    Concatenation(String),
    Mode,
    Percentile(Percentile),
    User(Arc<dyn Aggregate>),
}

impl Reduction {
    /// The result for a group without rows. `input` is the type of the first argument.
    pub fn empty_result(&self, input: &DataType) -> Result<ArrayRef> {
        let result_type = match self {
            Self::List => DataType::List(Field::new_list_field(input.clone(), true).into()),
            Self::Concatenation(_) => DataType::LargeUtf8,
            Self::Mode | Self::Percentile(_) => input.clone(),
            Self::User(aggregate) => return User::finish(aggregate, aggregate.accumulator()?),
        };
        Ok(new_null_array(&result_type, 1))
    }

    fn reducer(&self, pool: &Pool) -> Box<dyn Reducer> {
        match self {
            Self::List => Box::new(List::default()),
            Self::Concatenation(delimiter) => Box::new(Concatenation::new(delimiter)),
            Self::Mode => Box::new(Mode::default()),
            Self::Percentile(percentile) => Box::new(Nth::new(percentile, pool)),
            Self::User(aggregate) => Box::new(User::new(aggregate)),
        }
    }
}

/// Aggregates that see the same rows in the same order.
pub(super) struct SortedPlan {
    pub key_count: usize,
    /// The keys, and then the other columns.
    pub rows: Layout,
    /// The order within a group.
    pub order: Vec<SortKey>,
    /// Each with the columns that it reads.
    pub reductions: Vec<(Reduction, Vec<usize>)>,
    /// The keys, and then a result for each reduction.
    pub results: Layout,
}

impl SortedPlan {
    /// Turns stored rows into stored results. The sort has the pool's share meanwhile.
    pub fn reduce(&self, pool: &Pool, threads: usize, rows: Partition) -> Result<Partition> {
        let budget = Budget::new(pool, 1, 1);
        let row_count = rows.rows;
        let stored = store::batches(&self.rows, rows, budget.read_ahead_bytes() / 2);
        let keys = (0..self.key_count).map(|key| SortKey::new(key, Default::default()));
        let keys: Vec<_> = keys.chain(self.order.iter().copied()).collect();
        if keys.is_empty() {
            return self.reduce_ordered(&budget, stored);
        }
        let sort = Sort::new(self.rows.output().clone(), keys)?.with_threads(threads);
        let sorted = sort.with_expected_rows(row_count).run(pool, vec![stored])?;
        self.reduce_ordered(&budget, sorted)
    }

    fn reduce_ordered(
        &self,
        budget: &Budget,
        batches: impl Iterator<Item = Result<RecordBatch>>,
    ) -> Result<Partition> {
        let keys: Vec<_> = (0..self.key_count).collect();
        let mut batches = Boundaries::new(batches, self.rows.output(), &keys)?;
        let reductions = self.reductions.iter();
        let reducers = reductions.map(|(reduction, _)| reduction.reducer(&budget.pool));
        let mut reducers: Vec<_> = reducers.collect();
        let mut results = RowStore::unpartitioned(budget, &self.results);
        let mut memory = budget.pool.empty_reservation();
        while let Some((batch, ends)) = batches.next_batch()? {
            let last_rows = ends.iter().map(|&end| end as u32 - 1);
            let last_rows = UInt32Array::from_iter_values(last_rows);
            let mut columns = take_arrays(&batch.columns()[..self.key_count], &last_rows, None)?;
            for (reducer, (_, arguments)) in reducers.iter_mut().zip(&self.reductions) {
                let parts = reducer.reduce(&pick(batch.columns(), arguments), &ends)?;
                columns.extend(concat(parts)?);
            }
            memory.resize_blocking(reducers.iter().map(|one| one.size_bytes()).sum())?;
            let len = ends.len();
            results.push_arrays(&self.results, &Rows { columns, len })?;
        }
        Ok(results.finish()?.remove(0))
    }
}
