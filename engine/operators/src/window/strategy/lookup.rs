//! `lag`, `lead`, `first_value`, `last_value` and `nth_value`: each is the nth value of some frame.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanBufferBuilder, RecordBatch, new_null_array};
use arrow::buffer::NullBuffer;
use arrow::compute::interleave;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};

use crate::Result;
use crate::spool::Spool;
use crate::window::bounds::{Frames, Motion, Selection};
use crate::window::buffer::Workspace;
use crate::window::chunk::Chunk;
use crate::window::copies::take_prefix;
use crate::window::evaluator::Evaluator;

/// Which value of a frame is wanted.
#[derive(Clone, Debug)]
pub(in crate::window) struct Pick {
    pub column: usize,
    /// From 1 at the frame's start, or from −1 at its end.
    pub n: i64,
    pub ignore_nulls: bool,
    /// One value, for frames that are too short.
    pub default: Option<ArrayRef>,
}

pub(in crate::window) struct Lookup {
    pick: Pick,
    frames: Frames,
    /// Present unless every row is a candidate.
    selection: Option<Selection>,
    /// The candidates of the newest partition, if only its first ones can be picked.
    leading: Option<u64>,
    candidates: Spool,
    schema: SchemaRef,
    /// The candidate that each of the next rows takes.
    picked: Vec<Option<u64>>,
    result_bytes: usize,
}

impl Lookup {
    pub const PAGES: usize = 2 + Selection::PAGES;

    pub fn new(
        mut pick: Pick,
        data_type: &DataType,
        frames: Frames,
        space: &Workspace,
    ) -> Result<Self> {
        // Arrow's `take` makes no NULLs in run-end encoded arrays, at whatever depth they lie.
        if data_type.is_nested() || matches!(data_type, DataType::RunEndEncoded(..)) {
            pick.default
                .get_or_insert_with(|| new_null_array(data_type, 1));
        }
        let schema = Arc::new(Schema::new(vec![Field::new(
            "value",
            data_type.clone(),
            true,
        )]));
        let only_leading = frames.motion() == Motion::Cumulative && pick.n > 0;
        Ok(Self {
            selection: (pick.ignore_nulls || only_leading)
                .then(|| Selection::new(space, frames.motion())),
            leading: only_leading.then_some(0),
            pick,
            frames,
            candidates: space.spool(schema.clone())?,
            schema,
            picked: Vec::new(),
            result_bytes: space.result_bytes(),
        })
    }

    /// Decides the candidates of the next rows.
    fn pick(&mut self) -> Result<()> {
        let (arrived, motion) = (self.frames.arrived(), self.frames.motion());
        let skipped = self.pick.n.unsigned_abs() - 1;
        let from_start = self.pick.n > 0;
        let rows = if from_start {
            self.frames.peek_unfinished()?
        } else {
            self.frames.peek()?
        };
        let spans = match &mut self.selection {
            Some(selection) => selection.renumber(rows)?,
            None => rows,
        };
        let mut floor = spans.floor;
        if from_start {
            // Rows that have yet to arrive cannot change the pick of a frame that has one.
            let finished = rows.ends.partition_point(|&end| end <= arrived);
            let known = self.candidates.len();
            let nth = |(start, end): (u64, u64)| {
                Some(start + skipped).filter(|&nth| nth < end.min(known))
            };
            self.picked.extend(spans.iter().take(finished).map(nth));
            self.picked.extend(
                spans
                    .iter()
                    .skip(finished)
                    .map(nth)
                    .take_while(Option::is_some),
            );
        } else {
            let nth = |(start, end): (u64, u64)| (end - start > skipped).then(|| end - skipped - 1);
            self.picked.extend(spans.iter().map(nth));
            if let Some(end) = spans
                .ends
                .first()
                .filter(|_| motion != Motion::NearlyMonotonic)
            {
                floor = floor.max(end.saturating_sub(skipped + 1));
            }
        }
        self.candidates.release_before(floor);
        self.frames.advance(self.picked.len());
        Ok(())
    }

    /// The values of a prefix of the picks. A candidate picked many times running is read once.
    fn fetch(&self, picked: &[Option<u64>]) -> Result<ArrayRef> {
        let repeats = |pair: &[Option<u64>]| pair[0].is_some() && pair[0] == pair[1];
        if !picked.windows(2).any(repeats) {
            return Ok(self.candidates.take(picked)?.column(0).clone());
        }
        let runs = || picked.chunk_by(|a, b| a == b);
        let distinct: Vec<_> = runs().map(|run| run[0]).collect();
        let values = self.candidates.take(&distinct)?.column(0).clone();
        let runs = (0..values.len() as u32).zip(runs());
        let mut indices = Vec::with_capacity(picked.len());
        runs.for_each(|(index, run)| indices.extend(std::iter::repeat_n(index, run.len())));
        take_prefix(&values, &indices, self.result_bytes)
    }

    /// The values of a prefix of the picks, with `default` where there is none.
    fn fetch_or(&self, default: &ArrayRef) -> Result<ArrayRef> {
        let named: Vec<_> = self
            .picked
            .iter()
            .copied()
            .filter(Option::is_some)
            .collect();
        let values = if named.is_empty() {
            default.clone()
        } else {
            self.fetch(&named)?
        };
        let mut fetched = 0..values.len();
        let source = |pick: &Option<u64>| match pick {
            Some(_) => fetched.next().map(|index| (0, index)),
            None => Some((1, 0)),
        };
        let sources: Vec<_> = self.picked.iter().map_while(source).collect();
        Ok(interleave(&[&values, default], &sources)?)
    }
}

/// Of the `present` rows, the first `n` of each partition. `seen` counts those of the newest.
fn leading_rows(chunk: &Chunk, present: Option<&NullBuffer>, n: u64, seen: &mut u64) -> NullBuffer {
    let len = chunk.batch.num_rows();
    let mut leading = BooleanBufferBuilder::new(len);
    leading.append_n(len, false);
    let starts = chunk
        .partitions
        .starts
        .iter()
        .map(|start| (start - chunk.rows.start) as usize);
    let mut row = 0;
    for end in starts.chain([len]) {
        while row < end && *seen < n {
            if present.is_none_or(|present| present.is_valid(row)) {
                leading.set_bit(row, true);
                *seen += 1;
            }
            row += 1;
        }
        row = end;
        if end < len {
            *seen = 0;
        }
    }
    leading.finish().into()
}

impl Evaluator for Lookup {
    fn append(&mut self, chunk: &Chunk) -> Result<()> {
        self.frames.append(chunk)?;
        let column = [self.pick.column];
        let values = match &mut self.selection {
            None => chunk.columns(&column),
            Some(selection) => {
                let mut wanted = if self.pick.ignore_nulls {
                    chunk.present(&column, None)?
                } else {
                    None
                };
                if let Some(seen) = &mut self.leading {
                    wanted = Some(leading_rows(
                        chunk,
                        wanted.as_ref(),
                        self.pick.n as u64,
                        seen,
                    ));
                }
                selection.keep(chunk, wanted, &column)?
            }
        };
        self.candidates
            .append(&RecordBatch::try_new(self.schema.clone(), values)?)
    }

    fn evaluate(&mut self) -> Result<Option<ArrayRef>> {
        if self.picked.is_empty() {
            self.pick()?;
        }
        if self.picked.is_empty() {
            return Ok(None);
        }
        let values = match &self.pick.default {
            Some(default) if self.picked.contains(&None) => self.fetch_or(default)?,
            _ => self.fetch(&self.picked)?,
        };
        self.picked.drain(..values.len());
        Ok(Some(values))
    }
}
