//! Each aggregate by its definition, over the row numbers of a group.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::*;
use arrow::compute::{SortOptions, cast, take};
use arrow::datatypes::{DataType, Int64Type};
use arrow::row::{RowConverter, SortField};
use spillring_operators::aggregate::{Call, Function};
use spillring_operators::window::{Accumulator, Aggregate};
use spillring_operators::{Result, SortKey, canonical};

/// The columns of a table after its two keys.
pub const ANY: usize = 2;
pub const NUMBER: usize = 3;
pub const TEXT: usize = 4;
pub const FILTER: usize = 5;
pub const UNIQUE: usize = 6;

/// Bytes that compare as the values do, whatever their encoding. `None` is NULL.
pub fn comparable(array: &ArrayRef) -> Vec<Option<Vec<u8>>> {
    let array = match array.data_type() {
        DataType::Dictionary(_, values) => cast(array, values).unwrap(),
        _ => array.clone(),
    };
    let converter = RowConverter::new(vec![SortField::new(array.data_type().clone())]).unwrap();
    let rows = converter.convert_columns(&[canonical(&array).unwrap()]);
    let (rows, nulls) = (rows.unwrap(), array.logical_nulls());
    let is_valid = |row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
    let bytes = |row| is_valid(row).then(|| rows.row(row).data().to_vec());
    (0..array.len()).map(bytes).collect()
}

/// The rows of batches with these columns, in order.
pub fn sorted_rows(batches: &[Vec<ArrayRef>]) -> Vec<Vec<Option<Vec<u8>>>> {
    let mut rows = Vec::new();
    for columns in batches {
        let columns: Vec<_> = columns.iter().map(comparable).collect();
        let row = |row: usize| columns.iter().map(|column| column[row].clone()).collect();
        rows.extend((0..columns.first().map_or(0, Vec::len)).map(row));
    }
    rows.sort();
    rows
}

#[derive(Debug)]
struct CountOfRows;

struct Counter(i64);

impl Aggregate for CountOfRows {
    fn result_type(&self) -> DataType {
        DataType::Int64
    }

    fn accumulator(&self) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(Counter(0)))
    }
}

impl Accumulator for Counter {
    fn update(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        self.0 += arguments[0].len() as i64;
        Ok(())
    }

    fn merge(&mut self, _: &[ArrayRef]) -> Result<()> {
        panic!("an aggregation merges no accumulators")
    }

    fn state(self: Box<Self>) -> Result<Vec<ArrayRef>> {
        panic!("an aggregation merges no accumulators")
    }

    fn finish(self: Box<Self>) -> Result<ArrayRef> {
        Ok(Arc::new(Int64Array::from(vec![self.0])))
    }
}

pub const CALLS: usize = 18;

pub struct Naive<'a> {
    table: &'a RecordBatch,
    values: Vec<Vec<Option<Vec<u8>>>>,
    groups: Vec<Vec<usize>>,
}

impl<'a> Naive<'a> {
    pub fn new(table: &'a RecordBatch, keys: &[usize]) -> Self {
        let values: Vec<_> = table.columns().iter().map(comparable).collect();
        let mut groups: BTreeMap<Vec<_>, Vec<usize>> = BTreeMap::new();
        if keys.is_empty() {
            groups.insert(Vec::new(), Vec::new());
        }
        let key_of = |row: usize| keys.iter().map(|&key| &values[key][row]).collect();
        for row in 0..table.num_rows() {
            groups.entry(key_of(row)).or_default().push(row);
        }
        let groups = groups.into_values().collect();
        Self {
            table,
            values,
            groups,
        }
    }

    pub fn key(&self, column: usize) -> ArrayRef {
        self.pick(column, |rows| rows.first().copied())
    }

    fn pick(&self, column: usize, choose: impl Fn(&[usize]) -> Option<usize>) -> ArrayRef {
        let rows = self.groups.iter().map(|rows| Some(choose(rows)? as u32));
        take(
            self.table.column(column),
            &rows.collect::<UInt32Array>(),
            None,
        )
        .unwrap()
    }

    fn integers(&self, compute: impl Fn(&[usize]) -> Option<i64>) -> ArrayRef {
        Arc::new(Int64Array::from_iter(
            self.groups.iter().map(|rows| compute(rows)),
        ))
    }

