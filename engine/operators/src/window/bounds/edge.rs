//! The edges that are found by counting: a partition's, and those some rows or groups away.

use arrow::datatypes::Schema;

use super::range::RangePlan;
use super::{Edge, Runs, Step};
use crate::window::arrival::Arrival;
use crate::window::frame::Units;
use crate::window::tape::{Reader, Space};
use crate::window::{Bound, Offset};
use crate::{Error, Result, SortKey};

/// More rows than any input has, and few enough to add to a row's number.
const FARTHEST: i128 = 1 << 62;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Side {
    Start,
    End,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Direction {
    Preceding,
    Following,
}

#[derive(Clone, Debug)]
pub(super) enum EdgePlan {
    Partition,
    /// This many rows after the current one.
    Rows(i64),
    Peers,
    /// The start of the group this many after the current one.
    Groups(i64),
    Range(RangePlan),
}

impl EdgePlan {
    pub fn new(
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
        offset.check_sign()?;
        if units == Units::Range {
            return RangePlan::new(side, direction, offset, schema, order_by).map(Self::Range);
        }
        let Offset::Integer(count) = offset else {
            return Err(Error::Invalid(format!(
                "the offset of a ROWS or GROUPS frame must be an integer, not {offset:?}"
            )));
        };
        let count = count.min(FARTHEST) as i64;
        let distance = match direction {
            Direction::Preceding => -count,
            Direction::Following => count,
        } + i64::from(side == Side::End);
        Ok(match units {
            Units::Rows => Self::Rows(distance),
            _ => Self::Groups(distance),
        })
    }

    pub fn wanders(&self) -> bool {
        matches!(self, Self::Range(range) if range.wanders())
    }

    pub fn needs_peers(&self) -> bool {
        matches!(self, Self::Peers | Self::Groups(_))
    }

    pub fn pages(&self) -> usize {
        match self {
            Self::Partition | Self::Rows(_) => 0,
            Self::Peers | Self::Groups(_) | Self::Range(_) => 3,
        }
    }

    pub fn open(&self, side: Side, space: &Space) -> Box<dyn Edge> {
        match *self {
            Self::Partition => Box::new(PartitionEdge(side)),
            Self::Rows(distance) => Box::new(RowsEdge(distance)),
            Self::Peers => Box::new(PeersEdge(side, Runs::new(space, 0))),
            Self::Groups(distance) => Box::new(GroupsEdge {
                distance,
                groups: Runs::new(space, distance.min(0).unsigned_abs()),
                reader: Reader::new(),
            }),
            Self::Range(ref range) => range.open(space),
        }
    }
}

impl Side {
    fn copy(self, runs: &Runs, positions: &mut Vec<u64>) {
        positions.clone_from(match self {
            Self::Start => &runs.starts,
            Self::End => &runs.ends,
        });
    }
}

struct PartitionEdge(Side);

impl Edge for PartitionEdge {
    fn resolve(&mut self, step: &Step, positions: &mut Vec<u64>) -> Result<()> {
        self.0.copy(step.partitions, positions);
        Ok(())
    }
}

struct PeersEdge(Side, Runs);

impl Edge for PeersEdge {
    fn append(&mut self, arrival: &Arrival) -> Result<()> {
        self.1.append(arrival.groups)
    }

    fn resolve(&mut self, step: &Step, positions: &mut Vec<u64>) -> Result<()> {
        self.1.locate(step.rows.clone())?;
        self.0.copy(&self.1, positions);
        Ok(())
    }
}

struct RowsEdge(i64);

impl Edge for RowsEdge {
    fn resolve(&mut self, step: &Step, positions: &mut Vec<u64>) -> Result<()> {
        let Runs { starts, ends, .. } = step.partitions;
        let (first, last) = (
            step.rows.start as i64 + self.0,
            step.rows.end as i64 - 1 + self.0,
        );
        positions.clear();
        if first >= starts[starts.len() - 1] as i64 && last as u64 <= ends[0] {
            positions.extend(first as u64..last as u64 + 1);
        } else if self.0 <= 0 {
            let clamp = |(row, &start): (i64, &u64)| row.max(start as i64) as u64;
            positions.extend((first..last + 1).zip(starts).map(clamp));
        } else {
            let clamp = |(row, &end): (i64, &u64)| end.min(row as u64);
            positions.extend((first..last + 1).zip(ends).map(clamp));
        }
        Ok(())
    }
}

struct GroupsEdge {
    distance: i64,
    groups: Runs,
    reader: Reader<u64>,
}

impl Edge for GroupsEdge {
    fn append(&mut self, arrival: &Arrival) -> Result<()> {
        self.groups.append(arrival.groups)
    }

    fn resolve(&mut self, step: &Step, positions: &mut Vec<u64>) -> Result<()> {
        self.groups.locate(step.rows.clone())?;
        let (groups, partitions) = (&self.groups, step.partitions);
        let mut group = groups.current;
        positions.clear();
        for (index, row) in step.rows.clone().enumerate() {
            group += u64::from(index > 0 && groups.starts[index] == row);
            let position = match group.saturating_add_signed(self.distance) {
                0 => 0,
                target if target < groups.marks.len() => self.reader.get(&groups.marks, target)?,
                _ => groups.last_end,
            };
            positions.push(position.clamp(partitions.starts[index], partitions.ends[index]));
        }
        Ok(())
    }
}
