//! `min` and `max` of strings, and of the other types that have no fixed width.
//!
//! A row is a contender until a later one is at least as good. The contenders form a queue, best
//! and oldest first, whose front is the frame's result. Rows join and are beaten at its back and
//! expire at its front, so even a queue as long as the frame is only ever touched at its ends.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    ArrayBuilder, ArrayRef, AsArray, BooleanArray, LargeBinaryBuilder, RecordBatch, UInt32Array,
    new_null_array,
};
use arrow::buffer::BooleanBuffer;
use arrow::compute::take;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use bytemuck::{Pod, Zeroable};

use super::{Evaluator, Inputs};
use crate::Result;
use crate::spool::Spool;
use crate::window::arrival::{Arrival, UNKNOWN};
use crate::window::bounds::{Frames, Motion};
use crate::window::bytes::{Codec, Encoded};
use crate::window::fold::Rank;
use crate::window::ordinal::validity;
use crate::window::tape::{Reader, Space, Tape};

const NO_WINNER: u32 = u32::MAX;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Contender {
    row: u64,
    /// Of the value's first bytes. Greater is better.
    score: u64,
    /// Where the value lies in the queue's bytes.
    start: u64,
    end: u64,
}

struct Queue {
    rank: Rank,
    /// Whether no contender ever expires before the rest, so that only the best is worth keeping.
    keeps_best_only: bool,
    contenders: Tape<Contender>,
    bytes: Tape<u8>,
    /// The index of the first contender that has not expired.
    front: u64,
    at_front: Reader<Contender>,
    front_bytes: Reader<u8>,
    back_bytes: Reader<u8>,
}

impl Queue {
    #[inline]
    fn score(&self, value: &[u8]) -> u64 {
        let first_bytes = value.first_chunk().copied().unwrap_or_else(|| {
            let mut padded = [0; 8];
            padded
                .iter_mut()
                .zip(value)
                .for_each(|(slot, byte)| *slot = *byte);
            padded
        });
        u64::from_be_bytes(first_bytes)
            ^ if self.rank == Rank::Least {
                u64::MAX
            } else {
                0
            }
    }

    #[inline]
    fn join(&mut self, row: u64, value: &[u8]) -> Result<()> {
        let score = self.score(value);
        while self.contenders.len() > self.front {
            let last = self.contenders.last()?;
            if last.score > score || (last.score == score && self.is_better(last, value)?) {
                if self.keeps_best_only {
                    return Ok(());
                }
                break;
            }
            self.contenders.truncate(self.contenders.len() - 1)?;
            self.bytes.truncate(last.start)?;
        }
        let start = self.bytes.len();
        self.bytes.extend(value)?;
        self.contenders.push(Contender {
            row,
            score,
            start,
            end: self.bytes.len(),
        })
    }

    fn is_better(&mut self, contender: Contender, value: &[u8]) -> Result<bool> {
        let held = self
            .back_bytes
            .slice(&self.bytes, contender.start..contender.end)?;
        Ok(match self.rank {
            Rank::Least => held < value,
            Rank::Greatest => held > value,
        })
    }

    /// Expires the contenders before `row`, and returns the best of the rest.
    #[inline]
    fn best_from(&mut self, row: u64) -> Result<Option<Contender>> {
        while self.front < self.contenders.len() {
            let best = self
                .at_front
                .slice(&self.contenders, self.front..self.front + 1)?[0];
            if best.row >= row {
                return Ok(Some(best));
            }
            self.front += 1;
        }
        Ok(None)
    }

    fn release_expired(&mut self) -> Result<()> {
        let first_byte = self
            .best_from(0)?
            .map_or(self.bytes.len(), |best| best.start);
        self.bytes.release_before(first_byte);
        self.contenders.release_before(self.front);
        Ok(())
    }
}

/// The rows that have yet to join the queue.
struct Waiting {
    /// Each row's value, and whether it counts.
    spool: Spool,
    codec: Codec,
    /// The rows last read from the spool.
    rows: Range<u64>,
    read: Option<(Encoded, BooleanBuffer)>,
}

impl Waiting {
    #[inline]
    fn get(&mut self, row: u64) -> Result<Option<&[u8]>> {
        if !self.rows.contains(&row) {
            self.read_from(row)?;
        }
        let index = (row - self.rows.start) as usize;
        let read = self
            .read
            .as_ref()
            .filter(|(_, present)| present.value(index));
        Ok(read.map(|(values, _)| values.get(index)))
    }

