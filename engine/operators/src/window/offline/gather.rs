//! Reads stored values in any order.
//!
//! Picks that lie near one another are read where they are. Scattered ones would cost a page each, so
//! they are sorted by row, read in one pass, and sorted back.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, UInt64Array, new_null_array};
use arrow::compute::{SortOptions, interleave};
use arrow::datatypes::DataType;

use super::ranks::{StoredColumns, schema_of, sort_pairs};
use crate::window::buffer::{SpillableBuffer, Workspace, pieces};
use crate::window::copies::take_prefix;
use crate::{Result, Sort, SortKey};

/// The pick of a row that has no value.
pub(super) const NOTHING: u64 = u64::MAX;
/// Picks are read in place if a step of them touches at most about this many pages.
const PAGES_PER_STEP: u64 = 32;

pub(super) struct Gather {
    picks: SpillableBuffer<u64>,
    /// The values in the order of the picks, if those were scattered.
    rearranged: Option<StoredColumns>,
    /// How many picks are read at once. It adapts to the size of the values.
    at_once: usize,
    space: Workspace,
}

impl Gather {
    /// Prepares to read the rows of `source`, a single column, that `picks` names.
    pub fn new(
        picks: SpillableBuffer<u64>,
        source: &mut StoredColumns,
        space: &Workspace,
    ) -> Result<Self> {
        let mut gather = Self {
            picks,
            rearranged: None,
            at_once: space.step_rows(),
            space: space.clone(),
        };
        source.spool.page_all()?;
        if gather.is_scattered()? {
            gather.rearrange(source)?;
        }
        Ok(gather)
    }

    fn is_scattered(&self) -> Result<bool> {
        let (step_rows, mut picks) = (self.space.step_rows(), Vec::new());
        let (mut pages, mut steps) = (0, 0);
        for step in pieces(0..self.picks.len(), step_rows) {
            self.picks.read(step, &mut picks)?;
            picks.retain(|&pick| pick != NOTHING);
            // A page holds about a step of values.
            picks.iter_mut().for_each(|pick| *pick /= step_rows as u64);
            picks.dedup();
            picks.sort_unstable();
            picks.dedup();
            (pages, steps) = (pages + picks.len() as u64, steps + 1);
        }
        Ok(pages > steps * PAGES_PER_STEP.min(step_rows as u64 / 2))
    }

    fn rearrange(&mut self, source: &mut StoredColumns) -> Result<()> {
        let space = &self.space;
        let (mut requests, mut places, mut previous) = (
            SpillableBuffer::new(space),
            SpillableBuffer::new(space),
            NOTHING,
        );
        for pick in self.picks.all() {
            let pick = pick?;
            if pick != NOTHING && pick != previous {
                requests.push([pick, requests.len()])?;
                previous = pick;
            }
            places.push(if pick == NOTHING {
                NOTHING
            } else {
                requests.len() - 1
            })?;
        }
        self.picks = places;

        let mut rearranged = StoredColumns::new(&source.types(), space)?;
        let schema = schema_of(source.types().into_iter().chain([DataType::UInt64]));
        let sort = Sort::new(
            schema.clone(),
            vec![SortKey::new(1, SortOptions::default())],
        )?;
        let (mut requests, mut next) = (sort_pairs(requests, space)?, 0);
        let (spool, step_rows) = (&mut source.spool, space.step_rows() as u64);
        let input = std::iter::from_fn(move || {
            (next < requests.len()).then(|| {
                let step = requests.read_next(next..requests.len().min(next + step_rows))?;
                let rows: Vec<_> = step.iter().map(|&[row, _]| Some(row)).collect();
                let values = spool.take(&rows)?.column(0).clone();
                let places = UInt64Array::from_iter_values(
                    step[..values.len()].iter().map(|&[_, place]| place),
                );
                next += values.len() as u64;
                Ok(RecordBatch::try_new(
                    schema.clone(),
                    vec![values, Arc::new(places)],
                )?)
            })
        });
        for batch in sort
            .with_kept_columns(vec![0])?
            .run(&space.pool, vec![input])?
        {
            rearranged.append(batch?.columns())?;
        }
        rearranged.spool.page_all()?;
        self.rearranged = Some(rearranged);
        Ok(())
    }

    /// The values of the first of these picks, with `default` or NULL for [`NOTHING`]. It gives all of
    /// them if they are numbers, and otherwise at least one.
    pub fn read(
        &mut self,
        picks: Range<u64>,
        source: &StoredColumns,
        default: Option<&ArrayRef>,
    ) -> Result<ArrayRef> {
        let source = self.rearranged.as_ref().unwrap_or(source);
        let mut picks = self.picks.read_next(picks)?;
        let data_type = source.types().remove(0);
        if !data_type.is_primitive() {
            picks.truncate(self.at_once);
        }
        self.at_once = (2 * self.at_once).min(self.space.step_rows());
        let (rows, values) = loop {
            let mut rows: Vec<_> = picks
                .iter()
                .copied()
                .filter(|&pick| pick != NOTHING)
                .map(Some)
                .collect();
            rows.sort_unstable();
            rows.dedup();
            let values = source.spool.take(&rows)?.column(0).clone();
            if values.len() == rows.len() {
                break (rows, values);
            }
            self.at_once = values.len();
            picks.truncate(self.at_once);
        };
        let index = |&pick: &u64| rows.partition_point(|&row| row < Some(pick)) as u32;
        let indices: Vec<_> = picks.iter().map(index).collect();
        if !picks.contains(&NOTHING) {
            return take_prefix(&values, &indices, self.space.result_bytes());
        }
        // The index of `NOTHING` is that of a value after the others.
        let default = default
            .cloned()
            .unwrap_or_else(|| new_null_array(&data_type, 1));
        let all: Vec<_> = (0..values.len())
            .map(|index| (0, index))
            .chain([(1, 0)])
            .collect();
        take_prefix(
            &interleave(&[&values, &default], &all)?,
            &indices,
            self.space.result_bytes(),
        )
    }
}
