//! Turns a [`Frame`] into a half-open range of rows for each row, a step at a time.
//!
//! Rows are numbered across partitions, and a frame never leaves its own. So to whoever reads the
//! frames, a new partition is only a frame that moved forward.

mod calendar;
mod edge;
mod range;
mod runs;
mod selection;
mod shift;

use std::ops::Range;

use arrow::datatypes::Schema;

use self::edge::{EdgePlan, Side};
pub(super) use self::runs::Runs;
pub(super) use self::selection::Selection;
use super::arrival::Arrival;
use super::frame::Units;
use super::tape::Space;
use super::{Bound, Frame, Offset};
use crate::{Result, SortKey};

/// How a frame moves from one row to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Motion {
    /// It starts where its partition does, and its end never goes back.
    Anchored,
    /// Neither bound ever goes back.
    Forward,
    /// A bound can go back a little: a month before 31 March, 01:00 is earlier than a month before
    /// 30 March, 23:00.
    Wandering,
}

/// A frame that was checked against the window's ordering.
#[derive(Clone, Debug)]
pub(super) struct FramePlan {
    start: EdgePlan,
    end: EdgePlan,
    /// Whether every frame holds its own row, so that no end can precede its start.
    holds_row: bool,
}

impl FramePlan {
    pub fn new(frame: &Frame, schema: &Schema, order_by: &[SortKey]) -> Result<Self> {
        let edge = |side, bound| match bound {
            // Without an ordering all the rows of a partition are peers.
            Bound::CurrentRow if frame.units != Units::Rows && order_by.is_empty() => {
                Ok(EdgePlan::Partition)
            }
            _ => EdgePlan::new(side, bound, frame.units, schema, order_by),
        };
        let (start, end) = (edge(Side::Start, frame.start)?, edge(Side::End, frame.end)?);
        let misses_row = matches!(
            (frame.start, frame.end),
            (Bound::Following(_), _) | (_, Bound::Preceding(_))
        );
        // An interval can have fields of both signs, and so point either way.
        let has_interval = |bound| {
            matches!(
                bound,
                Bound::Preceding(Offset::Interval(_)) | Bound::Following(Offset::Interval(_))
            )
        };
        let holds_row = !(misses_row || has_interval(frame.start) || has_interval(frame.end));
        Ok(Self {
            start,
            end,
            holds_row,
        })
    }

    pub fn motion(&self) -> Motion {
        match self.start {
            _ if self.start.wanders() || self.end.wanders() => Motion::Wandering,
            EdgePlan::Partition => Motion::Anchored,
            _ => Motion::Forward,
        }
    }

    pub fn is_whole_partition(&self) -> bool {
        matches!(
            (&self.start, &self.end),
            (EdgePlan::Partition, EdgePlan::Partition)
        )
    }

    pub fn needs_peers(&self) -> bool {
        self.start.needs_peers() || self.end.needs_peers()
    }

    /// The most heap memory that its [`Frames`] take, in pages.
    pub fn pages(&self) -> usize {
        3 + self.start.pages() + self.end.pages()
    }

    pub fn open(&self, space: &Space) -> Frames {
        Frames {
            motion: self.motion(),
            holds_row: self.holds_row,
            partitions: Runs::new(space, 0),
            start: self.start.open(Side::Start, space),
            end: self.end.open(Side::End, space),
            starts: Vec::new(),
            ends: Vec::new(),
            next_row: 0,
            arrived: 0,
            floor: 0,
            step_rows: space.step_rows() as u64,
        }
    }
}

/// The rows whose bounds are wanted.
struct Step<'a> {
    rows: Range<u64>,
    /// Located at `rows`.
    partitions: &'a Runs,
    /// How many rows of input there are so far.
    arrived: u64,
}

/// One side of the frames: the first row within each, or the first after it.
trait Edge: Send {
    fn append(&mut self, _arrival: &Arrival) -> Result<()> {
        Ok(())
    }

    /// Gives `positions` the edge of each of the step's rows. It holds what the last call left
    /// for those rows, which may be kept.
    ///
    /// An edge that more input could move must be left out, or be past `step.arrived`.
    fn resolve(&mut self, step: &Step, positions: &mut Vec<u64>) -> Result<()>;

