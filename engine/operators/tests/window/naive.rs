//! An evaluator that tests every row against every frame, and computes each result afresh.

use std::cmp::Ordering;
use std::ops::Range;

use arrow::array::timezone::Tz;
use arrow::array::{Array, ArrayRef, AsArray, DynComparator, make_comparator};
use arrow::compute::{SortOptions, cast};
use arrow::datatypes::{
    DataType, Decimal128Type, Int64Type, IntervalMonthDayNano, IntervalMonthDayNanoType,
};
use chrono::{DateTime, LocalResult, Months, NaiveDateTime, TimeDelta, TimeZone};
use spillring_operators::canonical;
use spillring_operators::window::{Bound, Exclusion, Function, Offset};

use crate::data::{Extent, FLAG, KEY, OTHER, PARTITION, Table, Units, VALUE, ticks_per_second};
use crate::harness::{Polynomial, floats, texts_of};

/// A call, with its parts in the open.
#[derive(Clone, Debug)]
pub struct Question {
    pub function: Function,
    pub extent: Extent,
    pub filter: bool,
    pub distinct: bool,
    pub ignore_nulls: bool,
    /// The direction in which the call orders its rows by `OTHER`.
    pub order: Option<SortOptions>,
    pub offset_column: Option<usize>,
}

#[derive(Clone, Debug)]
pub enum Answer {
    Text(String),
    Number(Option<f64>),
}

/// A key, or a bound on keys.
#[derive(Clone, Copy)]
enum Point {
    Null,
    /// In hundredths, or nanoseconds.
    Exact(i128),
    Float(f64),
}

pub struct Naive<'a> {
    table: &'a Table,
    partitions: Vec<Range<usize>>,
    /// The number of each row's group of peers.
    groups: Vec<i128>,
    points: Vec<Point>,
    passes: Vec<bool>,
    has_value: Vec<bool>,
    texts: Vec<String>,
    /// Equal for equal values, and ordered as they are.
    ranks: Vec<usize>,
    numbers: Vec<Option<f64>>,
    others: Vec<Option<f64>>,
}

fn comparator(column: &ArrayRef) -> DynComparator {
    let column = canonical(column).unwrap();
    make_comparator(&column, &column, SortOptions::default()).unwrap()
}

fn plain(column: &ArrayRef) -> ArrayRef {
    match column.data_type() {
        DataType::Dictionary(_, inner) => cast(column, inner).unwrap(),
        _ => column.clone(),
    }
}

fn points(keys: &ArrayRef) -> Vec<Point> {
    let exact = |nanos: i64| {
        let ticks = cast(keys, &DataType::Int64).unwrap();
        let point = |ticks: i64| Point::Exact(i128::from(ticks) * i128::from(nanos));
        ticks
            .as_primitive::<Int64Type>()
            .iter()
            .map(|ticks| ticks.map_or(Point::Null, point))
            .collect()
    };
    match keys.data_type() {
        DataType::Date32 => exact(86_400_000_000_000),
        DataType::Timestamp(unit, _) => exact(1_000_000_000 / ticks_per_second(*unit)),
        float if float.is_floating() => floats(keys)
            .into_iter()
            .map(|key| key.map_or(Point::Null, Point::Float))
            .collect(),
        numeric if numeric.is_numeric() => {
            let keys = cast(keys, &DataType::Decimal128(38, 2)).unwrap();
            keys.as_primitive::<Decimal128Type>()
                .iter()
                .map(|key| key.map_or(Point::Null, Point::Exact))
                .collect()
        }
        _ => vec![Point::Null; keys.len()],
    }
}

