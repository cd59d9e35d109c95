//! The edges whose offset comes from a column, and which can therefore jump anywhere.
//!
//! ROWS edges are computed, GROUPS edges are looked up, and RANGE edges are found by an exponential
//! search from the current row. The last two keep the partition's groups or keys until it ends.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{
    DataType, IntervalMonthDayNano, IntervalMonthDayNanoType, IntervalUnit, Schema,
};

use super::counted::distance;
use super::edge::{Direction, Edge, Side, Step};
use super::keys::{Keys, only_key};
use super::runs::Runs;
use super::shift::ShiftPlan;
use crate::ordinal::{self, Ordinal, Wide, decimal_digits, floats, value_type};
use crate::window::buffer::{Reader, SpillableBuffer, Workspace};
use crate::window::chunk::Chunk;
use crate::window::frame::{Offset, Units};
use crate::{Error, Result, SortKey};

#[derive(Clone, Debug)]
pub(super) struct VariablePlan {
    side: Side,
    direction: Direction,
    column: usize,
    units: Units,
    /// For RANGE: the ordering key and the type of its values.
    key: Option<(SortKey, DataType)>,
}

impl VariablePlan {
    /// The most heap memory that its edge takes, in pages.
    pub const PAGES: usize = 6;

    pub fn new(
        side: Side,
        direction: Direction,
        column: usize,
        units: Units,
        schema: &Schema,
        order_by: &[SortKey],
    ) -> Result<Self> {
        let type_of = |column| value_type(schema.field(column).data_type());
        let mut plan = Self {
            side,
            direction,
            column,
            units,
            key: None,
        };
        let zero = match type_of(column) {
            whole if whole.is_integer() || whole.is_null() => Offset::Integer(0),
            other if units != Units::Range => {
                let message =
                    format!("the offset of a ROWS or GROUPS frame must be an integer, not {other}");
                return Err(Error::Invalid(message));
            }
            number if number.is_numeric() => Offset::Integer(0),
            DataType::Interval(_) | DataType::Duration(_) => {
                Offset::Interval(IntervalMonthDayNano::ZERO)
            }
            other => {
                let message = format!(
                    "the offset of a RANGE frame must be a number or an interval, not {other}"
                );
                return Err(Error::Invalid(message));
            }
        };
        if units == Units::Range {
            let key = only_key(order_by)?;
            let key_type = type_of(key.column());
            ShiftPlan::new(side, direction, zero, key_type, false).map_err(|_| {
                Error::Invalid(format!(
                    "a RANGE frame over a key of type {key_type} cannot have an offset of type {}",
                    type_of(column)
                ))
            })?;
            plan.key = Some((key, key_type.clone()));
        }
        Ok(plan)
    }

    pub fn counts_groups(&self) -> bool {
        self.units == Units::Groups
    }

    pub fn open(&self, space: &Workspace) -> Box<dyn Edge> {
        match self.key.clone() {
            Some(
                key @ (
                    _,
                    DataType::Decimal128(..) | DataType::Decimal256(..) | DataType::Interval(_),
                ),
            ) => Box::new(SearchedEdge::<Wide>::new(self.clone(), key, space)),
            Some(key) => Box::new(SearchedEdge::<i128>::new(self.clone(), key, space)),
            None => Box::new(CountedEdge {
                plan: self.clone(),
                distances: SpillableBuffer::new(space),
                reader: Reader::new(),
                groups: self.counts_groups().then(|| Runs::new(space, u64::MAX)),
                first_group: 0,
                floor: 0,
            }),
        }
    }

    /// The offset of each row of `chunk`.
    fn offsets(&self, chunk: &Chunk) -> Result<Vec<Offset>> {
        let column = chunk.batch.column(self.column);
        if column.logical_null_count() > 0 {
            return Err(Error::Invalid("a frame's offset must not be NULL".into()));
        }
        let offsets = read_offsets(column)?;
        offsets.iter().try_for_each(Offset::check_sign)?;
        Ok(offsets)
    }
}

fn read_offsets(column: &ArrayRef) -> Result<Vec<Offset>> {
    let data_type = value_type(column.data_type());
    Ok(if let Some((_, scale)) = decimal_digits(data_type) {
        let decimal = |value: Wide| Offset::Decimal {
            value: value.widen(),
            scale,
        };
        ordinal::load(column)?.into_iter().map(decimal).collect()
    } else if data_type.is_floating() {
        floats(column)?
            .values()
            .iter()
            .copied()
            .map(Offset::Float)
            .collect()
    } else if data_type.is_temporal() {
        let exact = CastOptions {
            safe: false,
            ..CastOptions::default()
        };
        let intervals = cast_with_options(
            column,
            &DataType::Interval(IntervalUnit::MonthDayNano),
            &exact,
        )?;
        let intervals = intervals
            .as_primitive::<IntervalMonthDayNanoType>()
            .values();
        intervals.iter().copied().map(Offset::Interval).collect()
    } else {
        ordinal::load(column)?
            .into_iter()
            .map(Offset::Integer)
            .collect()
    })
}

/// An edge of ROWS or GROUPS.
struct CountedEdge {
    plan: VariablePlan,
    /// For each row, how many rows or groups after it the edge lies.
    distances: SpillableBuffer<i64>,
    reader: Reader<i64>,
    groups: Option<Runs>,
    /// The first group of the partition of the last row that was resolved.
    first_group: u64,
    floor: u64,
}

