//! `min` and `max` of strings, and of the other types that have no fixed width.
//!
//! A row that enters the frame is compared with the champion alone, nearly always by an integer
//! score. Only when the champion expires do the rows since join the [`Contenders`], and then only
//! those that no later row beats, which are few.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    ArrayBuilder, ArrayRef, AsArray, BinaryArray, BooleanArray, LargeBinaryBuilder, RecordBatch,
    UInt32Array, new_null_array,
};
use arrow::buffer::BooleanBuffer;
use arrow::compute::take;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};

use super::contenders::{ABSENT, Contenders};
use super::{Evaluator, Inputs};
use crate::Result;
use crate::fold::Rank;
use crate::ordinal::validity;
use crate::spool::Spool;
use crate::window::arrival::{Arrival, UNKNOWN};
use crate::window::bounds::{Frames, Motion};
use crate::window::bytes::{Codec, Encoded};
use crate::window::tape::Space;

const NO_CHAMPION: u32 = u32::MAX;

/// The rows that frames have yet to reach, and the stretch of them that is at hand.
struct Entrants {
    /// Each row's value, and whether it counts.
    spool: Spool,
    codec: Codec,
    most_read: u64,
    first_row: u64,
    values: Encoded,
    scores: Vec<u64>,
}

impl Entrants {
    fn read_from(&mut self, row: u64, rank: Rank) -> Result<()> {
        let batch = self
            .spool
            .read(row..self.spool.len().min(row + self.most_read))?;
        (self.first_row, self.values) = (row, self.codec.encode(batch.column(0))?);
        self.scores.clear();
        self.values
            .map_into(&mut self.scores, |value| rank.score(value));
        let absent = !batch.column(1).as_boolean().values();
        absent
            .set_indices()
            .for_each(|index| self.scores[index] = ABSENT);
        Ok(())
    }
}

/// The best value of a frame that moves.
struct Contest {
    rank: Rank,
    motion: Motion,
    entrants: Entrants,
    contenders: Contenders,
    frame: Range<u64>,
    /// The rows from this one to the frame's end are at hand, and have not joined the contenders.
    unjoined: u64,
    /// The champion's row, or [`UNKNOWN`] if the frame has no value.
    row: u64,
    score: u64,
    value: Vec<u8>,
    joining: Vec<usize>,
}

impl Contest {
    #[inline(always)]
    fn move_to(&mut self, (start, end): (u64, u64)) -> Result<()> {
        if start >= self.frame.end || start < self.frame.start || end < self.frame.end {
            self.contenders.expire_all();
            (self.frame.end, self.unjoined) = (start, start);
            (self.row, self.score) = (UNKNOWN, ABSENT);
        }
        self.frame.start = start;
        if self.row < start {
            self.succeed()?;
        }
        while self.frame.end < end {
            let index = self.frame.end.wrapping_sub(self.entrants.first_row) as usize;
            let Some(&score) = self.entrants.scores.get(index) else {
                self.join()?;
                self.entrants.read_from(self.frame.end, self.rank)?;
                continue;
            };
            if score >= self.score && score != ABSENT {
                self.challenge(index, score);
            }
            self.frame.end += 1;
        }
        Ok(())
    }

    fn challenge(&mut self, index: usize, score: u64) {
        let value = self.entrants.values.get(index);
        if score > self.score || !self.rank.prefers(&self.value, value) {
            self.contenders.expire_all();
            (self.row, self.unjoined, self.score) = (self.frame.end, self.frame.end, score);
            value.clone_into(&mut self.value);
        }
    }

    /// Replaces a champion that has expired.
    fn succeed(&mut self) -> Result<()> {
        self.join()?;
        let best = self.contenders.best_from(self.frame.start)?;
        let (row, score, value) = best.unwrap_or((UNKNOWN, ABSENT, &[]));
        (self.row, self.score) = (row, score);
        value.clone_into(&mut self.value);
        Ok(())
    }

