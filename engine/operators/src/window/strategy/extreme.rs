//! `min` and `max` of strings, and of the other types that have no fixed width.
//!
//! The algorithm is a [`MonotonicDeque`] that is filled lazily. A row that enters the frame is
//! compared only with the current extreme, nearly always by an integer prefix. The deque is brought
//! up to date when that extreme leaves the frame.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    ArrayBuilder, ArrayRef, AsArray, BinaryArray, BooleanArray, LargeBinaryBuilder, RecordBatch,
    UInt32Array, new_null_array,
};
use arrow::buffer::BooleanBuffer;
use arrow::compute::take;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};

use super::deque::{ABSENT, MonotonicDeque};
use crate::Result;
use crate::fold::Rank;
use crate::ordinal::validity;
use crate::spool::Spool;
use crate::window::bounds::{Frames, Motion};
use crate::window::buffer::Workspace;
use crate::window::bytes::{Codec, Encoded};
use crate::window::chunk::{Chunk, UNKNOWN};
use crate::window::evaluator::{Evaluator, Inputs};

const NO_VALUE: u32 = u32::MAX;

/// The rows that frames have yet to reach, and the part of them that is in memory.
struct Incoming {
    /// Each row's value, and whether it counts.
    spool: Spool,
    codec: Codec,
    most_read: u64,
    first_row: u64,
    values: Encoded,
    prefixes: Vec<u64>,
}

impl Incoming {
    fn read_from(&mut self, row: u64, rank: Rank) -> Result<()> {
        let batch = self
            .spool
            .read(row..self.spool.len().min(row + self.most_read))?;
        (self.first_row, self.values) = (row, self.codec.encode(batch.column(0))?);
        self.prefixes.clear();
        self.values
            .map_into(&mut self.prefixes, |value| rank.prefix(value));
        let absent = !batch.column(1).as_boolean().values();
        absent
            .set_indices()
            .for_each(|index| self.prefixes[index] = ABSENT);
        Ok(())
    }
}

/// The best value of a frame that moves.
struct FrameExtreme {
    rank: Rank,
    motion: Motion,
    incoming: Incoming,
    deque: MonotonicDeque,
    frame: Range<u64>,
    /// The rows from this one to the frame's end are in memory, and are not yet in the deque.
    unqueued: u64,
    /// The extreme's row, or [`UNKNOWN`] if the frame has no value.
    row: u64,
    prefix: u64,
    value: Vec<u8>,
    candidates: Vec<usize>,
}

impl FrameExtreme {
    #[inline(always)]
    fn move_to(&mut self, (start, end): (u64, u64)) -> Result<()> {
        if start >= self.frame.end || start < self.frame.start || end < self.frame.end {
            self.deque.expire_all();
            (self.frame.end, self.unqueued) = (start, start);
            (self.row, self.prefix) = (UNKNOWN, ABSENT);
        }
        self.frame.start = start;
        if self.row < start {
            self.replace_expired()?;
        }
        while self.frame.end < end {
            let index = self.frame.end.wrapping_sub(self.incoming.first_row) as usize;
            let Some(&prefix) = self.incoming.prefixes.get(index) else {
                self.fill_deque()?;
                self.incoming.read_from(self.frame.end, self.rank)?;
                continue;
            };
            if prefix >= self.prefix && prefix != ABSENT {
                self.compare(index, prefix);
            }
            self.frame.end += 1;
        }
        Ok(())
    }

    fn compare(&mut self, index: usize, prefix: u64) {
        let value = self.incoming.values.get(index);
        if prefix > self.prefix || !self.rank.prefers(&self.value, value) {
            self.deque.expire_all();
            (self.row, self.unqueued, self.prefix) = (self.frame.end, self.frame.end, prefix);
            value.clone_into(&mut self.value);
        }
    }

    /// Replaces an extreme that has left the frame.
    fn replace_expired(&mut self) -> Result<()> {
        self.fill_deque()?;
        let best = self.deque.best_from(self.frame.start)?;
        let (row, prefix, value) = best.unwrap_or((UNKNOWN, ABSENT, &[]));
        (self.row, self.prefix) = (row, prefix);
        value.clone_into(&mut self.value);
        Ok(())
    }