impl Edge for CountedEdge {
    fn append(&mut self, chunk: &Chunk) -> Result<()> {
        for offset in self.plan.offsets(chunk)? {
            let Offset::Integer(count) = offset else {
                unreachable!("the column was checked to hold integers");
            };
            self.distances
                .push(distance(self.plan.side, self.plan.direction, count))?;
        }
        self.groups
            .iter_mut()
            .try_for_each(|groups| groups.append(chunk.groups))
    }

    fn resolve(&mut self, step: &Step, positions: &mut Vec<u64>) -> Result<()> {
        self.floor = step.partitions.starts[0];
        self.distances.release_before(step.rows.start);
        let distances = self.reader.slice(&self.distances, step.rows.clone())?;
        let mut group = 0;
        if let Some(groups) = &mut self.groups {
            groups.locate(step.rows.clone())?;
            group = groups.current;
            groups.marks.release_before(self.first_group.min(group));
        }
        for (index, row) in step.rows.clone().enumerate() {
            if let Some(groups) = &self.groups {
                group += u64::from(index > 0 && groups.starts[index] == row);
            }
            if index < positions.len() {
                continue;
            }
            let (start, end) = (step.partitions.starts[index], step.partitions.ends[index]);
            if row == start {
                self.first_group = group;
            }
            let position = match (&self.groups, group.saturating_add_signed(distances[index])) {
                (None, _) => row.saturating_add_signed(distances[index]),
                (_, target) if target <= self.first_group => start,
                (Some(groups), target) if target < groups.marks.len() => {
                    groups.marks.get(target)?
                }
                (Some(groups), _) => groups.last_end,
            };
            match position.clamp(start, end) {
                position if position <= step.arrived => positions.push(position),
                _ => break,
            }
        }
        Ok(())
    }

    fn floor(&self) -> Option<u64> {
        Some(self.floor)
    }
}

/// An edge of RANGE.
struct SearchedEdge<K> {
    plan: VariablePlan,
    key: (SortKey, DataType),
    keys: Keys<K>,
    /// For each row, the least key that is not before its edge.
    targets: SpillableBuffer<K>,
    at_keys: Reader<K>,
    at_targets: Reader<K>,
    floor: u64,
}

impl<K: Ordinal> SearchedEdge<K> {
    fn new(plan: VariablePlan, key: (SortKey, DataType), space: &Workspace) -> Self {
        Self {
            keys: Keys::new(key.0, plan.side, space),
            plan,
            key,
            targets: SpillableBuffer::new(space),
            at_keys: Reader::new(),
            at_targets: Reader::new(),
            floor: 0,
        }
    }
}

impl<K: Ordinal> Edge for SearchedEdge<K> {
    fn append(&mut self, chunk: &Chunk) -> Result<()> {
        let VariablePlan {
            side, direction, ..
        } = self.plan;
        let (key_type, descending) = (&self.key.1, self.key.0.options().descending);
        let mut keys = self.keys.append(chunk)?.into_iter();
        for same in self.plan.offsets(chunk)?.chunk_by(PartialEq::eq) {
            let mut shift = ShiftPlan::new(side, direction, same[0], key_type, descending)?;
            for key in keys.by_ref().take(same.len()) {
                self.targets.push(match key == self.keys.null {
                    true => self.keys.null_target,
                    false => shift.target(key),
                })?;
            }
        }
        Ok(())
    }

    fn resolve(&mut self, step: &Step, positions: &mut Vec<u64>) -> Result<()> {
        self.floor = step.partitions.starts[0];
        self.keys.values.release_before(self.floor);
        self.targets.release_before(step.rows.start);
        let keys = &self.keys.values;
        let near = self.at_keys.slice(keys, step.rows.clone())?;
        let targets = self.at_targets.slice(&self.targets, step.rows.clone())?;
        for (index, row) in step.rows.clone().enumerate().skip(positions.len()) {
            let (start, end) = (step.partitions.starts[index], step.partitions.ends[index]);
            let is_before = |row: u64| {
                let key = near.get(row.wrapping_sub(step.rows.start) as usize);
                Ok(key.map_or_else(|| keys.get(row), |&key| Ok(key))? < targets[index])
            };
            let position = exponential_search(start, row, end.min(step.arrived), is_before)?;
            if position == step.arrived && end > step.arrived {
                break;
            }
            positions.push(position);
        }
        Ok(())
    }

    fn floor(&self) -> Option<u64> {
        Some(self.floor)
    }
}

/// The first of `low..high` that is not before the target, or `high`. It is expected near `guess`.
fn exponential_search(
    mut low: u64,
    guess: u64,
    mut high: u64,
    is_before: impl Fn(u64) -> Result<bool>,
) -> Result<u64> {
    let (mut probe, mut stride) = (guess, 1);
    while low < high {
        let stepped = if is_before(probe)? {
            low = probe + 1;
            probe.saturating_add(stride)
        } else {
            high = probe;
            probe.wrapping_sub(stride)
        };
        // Once a stride overshoots, it always will, and the search is binary.
        stride = stride.saturating_mul(2);
        probe = if (low..high).contains(&stepped) {
            stepped
        } else {
            low.midpoint(high)
        };
    }
    Ok(low)
}
