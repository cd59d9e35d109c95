//! The edges of RANGE frames with an offset, found by walking the ordering key.

use arrow::datatypes::Schema;

use super::edge::{Direction, Edge, Side, Step};
use super::keys::{Keys, only_key};
use super::shift::{Linear, Shift, ShiftPlan};
use crate::ordinal::{Ordinal, Wide, value_type};
use crate::window::buffer::{Reader, Workspace};
use crate::window::chunk::Chunk;
use crate::window::frame::Offset;
use crate::{Result, SortKey};

#[derive(Clone, Debug)]
pub(super) struct RangePlan {
    key: SortKey,
    side: Side,
    shift: ShiftPlan,
}

impl RangePlan {
    pub fn new(
        side: Side,
        direction: Direction,
        offset: Offset,
        schema: &Schema,
        order_by: &[SortKey],
    ) -> Result<Self> {
        let key = only_key(order_by)?;
        let key_type = value_type(schema.field(key.column()).data_type());
        let shift = ShiftPlan::new(side, direction, offset, key_type, key.options().descending)?;
        Ok(Self { key, side, shift })
    }

    pub fn can_go_back(&self) -> bool {
        matches!(self.shift, ShiftPlan::Calendar(_))
    }

    pub fn open(&self, space: &Workspace) -> Box<dyn Edge> {
        match self.shift.clone() {
            ShiftPlan::Linear(distance) => self.edge(Linear(distance), space),
            ShiftPlan::WideLinear(distance) => self.edge(Linear(Wide::narrow(distance)), space),
            ShiftPlan::Float(shift) => self.edge(shift, space),
            ShiftPlan::Calendar(shift) => self.edge(shift, space),
        }
    }

    fn edge<K: Ordinal>(&self, shift: impl Shift<K>, space: &Workspace) -> Box<dyn Edge> {
        Box::new(RangeEdge {
            shift,
            keys: Keys::new(self.key, self.side, space),
            at_rows: Reader::new(),
            at_edge: Reader::new(),
            at_floor: Reader::new(),
            position: 0,
            last_target: K::MIN,
            floor: 0,
        })
    }
}

struct RangeEdge<K, S> {
    shift: S,
    keys: Keys<K>,
    at_rows: Reader<K>,
    at_edge: Reader<K>,
    at_floor: Reader<K>,
    /// Where the search for `last_target` stopped.
    position: u64,
    last_target: K,
    /// The edge will not precede this row again.
    floor: u64,
}

impl<K: Ordinal, S: Shift<K>> RangeEdge<K, S> {
    /// Passes the keys that no edge from the step's first row on can reach back to.
    fn raise_floor(&mut self, step: &Step, slack: K) -> Result<()> {
        let lowest = match self.at_rows.slice(&self.keys.values, step.rows.clone())?[0] {
            null if null == self.keys.null => null,
            key => self.shift.target(key).plus(slack.negated()),
        };
        let limit = step.partitions.ends[0].min(step.arrived);
        self.floor = self.floor.max(step.partitions.starts[0]);
        while self.floor < limit && self.at_floor.get(&self.keys.values, self.floor)? < lowest {
            self.floor += 1;
        }
        self.position = self.position.max(self.floor);
        Ok(())
    }
}

impl<K: Ordinal, S: Shift<K>> Edge for RangeEdge<K, S> {
    fn append(&mut self, chunk: &Chunk) -> Result<()> {
        self.keys.append(chunk).map(drop)
    }

    fn resolve(&mut self, step: &Step, positions: &mut Vec<u64>) -> Result<()> {
        let slack = self.shift.slack();
        match slack {
            Some(slack) => self.raise_floor(step, slack)?,
            None => self.floor = self.position,
        }
        self.keys
            .values
            .release_before(self.floor.min(step.rows.start));

        let resolved = positions.len();
        let keys = self.at_rows.slice(
            &self.keys.values,
            step.rows.start + resolved as u64..step.rows.end,
        )?;
        let partitions = step.partitions.starts[resolved..]
            .iter()
            .zip(&step.partitions.ends[resolved..]);
        let mut position = self.position;
        for (&key, (&start, &end)) in keys.iter().zip(partitions) {
            let target = if key == self.keys.null {
                self.keys.null_target
            } else {
                self.shift.target(key)
            };
            position = position.max(start);
            if slack.is_some() && target < std::mem::replace(&mut self.last_target, target) {
                let limit = start.max(self.floor);
                while position > limit
                    && self.at_edge.get(&self.keys.values, position - 1)? >= target
                {
                    position -= 1;
                }
            }
            let limit = end.min(step.arrived);
            while position < limit && self.at_edge.get(&self.keys.values, position)? < target {
                position += 1;
            }
            if position == step.arrived && end > step.arrived {
                break;
            }
            positions.push(position);
        }
        self.position = position;
        Ok(())
    }

    fn floor(&self) -> Option<u64> {
        self.shift.slack().map(|_| self.floor)
    }
}
