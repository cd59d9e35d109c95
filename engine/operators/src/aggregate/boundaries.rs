//! Finds where groups end in batches whose equal keys lie together.

use std::iter::Fuse;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;

use crate::Result;
use crate::flat::{Columns, FlatBatch, Layout};
use crate::hash::mark_unequal;

/// Yields each batch that has rows, with the number of rows up to the end of each group that ends
/// in it. It reads one batch ahead, to know whether a batch's last group goes on.
pub(super) struct Boundaries<I> {
    batches: Fuse<I>,
    layout: Layout,
    ahead: Option<(RecordBatch, FlatBatch)>,
}

impl<I: Iterator<Item = Result<RecordBatch>>> Boundaries<I> {
    pub fn new(batches: I, schema: &SchemaRef, key_columns: &[usize]) -> Result<Self> {
        let mut layout = Layout::keeping(schema.clone(), &[])?;
        for &column in key_columns {
            layout.store_key(column)?;
        }
        Ok(Self {
            batches: batches.fuse(),
            layout,
            ahead: None,
        })
    }

    /// Whether a batch follows the one that was last yielded.
    pub fn has_more(&self) -> bool {
        self.ahead.is_some()
    }

    fn pull(&mut self) -> Result<Option<(RecordBatch, FlatBatch)>> {
        let is_empty = |batch: &Result<RecordBatch>| matches!(batch, Ok(b) if b.num_rows() == 0);
        let Some(batch) = self.batches.find(|batch| !is_empty(batch)).transpose()? else {
            return Ok(None);
        };
        self.layout.check(&batch)?;
        let keys = self
            .layout
            .flatten_arrays(batch.columns(), batch.num_rows())?;
        Ok(Some((batch, keys)))
    }

    pub fn next_batch(&mut self) -> Result<Option<(RecordBatch, Vec<usize>)>> {
        let current = match self.ahead.take() {
            None => self.pull()?,
            ahead => ahead,
        };
        let Some((batch, keys)) = current else {
            return Ok(None);
        };
        self.ahead = self.pull()?;
        let last = batch.num_rows() - 1;
        let mut goes_on = vec![true; last];
        for key in keys.columns() {
            mark_unequal(key, key, (0..last).zip(1..), &mut goes_on);
        }
        goes_on.push(self.ahead.as_ref().is_some_and(|(_, next)| {
            let mut pairs = keys.columns().zip(next.columns());
            pairs.all(|(key, next)| key.get(last) == next.get(0))
        }));
        let ends = (0..=last).filter(|&row| !goes_on[row]).map(|row| row + 1);
        Ok(Some((batch, ends.collect())))
    }
}
