//! The edges that are found by counting: a partition's, and those some rows or groups away.

use super::edge::{Direction, Edge, Side, Step};
use super::runs::Runs;
use crate::Result;
use crate::window::buffer::{Reader, Workspace};
use crate::window::chunk::Chunk;

/// More rows than any input has, and few enough to add to a row's number.
const FARTHEST: i128 = 1 << 62;

/// How many rows or groups after the current one an edge lies, if its offset is `count`.
pub(super) fn distance(side: Side, direction: Direction, count: i128) -> i64 {
    let count = count.min(FARTHEST) as i64;
    let signed = match direction {
        Direction::Preceding => -count,
        Direction::Following => count,
    };
    signed + i64::from(side == Side::End)
}

impl Side {
    fn copy(self, runs: &Runs, positions: &mut Vec<u64>) {
        positions.clone_from(match self {
            Self::Start => &runs.starts,
            Self::End => &runs.ends,
        });
    }
}

pub(super) struct PartitionEdge(pub Side);

impl Edge for PartitionEdge {
    fn resolve(&mut self, step: &Step, positions: &mut Vec<u64>) -> Result<()> {
        self.0.copy(step.partitions, positions);
        Ok(())
    }
}

pub(super) struct PeersEdge(pub Side, pub Runs);

impl Edge for PeersEdge {
    fn append(&mut self, chunk: &Chunk) -> Result<()> {
        self.1.append(chunk.groups)
    }

    fn resolve(&mut self, step: &Step, positions: &mut Vec<u64>) -> Result<()> {
        self.1.locate(step.rows.clone())?;
        self.0.copy(&self.1, positions);
        Ok(())
    }
}

pub(super) struct RowsEdge(pub i64);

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

pub(super) struct GroupsEdge {
    distance: i64,
    groups: Runs,
    reader: Reader<u64>,
}

impl GroupsEdge {
    pub fn new(distance: i64, space: &Workspace) -> Self {
        Self {
            distance,
            groups: Runs::new(space, distance.min(0).unsigned_abs()),
            reader: Reader::new(),
        }
    }
}

impl Edge for GroupsEdge {
    fn append(&mut self, chunk: &Chunk) -> Result<()> {
        self.groups.append(chunk.groups)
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
