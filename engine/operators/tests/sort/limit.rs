//! A sort with a limit, and a merge whose share shrinks.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use arrow::compute::{SortOptions, concat_batches};
use arrow::datatypes::{DataType, Int64Type};
use arrow::row::{RowConverter, SortField};
use spillring::Share;
use spillring_operators::{Sort, SortKey, canonical};

use crate::{random, runtime, sort_all};

#[test]
fn a_limit_gives_the_first_rows_of_the_whole_sort() {
    let runtime = runtime(4 << 20);
    for (seed, data_type) in (0..).zip(random::types()) {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let mut batch = |_| {
            let columns = [&data_type, &DataType::Int16].map(|t| random::array(rng, t, 300, 200));
            RecordBatch::try_from_iter_with_nullable(columns.map(|c| ("", c, true))).unwrap()
        };
        let batches: Vec<_> = (0..8).map(&mut batch).collect();
        let options = SortOptions::new(rng.bool(), rng.bool());
        let keys: Vec<_> = (0..rng.usize(1..3)).collect();
        let sort_keys = keys.iter().map(|&key| SortKey::new(key, options));
        let sort = Sort::new(batches[0].schema(), sort_keys.collect()).unwrap();
        let encoded_keys = |sort: &Sort| -> Vec<Vec<u8>> {
            let columns = |batch: &RecordBatch| -> Vec<_> {
                (keys
                    .iter()
                    .map(|&key| canonical(batch.column(key)).unwrap()))
                .collect()
            };
            let fields = columns(&batches[0]).into_iter();
            let fields = fields.map(|column| SortField::new(column.data_type().clone()));
            let converter = RowConverter::new(fields.collect()).unwrap();
            let sorted = sort_all(&runtime, sort, &batches, 2).unwrap();
            let rows = sorted
                .iter()
                .map(|batch| converter.convert_columns(&columns(batch)).unwrap());
            rows.flat_map(|rows| Vec::from_iter(rows.iter().map(|row| row.data().to_vec())))
                .collect()
        };
        let all = encoded_keys(&sort);
        for limit in [0, 1, 7, 450, 1 << 40] {
            let first = encoded_keys(&sort.clone().with_threads(2).with_limit(limit));
            assert!(
                first == all[..limit.min(all.len())],
                "seed {seed}, {data_type}, limit {limit}"
            );
        }
    }
}

/// A shuffle of the numbers below a prime, twice in each row.
fn shuffled(rows: i64) -> Vec<RecordBatch> {
    let batch = |start: i64| {
        let numbers = (start..rows.min(start + 8192)).map(|row| row * 7919 % rows);
        let numbers: ArrayRef = Arc::new(Int64Array::from_iter_values(numbers));
        RecordBatch::try_from_iter([("a", numbers.clone()), ("b", numbers)]).unwrap()
    };
    (0..rows).step_by(8192).map(batch).collect()
}

fn assert_counts_to(batches: &[RecordBatch], end: i64) {
    let all = concat_batches(batches[0].schema_ref(), batches).unwrap();
    assert!(
        all["b"]
            .as_primitive::<Int64Type>()
            .values()
            .iter()
            .copied()
            .eq(0..end)
    );
}

#[test]
fn a_small_limit_spills_nothing_and_a_large_one_still_finishes() {
    let (runtime, batches) = (runtime(4 << 20), shuffled(400_009));
    let sort = Sort::new(
        batches[0].schema(),
        vec![SortKey::new(0, Default::default())],
    )
    .unwrap();
    for limit in [100, 300_000] {
        let first = sort_all(&runtime, &sort.clone().with_limit(limit), &batches, 1).unwrap();
        assert_counts_to(&first, limit as i64);
        assert_eq!(runtime.stats().tiers[0].bytes_written > 0, limit > 100);
    }
}

#[test]
fn a_merge_whose_share_shrinks_plans_again() {
    let (runtime, batches) = (runtime(16 << 20), shuffled(1_000_003));
    let sort = Sort::new(
        batches[0].schema(),
        vec![SortKey::new(0, Default::default())],
    )
    .unwrap();
    let [pool] = runtime.admit_blocking([sort.share()]).unwrap();
    let mut sorted = sort
        .with_threads(2)
        .run(&pool, vec![batches.into_iter().map(Ok)])
        .unwrap();
    let mut all = vec![sorted.next().unwrap().unwrap()];
    let before_bytes = runtime.stats().memory.reserved_bytes;
    let _rival = runtime
        .try_admit(&[Share::named("rival").expecting(1 << 40)])
        .unwrap();
    all.extend(sorted.by_ref().take(20).map(Result::unwrap));
    assert!(runtime.stats().memory.reserved_bytes < before_bytes / 4);
    all.extend(sorted.map(Result::unwrap));
    assert_counts_to(&all, 1_000_003);
}
