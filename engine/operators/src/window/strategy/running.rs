//! Frames that start with their partition: one state, and each row is dropped once it is in it.

use arrow::array::ArrayRef;

use crate::Result;
use crate::fold::Fold;
use crate::window::bounds::Frames;
use crate::window::buffer::{Reader, SpillableBuffer, Workspace, pieces};
use crate::window::chunk::Chunk;
use crate::window::evaluator::{Evaluator, Inputs};

/// The rows of an aggregate, as its fold stores them.
pub(super) struct Leaves<F: Fold> {
    pub fold: F,
    inputs: Inputs,
    pub buffer: SpillableBuffer<F::Leaf>,
    pub step_rows: usize,
}

impl<F: Fold> Leaves<F> {
    pub fn new(fold: F, inputs: Inputs, space: &Workspace) -> Self {
        Self {
            fold,
            inputs,
            buffer: SpillableBuffer::new(space),
            step_rows: space.step_rows(),
        }
    }

    pub fn append(&mut self, chunk: &Chunk) -> Result<()> {
        let (arguments, present) = (&self.inputs.arguments, self.inputs.present(chunk)?);
        let rows = chunk.batch.num_rows();
        self.buffer.extend(
            &self
                .fold
                .leaves(&chunk.columns(arguments), rows, present.as_ref())?,
        )
    }

    /// Adds the rows from `start` to `end` to a state.
    pub fn extend(
        &self,
        state: F::State,
        (start, end): (u64, u64),
        reader: &mut Reader<F::Leaf>,
    ) -> Result<F::State> {
        pieces(start..end, self.step_rows).try_fold(state, |state, rows| {
            Ok(F::extend(state, reader.slice(&self.buffer, rows)?))
        })
    }

    pub fn finish(&self, states: &[F::State]) -> Result<Option<ArrayRef>> {
        (!states.is_empty())
            .then(|| self.fold.finish(states))
            .transpose()
    }
}

pub(in crate::window) struct Running<F: Fold> {
    frames: Frames,
    leaves: Leaves<F>,
    reader: Reader<F::Leaf>,
    /// The rows from `start` to `reach`, folded.
    state: F::State,
    start: u64,
    reach: u64,
    states: Vec<F::State>,
}

impl<F: Fold> Running<F> {
    pub const PAGES: usize = 2 + size_of::<F::State>().div_ceil(32);

    pub fn new(fold: F, inputs: Inputs, frames: Frames, space: &Workspace) -> Self {
        Self {
            frames,
            leaves: Leaves::new(fold, inputs, space),
            reader: Reader::new(),
            state: F::EMPTY,
            start: 0,
            reach: 0,
            states: Vec::new(),
        }
    }
}

impl<F: Fold> Evaluator for Running<F> {
    fn append(&mut self, chunk: &Chunk) -> Result<()> {
        self.frames.append(chunk)?;
        self.leaves.append(chunk)
    }

    fn evaluate(&mut self) -> Result<Option<ArrayRef>> {
        let spans = self.frames.peek()?;
        let (mut state, mut anchor, mut reach) = (self.state, self.start, self.reach);
        self.states.resize(spans.len(), F::EMPTY);
        let frames = self.states.iter_mut().zip(spans.iter());
        if let Some(rows) = spans.one_row_each(reach) {
            (anchor, reach) = (spans.starts[spans.len() - 1], rows.end);
            for ((slot, (start, end)), &leaf) in
                frames.zip(self.reader.slice(&self.leaves.buffer, rows)?)
            {
                let earlier = if end - start > 1 { state } else { F::EMPTY };
                state = F::combine(earlier, F::lift(if end > start { leaf } else { F::ABSENT }));
                *slot = state;
            }
        } else {
            for (slot, (start, end)) in frames {
                if start != anchor {
                    (state, anchor, reach) = (F::EMPTY, start, start);
                }
                while reach < end {
                    state =
                        F::combine(state, F::lift(self.reader.get(&self.leaves.buffer, reach)?));
                    reach += 1;
                }
                *slot = state;
            }
        }
        // A frame that waits for its end takes its rows now, so that they are never stored.
        if let Some((start, end)) = spans.unfinished {
            if start != anchor {
                (state, anchor, reach) = (F::EMPTY, start, start);
            }
            state = self.leaves.extend(state, (reach, end), &mut self.reader)?;
            reach = end;
        }
        (self.state, self.start, self.reach) = (state, anchor, reach);
        self.leaves.buffer.release_before(reach);
        self.frames.advance(self.states.len());
        self.leaves.finish(&self.states)
    }
}

/// Folds each frame afresh. It is the baseline that the other strategies are measured against.
pub(in crate::window) struct Refolding<F: Fold>(pub Running<F>);

impl<F: Fold> Evaluator for Refolding<F> {
    fn append(&mut self, chunk: &Chunk) -> Result<()> {
        self.0.append(chunk)
    }

    fn evaluate(&mut self) -> Result<Option<ArrayRef>> {
        let Running {
            frames,
            leaves,
            reader,
            states,
            ..
        } = &mut self.0;
        let spans = frames.peek()?;
        states.clear();
        if let (Some(&start), Some(&end)) = (spans.starts.iter().min(), spans.ends.iter().max()) {
            let rows = reader.slice(&leaves.buffer, start..end)?;
            let frame = |(first, last)| &rows[(first - start) as usize..(last - start) as usize];
            states.extend(spans.iter().map(|span| F::extend(F::EMPTY, frame(span))));
        }
        leaves.buffer.release_before(spans.floor);
        frames.advance(states.len());
        leaves.finish(states)
    }
}
