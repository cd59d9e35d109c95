//! `sum` of intervals, field by field.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, PrimitiveArray};
use arrow::compute::cast;
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, IntervalDayTime, IntervalDayTimeType, IntervalMonthDayNano,
    IntervalMonthDayNanoType, IntervalUnit, IntervalYearMonthType,
};

use super::exact::overflow;
use super::monoid::Fold;
use crate::Result;

#[derive(Clone)]
pub(super) struct IntervalSum(pub IntervalUnit);

impl Fold for IntervalSum {
    /// Months, days, nanoseconds and the count.
    type Leaf = [i64; 4];
    type State = [i128; 4];

    const ABSENT: [i64; 4] = [0; 4];
    const EMPTY: [i128; 4] = [0; 4];

    fn result_type(&self) -> DataType {
        DataType::Interval(self.0)
    }

    fn load(&self, arguments: &[ArrayRef], _rows: usize) -> Result<Vec<[i64; 4]>> {
        let intervals = cast(&arguments[0], &IntervalMonthDayNanoType::DATA_TYPE)?;
        let intervals = intervals
            .as_primitive::<IntervalMonthDayNanoType>()
            .values();
        Ok(intervals
            .iter()
            .map(|it| [it.months.into(), it.days.into(), it.nanoseconds, 1])
            .collect())
    }

    fn lift(leaf: [i64; 4]) -> [i128; 4] {
        leaf.map(i128::from)
    }

    fn combine(earlier: [i128; 4], later: [i128; 4]) -> [i128; 4] {
        std::array::from_fn(|field| earlier[field] + later[field])
    }

    fn finish(&self, states: &[[i128; 4]]) -> Result<ArrayRef> {
        let small = |field: i128| i32::try_from(field).ok();
        match self.0 {
            IntervalUnit::YearMonth => {
                sums::<IntervalYearMonthType>(states, |months, _, _| small(months))
            }
            IntervalUnit::DayTime => sums::<IntervalDayTimeType>(states, |_, days, nanos| {
                Some(IntervalDayTime::new(
                    small(days)?,
                    small(nanos / 1_000_000)?,
                ))
            }),
            IntervalUnit::MonthDayNano => {
                sums::<IntervalMonthDayNanoType>(states, |months, days, nanos| {
                    Some(IntervalMonthDayNano::new(
                        small(months)?,
                        small(days)?,
                        nanos.try_into().ok()?,
                    ))
                })
            }
        }
    }
}

fn sums<T: ArrowPrimitiveType>(
    states: &[[i128; 4]],
    interval: impl Fn(i128, i128, i128) -> Option<T::Native>,
) -> Result<ArrayRef> {
    let sum = |&[months, days, nanos, count]: &[i128; 4]| match count {
        0 => Ok(None),
        _ => interval(months, days, nanos)
            .map(Some)
            .ok_or_else(|| overflow(&T::DATA_TYPE)),
    };
    Ok(Arc::new(
        states
            .iter()
            .map(sum)
            .collect::<Result<PrimitiveArray<T>>>()?,
    ))
}