    fn lists(&self, rows_of: impl Fn(&[usize]) -> Vec<usize>) -> ArrayRef {
        let lists = self.groups.iter().map(|rows| {
            let items: Vec<_> = rows_of(rows).iter().map(|&row| self.number(row)).collect();
            (!items.is_empty()).then_some(items)
        });
        Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>(lists))
    }

    fn number(&self, row: usize) -> Option<i64> {
        let numbers = self.table.column(NUMBER).as_primitive::<Int64Type>();
        numbers.is_valid(row).then(|| numbers.value(row))
    }

    fn passing(&self, rows: &[usize]) -> Vec<usize> {
        let filter = self.table.column(FILTER).as_boolean();
        let passes = |&row: &usize| filter.is_valid(row) && filter.value(row);
        rows.iter().copied().filter(passes).collect()
    }

    /// The rows where `column` is not NULL, in its order.
    fn ordered(&self, rows: &[usize], column: usize) -> Vec<usize> {
        let mut rows = rows.to_vec();
        rows.retain(|&row| self.values[column][row].is_some());
        rows.sort_by_key(|&row| &self.values[column][row]);
        rows
    }

    fn distinct(&self, rows: &[usize], column: usize) -> Vec<usize> {
        let mut rows = self.ordered(rows, column);
        rows.dedup_by_key(|row| &self.values[column][*row]);
        rows
    }

    fn sum(&self, rows: &[usize]) -> Option<i64> {
        let numbers = rows.iter().filter_map(|&row| self.number(row));
        numbers.reduce(|sum, number| sum + number)
    }

    /// One of [`CALLS`] calls, and its result for each group.
    pub fn call(&self, number: usize) -> (Call, ArrayRef) {
        use Function::*;

        let call = |function| Call::new(format!("call {number}"), function);
        let by_unique = |descending| vec![SortKey::new(UNIQUE, SortOptions::new(descending, true))];
        let count = |rows: Vec<usize>| Some(rows.len() as i64);
        match number {
            0 => (call(CountRows), self.integers(|rows| count(rows.to_vec()))),
            1 => (
                call(Count(ANY)),
                self.integers(|rows| count(self.ordered(rows, ANY))),
            ),
            2 => (
                call(Count(ANY)).distinct(),
                self.integers(|rows| count(self.distinct(rows, ANY))),
            ),
            3 => (
                call(Sum(NUMBER)).with_filter(FILTER),
                self.integers(|rows| self.sum(&self.passing(rows))),
            ),
            4 => (
                call(Sum(NUMBER)).distinct().with_filter(FILTER),
                self.integers(|rows| self.sum(&self.distinct(&self.passing(rows), NUMBER))),
            ),
            5 => (
                call(Min(ANY)),
                self.pick(ANY, |rows| self.ordered(rows, ANY).first().copied()),
            ),
            6 => (
                call(Max(TEXT)),
                self.pick(TEXT, |rows| self.ordered(rows, TEXT).pop()),
            ),
            7 => (
                call(FirstValue(ANY)).with_order(by_unique(true)),
                self.pick(ANY, |rows| self.ordered(rows, UNIQUE).pop()),
            ),
            8 => (
                call(LastValue(ANY)).ignore_nulls(),
                self.pick(ANY, |rows| self.ordered(rows, ANY).into_iter().max()),
            ),
            9 => (
                call(MaxBy(TEXT, UNIQUE)),
                self.pick(TEXT, |rows| {
                    self.ordered(&self.ordered(rows, TEXT), UNIQUE).pop()
                }),
            ),
            10 => (
                call(Median(NUMBER)),
                self.medians(|rows| self.ordered(rows, NUMBER)),
            ),
            11 => (
                call(Median(NUMBER)).distinct(),
                self.medians(|r| self.distinct(r, NUMBER)),
            ),
            12 => (
                call(PercentileDisc {
                    column: ANY,
                    fraction: 0.25,
                }),
                self.pick(ANY, |rows| {
                    let rows = self.ordered(rows, ANY);
                    let reaches = |&index: &usize| (index + 1) * 4 >= rows.len();
                    (0..rows.len()).find(reaches).map(|index| rows[index])
                }),
            ),
            13 => (
                call(Mode(ANY)),
                self.pick(ANY, |rows| {
                    let rows = self.ordered(rows, ANY);
                    let runs = rows.chunk_by(|&a, &b| self.values[ANY][a] == self.values[ANY][b]);
                    runs.rev().max_by_key(|run| run.len()).map(|run| run[0])
                }),
            ),
            14 => (
                call(ArrayAgg(NUMBER))
                    .with_order(by_unique(false))
                    .with_filter(FILTER),
                self.lists(|rows| self.ordered(&self.passing(rows), UNIQUE)),
            ),
            15 => (
                call(ArrayAgg(NUMBER)).distinct().ignore_nulls(),
                self.lists(|rows| self.distinct(rows, NUMBER)),
            ),
            16 => (
                call(StringAgg {
                    column: TEXT,
                    delimiter: ", ".into(),
                }),
                self.joined(),
            ),
            _ => {
                let aggregate = Arc::new(CountOfRows);
                (
                    call(Foreign {
                        aggregate,
                        arguments: vec![ANY],
                    })
                    .with_filter(FILTER),
                    self.integers(|rows| count(self.passing(rows))),
                )
            }
        }
    }

    fn medians(&self, ordered: impl Fn(&[usize]) -> Vec<usize>) -> ArrayRef {
        let medians = self.groups.iter().map(|rows| {
            let rows = ordered(rows);
            let middle = [rows.len().checked_sub(1)? / 2, rows.len() / 2];
            Some(self.sum(&middle.map(|index| rows[index]))? as f64 / 2.0)
        });
        Arc::new(medians.collect::<Float64Array>())
    }

    fn joined(&self) -> ArrayRef {
        let texts = self.table.column(TEXT).as_string::<i32>();
        let joined = self.groups.iter().map(|rows| {
            let valid = rows.iter().filter(|&&row| texts.is_valid(row));
            let parts: Vec<_> = valid.map(|&row| texts.value(row)).collect();
            (!parts.is_empty()).then(|| parts.join(", "))
        });
        Arc::new(joined.collect::<LargeStringArray>())
    }
}