impl<'a> Naive<'a> {
    pub fn new(table: &'a Table) -> Self {
        let rows: Vec<usize> = (0..table.rows.num_rows()).collect();
        let column = |index| plain(table.rows.column(index));
        let (by_key, by_value, values) = (
            comparator(&column(KEY)),
            comparator(&column(VALUE)),
            column(VALUE),
        );
        let by_partition = comparator(&column(if table.is_partitioned { PARTITION } else { KEY }));
        let together = |a: &usize, b: &usize| !table.is_partitioned || by_partition(*a, *b).is_eq();
        let partitions = rows
            .chunk_by(together)
            .flat_map(|run| vec![run[0]..run[0] + run.len(); run.len()]);
        let groups = rows.chunk_by(|a, b| together(a, b) && by_key(*a, *b).is_eq());

        let (mut by_rank, mut ranks) = (rows.clone(), rows.clone());
        by_rank.sort_by(|&a, &b| by_value(a, b));
        for (rank, run) in by_rank
            .chunk_by(|&a, &b| by_value(a, b).is_eq())
            .enumerate()
        {
            run.iter().for_each(|&row| ranks[row] = rank);
        }
        let is_number = values.data_type().is_numeric() || values.data_type() == &DataType::Boolean;
        Self {
            table,
            partitions: partitions.collect(),
            groups: groups
                .zip(0..)
                .flat_map(|(run, group)| vec![group; run.len()])
                .collect(),
            points: points(&column(KEY)),
            passes: column(FLAG)
                .as_boolean()
                .iter()
                .map(|flag| flag == Some(true))
                .collect(),
            has_value: rows.iter().map(|&row| values.is_valid(row)).collect(),
            texts: texts_of(&values),
            ranks,
            numbers: if is_number {
                floats(&values)
            } else {
                Vec::new()
            },
            others: floats(&column(OTHER)),
        }
    }

