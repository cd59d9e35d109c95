//! Functions that pick a value of the frame by its place in some order, over any frame.
//!
//! They are the value functions, `min`, `max`, `min_by`, `max_by`, percentiles and `mode`. In the
//! window's own order a place is found by counting. For any other the values are ranked, and a wavelet
//! matrix finds the rank at that place.

use std::ops::Range;

use arrow::array::{Array, ArrayRef};
use arrow::compute::cast;
use arrow::datatypes::DataType;

use super::batch::{CurrentRow, FrameBatch};
use super::driver::{RowOffset, Solver};
use super::gather::{Gather, NOTHING};
use super::rank_totals::RankUpdates;
use super::ranks::{Numbering, StoredColumns};
use super::segment_tree::Monoid;
use super::wavelet::{Queries, Statistic};
use crate::ordinal::{self, Wide};
use crate::percentile::Percentile;
use crate::window::bounds::Ranges;
use crate::window::buffer::{Reader, SpillableBuffer, Workspace};
use crate::{Result, SortKey};

/// Which of a frame's values is wanted.
#[derive(Clone, Debug)]
pub(in crate::window) enum Place {
    /// From 1 at the first, or from −1 at the last.
    Nth(RowOffset),
    /// This many before the current row.
    Lag(RowOffset),
    /// This many after the current row.
    Lead(RowOffset),
    Percentile(Percentile),
    /// The first of the most frequent.
    Mode,
}

#[derive(Clone, Debug)]
pub(in crate::window) struct NthCall {
    pub place: Place,
    /// Of the stored columns: the value, and then any other keys.
    pub types: Vec<DataType>,
    /// Among the stored columns. Empty for the window's own order.
    pub order: Vec<SortKey>,
    /// Only for percentiles.
    pub distinct: bool,
    /// One value, for frames that have no such place.
    pub default: Option<ArrayRef>,
}

pub(in crate::window) struct Nth {
    call: NthCall,
    space: Workspace,
    stored: StoredColumns,
    /// The value of each rank of the last batch, if the call has an order.
    by_rank: Option<StoredColumns>,
    gather: Option<Gather>,
    /// If a percentile interpolates: how far each frame's result is from its first pick to its second.
    weights: SpillableBuffer<f64>,
}

fn size(frame: &Ranges) -> u64 {
    frame.iter().map(|range| range.end - range.start).sum()
}

impl Nth {
    pub fn new(call: NthCall, space: &Workspace) -> Result<Self> {
        Ok(Self {
            stored: StoredColumns::new(&call.types, space)?,
            call,
            space: space.clone(),
            by_rank: None,
            gather: None,
            weights: SpillableBuffer::new(space),
        })
    }

    fn interpolation(&self) -> Option<&Percentile> {
        match &self.call.place {
            Place::Percentile(percentile) if percentile.interpolates() => Some(percentile),
            _ => None,
        }
    }

    /// Calls `each` with the frame and the place, from 0, of each pick. `preceding` has, for `lag` and
    /// `lead`, how many of each frame's values come before the current row.
    fn each_place(
        &mut self,
        batch: &FrameBatch,
        frames: &mut dyn Iterator<Item = Result<(Ranges, u64)>>,
        preceding: &mut dyn FnMut(u64, &Ranges, u64) -> Result<u64>,
        each: &mut dyn FnMut(&Ranges, Option<u64>) -> Result<()>,
    ) -> Result<()> {
        let mut current_rows = Reader::new();
        self.weights.clear();
        for (index, frame) in (0..).zip(frames) {
            let (frame, size) = frame?;
            let mut current = || current_rows.get(&batch.current_rows, index);
            let nth = |n: i64| {
                if n < 0 {
                    i128::from(size) + i128::from(n)
                } else {
                    i128::from(n) - 1
                }
            };
            let place = match &self.call.place {
                Place::Nth(RowOffset::Constant(n)) => nth(*n),
                Place::Nth(RowOffset::Column(_)) => nth(current()?.offset),
                place @ (Place::Lag(_) | Place::Lead(_)) => {
                    let CurrentRow { own, offset } = current()?;
                    let [own, own_end] = own.map(|value| value - batch.values.start);
                    let is_in_frame =
                        own < own_end && frame.iter().any(|range| range.contains(&own));
                    let before = i128::from(preceding(index, &frame, own)?);
                    match i128::from(offset)
                        * if matches!(place, Place::Lag(_)) {
                            -1
                        } else {
                            1
                        } {
                        _ if offset == CurrentRow::NULL => -1,
                        0 if !is_in_frame => -1,
                        ahead @ 1.. if !is_in_frame => before + ahead - 1,
                        ahead => before + ahead,
                    }
                }
                Place::Percentile(percentile) => {
                    let (rank, weight) = percentile.position(size);
                    if percentile.interpolates() {
                        self.weights.push(weight)?;
                        each(&frame, (rank < size).then_some(rank))?;
                    }
                    i128::from(rank) + i128::from(weight > 0.0)
                }
                Place::Mode => unreachable!("a mode has no place"),
            };
            each(
                &frame,
                u64::try_from(place).ok().filter(|&place| place < size),
            )?;
        }
        Ok(())
    }

