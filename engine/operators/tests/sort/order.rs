//! Every row comes out once, unchanged and in order.

use std::sync::Arc;

use arrow::array::*;
use arrow::compute::{SortOptions, cast, concat, take};
use arrow::datatypes::{DataType, Field, Schema, UInt32Type};
use arrow::row::{RowConverter, SortField};
use fastrand::Rng;
use spillring_operators::{Sort, SortKey, canonical};

use crate::{assert_empty, random, runtime, sort_all};

/// Numbers the rows in a new first column.
fn with_ids(columns: Vec<Vec<ArrayRef>>) -> Vec<RecordBatch> {
    let mut next = 0;
    let batch = |mut arrays: Vec<ArrayRef>| {
        let ids = next..next + arrays[0].len() as u32;
        next = ids.end;
        arrays.insert(0, Arc::new(UInt32Array::from_iter_values(ids)));
        let field =
            |(i, a): (usize, &ArrayRef)| Field::new(format!("c{i}"), a.data_type().clone(), true);
        let fields: Vec<_> = arrays.iter().enumerate().map(field).collect();
        RecordBatch::try_new(Arc::new(Schema::new(fields)), arrays).unwrap()
    };
    columns.into_iter().map(batch).collect()
}

/// A column of all the batches, without dictionaries, whose keys could overflow.
fn whole_column(batches: &[RecordBatch], index: usize) -> ArrayRef {
    let plain = |batch: &RecordBatch| match batch.column(index).data_type() {
        DataType::Dictionary(_, values) => cast(batch.column(index), values).unwrap(),
        _ => batch.column(index).clone(),
    };
    let arrays: Vec<_> = batches.iter().map(plain).collect();
    concat(&arrays.iter().map(AsRef::as_ref).collect::<Vec<_>>()).unwrap()
}

fn assert_sorted(input: &[RecordBatch], output: &[RecordBatch], keys: &[SortKey]) {
    let ids = whole_column(output, 0);
    let mut seen = ids.as_primitive::<UInt32Type>().values().to_vec();
    seen.sort_unstable();
    let row_count = input.iter().map(RecordBatch::num_rows).sum::<usize>() as u32;
    assert!(
        seen.into_iter().eq(0..row_count),
        "rows are lost or repeated"
    );

    let rows_of = |arrays: &[ArrayRef], options: &[SortOptions]| {
        let field = |(a, o): (&ArrayRef, &SortOptions)| {
            SortField::new_with_options(a.data_type().clone(), *o)
        };
        let converter = RowConverter::new(arrays.iter().zip(options).map(field).collect());
        let rows = converter.unwrap().convert_columns(arrays).unwrap();
        rows.iter()
            .map(|row| row.data().to_vec())
            .collect::<Vec<_>>()
    };
    for index in 1..input[0].num_columns() {
        let expected = take(&whole_column(input, index), &ids, None).unwrap();
        let [expected, found] = [expected, whole_column(output, index)]
            .map(|array| rows_of(&[array], &[SortOptions::default()]));
        assert!(expected == found, "column {index} changed");
    }

    let column = |key: &SortKey| canonical(&whole_column(output, key.column())).unwrap();
    let columns: Vec<_> = keys.iter().map(column).collect();
    let options: Vec<_> = keys.iter().map(SortKey::options).collect();
    assert!(
        rows_of(&columns, &options).is_sorted(),
        "rows are out of order"
    );
}

fn check_random(seed: u64, first_type: &DataType, rows: usize, limit_bytes: usize) -> u64 {
    check_padded(seed, first_type, rows, 0, limit_bytes)
}

/// Sorts three random columns, and one of `padding_bytes`. Returns the bytes written.
fn check_padded(
    seed: u64,
    first_type: &DataType,
    rows: usize,
    padding_bytes: usize,
    limit_bytes: usize,
) -> u64 {
    let mut rng = Rng::with_seed(seed);
    let mut types = vec![first_type.clone()];
    types.extend((0..2).map(|_| rng.choice(random::types()).unwrap()));
    let spreads = [0; 3].map(|_| rng.choice([1, 4, 300, 1 << 20, 1 << 60]).unwrap());
    let key = |column| SortKey::new(column, SortOptions::new(rng.bool(), rng.bool()));
    let mut keys: Vec<_> = (1..=3).map(key).collect();
    keys.truncate(rng.usize(1..=3));
    println!("seed {seed}: {types:?}, {spreads:?}, {keys:?}");

    let (mut columns, mut left) = (Vec::new(), rows);
    while left > 0 {
        let most = rng.choice([1, 50, 5000]).unwrap();
        let (skip, len) = (rng.usize(..4), rng.usize(..=most).min(left));
        let array = |(t, spread)| random::array(&mut rng, t, skip + len, spread).slice(skip, len);
        let mut arrays: Vec<_> = types.iter().zip(spreads).map(array).collect();
        let padding = std::iter::repeat_n(vec![1; padding_bytes], len);
        arrays.push(Arc::new(BinaryArray::from_iter_values(padding)));
        columns.push(arrays);
        left -= len;
    }
    let input = with_ids(columns);
    let sort = Sort::new(input[0].schema(), keys.clone())
        .unwrap()
        .with_threads(rng.usize(1..4));
    let runtime = runtime(limit_bytes);
    let output = sort_all(&runtime, &sort, &input, rng.usize(1..4)).unwrap();
    assert_sorted(&input, &output, &keys);
    assert_empty(&runtime);
    runtime.stats().tiers[0].bytes_written
}