    fn fill_deque(&mut self) -> Result<()> {
        let first = std::mem::replace(&mut self.unqueued, self.frame.end).max(self.frame.start);
        // The extreme of a frame that starts with its partition never expires.
        if first >= self.frame.end || self.motion == Motion::Cumulative {
            return Ok(());
        }
        let Incoming {
            first_row,
            values,
            prefixes,
            ..
        } = &self.incoming;
        let mut best = ABSENT + 1;
        for index in ((first - first_row) as usize..(self.frame.end - first_row) as usize).rev() {
            let beats = |&later: &usize| self.rank.prefers(values.get(index), values.get(later));
            if prefixes[index] > best
                || (prefixes[index] == best && self.candidates.last().is_none_or(beats))
            {
                best = prefixes[index];
                self.candidates.push(index);
            }
        }
        while let Some(index) = self.candidates.pop() {
            self.deque
                .push(first_row + index as u64, prefixes[index], values.get(index))?;
        }
        Ok(())
    }
}

pub(in crate::window) struct SlidingExtreme {
    frames: Frames,
    inputs: Inputs,
    schema: SchemaRef,
    extreme: FrameExtreme,
    result_bytes: usize,
}

impl SlidingExtreme {
    pub const PAGES: usize = 11;

    pub fn new(
        rank: Rank,
        inputs: Inputs,
        data_type: &DataType,
        frames: Frames,
        space: &Workspace,
    ) -> Result<Self> {
        let schema = Arc::new(Schema::new(vec![
            Field::new("value", data_type.clone(), true),
            Field::new("present", DataType::Boolean, false),
        ]));
        let incoming = Incoming {
            spool: space.spool(schema.clone())?,
            codec: Codec::new(data_type)?,
            most_read: 4 * space.step_rows() as u64,
            first_row: 0,
            values: Encoded::Small(BinaryArray::new_null(0)),
            prefixes: Vec::new(),
        };
        let extreme = FrameExtreme {
            rank,
            motion: frames.motion(),
            incoming,
            deque: MonotonicDeque::new(rank, space),
            frame: 0..0,
            unqueued: 0,
            row: UNKNOWN,
            prefix: ABSENT,
            value: Vec::new(),
            candidates: Vec::new(),
        };
        Ok(Self {
            frames,
            inputs,
            schema,
            extreme,
            result_bytes: space.result_bytes(),
        })
    }
}

impl Evaluator for SlidingExtreme {
    fn append(&mut self, chunk: &Chunk) -> Result<()> {
        self.frames.append(chunk)?;
        let values = chunk.batch.column(self.inputs.arguments[0]).clone();
        let present = match self.inputs.present(chunk)? {
            Some(present) => present.into_inner(),
            None => BooleanBuffer::new_set(values.len()),
        };
        let columns = vec![values, Arc::new(BooleanArray::new(present, None))];
        self.extreme
            .incoming
            .spool
            .append(&RecordBatch::try_new(self.schema.clone(), columns)?)
    }

    fn evaluate(&mut self) -> Result<Option<ArrayRef>> {
        let (extreme, spans) = (&mut self.extreme, self.frames.peek()?);
        let mut extremes = LargeBinaryBuilder::with_capacity(0, 0);
        let mut picks = Vec::with_capacity(spans.len());
        let (mut last_row, mut pick, mut bytes) = (UNKNOWN, NO_VALUE, 0);
        for span in spans.iter() {
            extreme.move_to(span)?;
            if extreme.row != last_row {
                (last_row, pick) = (extreme.row, NO_VALUE);
                if extreme.row != UNKNOWN {
                    pick = extremes.len() as u32;
                    extremes.append_value(&extreme.value);
                }
            }
            picks.push(pick);
            bytes += extreme.value.len();
            if bytes >= self.result_bytes {
                break;
            }
        }
        // A frame that waits for its end takes its rows now, so that they are never stored.
        if let Some(span) = spans.unfinished.filter(|_| picks.len() == spans.len()) {
            extreme.move_to(span)?;
        }
        extreme.deque.release_expired()?;
        extreme.incoming.spool.release_before(match extreme.motion {
            Motion::NearlyMonotonic => spans.floor,
            _ => extreme.frame.end,
        });
        self.frames.advance(picks.len());
        if picks.is_empty() {
            return Ok(None);
        }
        let extremes = extreme.incoming.codec.decode(extremes.finish())?;
        if extremes.is_empty() {
            return Ok(Some(new_null_array(extremes.data_type(), picks.len())));
        }
        let nulls = validity(&picks, |&pick| pick != NO_VALUE);
        Ok(Some(take(
            &extremes,
            &UInt32Array::new(picks.into(), nulls),
            None,
        )?))
    }
}