    /// Says whether a row is before, at or after `bound` of `row`'s frame.
    fn side(&self, row: usize, bound: Bound, units: Units) -> Box<dyn Fn(usize) -> Ordering + '_> {
        let (sign, offset) = match bound {
            Bound::Preceding(offset) => (-1, offset),
            Bound::Following(offset) => (1, offset),
            Bound::CurrentRow => (0, Offset::Integer(0)),
            _ => return Box::new(|_| Ordering::Equal),
        };
        let offset = self.offset_at(offset, row);
        let by_group = move |count: i128| {
            Box::new(move |other: usize| self.groups[other].cmp(&(self.groups[row] + count)))
        };
        match (units, offset) {
            (Units::Rows, Offset::Integer(count)) => {
                return Box::new(move |other| (other as i128).cmp(&(row as i128 + sign * count)));
            }
            (Units::Groups, Offset::Integer(count)) => return by_group(sign * count),
            _ if sign == 0 || matches!(self.points[row], Point::Null) => return by_group(0),
            _ => {}
        }
        let order = self.table.order;
        let target = self.moved(
            self.points[row],
            offset,
            if order.descending { -sign } else { sign },
        );
        Box::new(move |other| {
            let ascending = match (self.points[other], target) {
                (Point::Exact(key), Point::Exact(target)) => key.cmp(&target),
                (Point::Float(key), Point::Float(target)) => key
                    .partial_cmp(&target)
                    .unwrap_or(key.is_nan().cmp(&target.is_nan())),
                _ => {
                    return if order.nulls_first {
                        Ordering::Less
                    } else {
                        Ordering::Greater
                    };
                }
            };
            if order.descending {
                ascending.reverse()
            } else {
                ascending
            }
        })
    }

    fn offset_at(&self, offset: Offset, row: usize) -> Offset {
        let Offset::Column(column) = offset else {
            return offset;
        };
        let column = self.table.rows.column(column);
        match column.data_type() {
            DataType::Int64 => {
                Offset::Integer(column.as_primitive::<Int64Type>().value(row).into())
            }
            DataType::Interval(_) => {
                Offset::Interval(column.as_primitive::<IntervalMonthDayNanoType>().value(row))
            }
            _ => Offset::Decimal {
                value: column.as_primitive::<Decimal128Type>().value(row).into(),
                scale: 2,
            },
        }
    }

    /// The function's own offset, or the row's. `None` for NULL.
    fn argument(&self, question: &Question, row: usize, constant: i128) -> Option<i128> {
        let Some(column) = question.offset_column else {
            return Some(constant);
        };
        let column = self.table.rows.column(column).as_primitive::<Int64Type>();
        column.is_valid(row).then(|| column.value(row).into())
    }

    /// Sorts `rows`, which ascend, by `OTHER`.
    fn sort(&self, rows: &mut [usize], order: Option<SortOptions>) {
        if let Some(order) = order {
            let keys = canonical(self.table.rows.column(OTHER)).unwrap();
            let compare = make_comparator(&keys, &keys, order).unwrap();
            rows.sort_by(|&a, &b| compare(a, b));
        }
    }

    fn moved(&self, point: Point, offset: Offset, sign: i128) -> Point {
        let hundredths = match offset {
            Offset::Integer(count) => count * 100,
            Offset::Float(value) => (value * 100.0) as i128,
            Offset::Decimal { value, .. } => value.as_i128(),
            _ => 0,
        };
        match (point, offset) {
            (Point::Exact(nanos), Offset::Interval(interval)) => {
                Point::Exact(self.after(nanos as i64, interval, sign as i64).into())
            }
            (Point::Exact(key), _) => Point::Exact(key + sign * hundredths),
            (Point::Float(key), _) => Point::Float(key + (sign * hundredths) as f64 / 100.0),
            (Point::Null, _) => Point::Null,
        }
    }

    fn after(&self, nanos: i64, interval: IntervalMonthDayNano, sign: i64) -> i64 {
        let zone: Tz = match self.table.rows.column(KEY).data_type() {
            DataType::Timestamp(_, Some(zone)) => zone.parse().unwrap(),
            _ => "+00:00".parse().unwrap(),
        };
        let instant = |local: NaiveDateTime| match zone.from_local_datetime(&local) {
            LocalResult::Single(time) | LocalResult::Ambiguous(_, time) => time,
            LocalResult::None => {
                zone.from_local_datetime(&(local - TimeDelta::hours(3)))
                    .unwrap()
                    + TimeDelta::hours(3)
            }
        };
        let mut time = DateTime::from_timestamp_nanos(nanos).with_timezone(&zone);
        let months = Months::new(interval.months as u32);
        if interval.months != 0 {
            time = instant(if sign < 0 {
                time.naive_local() - months
            } else {
                time.naive_local() + months
            });
        }
        if interval.days != 0 {
            time = instant(time.naive_local() + TimeDelta::days(sign * i64::from(interval.days)));
        }
        time.timestamp_nanos_opt().unwrap() + sign * interval.nanoseconds
    }

    pub fn answer(&self, question: &Question, row: usize) -> Answer {
        let partition = self.partitions[row].clone();
        let count = |test: &dyn Fn(usize) -> bool| {
            partition.clone().filter(|&other| test(other)).count() as f64
        };
        let (group, size) = (self.groups[row], partition.len());
        let before = || count(&|other| self.groups[other] < group);
        Answer::Number(Some(match &question.function {
            Function::RowNumber => (row - partition.start + 1) as f64,
            Function::Rank => before() + 1.0,
            Function::DenseRank => (group - self.groups[partition.start] + 1) as f64,
            Function::PercentRank => before() / (size - 1).max(1) as f64,
            Function::CumeDist => count(&|other| self.groups[other] <= group) / size as f64,
            Function::Ntile(buckets) => {
                let Some(buckets) = self.argument(question, row, (*buckets).into()) else {
                    return Answer::Number(None);
                };
                let mut dealt: Vec<_> = (0..size as i128).map(|card| card % buckets + 1).collect();
                dealt.sort_unstable();
                dealt[row - partition.start] as f64
            }
            Function::Lag {
                offset, default, ..
            } => {
                return self.neighbour(
                    question,
                    row,
                    self.argument(question, row, (*offset).into())
                        .map(|rows| -rows),
                    default,
                );
            }
            Function::Lead {
                offset, default, ..
            } => {
                return self.neighbour(
                    question,
                    row,
                    self.argument(question, row, (*offset).into()),
                    default,
                );
            }
            _ => return self.over_frame(question, row),
        }))
    }

    fn neighbour(
        &self,
        question: &Question,
        row: usize,
        offset: Option<i128>,
        default: &Option<ArrayRef>,
    ) -> Answer {
        let mut rows: Vec<_> = match question.order {
            Some(_) => self.frame(question.extent, row),
            None => self.partitions[row].clone().collect(),
        };
        rows.retain(|&other| !question.ignore_nulls || self.has_value[other]);
        // A row that does not count still has a place to count from.
        let counts = rows.contains(&row);
        if !counts {
            rows.insert(rows.partition_point(|&other| other < row), row);
        }
        self.sort(&mut rows, question.order);
        let place = rows.iter().position(|&other| other == row).unwrap() as i128;
        let offset = offset.filter(|&offset| {
            offset != 0 || counts || (question.order.is_none() && question.offset_column.is_none())
        });
        let index = offset.and_then(|offset| usize::try_from(place + offset).ok());
        match (index.and_then(|index| rows.get(index)), default) {
            (None, Some(default)) => Answer::Text(texts_of(default).remove(0)),
            (found, _) => self.value_of(found),
        }
    }

    fn value_of(&self, row: Option<&usize>) -> Answer {
        Answer::Text(row.map_or("null", |&row| &self.texts[row]).to_owned())
    }

    fn frame(
        &self,
        Extent {
            units,
            start,
            end,
            exclusion,
        }: Extent,
        row: usize,
    ) -> Vec<usize> {
        let (start, end) = (self.side(row, start, units), self.side(row, end, units));
        let is_excluded = |other: usize| match exclusion {
            Exclusion::CurrentRow => other == row,
            Exclusion::Group => self.groups[other] == self.groups[row],
            Exclusion::Ties => self.groups[other] == self.groups[row] && other != row,
            _ => false,
        };
        let rows = self.partitions[row].clone();
        rows.filter(|&other| start(other).is_ge() && end(other).is_le() && !is_excluded(other))
            .collect()
    }

    /// The rows of a list, in its order.
    fn listed(&self, question: &Question, mut rows: Vec<usize>) -> Vec<&str> {
        if question.distinct {
            let rank = |row: usize| self.has_value[row].then_some(self.ranks[row]);
            rows.sort_by_key(|&row| (rank(row).is_none(), rank(row)));
            rows.dedup_by_key(|row| rank(*row));
        }
        rows.iter().map(|&row| self.texts[row].as_str()).collect()
    }

    fn over_frame(&self, question: &Question, row: usize) -> Answer {
        let mut rows = self.frame(question.extent, row);
        self.sort(&mut rows, question.order);
        rows.retain(|&row| {
            (!question.filter || self.passes[row])
                && (!question.ignore_nulls || self.has_value[row])
        });
        match question.function {
            Function::FirstValue(_) => return self.value_of(rows.first()),
            Function::LastValue(_) => return self.value_of(rows.last()),
            Function::NthValue { n, .. } => {
                return self.value_of(match self.argument(question, row, n.into()) {
                    Some(n @ 1..) => rows.get(n as usize - 1),
                    Some(n @ ..=-1) => rows.iter().rev().nth(n.unsigned_abs() as usize - 1),
                    _ => None,
                });
            }
            Function::ArrayAgg(_) if rows.is_empty() => return self.value_of(None),
            Function::ArrayAgg(_) => {
                return Answer::Text(format!("[{}]", self.listed(question, rows).join(", ")));
            }
            Function::CountRows => return Answer::Number(Some(rows.len() as f64)),
            Function::Foreign { .. } => {
                if question.distinct {
                    rows.sort_unstable();
                }
                let state = rows
                    .iter()
                    .fold(Polynomial::EMPTY, |state, &row| state.then_row(row as i64));
                return Answer::Text(state.value.to_string());
            }
            _ => rows.retain(|&row| self.has_value[row]),
        }
        if question.distinct {
            let is_pair = matches!(
                question.function,
                Function::CovarSamp(..) | Function::CovarPop(..) | Function::Corr(..)
            );
            // Adding zero turns -0.0 into 0.0.
            let other = |row: usize| {
                self.others[row]
                    .filter(|_| is_pair)
                    .map(|other| (other + 0.0).to_string())
            };
            rows.sort_by_key(|&row| (self.ranks[row], other(row)));
            rows.dedup_by_key(|row| (self.ranks[*row], other(*row)));
        }
        let extreme = |row: Option<&usize>| match self.numbers.is_empty() {
            true => self.value_of(row),
            false => Answer::Number(row.and_then(|&row| self.numbers[row])),
        };
        match question.function {
            Function::Count(_) => Answer::Number(Some(rows.len() as f64)),
            Function::Min(_) | Function::BoolAnd(_) => {
                extreme(rows.iter().min_by_key(|&&row| self.ranks[row]))
            }
            Function::Max(_) | Function::BoolOr(_) => {
                extreme(rows.iter().max_by_key(|&&row| self.ranks[row]))
            }
            Function::StringAgg { .. } if rows.is_empty() => self.value_of(None),
            Function::StringAgg { ref delimiter, .. } => {
                Answer::Text(self.listed(question, rows).join(delimiter))
            }
            Function::MinBy(..) | Function::MaxBy(..) => {
                rows.retain(|&row| self.others[row].is_some());
                let descending = matches!(question.function, Function::MaxBy(..));
                self.sort(&mut rows, Some(SortOptions::new(descending, false)));
                self.value_of(rows.first())
            }
            Function::Mode(_) | Function::PercentileDisc { .. } => {
                rows.sort_by_key(|&row| self.ranks[row]);
                if question.order.is_some_and(|order| order.descending) {
                    rows.reverse();
                }
                extreme(match question.function {
                    Function::PercentileDisc { fraction, .. } => {
                        let reaches = |(count, _): &(u32, _)| {
                            f64::from(*count) >= fraction * rows.len() as f64
                        };
                        (1..).zip(&rows).find(reaches).map(|(_, row)| row)
                    }
                    _ => {
                        let runs = rows.chunk_by(|&a, &b| self.ranks[a] == self.ranks[b]);
                        runs.rev().max_by_key(|run| run.len()).map(|run| &run[0])
                    }
                })
            }
            _ => Answer::Number(self.statistic(&question.function, rows)),
        }
    }

    fn statistic(&self, function: &Function, mut rows: Vec<usize>) -> Option<f64> {
        if matches!(
            function,
            Function::CovarSamp(..) | Function::CovarPop(..) | Function::Corr(..)
        ) {
            rows.retain(|&row| self.others[row].is_some());
        }
        rows.first()?;
        rows.sort_by_key(|&row| self.ranks[row]);
        let of = |column: &[Option<f64>]| {
            rows.iter()
                .filter_map(|&row| column[row])
                .collect::<Vec<_>>()
        };
        let (x, y, count) = (of(&self.numbers), of(&self.others), rows.len() as f64);
        let sum = |values: &[f64]| values.iter().sum::<f64>();
        let products = |a: &[f64], b: &[f64]| {
            let (mean_a, mean_b) = (sum(a) / count, sum(b) / count);
            a.iter()
                .zip(b)
                .map(|(a, b)| (a - mean_a) * (b - mean_b))
                .sum::<f64>()
        };
        let sample = |products: f64| (count > 1.0).then(|| products / (count - 1.0));
        let bits = |operation: fn(i64, i64) -> i64| {
            x.iter()
                .map(|&x| x as i64)
                .reduce(operation)
                .map(|bits| bits as f64)
        };
        let percentile = |fraction: f64| {
            let position = fraction * (count - 1.0);
            let (low, high, weight) = (
                x[position as usize],
                x[position.ceil() as usize],
                position.fract(),
            );
            Some(if weight == 0.0 {
                low
            } else {
                low * (1.0 - weight) + high * weight
            })
        };
        match function {
            Function::Sum(_) => Some(sum(&x)),
            Function::Avg(_) => Some(sum(&x) / count),
            Function::VarPop(_) => Some(products(&x, &x) / count),
            Function::VarSamp(_) => sample(products(&x, &x)),
            Function::StddevPop(_) => Some((products(&x, &x) / count).sqrt()),
            Function::StddevSamp(_) => sample(products(&x, &x)).map(f64::sqrt),
            Function::CovarPop(..) => Some(products(&x, &y) / count),
            Function::CovarSamp(..) => sample(products(&x, &y)),
            Function::Corr(..) => {
                let (xx, yy) = (products(&x, &x), products(&y, &y));
                (xx != 0.0 && yy != 0.0).then(|| products(&x, &y) / (xx * yy).sqrt())
            }
            Function::BitAnd(_) => bits(|a, b| a & b),
            Function::BitOr(_) => bits(|a, b| a | b),
            Function::BitXor(_) => bits(|a, b| a ^ b),
            Function::Median(_) => percentile(0.5),
            Function::PercentileCont { fraction, .. } => percentile(*fraction),
            other => panic!("the naive evaluator lacks {other:?}"),
        }
    }
}
