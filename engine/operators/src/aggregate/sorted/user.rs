//! An aggregate of the caller's, with one accumulator alive at a time.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use arrow::compute::{CastOptions, cast_with_options};

use super::reducer::Reducer;
use crate::foreign::{Accumulator, Aggregate};
use crate::{Error, Result};

pub(super) struct User {
    aggregate: Arc<dyn Aggregate>,
    /// That of the group that has not ended, once it has had a row.
    open: Option<Box<dyn Accumulator>>,
}

impl User {
    pub fn new(aggregate: &Arc<dyn Aggregate>) -> Self {
        Self {
            aggregate: aggregate.clone(),
            open: None,
        }
    }

    /// The accumulator's result, in the type that the aggregate declares.
    pub fn finish(
        aggregate: &Arc<dyn Aggregate>,
        accumulator: Box<dyn Accumulator>,
    ) -> Result<ArrayRef> {
        let result = accumulator.finish()?;
        if result.len() != 1 {
            let message = format!("an aggregate gave {} results for one group", result.len());
            return Err(Error::Invalid(message));
        }
        let strict = CastOptions {
            safe: false,
            ..CastOptions::default()
        };
        Ok(cast_with_options(
            &result,
            &aggregate.result_type(),
            &strict,
        )?)
    }

    fn add(&mut self, arguments: &[ArrayRef], rows: Range<usize>) -> Result<Box<dyn Accumulator>> {
        let open = self.open.take();
        let mut accumulator = open.map_or_else(|| self.aggregate.accumulator(), Ok)?;
        let slice = |argument: &ArrayRef| argument.slice(rows.start, rows.len());
        accumulator.update(&arguments.iter().map(slice).collect::<Vec<_>>())?;
        Ok(accumulator)
    }
}

impl Reducer for User {
    fn reduce(&mut self, arguments: &[ArrayRef], ends: &[usize]) -> Result<Vec<ArrayRef>> {
        let (mut results, mut start) = (Vec::with_capacity(ends.len()), 0);
        for &end in ends {
            let accumulator = self.add(arguments, start..end)?;
            results.push(Self::finish(&self.aggregate, accumulator)?);
            start = end;
        }
        if start < arguments[0].len() {
            self.open = Some(self.add(arguments, start..arguments[0].len())?);
        }
        Ok(results)
    }

    fn size_bytes(&self) -> usize {
        self.open.as_ref().map_or(0, |open| open.size_bytes())
    }
}
