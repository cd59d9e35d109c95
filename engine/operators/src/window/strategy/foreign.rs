//! A host's aggregate, on a segment tree of its accumulator's states.
//!
//! A frame is a few rows, a middle of whole nodes, and a few more rows. The middle changes only
//! when a bound crosses from one node to the next, so its state is kept from frame to frame.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, new_empty_array};
use arrow::compute::concat;
use arrow::datatypes::{Field, Schema, SchemaRef};

use super::tree::{Nodes, Shape};
use crate::foreign::{Accumulator, Aggregate};
use crate::spool::Spool;
use crate::window::bounds::{Frames, MOST_RANGES, Motion, Ranges, Selection, each_frame};
use crate::window::buffer::Workspace;
use crate::window::chunk::Chunk;
use crate::window::evaluator::{Evaluator, Inputs};
use crate::{Error, Result};

/// The rows, or one level of states.
struct Level {
    spool: Spool,
    schema: SchemaRef,
    /// What was last read near the frames' starts, and near their ends, with its first index.
    read: [Option<(u64, RecordBatch)>; 2],
    most_read: u64,
}

impl Level {
    fn new(sample: &[ArrayRef], space: &Workspace) -> Result<Self> {
        let field = |array: &ArrayRef| Field::new("value", array.data_type().clone(), true);
        let schema = Arc::new(Schema::new(sample.iter().map(field).collect::<Vec<_>>()));
        Ok(Self {
            spool: space.spool(schema.clone())?,
            schema,
            read: [None, None],
            most_read: space.step_rows() as u64,
        })
    }

    fn append(&mut self, columns: Vec<ArrayRef>) -> Result<()> {
        self.spool
            .append(&RecordBatch::try_new(self.schema.clone(), columns)?)
    }

    fn visit(
        &mut self,
        mut range: Range<u64>,
        mut visit: impl FnMut(&[ArrayRef]) -> Result<()>,
    ) -> Result<()> {
        while !range.is_empty() {
            let holds = |read: &Option<(u64, RecordBatch)>| {
                read.as_ref().is_some_and(|(start, batch)| {
                    range.start.wrapping_sub(*start) < batch.num_rows() as u64
                })
            };
            if !holds(&self.read[0]) {
                self.read.swap(0, 1);
            }
            if !holds(&self.read[0]) {
                let end = self.spool.len().min(range.start + self.most_read);
                self.read[0] = Some((range.start, self.spool.read(range.start..end)?));
            }
            if let Some((start, batch)) = &self.read[0] {
                let offset = (range.start - start) as usize;
                let len = (batch.num_rows() - offset).min((range.end - range.start) as usize);
                visit(batch.slice(offset, len).columns())?;
                range.start += len as u64;
            }
        }
        Ok(())
    }
}

struct StateTree {
    aggregate: Arc<dyn Aggregate>,
    shape: Shape,
    space: Workspace,
    /// The rows, numbered as in frames, and then each level of states.
    levels: Vec<Level>,
    /// For each range of the last wide frame, the nodes in its middle and their merged state.
    middles: [Option<(Vec<Nodes>, Vec<ArrayRef>)>; MOST_RANGES],
    tree_frames: u64,
}

impl StateTree {
    /// Later frames are answered quickly if they do not start before `floor`.
    fn result(&mut self, frame: &Ranges, floor: u64) -> Result<ArrayRef> {
        let mut accumulator = self.aggregate.accumulator()?;
        let fewest_rows = if self.aggregate.can_merge() {
            4 * self.shape.fanout
        } else {
            u64::MAX
        };
        let is_wide = |rows: &Range<u64>| rows.end - rows.start >= fewest_rows;
        if let Some(last) = frame.iter().rfind(|rows| is_wide(rows)) {
            self.tree_frames += 1;
            self.grow(&(floor..last.end))?;
        }
        for (index, rows) in frame.iter().enumerate() {
            match is_wide(rows) {
                true => self.add_wide(&mut *accumulator, index, rows)?,
                false => self.levels[0].visit(rows.clone(), |rows| accumulator.update(rows))?,
            }
        }
        accumulator.finish()
    }

    /// Adds the range of a frame at `index` through the tree.
    fn add_wide(
        &mut self,
        accumulator: &mut dyn Accumulator,
        index: usize,
        rows: &Range<u64>,
    ) -> Result<()> {
        let mut middle = self.shape.cover(rows);
        let last_rows = middle.pop_if(|(level, _)| *level == 0);
        if middle[0].0 == 0 {
            self.add(accumulator, middle.remove(0))?;
        }
        let (nodes, state) = match self.middles[index].take() {
            Some(kept) if kept.0 == middle => kept,
            _ => {
                let state = self.state_of(&middle)?;
                (middle, state)
            }
        };
        accumulator.merge(&state)?;
        self.middles[index] = Some((nodes, state));
        last_rows.map_or(Ok(()), |rows| self.add(accumulator, rows))
    }

