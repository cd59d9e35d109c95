//! Runs windows, and compares arrays.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, StringArray};
use arrow::compute::{cast, concat};
use arrow::datatypes::{DataType, Float64Type, Int64Type};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use spillring::{Pool, Runtime};
use spillring_operators::window::{Accumulator, Aggregate, Call, Window};
use spillring_operators::{Result, SortKey};

pub fn runtime(limit_bytes: usize) -> Runtime {
    Runtime::builder()
        .with_memory_limit(limit_bytes)
        .build()
        .unwrap()
}

/// A pool that has the window's minimum and no more.
pub fn least_pool(runtime: &Runtime, window: &Window) -> Pool {
    let [pool] = runtime.admit_blocking([window.share().at_most(0)]).unwrap();
    pool
}

pub fn bytes_spilled(runtime: &Runtime) -> u64 {
    runtime
        .stats()
        .tiers
        .iter()
        .map(|tier| tier.bytes_written)
        .sum()
}

pub fn batch(columns: Vec<ArrayRef>) -> RecordBatch {
    let named = columns
        .into_iter()
        .enumerate()
        .map(|(index, column)| (format!("c{index}"), column, true));
    RecordBatch::try_from_iter_with_nullable(named).unwrap()
}

pub fn ascending(column: usize) -> SortKey {
    SortKey::new(column, Default::default())
}

/// Values written as words, such as `"1 null 3"`.
pub fn column(data_type: DataType, words: &str) -> ArrayRef {
    let words = words
        .split_whitespace()
        .map(|word| (word != "null").then_some(word));
    cast(&words.collect::<StringArray>(), &data_type).unwrap()
}

/// One call's results as words, for input that arrives a row at a time.
pub fn evaluate(columns: Vec<ArrayRef>, order_by: SortKey, call: Call) -> Result<String> {
    let input = batch(columns);
    let window = Window::new(input.schema(), vec![], vec![order_by], vec![call])?;
    let window = window.with_kept_columns(vec![])?;
    let pool = least_pool(&runtime(8 << 20), &window);
    let rows = (0..input.num_rows()).map(|row| Ok(input.slice(row, 1)));
    let output = window.run(&pool, rows).collect::<Result<Vec<_>>>()?;
    Ok(texts(&output, 0).join(" "))
}

pub fn texts(batches: &[RecordBatch], column: usize) -> Vec<String> {
    batches
        .iter()
        .flat_map(|batch| texts_of(batch.column(column)))
        .collect()
}

pub fn texts_of(array: &ArrayRef) -> Vec<String> {
    let options = FormatOptions::new().with_null("null");
    let formatter = ArrayFormatter::try_new(array, &options).unwrap();
    (0..array.len())
        .map(|row| formatter.value(row).to_string())
        .collect()
}

pub fn joined(batches: &[RecordBatch], column: usize) -> ArrayRef {
    concat(
        &batches
            .iter()
            .map(|batch| batch.column(column).as_ref())
            .collect::<Vec<_>>(),
    )
    .unwrap()
}

pub fn floats(array: &ArrayRef) -> Vec<Option<f64>> {
    cast(array, &DataType::Float64)
        .unwrap()
        .as_primitive::<Float64Type>()
        .iter()
        .collect()
}

/// A foreign aggregate that notices any row that is missing, repeated or out of order.
#[derive(Debug)]
pub struct Fingerprint;

#[derive(Clone, Copy)]
pub struct Polynomial {
    pub value: i64,
    power: i64,
}

impl Polynomial {
    pub const EMPTY: Self = Self { value: 0, power: 1 };

    pub fn then(self, value: i64, power: i64) -> Self {
        Self {
            value: self.value.wrapping_mul(power).wrapping_add(value),
            power: self.power.wrapping_mul(power),
        }
    }

    pub fn then_row(self, row: i64) -> Self {
        self.then(row + 1, 1_000_003)
    }
}

impl Aggregate for Fingerprint {
    fn result_type(&self) -> DataType {
        DataType::Int64
    }

    fn accumulator(&self) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(Polynomial::EMPTY))
    }
}

fn integers(array: &ArrayRef) -> impl Iterator<Item = i64> {
    array.as_primitive::<Int64Type>().values().iter().copied()
}

fn one(value: i64) -> ArrayRef {
    Arc::new(Int64Array::from(vec![value]))
}

impl Accumulator for Polynomial {
    fn update(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        *self = integers(&arguments[0]).fold(*self, Self::then_row);
        Ok(())
    }

    fn merge(&mut self, states: &[ArrayRef]) -> Result<()> {
        let states = integers(&states[0]).zip(integers(&states[1]));
        *self = states.fold(*self, |state, (value, power)| state.then(value, power));
        Ok(())
    }

    fn state(self: Box<Self>) -> Result<Vec<ArrayRef>> {
        Ok(vec![one(self.value), one(self.power)])
    }

    fn finish(self: Box<Self>) -> Result<ArrayRef> {
        Ok(one(self.value))
    }
}