    /// The row of each pick, in the window's own order.
    fn pick_by_position(&mut self, batch: &FrameBatch) -> Result<SpillableBuffer<u64>> {
        let mut picks = SpillableBuffer::new(&self.space);
        let mut preceding = |_, frame: &Ranges, own: u64| {
            Ok(frame
                .iter()
                .map(|range| own.clamp(range.start, range.end) - range.start)
                .sum())
        };
        let mut pick = |frame: &Ranges, place: Option<u64>| {
            let row = place.and_then(|place| frame.iter().cloned().flatten().nth(place as usize));
            picks.push(row.map_or(NOTHING, |row| batch.values.start + row))
        };
        self.each_place(batch, &mut sized_frames(batch), &mut preceding, &mut pick)?;
        Ok(picks)
    }

    /// The rank of each pick. It also stores the value of each rank.
    fn pick_by_rank(&mut self, batch: &FrameBatch) -> Result<SpillableBuffer<u64>> {
        let space = &self.space.clone();
        let numbering = if self.follows_updates() {
            Numbering::Dense
        } else {
            Numbering::Unique
        };
        let by_rank = self
            .by_rank
            .insert(StoredColumns::new(&self.call.types[..1], space)?);
        let mut keep = |values: &[ArrayRef]| by_rank.append(values);
        let mut ranks = self.stored.number(
            batch.values.clone(),
            &self.call.order,
            numbering,
            (1, &mut keep),
            space,
        )?;
        let rank_count = by_rank.spool.len();

        let mut preceding = SpillableBuffer::new(space);
        let (mut differences, mut statistic, mut ranges) = (None, Statistic::Nth, batch.ranges);
        match self.call.place {
            Place::Mode => {
                return modes(&RankUpdates::new(batch, ranks, rank_count, space)?, space);
            }
            Place::Lag(_) | Place::Lead(_) => preceding = count_preceding(batch, &ranks, space)?,
            _ if self.call.distinct => {
                let (sequence, frames) =
                    RankUpdates::new(batch, ranks, rank_count, space)?.as_differences()?;
                (ranks, differences, statistic, ranges) =
                    (sequence, Some(frames), Statistic::NthOfDifference, 2);
            }
            _ => {}
        }
        let difference = |[entered, start, end]: [u64; 3]| {
            ([0..entered, start..end, 0..0], entered - (end - start))
        };
        let mut frames: Box<dyn Iterator<Item = _>> = match &differences {
            Some(frames) => Box::new(frames.all().map(|frame| frame.map(difference))),
            None => Box::new(sized_frames(batch)),
        };

        let (mut queries, mut has_place) = (
            Queries::new(statistic, ranges, space),
            SpillableBuffer::new(space),
        );
        let mut ask = |frame: &Ranges, place: Option<u64>| {
            has_place.push(u8::from(place.is_some()))?;
            place.map_or(Ok(()), |place| queries.push(place, frame))
        };
        let mut reader = Reader::new();
        self.each_place(
            batch,
            &mut frames,
            &mut |index, _, _| reader.get(&preceding, index),
            &mut ask,
        )?;
        let found = queries.answer(&ranks, rank_count.saturating_sub(1))?;
        let (mut found, mut picks) = (found.all(), SpillableBuffer::new(space));
        for has_place in has_place.all() {
            let pick = if has_place? == 1 { found.next() } else { None };
            picks.push(pick.unwrap_or(Ok(NOTHING))?)?;
        }
        Ok(picks)
    }
}