#[test]
fn every_type_is_a_key_and_a_payload() {
    for (seed, data_type) in (0..).zip(random::types().iter().cycle().take(112)) {
        check_random(
            seed,
            data_type,
            [1, 40, 700, 3000][seed as usize / 28],
            32 << 20,
        );
    }
}

#[test]
fn runs_that_spill_merge_in_order() {
    let types = random::types();
    let written = (1000..)
        .zip(types.iter().step_by(3))
        .map(|(seed, t)| check_random(seed, t, 50_000, 2 << 20));
    assert!(written.filter(|&bytes| bytes > 0).count() >= 5);
}

#[test]
fn every_type_of_key_is_swept_into_long_runs() {
    for (seed, data_type) in (3000..).zip(random::types()) {
        assert!(check_padded(seed, &data_type, 8000, 2000, 2 << 20) > 0);
    }
}

#[test]
fn several_threads_merge_in_order() {
    for (seed, data_type) in (2000..).zip([DataType::Int64, DataType::Utf8, DataType::Float64]) {
        check_random(seed, &data_type, 150_000, 12 << 20);
    }
}

#[test]
fn zeros_tie_and_nans_come_last() {
    let floats = [f64::NAN, 0.0, -f64::NAN, -0.0, f64::INFINITY, 0.0, -1.0];
    let input = with_ids(vec![vec![Arc::new(Float64Array::from(floats.to_vec()))]]);
    let keys = vec![
        SortKey::new(1, SortOptions::default()),
        SortKey::new(0, SortOptions::default()),
    ];
    let sort = Sort::new(input[0].schema(), keys).unwrap();
    let output = sort_all(&runtime(8 << 20), &sort, &input, 1).unwrap();
    assert_eq!(
        *whole_column(&output, 0),
        UInt32Array::from(vec![6, 1, 3, 5, 4, 0, 2])
    );
}

/// Sorts rows of a key and `payload_bytes` of noise, and returns bytes written over bytes sorted.
fn check_keys(keys: impl Iterator<Item = i64>, payload_bytes: usize, limit_bytes: usize) -> f64 {
    let (keys, mut rng) = (keys.collect::<Vec<_>>(), Rng::with_seed(7));
    let batch = |keys: &[i64]| -> Vec<ArrayRef> {
        let mut noise = vec![0; keys.len() * payload_bytes];
        rng.fill(&mut noise);
        let payload = BinaryArray::from_iter_values(noise.chunks(payload_bytes));
        vec![Arc::new(Int64Array::from(keys.to_vec())), Arc::new(payload)]
    };
    let input = with_ids(keys.chunks(1000).map(batch).collect());
    let by = vec![SortKey::new(1, SortOptions::default())];
    let sort = Sort::new(input[0].schema(), by.clone())
        .unwrap()
        .with_threads(2);
    let runtime = runtime(limit_bytes);
    let output = sort_all(&runtime, &sort.with_expected_rows(keys.len()), &input, 1).unwrap();
    assert_sorted(&input, &output, &by);
    assert!(
        output
            .iter()
            .all(|batch| batch.get_array_memory_size() <= (1 << 20) + 2 * payload_bytes)
    );
    let stats = runtime.stats();
    assert!(stats.memory.peak_bytes <= limit_bytes);
    let tier = &stats.tiers[0];
    // Pages of one huge row leave little room to read ahead.
    let reads_per_write = if payload_bytes < 100_000 { 1.5 } else { 4.0 };
    assert!(
        tier.bytes_read as f64 <= tier.bytes_written as f64 * reads_per_write,
        "the merge thrashed: {tier:?}"
    );
    tier.bytes_written as f64 / (keys.len() * (payload_bytes + 12)) as f64
}

#[test]
fn ordered_reversed_and_constant_keys_spill_once() {
    let patterns: [fn(i64) -> i64; 5] = [|i| i, |i| -i, |_| 3, |i| i % 2, |i| i % 9000];
    for pattern in patterns {
        let passes = check_keys((0..60_000).map(pattern), 400, 8 << 20);
        assert!((0.5..1.4).contains(&passes), "{passes}");
    }
}

#[test]
fn threads_sweep_keys_that_are_even_skewed_or_drifting() {
    let patterns: [fn(i64) -> i64; 3] = [
        |i| i * 7919 % 60_013,
        |i| {
            if i % 10 == 0 {
                i * 7919 % 60_013
            } else {
                30_000
            }
        },
        |i| i * 7919 % 6007 - i,
    ];
    for pattern in patterns {
        let passes = check_keys((0..60_000).map(pattern), 1600, 8 << 20);
        assert!((0.8..1.6).contains(&passes), "{passes}");
    }
}

#[test]
fn too_many_runs_take_a_further_pass() {
    let passes = check_keys((0..60_000).map(|i| i * 7919 % 60_013), 1600, 2 << 20);
    assert!((1.2..3.5).contains(&passes), "{passes}");
}

#[test]
fn rows_larger_than_a_page_are_sorted() {
    check_keys((0..60).map(|i| i * 31 % 61), 400_000, 8 << 20);
}

#[test]
fn a_key_need_not_be_kept() {
    let keys = Int32Array::from_iter_values((0..300_000).rev());
    let input = with_ids(vec![vec![Arc::new(keys)]]);
    let sort = Sort::new(
        input[0].schema(),
        vec![SortKey::new(1, SortOptions::default())],
    )
    .unwrap();
    let sort = sort.with_kept_columns(vec![0]).unwrap();
    let output = sort_all(&runtime(2 << 20), &sort, &input, 1).unwrap();
    assert_eq!(output[0].num_columns(), 1);
    assert!(*whole_column(&output, 0) == UInt32Array::from_iter_values((0..300_000).rev()));
}