    /// If the edge can go back, a row that it will not precede from the last step's first row on.
    fn floor(&self) -> Option<u64> {
        None
    }
}

/// The frames of consecutive rows. No end precedes its start.
#[derive(Clone, Copy)]
pub(super) struct Spans<'a> {
    pub starts: &'a [u64],
    pub ends: &'a [u64],
    /// Neither these frames nor later ones start before this.
    pub floor: u64,
    /// Rows that the frame after these is known to begin with, though its end is not in sight.
    pub unfinished: Option<(u64, u64)>,
}

impl<'a> Spans<'a> {
    pub fn len(&self) -> usize {
        self.starts.len()
    }

    /// The rows that the frames take in, if each ends one row after the last, from `reach` on.
    pub fn one_row_each(&self, reach: u64) -> Option<Range<u64>> {
        let ends = self.ends.iter().zip(reach + 1..);
        let steady = self.ends.last() == Some(&(reach + self.len() as u64))
            && ends.fold(0, |differences, (end, expected)| {
                differences | (end ^ expected)
            }) == 0;
        steady.then(|| reach..reach + self.len() as u64)
    }

    #[inline]
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (u64, u64)> + use<'a> {
        self.starts.iter().copied().zip(self.ends.iter().copied())
    }
}

/// The frames of the rows that one call has yet to answer.
pub(super) struct Frames {
    motion: Motion,
    holds_row: bool,
    partitions: Runs,
    start: Box<dyn Edge>,
    end: Box<dyn Edge>,
    starts: Vec<u64>,
    ends: Vec<u64>,
    next_row: u64,
    arrived: u64,
    floor: u64,
    step_rows: u64,
}

impl Frames {
    pub fn append(&mut self, arrival: &Arrival) -> Result<()> {
        self.arrived = arrival.rows.end;
        self.partitions.append(arrival.partitions)?;
        self.start.append(arrival)?;
        self.end.append(arrival)
    }

    pub fn motion(&self) -> Motion {
        self.motion
    }

    pub fn arrived(&self) -> u64 {
        self.arrived
    }

    /// Whether the input has ended and every row was passed.
    pub fn is_exhausted(&self) -> bool {
        self.next_row == self.arrived && self.arrived == self.partitions.last_end
    }

    /// The next frames that lie wholly in the input so far: up to a step of them.
    pub fn peek(&mut self) -> Result<Spans<'_>> {
        let started = self.resolve()?;
        let ends = &self.ends[..started.min(self.ends.len())];
        let len = ends.partition_point(|&end| end <= self.arrived);
        Ok(Spans {
            starts: &self.starts[..len],
            ends: &ends[..len],
            floor: self.floor,
            unfinished: (len < started).then(|| (self.starts[len], self.arrived)),
        })
    }

    /// Like [`peek`](Self::peek), with frames whose end is past [`arrived`](Self::arrived), and
    /// is not final.
    pub fn peek_unfinished(&mut self) -> Result<Spans<'_>> {
        let len = self.resolve()?.min(self.ends.len());
        Ok(Spans {
            starts: &self.starts[..len],
            ends: &self.ends[..len],
            floor: self.floor,
            unfinished: None,
        })
    }

    /// Passes the first `count` of the frames last peeked.
    pub fn advance(&mut self, count: usize) {
        self.next_row += count as u64;
        self.starts.drain(..count);
        self.ends.drain(..count);
    }

    /// Finds both edges for the next step, and returns how many starts are final.
    fn resolve(&mut self) -> Result<usize> {
        let rows = self.next_row..self.arrived.min(self.next_row + self.step_rows);
        if rows.is_empty() {
            return Ok(0);
        }
        self.partitions.locate(rows.clone())?;
        let step = Step {
            rows,
            partitions: &self.partitions,
            arrived: self.arrived,
        };
        self.start.resolve(&step, &mut self.starts)?;
        self.end.resolve(&step, &mut self.ends)?;

        let first_start = self
            .starts
            .first()
            .map_or(self.arrived, |&start| start.min(self.arrived));
        self.floor = self.start.floor().unwrap_or(first_start);
        let started = self.starts.partition_point(|&start| start <= self.arrived);
        if !self.holds_row {
            for (end, &start) in self.ends.iter_mut().zip(&self.starts[..started]) {
                *end = start.max(*end);
            }
        }
        Ok(started)
    }
}