    fn join(&mut self) -> Result<()> {
        let first = std::mem::replace(&mut self.unjoined, self.frame.end).max(self.frame.start);
        // The champion of a frame that starts with its partition never expires.
        if first >= self.frame.end || self.motion == Motion::Anchored {
            return Ok(());
        }
        let Entrants {
            first_row,
            values,
            scores,
            ..
        } = &self.entrants;
        let mut best = ABSENT + 1;
        for index in ((first - first_row) as usize..(self.frame.end - first_row) as usize).rev() {
            let beats = |&later: &usize| self.rank.prefers(values.get(index), values.get(later));
            if scores[index] > best
                || (scores[index] == best && self.joining.last().is_none_or(beats))
            {
                best = scores[index];
                self.joining.push(index);
            }
        }
        while let Some(index) = self.joining.pop() {
            self.contenders
                .join(first_row + index as u64, scores[index], values.get(index))?;
        }
        Ok(())
    }
}

pub(in crate::window) struct Champion {
    frames: Frames,
    inputs: Inputs,
    schema: SchemaRef,
    contest: Contest,
    result_bytes: usize,
}

impl Champion {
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
        let entrants = Entrants {
            spool: space.spool(schema.clone())?,
            codec: Codec::new(data_type)?,
            most_read: 4 * space.step_rows() as u64,
            first_row: 0,
            values: Encoded::Small(BinaryArray::new_null(0)),
            scores: Vec::new(),
        };
        let contest = Contest {
            rank,
            motion: frames.motion(),
            entrants,
            contenders: Contenders::new(rank, space),
            frame: 0..0,
            unjoined: 0,
            row: UNKNOWN,
            score: ABSENT,
            value: Vec::new(),
            joining: Vec::new(),
        };
        Ok(Self {
            frames,
            inputs,
            schema,
            contest,
            result_bytes: space.result_bytes(),
        })
    }
}

impl Evaluator for Champion {
    fn append(&mut self, arrival: &Arrival) -> Result<()> {
        self.frames.append(arrival)?;
        let values = arrival.batch.column(self.inputs.arguments[0]).clone();
        let present = match arrival.present(&self.inputs.arguments, self.inputs.filter)? {
            Some(present) => present.into_inner(),
            None => BooleanBuffer::new_set(values.len()),
        };
        let columns = vec![values, Arc::new(BooleanArray::new(present, None))];
        self.contest
            .entrants
            .spool
            .append(&RecordBatch::try_new(self.schema.clone(), columns)?)
    }

    fn evaluate(&mut self) -> Result<Option<ArrayRef>> {
        let (contest, spans) = (&mut self.contest, self.frames.peek()?);
        let mut champions = LargeBinaryBuilder::with_capacity(0, 0);
        let mut picks = Vec::with_capacity(spans.len());
        let (mut last_row, mut pick, mut bytes) = (UNKNOWN, NO_CHAMPION, 0);
        for span in spans.iter() {
            contest.move_to(span)?;
            if contest.row != last_row {
                (last_row, pick) = (contest.row, NO_CHAMPION);
                if contest.row != UNKNOWN {
                    pick = champions.len() as u32;
                    champions.append_value(&contest.value);
                }
            }
            picks.push(pick);
            bytes += contest.value.len();
            if bytes >= self.result_bytes {
                break;
            }
        }
        // A frame that waits for its end takes its rows now, so that they are never stored.
        if let Some(span) = spans.unfinished.filter(|_| picks.len() == spans.len()) {
            contest.move_to(span)?;
        }
        contest.contenders.release_expired()?;
        contest.entrants.spool.release_before(match contest.motion {
            Motion::Wandering => spans.floor,
            _ => contest.frame.end,
        });
        self.frames.advance(picks.len());
        if picks.is_empty() {
            return Ok(None);
        }
        let champions = contest.entrants.codec.decode(champions.finish())?;
        if champions.is_empty() {
            return Ok(Some(new_null_array(champions.data_type(), picks.len())));
        }
        let nulls = validity(&picks, |&pick| pick != NO_CHAMPION);
        Ok(Some(take(
            &champions,
            &UInt32Array::new(picks.into(), nulls),
            None,
        )?))
    }
}
