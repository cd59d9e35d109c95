//! Checks a window's calls against its input, and chooses an evaluator for each.

mod aggregates;
mod call;
mod values;

use std::sync::Arc;

use arrow::datatypes::{DataType, Schema, SchemaRef};
use spillring::Block;

pub(super) use self::call::{CallPlan, Folding, Planner, check_columns};
use super::buffer::SPOOL_PAGES;
use super::evaluator::Strategy;
use super::{offline, results};
use crate::function::Function;
use crate::ordinal::value_type;
use crate::{Result, Sort, SortKey};

/// The memory for a chunk's boundaries and one call's copy of its rows, in pages.
const CHUNK_PAGES: usize = 4;

/// All that a run of a window needs to know.
#[derive(Clone)]
pub(super) struct WindowPlan {
    pub input: SchemaRef,
    pub partition_by: Vec<usize>,
    pub order_by: Vec<SortKey>,
    pub calls: Vec<CallPlan>,
    pub kept_columns: Vec<usize>,
    pub page_bytes: usize,
    pub threads: usize,
}

impl WindowPlan {
    /// The kept input columns, then one column for each call.
    pub fn schema(&self) -> SchemaRef {
        let kept = self
            .kept_columns
            .iter()
            .map(|&column| self.input.field(column));
        let fields: Vec<_> = kept
            .chain(self.calls.iter().map(|call| &call.field))
            .cloned()
            .collect();
        Arc::new(Schema::new_with_metadata(
            fields,
            self.input.metadata().clone(),
        ))
    }

    /// Whether a key or a call reads this input column.
    pub fn reads(&self, column: usize) -> bool {
        self.partition_by.contains(&column)
            || self.order_by.iter().any(|key| key.column() == column)
            || self.calls.iter().any(|call| call.columns.contains(&column))
    }

    /// What one thread reserves for the buffers of the calls.
    pub fn heap_bytes(&self) -> usize {
        let calls: usize = self
            .calls
            .iter()
            .map(|call| call.heap_pages + results::PAGES)
            .sum();
        let scratch = if self.calls.iter().any(|call| call.is_offline) {
            offline::SCRATCH_PAGES
        } else {
            0
        };
        (CHUNK_PAGES + calls + scratch) * self.page_bytes
    }

    /// Whether a call uses the external sort.
    fn sorts(&self) -> bool {
        self.calls
            .iter()
            .any(|call| call.strategy == Strategy::Sorting)
    }

    /// The memory beyond which more is of little use.
    pub fn expected_bytes(&self) -> usize {
        let thread_bytes: usize = if self.sorts() { 64 << 20 } else { 8 << 20 };
        thread_bytes.saturating_mul(self.threads.max(2))
    }

    /// The memory with which one thread can always finish.
    pub fn minimum_bytes(&self) -> usize {
        let spool_pages = SPOOL_PAGES
            + self
                .calls
                .iter()
                .map(|call| call.spool_pages)
                .sum::<usize>();
        let pinned_bytes = (SPOOL_PAGES * self.page_bytes).max(2 * Block::UNIT_BYTES);
        // Calls take turns at sorting.
        self.heap_bytes()
            + spool_pages * self.page_bytes
            + pinned_bytes
            + if self.sorts() { Sort::MINIMUM_BYTES } else { 0 }
    }
}

/// `None` if the function is not implemented for its arguments' types.
pub(super) fn plan_call(planner: Planner) -> Result<Option<CallPlan>> {
    use Function as F;

    let call = planner.call;
    check_columns(planner.schema, call.columns())?;
    let type_of = |column| value_type(planner.schema.field(column).data_type());
    if let Some(other) = call
        .filter
        .map(type_of)
        .filter(|t| !matches!(t, DataType::Boolean | DataType::Null))
    {
        return Err(planner.invalid(&format!("FILTER needs a boolean column, not {other}")));
    }
    if let Some(offset) = call.offset_column.map(type_of) {
        if !matches!(
            call.function,
            F::Lag { .. } | F::Lead { .. } | F::NthValue { .. } | F::Ntile(_)
        ) {
            return Err(planner.invalid("only lag, lead, nth_value and ntile take an offset"));
        } else if !offset.is_integer() && !offset.is_null() {
            return Err(planner.invalid(&format!(
                "a count of rows or buckets must be an integer, not {offset}"
            )));
        }
    }
    match values::plan(planner)? {
        Some(_) if call.filter.is_some() || call.distinct => {
            Err(planner.invalid("FILTER and DISTINCT apply only to aggregates"))
        }
        Some(plan) => Ok(Some(plan)),
        None => aggregates::plan(planner),
    }
}
