//! Random tables and mixes of calls, at several limits and thread counts.

use std::sync::Arc;

use arrow::array::*;
use arrow::compute::{SortColumn, lexsort_to_indices, take_record_batch};
use arrow::datatypes::DataType;
use fastrand::Rng;
use spillring_operators::{Aggregation, canonical};

use crate::naive::{CALLS, Naive, sorted_rows};
use crate::{MIB, aggregate_all, in_batches, random, runtime};

/// Two keys with about `spread` values, and then the columns that [`Naive`] names.
pub fn table(rng: &mut Rng, types: [&DataType; 2], rows: usize, spread: i64) -> RecordBatch {
    let mut unique: Vec<_> = (0..rows as i64).collect();
    rng.shuffle(&mut unique);
    let is_skewed = rng.bool();
    let second = |_| {
        if is_skewed && rng.u8(..4) > 0 {
            0
        } else {
            rng.i64(0..spread)
        }
    };
    let second = Int64Array::from_iter_values((0..rows).map(second));
    let values = rng.choice([3, 100_000]).unwrap();
    let numbers = (0..rows).map(|_| (rng.u8(..9) > 0).then(|| rng.i64(-values..values)));
    let numbers: Int64Array = numbers.collect();
    let columns: [ArrayRef; _] = [
        random::array(rng, types[0], rows, spread),
        Arc::new(second),
        random::array(rng, types[1], rows, values),
        Arc::new(numbers),
        random::array(rng, &DataType::Utf8, rows, values),
        random::array(rng, &DataType::Boolean, rows, 9),
        Arc::new(Int64Array::from(unique)),
    ];
    let named = (0..)
        .zip(columns)
        .map(|(n, column)| (format!("c{n}"), column, true));
    RecordBatch::try_from_iter_with_nullable(named).unwrap()
}

/// An aggregation with the numbered calls, and the columns that it must give.
pub fn case(table: &RecordBatch, keys: &[usize], calls: &[usize]) -> (Aggregation, Vec<ArrayRef>) {
    let naive = Naive::new(table, keys);
    let (calls, results): (Vec<_>, Vec<_>) = calls.iter().map(|&call| naive.call(call)).unzip();
    let expected = keys.iter().map(|&key| naive.key(key)).chain(results);
    let aggregation = Aggregation::new(table.schema(), keys.to_vec(), calls).unwrap();
    (aggregation, expected.collect())
}

#[track_caller]
pub fn assert_same(found: &[RecordBatch], expected: &[Vec<ArrayRef>]) {
    let found: Vec<_> = found.iter().map(|batch| batch.columns().to_vec()).collect();
    let (found, expected) = (sorted_rows(&found), sorted_rows(expected));
    assert_eq!(found.len(), expected.len(), "the number of groups");
    for (found, expected) in found.iter().zip(&expected) {
        let wrong = found.iter().zip(expected).position(|(a, b)| a != b);
        assert_eq!(wrong, None, "a column differs");
    }
}

#[test]
fn every_call_takes_every_type_of_key_and_value() {
    let (types, runtime) = (random::types(), runtime(16 * MIB));
    let calls: Vec<_> = (0..CALLS).collect();
    for (seed, value_type) in types.iter().enumerate() {
        let key_type = &types[(seed + 5) % types.len()];
        println!("seed {seed}: {value_type} by {key_type}");
        let table = table(
            &mut Rng::with_seed(seed as u64),
            [key_type, value_type],
            400,
            40,
        );
        let (aggregation, expected) = case(&table, &[0], &calls);
        let found = aggregate_all(
            &runtime,
            &aggregation,
            &in_batches(&table, 70),
            1 + seed % 2,
        );
        assert_same(&found.unwrap(), &[expected]);
    }
}

#[test]
fn any_mix_of_calls_is_right_at_any_limit_and_thread_count() {
    let types = random::types();
    let seeds = std::env::var("SPILLRING_SEEDS").unwrap_or("0..14".into());
    let (first, end) = seeds.split_once("..").expect("a range, such as 0..100");
    for seed in first.parse::<u64>().unwrap()..end.parse().unwrap() {
        let rng = &mut Rng::with_seed(seed);
        let types = [(); 2].map(|()| rng.choice(&types).unwrap());
        let (limit, threads) = [(2, 1), (3, 2), (8, 3), (256, 2)][seed as usize % 4];
        let keys = rng.choice([&[][..], &[0], &[1], &[1, 0], &[6]]).unwrap();
        let calls: Vec<_> = (0..rng.usize(1..5)).map(|_| rng.usize(..CALLS)).collect();
        println!("seed {seed}: {calls:?} by {keys:?} of {types:?} in {limit} MiB");
        let spread = rng.choice([2, 300, 1 << 30]).unwrap();
        let table = table(rng, types, 20_000, spread);
        let (aggregation, expected) = case(&table, keys, &calls);
        let batches = in_batches(&table, rng.choice([300, 8192]).unwrap());
        let found = aggregate_all(&runtime(limit * MIB), &aggregation, &batches, threads);
        assert_same(&found.unwrap(), &[expected]);
    }
}

#[test]
fn each_grouping_set_has_its_groups_even_of_no_rows() {
    let sets = [vec![0, 1], vec![1], vec![], vec![1]];
    // The last calls have states of their own, so those of the finest set are merged into the others.
    let (mixed, mergeable) = ([0, 2, 10, 14, 17], [0, 3, 6, 7, 9]);
    for (rows, spread, calls) in [
        (0, 30, mixed),
        (3000, 30, mixed),
        (0, 30, mergeable),
        (3000, 30, mergeable),
        (20_000, 1 << 30, mergeable),
    ] {
        let table = table(&mut Rng::with_seed(1), [&DataType::Utf8; 2], rows, spread);
        let expected = sets.iter().zip(0..).map(|(set, number)| {
            let mut columns = case(&table, set, &calls).1;
            let len = columns[0].len();
            for key in (0..2).filter(|key| !set.contains(key)) {
                columns.insert(key, new_null_array(table.column(key).data_type(), len));
            }
            columns.insert(2, Arc::new(UInt32Array::from_value(number, len)));
            columns
        });
        let aggregation = case(&table, &[0, 1], &calls).0;
        let aggregation = aggregation.with_grouping_sets(sets.to_vec()).unwrap();
        let found = aggregate_all(&runtime(8 * MIB), &aggregation, &in_batches(&table, 500), 2);
        assert_same(&found.unwrap(), &expected.collect::<Vec<_>>());
    }
}

#[test]
fn ordered_input_gives_groups_before_it_ends() {
    for (seed, spread) in [(1, 2), (2, 40), (3, 1 << 30)] {
        let table = table(
            &mut Rng::with_seed(seed),
            [&DataType::Float64; 2],
            2000,
            spread,
        );
        let key = SortColumn {
            values: canonical(table.column(0)).unwrap(),
            options: None,
        };
        let table = take_record_batch(&table, &lexsort_to_indices(&[key], None).unwrap()).unwrap();
        let (aggregation, expected) = case(&table, &[0], &[0, 2, 10, 16]);
        let runtime = runtime(4 * MIB);
        let [pool] = runtime.admit_blocking([aggregation.share()]).unwrap();

        let mut batches = in_batches(&table, 50).into_iter().map(Ok);
        assert!(
            aggregation
                .stream(&pool, batches.by_ref())
                .next()
                .unwrap()
                .is_ok()
        );
        assert!(batches.len() > 0);
        let found = aggregation.stream(&pool, in_batches(&table, 50).into_iter().map(Ok));
        assert_same(&found.collect::<Result<Vec<_>, _>>().unwrap(), &[expected]);
    }
}
