//! The edges of RANGE frames with an offset, found by walking the ordering key.
//!
//! Keys are stored ascending. NULL is stored beyond the reach of any offset, on the side where the
//! order puts it, so a NULL row's frame is its peers and no other row's bound passes a NULL.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, IntervalMonthDayNanoType, IntervalUnit, Schema};

use super::edge::{Direction, Side};
use super::shift::{Linear, Shift, ShiftPlan, interval_ordinal};
use super::{Edge, Step};
use crate::key::canonical;
use crate::ordinal::{self, Ordinal, Wide, value_type};
use crate::window::Offset;
use crate::window::arrival::Arrival;
use crate::window::tape::{Reader, Space, Tape};
use crate::{Error, Result, SortKey};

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
        let &[key] = order_by else {
            return Err(Error::Invalid(format!(
                "a RANGE frame with an offset needs exactly one ORDER BY key, not {}",
                order_by.len()
            )));
        };
        let key_type = value_type(schema.field(key.column()).data_type());
        let shift = ShiftPlan::new(side, direction, offset, key_type, key.options().descending)?;
        Ok(Self { key, side, shift })
    }

    pub fn wanders(&self) -> bool {
        matches!(self.shift, ShiftPlan::Calendar(_))
    }

    pub fn open(&self, space: &Space) -> Box<dyn Edge> {
        match self.shift.clone() {
            ShiftPlan::Linear(distance) => self.edge(Linear(distance), space),
            ShiftPlan::WideLinear(distance) => self.edge(Linear(Wide::narrow(distance)), space),
            ShiftPlan::Float(shift) => self.edge(shift, space),
            ShiftPlan::Calendar(shift) => self.edge(shift, space),
        }
    }

    fn edge<K: Ordinal>(&self, shift: impl Shift<K>, space: &Space) -> Box<dyn Edge> {
        let null = match self.key.options().nulls_first {
            true => K::MIN,
            false => K::MAX.plus(K::from_i128(-1)),
        };
        Box::new(RangeEdge {
            key: self.key,
            shift,
            null,
            null_target: null.plus(K::from_i128((self.side == Side::End).into())),
            keys: Tape::new(space),
            newest_key: K::MIN,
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
    key: SortKey,
    shift: S,
    null: K,
    null_target: K,
    keys: Tape<K>,
    newest_key: K,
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
    fn ascending_keys(&self, column: &ArrayRef) -> Result<Vec<K>> {
        let mut keys = if matches!(value_type(column.data_type()), DataType::Interval(_)) {
            let intervals = cast(column, &DataType::Interval(IntervalUnit::MonthDayNano))?;
            let intervals = intervals
                .as_primitive::<IntervalMonthDayNanoType>()
                .values();
            intervals
                .iter()
                .map(|&key| K::narrow(interval_ordinal(key).widen()))
                .collect()
        } else {
            ordinal::load::<K>(&canonical(column)?)?
        };
        if self.key.options().descending {
            keys.iter_mut().for_each(|key| *key = key.negated());
        }
        if let Some(nulls) = column.logical_nulls() {
            (!nulls.inner())
                .set_indices()
                .for_each(|row| keys[row] = self.null);
        }
        Ok(keys)
    }

    /// Passes the keys that no edge from the step's first row on can reach back to.
    fn raise_floor(&mut self, step: &Step, slack: K) -> Result<()> {
        let lowest = match self.at_rows.slice(&self.keys, step.rows.clone())?[0] {
            null if null == self.null => null,
            key => self.shift.target(key).plus(slack.negated()),
        };
        let limit = step.partitions.ends[0].min(step.arrived);
        self.floor = self.floor.max(step.partitions.starts[0]);
        while self.floor < limit && self.at_floor.get(&self.keys, self.floor)? < lowest {
            self.floor += 1;
        }
        self.position = self.position.max(self.floor);
        Ok(())
    }
}

impl<K: Ordinal, S: Shift<K>> Edge for RangeEdge<K, S> {
    fn append(&mut self, arrival: &Arrival) -> Result<()> {
        let keys = self.ascending_keys(arrival.batch.column(self.key.column()))?;
        let mut partition_starts = arrival.partitions.starts.iter();
        let mut previous = self.newest_key;
        for (row, &key) in arrival.rows.clone().zip(&keys) {
            if key < previous && partition_starts.find(|&&start| start >= row) != Some(&row) {
                return Err(Error::Invalid(format!(
                    "the window's input is not in the order of its ORDER BY key at row {row}"
                )));
            }
            previous = key;
        }
        self.newest_key = previous;
        self.keys.extend(&keys)
    }

    fn resolve(&mut self, step: &Step, positions: &mut Vec<u64>) -> Result<()> {
        let slack = self.shift.slack();
        match slack {
            Some(slack) => self.raise_floor(step, slack)?,
            None => self.floor = self.position,
        }
        self.keys.release_before(self.floor.min(step.rows.start));

        let resolved = positions.len();
        let keys = self
            .at_rows
            .slice(&self.keys, step.rows.start + resolved as u64..step.rows.end)?;
        let partitions = step.partitions.starts[resolved..]
            .iter()
            .zip(&step.partitions.ends[resolved..]);
        let mut position = self.position;
        for (&key, (&start, &end)) in keys.iter().zip(partitions) {
            let target = if key == self.null {
                self.null_target
            } else {
                self.shift.target(key)
            };
            position = position.max(start);
            if slack.is_some() && target < std::mem::replace(&mut self.last_target, target) {
                let limit = start.max(self.floor);
                while position > limit && self.at_edge.get(&self.keys, position - 1)? >= target {
                    position -= 1;
                }
            }
            let limit = end.min(step.arrived);
            while position < limit && self.at_edge.get(&self.keys, position)? < target {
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