fn sized_frames(batch: &FrameBatch) -> impl Iterator<Item = Result<(Ranges, u64)>> {
    batch
        .frames()
        .map(|frame| frame.map(|frame| (frame.clone(), size(&frame))))
}

/// For each frame, how many of its values rank before the current row.
fn count_preceding(
    batch: &FrameBatch,
    ranks: &SpillableBuffer<u64>,
    space: &Workspace,
) -> Result<SpillableBuffer<u64>> {
    let (mut queries, mut reader) = (
        Queries::new(Statistic::CountLess, batch.ranges, space),
        Reader::new(),
    );
    for (frame, current) in batch.frames().zip(batch.current_rows.all()) {
        queries.push(
            reader.get(ranks, current?.own[0] - batch.values.start)?,
            &frame?,
        )?;
    }
    queries.answer(ranks, ranks.len())
}

/// For each frame, the least of the ranks that have the most copies.
fn modes(updates: &RankUpdates, space: &Workspace) -> Result<SpillableBuffer<u64>> {
    let most_frequent = Monoid {
        empty: [0, !NOTHING],
        combine: Ord::max,
    };
    let totals = updates.frame_totals(most_frequent, &mut |rank, copies, _| Ok([copies, !rank]))?;
    let mut picks = SpillableBuffer::new(space);
    totals.all().try_for_each(|total| picks.push(!total?[1]))?;
    Ok(picks)
}

/// One result for each two of `values`.
fn interpolate(percentile: &Percentile, values: &ArrayRef, weights: &[f64]) -> Result<ArrayRef> {
    let ordinals = ordinal::load::<Wide>(values)?;
    let between = |(pair, &weight): (&[Wide], &f64)| {
        if weight == 0.0 {
            pair[0]
        } else {
            percentile.between(pair[0], pair[1], weight)
        }
    };
    let nulls = values
        .nulls()
        .map(|nulls| nulls.iter().step_by(2).collect());
    ordinal::store(
        ordinals.chunks_exact(2).zip(weights).map(between),
        nulls,
        percentile.result_type(),
    )
}

impl Solver for Nth {
    fn append(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        match self.interpolation() {
            Some(percentile) => self
                .stored
                .append(&[cast(&arguments[0], percentile.result_type())?]),
            None => self.stored.append(arguments),
        }
    }

    fn release_before(&mut self, value: u64) -> Result<()> {
        (self.by_rank, self.gather) = (None, None);
        self.stored.spool.release_before(value);
        Ok(())
    }

    fn solve(&mut self, batch: &FrameBatch) -> Result<()> {
        let picks = match self.call.order.is_empty() {
            true => self.pick_by_position(batch)?,
            false => self.pick_by_rank(batch)?,
        };
        let source = self.by_rank.as_mut().unwrap_or(&mut self.stored);
        self.gather = Some(Gather::new(picks, source, &self.space)?);
        Ok(())
    }

    fn answers(&mut self, frames: Range<u64>) -> Result<ArrayRef> {
        let interpolation = self.interpolation().cloned();
        let gather = self.gather.as_mut().expect("a batch was solved");
        let source = self.by_rank.as_ref().unwrap_or(&self.stored);
        let Some(percentile) = interpolation else {
            return gather.read(frames, source, self.call.default.as_ref());
        };
        let values = gather.read(2 * frames.start..2 * frames.end, source, None)?;
        interpolate(&percentile, &values, &self.weights.read_next(frames)?)
    }

    fn follows_updates(&self) -> bool {
        self.call.distinct || matches!(self.call.place, Place::Mode)
    }

    fn row_offset(&self) -> Option<RowOffset> {
        match self.call.place {
            Place::Lag(offset)
            | Place::Lead(offset)
            | Place::Nth(offset @ RowOffset::Column(_)) => Some(offset),
            _ => None,
        }
    }
}
