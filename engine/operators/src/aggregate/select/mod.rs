//! Percentiles of fixed-width values, by selection and not by sorting.
//!
//! Values are stored as ordinals and partitioned by key. A stored row is a key and a *chunk* of
//! that key's values, so a large group's key is stored once for each batch and not for each value.
//! A partition is then read twice: to count each group's values, and to lay them side by side for
//! quickselect. A group that does not fit in memory is [narrowed](narrow) first.

mod chunker;
mod narrow;
mod partition;
mod plan;

pub(super) use self::chunker::Chunker;
pub(super) use self::plan::SelectPlan;
use super::budget::Budget;
use super::rows::Rows;
use crate::Result;
use crate::hash::Partition;
use crate::ordinal::{Wide, Width};

impl SelectPlan {
    /// Hands the keys and the percentiles of a partition's groups to `emit`.
    pub fn select(
        &self,
        budget: &Budget,
        chunks: Partition,
        emit: &mut dyn FnMut(&Rows) -> Result<()>,
    ) -> Result<()> {
        let mut waiting = vec![chunks];
        while let Some(chunks) = waiting.pop() {
            let select = match self.width {
                Width::Bits64 => partition::select::<i64>,
                Width::Bits128 => partition::select::<i128>,
                Width::Bits256 => partition::select::<Wide>,
            };
            let parts = select(self, budget, &chunks, emit)?;
            waiting.extend(parts.into_iter().filter(|part| part.rows > 0));
        }
        Ok(())
    }
}
