//! The distribution sort, on dense and on scattered numbers.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, UInt64Array};
use arrow::compute::{cast, concat_batches};
use arrow::datatypes::{DataType, UInt64Type};
use spillring::Runtime;
use spillring_operators::Result;
use spillring_operators::distribution::DistributionSort;

use super::{assert_empty, runtime};

/// Rows with these numbers, and a value that follows from each.
fn rows(numbers: &[u64], data_type: &DataType) -> RecordBatch {
    let value = |&number: &u64| (number % 7 > 0).then_some(!number as i64);
    let values: ArrayRef = Arc::new(Int64Array::from_iter(numbers.iter().map(value)));
    let numbers = cast(&UInt64Array::from(numbers.to_vec()), data_type).unwrap();
    RecordBatch::try_from_iter_with_nullable([("n", numbers, false), ("v", values, true)]).unwrap()
}

fn sorted(runtime: &Runtime, input: &RecordBatch, end: u64) -> Result<RecordBatch> {
    let [pool] = runtime.admit_blocking([DistributionSort::share()])?;
    let starts = (0..input.num_rows()).step_by(5000);
    let batches = starts.map(|at| Ok(input.slice(at, 5000.min(input.num_rows() - at))));
    let mut sort = DistributionSort::run(&pool, input.schema(), end, batches)?;
    let mut output = Vec::new();
    while let Some(batch) = sort.take(3000)? {
        assert!((1..=3000).contains(&batch.num_rows()));
        output.push(batch);
    }
    Ok(concat_batches(&input.schema(), &output)?)
}

#[test]
fn rows_come_in_the_order_of_their_numbers_however_those_are_spread() {
    let dense = Vec::from_iter(0..400_000);
    let clustered = Vec::from_iter((0..60_000).map(|n| n / 20_000 * 1_000_000_007 + n));
    let extremes = vec![0, 1, 1 << 63, u64::MAX - 1];
    for (numbers, data_type) in [
        (dense, DataType::UInt32),
        (clustered, DataType::UInt64),
        (extremes, DataType::UInt64),
        (vec![0], DataType::UInt32),
        (Vec::new(), DataType::UInt32),
    ] {
        let mut shuffled = numbers.clone();
        fastrand::Rng::with_seed(1).shuffle(&mut shuffled);
        let end = numbers.last().map_or(0, |last| last + 1);
        for limit_bytes in [2 << 20, 64 << 20] {
            let runtime = runtime(limit_bytes);
            let got = sorted(&runtime, &rows(&shuffled, &data_type), end).unwrap();
            let got_numbers = cast(got.column(0), &DataType::UInt64).unwrap();
            assert!(got_numbers.as_primitive::<UInt64Type>().values() == &numbers);
            assert!(got == rows(&numbers, &data_type), "the values have moved");
            assert_empty(&runtime);
        }
    }
}

#[test]
fn a_number_that_repeats_or_is_out_of_range_is_an_error() {
    let runtime = runtime(8 << 20);
    for (numbers, cause) in [([3, 1, 3], "same number"), ([0, 8, 1], "out of range")] {
        let error = sorted(&runtime, &rows(&numbers, &DataType::UInt32), 8).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}