    #[cold]
    fn read_from(&mut self, row: u64) -> Result<()> {
        let batch = self.spool.read(row..self.spool.len())?;
        let present = batch.column(1).as_boolean().values().clone();
        self.read = Some((self.codec.encode(batch.column(0))?, present));
        self.rows = row..row + batch.num_rows() as u64;
        Ok(())
    }
}

pub(in crate::window) struct Contenders {
    frames: Frames,
    motion: Motion,
    inputs: Inputs,
    schema: SchemaRef,
    waiting: Waiting,
    queue: Queue,
    /// The frame that the queue holds.
    held: (u64, u64),
    result_bytes: usize,
}

impl Contenders {
    pub const PAGES: usize = 11;

    pub fn new(
        rank: Rank,
        inputs: Inputs,
        data_type: &DataType,
        frames: Frames,
        space: &Space,
    ) -> Result<Self> {
        let schema = Arc::new(Schema::new(vec![
            Field::new("value", data_type.clone(), true),
            Field::new("present", DataType::Boolean, false),
        ]));
        Ok(Self {
            motion: frames.motion(),
            inputs,
            waiting: Waiting {
                spool: space.spool(schema.clone())?,
                codec: Codec::new(data_type)?,
                rows: 0..0,
                read: None,
            },
            schema,
            queue: Queue {
                rank,
                keeps_best_only: frames.motion() == Motion::Anchored,
                contenders: Tape::new(space),
                bytes: Tape::new(space),
                front: 0,
                at_front: Reader::new(),
                front_bytes: Reader::new(),
                back_bytes: Reader::new(),
            },
            frames,
            held: (0, 0),
            result_bytes: space.result_bytes(),
        })
    }
}

/// Moves the queue from the frame `held` to another.
#[inline]
fn slide(
    queue: &mut Queue,
    waiting: &mut Waiting,
    held: &mut (u64, u64),
    (start, end): (u64, u64),
) -> Result<()> {
    let mut reach = held.1;
    if start >= reach || start < held.0 || end < reach {
        (queue.front, reach) = (queue.contenders.len(), start);
    }
    for row in reach..end {
        if let Some(value) = waiting.get(row)? {
            queue.join(row, value)?;
        }
    }
    *held = (start, end);
    Ok(())
}

impl Evaluator for Contenders {
    fn append(&mut self, arrival: &Arrival) -> Result<()> {
        self.frames.append(arrival)?;
        let values = arrival.batch.column(self.inputs.arguments[0]).clone();
        let present = match arrival.present(&self.inputs.arguments, self.inputs.filter)? {
            Some(present) => present.into_inner(),
            None => BooleanBuffer::new_set(values.len()),
        };
        let columns = vec![values, Arc::new(BooleanArray::new(present, None))];
        self.waiting
            .spool
            .append(&RecordBatch::try_new(self.schema.clone(), columns)?)
    }

    fn evaluate(&mut self) -> Result<Option<ArrayRef>> {
        let Self {
            queue,
            waiting,
            held,
            ..
        } = self;
        let spans = self.frames.peek()?;
        let mut winners = LargeBinaryBuilder::with_capacity(0, 0);
        let mut picks = Vec::with_capacity(spans.len());
        let (mut last_winner, mut bytes) = (UNKNOWN, 0);
        for span in spans.iter() {
            slide(queue, waiting, held, span)?;
            let Some(best) = queue.best_from(span.0)? else {
                picks.push(NO_WINNER);
                continue;
            };
            if best.row != last_winner {
                last_winner = best.row;
                winners.append_value(
                    queue
                        .front_bytes
                        .slice(&queue.bytes, best.start..best.end)?,
                );
            }
            picks.push(winners.len() as u32 - 1);
            bytes += (best.end - best.start) as usize;
            if bytes >= self.result_bytes {
                break;
            }
        }
        // A frame that waits for its end takes its rows now, so that they are never stored.
        if let Some(span) = spans.unfinished.filter(|_| picks.len() == spans.len()) {
            slide(queue, waiting, held, span)?;
        }
        queue.release_expired()?;
        waiting
            .spool
            .release_before(if self.motion == Motion::Wandering {
                spans.floor
            } else {
                held.1
            });
        self.frames.advance(picks.len());
        if picks.is_empty() {
            return Ok(None);
        }
        let nulls = validity(&picks, |&pick| pick != NO_WINNER);
        let winners = waiting.codec.decode(winners.finish())?;
        Ok(Some(repeat(
            &winners,
            UInt32Array::new(picks.into(), nulls),
        )?))
    }
}

fn repeat(winners: &ArrayRef, picks: UInt32Array) -> Result<ArrayRef> {
    if winners.is_empty() {
        return Ok(new_null_array(winners.data_type(), picks.len()));
    }
    Ok(take(winners, &picks, None)?)
}