    /// Builds the nodes that `rows` can use, and frees those before.
    fn grow(&mut self, rows: &Range<u64>) -> Result<()> {
        if !self.shape.move_to(rows) {
            self.levels.truncate(1);
            self.middles = Default::default();
        }
        let fanout = self.shape.fanout;
        for (below, nodes) in self.shape.levels().enumerate() {
            let built = self
                .levels
                .get(below + 1)
                .map_or(0, |level| level.spool.len());
            for node in built..nodes.end {
                let state = self.state_of(&[(below, node * fanout..(node + 1) * fanout)])?;
                if self.levels.len() == below + 1 {
                    self.levels.push(Level::new(&state, &self.space)?);
                }
                self.levels[below + 1].append(state)?;
            }
        }
        for (level, nodes) in self.levels[1..].iter_mut().zip(self.shape.levels()) {
            level.spool.release_before(nodes.start);
        }
        Ok(())
    }

    fn state_of(&mut self, nodes: &[Nodes]) -> Result<Vec<ArrayRef>> {
        let mut accumulator = self.aggregate.accumulator()?;
        for nodes in nodes {
            self.add(&mut *accumulator, nodes.clone())?;
        }
        let state = accumulator.state()?;
        if state.is_empty() || state.iter().any(|array| array.len() != 1) {
            return Err(self.broken("a state that is not one row"));
        }
        Ok(state)
    }

    fn add(&mut self, accumulator: &mut dyn Accumulator, (level, nodes): Nodes) -> Result<()> {
        let origin = self.shape.origin;
        match level {
            0 => self.levels[0].visit(origin + nodes.start..origin + nodes.end, |rows| {
                accumulator.update(rows)
            }),
            _ => self.levels[level].visit(nodes, |states| accumulator.merge(states)),
        }
    }

    fn broken(&self, what: &str) -> Error {
        Error::Invalid(format!("the aggregate {:?} gave {what}", self.aggregate))
    }
}

pub(in crate::window) struct ForeignAggregate {
    frames: Frames,
    inputs: Inputs,
    selection: Selection,
    tree: StateTree,
    /// The next frames, among the rows that pass the filter.
    pending: VecDeque<Ranges>,
    /// No frame from the pending ones on starts before this row.
    floor: u64,
    result_bytes: usize,
    /// The last frame and its result.
    last: Option<(Ranges, ArrayRef)>,
}

impl ForeignAggregate {
    pub const PAGES: usize = 12 + Selection::PAGES;
    /// With a fanout of 32, enough for 2^40 rows.
    pub const LEVELS: usize = 8;
    /// By how much the pages of the levels of states are smaller than others.
    pub const PAGE_DIVISOR: usize = 4;

    pub fn new(
        aggregate: Arc<dyn Aggregate>,
        inputs: Inputs,
        schema: &Schema,
        frames: Frames,
        space: &Workspace,
    ) -> Result<Self> {
        let empty = |&column: &usize| new_empty_array(schema.field(column).data_type());
        let sample: Vec<_> = inputs.arguments.iter().map(empty).collect();
        Ok(Self {
            selection: Selection::new(space, frames.motion()),
            frames,
            inputs,
            tree: StateTree {
                aggregate,
                shape: Shape::new(space),
                space: space.divided_by(Self::PAGE_DIVISOR),
                levels: vec![Level::new(&sample, space)?],
                middles: Default::default(),
                tree_frames: 0,
            },
            pending: VecDeque::new(),
            floor: 0,
            result_bytes: space.result_bytes(),
            last: None,
        })
    }
}

impl Evaluator for ForeignAggregate {
    fn append(&mut self, chunk: &Chunk) -> Result<()> {
        self.frames.append(chunk)?;
        let passing = self.inputs.present(chunk)?;
        self.tree.levels[0].append(
            self.selection
                .keep(chunk, passing, &self.inputs.arguments)?,
        )
    }

    fn evaluate(&mut self) -> Result<Option<ArrayRef>> {
        if self.pending.is_empty() {
            let ranges = self
                .selection
                .renumber_ranges(&self.frames.peek_ranges()?)?;
            self.floor = ranges[0].floor;
            self.tree.levels[0].spool.release_before(self.floor);
            self.pending.extend(each_frame(&ranges));
            self.frames.advance(self.pending.len());
        }
        let (mut results, mut bytes) = (Vec::with_capacity(self.pending.len()), 0);
        while let Some(frame) = self.pending.pop_front_if(|_| bytes < self.result_bytes) {
            let result = match self.last.take() {
                Some((last, result)) if last == frame => result,
                _ if self.frames.motion() == Motion::Arbitrary => {
                    self.tree.result(&frame, self.floor)?
                }
                _ => self.tree.result(&frame, frame[0].start)?,
            };
            if result.len() != 1 {
                return Err(self.tree.broken("a result that is not one row"));
            }
            bytes += result.get_buffer_memory_size();
            results.push(result.clone());
            self.last = Some((frame, result));
        }
        let results: Vec<&dyn Array> = results.iter().map(AsRef::as_ref).collect();
        Ok((!results.is_empty())
            .then(|| concat(&results))
            .transpose()?)
    }

    fn tree_frames(&self) -> u64 {
        self.tree.tree_frames
    }
}
