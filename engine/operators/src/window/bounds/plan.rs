//! Checks a [`Frame`] against the window's ordering, and chooses how to find each of its edges.

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;

use super::counted::{GroupsEdge, PartitionEdge, PeersEdge, RowsEdge, distance};
use super::edge::{Direction, Edge, Side};
use super::frames::Frames;
use super::range::RangePlan;
use super::runs::Runs;
use super::spans::Motion;
use super::variable::VariablePlan;
use crate::window::buffer::Workspace;
use crate::window::chunk::{Boundaries, Chunk};
use crate::window::frame::{Bound, Exclusion, Frame, Offset, Units};
use crate::{Error, Result, SortKey};

/// A frame that was checked against the window's ordering.
#[derive(Clone, Debug)]
pub(in crate::window) struct FramePlan {
    start: EdgePlan,
    end: EdgePlan,
    exclusion: Exclusion,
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
        let has_column = frame.columns().next().is_some();
        let holds_row =
            !(misses_row || has_column || has_interval(frame.start) || has_interval(frame.end));
        Ok(Self {
            start,
            end,
            exclusion: frame.exclusion,
            holds_row,
        })
    }

    pub fn motion(&self) -> Motion {
        match (&self.start, &self.end) {
            (EdgePlan::Variable(_), _) | (_, EdgePlan::Variable(_)) => Motion::Arbitrary,
            (start, end) if start.can_go_back() || end.can_go_back() => Motion::NearlyMonotonic,
            (EdgePlan::Partition, _) if self.ranges() == 1 => Motion::Cumulative,
            _ => Motion::Monotonic,
        }
    }

    /// How many ranges of rows a frame consists of.
    pub fn ranges(&self) -> usize {
        match self.exclusion {
            Exclusion::NoOthers => 1,
            Exclusion::CurrentRow | Exclusion::Group => 2,
            Exclusion::Ties => 3,
        }
    }

    /// Whether each frame is one range, which lies near that of the row before.
    pub fn slides(&self) -> bool {
        self.ranges() == 1 && self.motion() != Motion::Arbitrary
    }

    pub fn is_whole_partition(&self) -> bool {
        matches!(
            (&self.start, &self.end),
            (EdgePlan::Partition, EdgePlan::Partition)
        ) && self.ranges() == 1
    }

    pub fn needs_peers(&self) -> bool {
        self.start.needs_peers() || self.end.needs_peers() || self.excludes_peers()
    }

    fn excludes_peers(&self) -> bool {
        matches!(self.exclusion, Exclusion::Group | Exclusion::Ties)
    }

    /// The most heap memory that its [`Frames`] take, in pages.
    pub fn pages(&self) -> usize {
        3 + self.start.pages() + self.end.pages() + if self.ranges() > 1 { 4 } else { 0 }
    }

    pub fn open(&self, space: &Workspace) -> Frames {
        let edges = [
            self.start.open(Side::Start, space),
            self.end.open(Side::End, space),
        ];
        Frames::new(edges, self.motion(), self.holds_row, self.exclusion, space)
    }

    /// Whether a row's frame depends only on the rows near it, and not on where its partition ends.
    pub fn is_local(&self) -> bool {
        let is_local = |edge: &EdgePlan| {
            matches!(
                edge,
                EdgePlan::Rows(_) | EdgePlan::Peers | EdgePlan::Range(_)
            )
        };
        self.motion() == Motion::Monotonic && is_local(&self.start) && is_local(&self.end)
    }

    /// For a [local](Self::is_local) frame: whether the two rows of `pair`, which are `distance`
    /// apart in one partition, are beyond the bounds of each other's frames.
    pub fn separates(
        &self,
        pair: impl FnOnce() -> Result<RecordBatch>,
        distance: u64,
        order_by: &[SortKey],
        space: &Workspace,
    ) -> Result<bool> {
        if let (EdgePlan::Rows(start), EdgePlan::Rows(end)) = (&self.start, &self.end) {
            return Ok(distance > start.unsigned_abs().max(end.unsigned_abs()));
        }
        // These bounds depend only on the keys, so the rows between the two do not matter.
        let pair = &pair()?;
        let mut partitions = Boundaries::new(Vec::new());
        let mut groups = Boundaries::new(order_by.iter().map(SortKey::column).collect());
        partitions.find(pair, 0, &[])?;
        groups.find(pair, 0, &partitions.starts)?;
        (partitions.last_end, groups.last_end) = (2, 2);
        let mut frames = self.open(space);
        frames.append(&Chunk {
            batch: pair,
            rows: 0..2,
            wanted: 0..2,
            partitions: &partitions,
            groups: &groups,
        })?;
        let spans = frames.peek()?;
        Ok(spans.ends[0] <= 1 && spans.starts[1] >= 1)
    }
}

#[derive(Clone, Debug)]
enum EdgePlan {
    Partition,
    /// This many rows after the current one.
    Rows(i64),
    Peers,
    /// The start of the group this many after the current one.
    Groups(i64),
    Range(RangePlan),
    Variable(VariablePlan),
}

impl EdgePlan {
    fn new(
        side: Side,
        bound: Bound,
        units: Units,
        schema: &Schema,
        order_by: &[SortKey],
    ) -> Result<Self> {
        let (direction, offset) = match bound {
            Bound::Unbounded => return Ok(Self::Partition),
            Bound::CurrentRow if units != Units::Rows => return Ok(Self::Peers),
            Bound::CurrentRow => (Direction::Following, Offset::Integer(0)),
            Bound::Preceding(offset) => (Direction::Preceding, offset),
            Bound::Following(offset) => (Direction::Following, offset),
        };
        if let Offset::Column(column) = offset {
            return VariablePlan::new(side, direction, column, units, schema, order_by)
                .map(Self::Variable);
        }
        offset.check_sign()?;
        if units == Units::Range {
            return RangePlan::new(side, direction, offset, schema, order_by).map(Self::Range);
        }
        let Offset::Integer(count) = offset else {
            return Err(Error::Invalid(format!(
                "the offset of a ROWS or GROUPS frame must be an integer, not {}",
                offset.in_words()
            )));
        };
        let distance = distance(side, direction, count);
        Ok(match units {
            Units::Rows => Self::Rows(distance),
            _ => Self::Groups(distance),
        })
    }

    fn can_go_back(&self) -> bool {
        matches!(self, Self::Range(range) if range.can_go_back())
    }

    fn needs_peers(&self) -> bool {
        match self {
            Self::Variable(variable) => variable.counts_groups(),
            other => matches!(other, Self::Peers | Self::Groups(_)),
        }
    }

    fn pages(&self) -> usize {
        match self {
            Self::Partition | Self::Rows(_) => 0,
            Self::Peers | Self::Groups(_) | Self::Range(_) => 3,
            Self::Variable(_) => VariablePlan::PAGES,
        }
    }

    fn open(&self, side: Side, space: &Workspace) -> Box<dyn Edge> {
        match *self {
            Self::Partition => Box::new(PartitionEdge(side)),
            Self::Rows(distance) => Box::new(RowsEdge(distance)),
            Self::Peers => Box::new(PeersEdge(side, Runs::new(space, 0))),
            Self::Groups(distance) => Box::new(GroupsEdge::new(distance, space)),
            Self::Variable(ref variable) => variable.open(space),
            Self::Range(ref range) => range.open(space),
        }
    }
}
