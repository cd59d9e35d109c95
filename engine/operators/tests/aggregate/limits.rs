//! Inputs and events that strain the memory of an aggregation.

use std::sync::Arc;

use arrow::array::*;
use arrow::datatypes::{DataType, Float64Type};
use fastrand::Rng;
use spillring::Share;
use spillring_operators::Error;
use spillring_operators::aggregate::{Aggregation, Call, Function};

use crate::sweep::{assert_same, case, table};
use crate::{MIB, aggregate_all, in_batches, runtime};

fn numbers(values: impl IntoIterator<Item = i64>) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(values))
}

#[test]
fn the_median_of_a_group_larger_than_memory_is_exact() {
    // Group 0 has the multiples of three in a scrambled order. The others have one value each.
    let (rows, runtime) = (400_009, runtime(2 * MIB));
    let keys = (0..rows).map(|_| 0).chain(1..3000);
    let values = (0..rows).map(|row| row * 7919 % rows * 3).chain(1..3000);
    let table = RecordBatch::try_from_iter([("k", numbers(keys)), ("v", numbers(values))]).unwrap();
    let calls = vec![Call::new("median", Function::Median(1))];
    let aggregation = Aggregation::new(table.schema(), vec![0], calls).unwrap();
    let found = aggregate_all(&runtime, &aggregation, &in_batches(&table, 8192), 1).unwrap();

    let medians = [(rows - 1) / 2 * 3].into_iter().chain(1..3000);
    let medians = PrimitiveArray::<Float64Type>::from_iter_values(medians.map(|m| m as f64));
    assert_same(&found, &[vec![numbers(0..3000), Arc::new(medians)]]);
    assert!(runtime.stats().memory.peak_bytes <= 2 * MIB);
}

#[test]
fn keys_larger_than_a_table_are_grouped() {
    let text = |row: usize| char::from(b'a' + row as u8 % 5).to_string().repeat(300_000);
    let keys: ArrayRef = Arc::new(StringArray::from_iter_values((0..20).map(text)));
    let table = RecordBatch::try_from_iter([("k", keys.clone())]).unwrap();
    let calls = vec![Call::new("n", Function::CountRows)];
    let aggregation = Aggregation::new(table.schema(), vec![0], calls).unwrap();
    let found = aggregate_all(&runtime(2 * MIB), &aggregation, &in_batches(&table, 3), 1);
    assert_same(&found.unwrap(), &[vec![keys.slice(0, 5), numbers([4; 5])]]);
}

#[test]
fn a_share_that_shrinks_in_mid_query_changes_no_result() {
    let table = table(
        &mut Rng::with_seed(4),
        [&DataType::Utf8; 2],
        30_000,
        1 << 30,
    );
    let (aggregation, expected) = case(&table, &[0], &[0, 2, 6, 10]);
    let runtime = runtime(16 * MIB);
    let [pool] = runtime.admit_blocking([aggregation.share()]).unwrap();
    let (before, mut rival) = (pool.share_bytes(), None);
    let batches = in_batches(&table, 1000)
        .into_iter()
        .enumerate()
        .map(|(number, batch)| {
            if number == 12 {
                rival = runtime.try_admit(&[Share::named("rival").expecting(1 << 40)]);
            }
            Ok(batch)
        });
    let found = aggregation.run(&pool, vec![batches]).unwrap();
    assert!(pool.share_bytes() < before / 8);
    assert_same(&found.collect::<Result<Vec<_>, _>>().unwrap(), &[expected]);
    assert!(rival.is_some() && pool.stats().peak_bytes <= 16 * MIB);
}

#[test]
fn distinct_under_a_limit_stops_reading() {
    let batch = |n: i64| RecordBatch::try_from_iter([("k", numbers(n * 10..n * 10 + 10))]).unwrap();
    let aggregation = Aggregation::new(batch(0).schema(), vec![0], vec![]).unwrap();
    let runtime = runtime(4 * MIB);
    let [pool] = runtime.admit_blocking([aggregation.share()]).unwrap();
    let groups = aggregation
        .with_limit(25)
        .run(&pool, vec![(0..).map(batch).map(Ok)]);
    let rows = groups.unwrap().map(|batch| batch.unwrap().num_rows());
    assert_eq!(rows.sum::<usize>(), 30);
}

#[test]
fn wrong_calls_and_sums_that_overflow_are_errors() {
    let table = RecordBatch::try_from_iter([("v", numbers([i64::MAX, 1]))]).unwrap();
    let of = |function| Aggregation::new(table.schema(), vec![], vec![Call::new("x", function)]);
    let (column, fraction) = (0, 1.5);
    for function in [
        Function::Rank,
        Function::Sum(1),
        Function::PercentileDisc { column, fraction },
    ] {
        assert!(matches!(of(function), Err(Error::Invalid(_))));
    }
    let sum = of(Function::Sum(0)).unwrap();
    let found = aggregate_all(&runtime(2 * MIB), &sum, &[table], 1);
    assert!(matches!(found, Err(Error::Overflow(_))));
}
