//! Input whose partitions are mixed together gives the results that sorted input gives.

use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, Int64Array, RecordBatch, StringArray};
use arrow::compute::{SortColumn, concat_batches, lexsort_to_indices, take_record_batch};
use spillring_operators::canonical;
use spillring_operators::window::{Bound, Call, Frame, Function, Window};

use crate::harness::{ascending, batch, bytes_spilled, joined, runtime};

const ROW: usize = 0;
const PARTITION: usize = 1;
const KEY: usize = 2;
const VALUE: usize = 3;

/// Rows in the order of `KEY`, which has runs of one row, of a few and of several batches.
fn table(rows: i64, partition: ArrayRef) -> RecordBatch {
    let key = |row: i64| match row % 4000 {
        ..1500 => row,
        1500..2500 => row - row % 7,
        _ => row / 4000 * 4000 + 2500,
    };
    let column = |of: &dyn Fn(i64) -> Option<i64>| -> ArrayRef {
        Arc::new((0..rows).map(of).collect::<Int64Array>())
    };
    let mut latest = 0;
    let keys = (0..rows).map(|row| {
        latest = key(row).max(latest);
        latest
    });
    let keys = Arc::new(Int64Array::from_iter_values(keys));
    batch(vec![
        column(&Some),
        partition,
        keys,
        column(&|row| (row % 9 > 0).then_some(row * 31 % 100)),
    ])
}

fn sorted(batches: &[RecordBatch], columns: &[usize]) -> RecordBatch {
    let all = concat_batches(batches[0].schema_ref(), batches).unwrap();
    let key = |&column: &usize| SortColumn {
        values: canonical(all.column(column)).unwrap(),
        options: None,
    };
    let keys: Vec<_> = columns.iter().map(key).collect();
    take_record_batch(&all, &lexsort_to_indices(&keys, None).unwrap()).unwrap()
}

/// Returns whether the rows passed straight through: in their order, and without a spill.
fn check(
    table: &RecordBatch,
    order_by: &[usize],
    calls: Vec<Call>,
    (limit_bytes, threads, inputs): (usize, usize, usize),
) -> bool {
    let order_by = order_by.iter().copied().map(ascending).collect();
    let window = Window::new(table.schema(), vec![PARTITION], order_by, calls).unwrap();
    let window = window.with_kept_columns(vec![ROW]).unwrap();
    let roomy = runtime(64 << 20);
    let [pool] = roomy.admit_blocking([window.share()]).unwrap();
    let by_partition = sorted(std::slice::from_ref(table), &[PARTITION, ROW]);
    let expected: Vec<_> = window
        .run(&pool, [Ok(by_partition)])
        .map(Result::unwrap)
        .collect();

    let (window, runtime) = (window.with_threads(threads), runtime(limit_bytes));
    let [pool] = runtime.admit_blocking([window.hashed_share()]).unwrap();
    let input = |first: usize| {
        (first * 500..table.num_rows())
            .step_by(inputs * 500)
            .map(|start| Ok(table.slice(start, 500)))
    };
    let actual: Vec<_> = window
        .run_hashed(&pool, (0..inputs).map(input).collect())
        .map(Result::unwrap)
        .collect();
    assert!(sorted(&actual, &[ROW]) == sorted(&expected, &[ROW]));
    assert_eq!(runtime.stats().memory.reserved_bytes, 0);
    bytes_spilled(&runtime) == 0 && *joined(&actual, ROW) == **table.column(ROW)
}

fn running_calls() -> Vec<Call> {
    let to_row = Frame::rows(Bound::Unbounded, Bound::CurrentRow);
    let functions = [
        Function::Sum(VALUE),
        Function::Rank,
        Function::DenseRank,
        Function::RowNumber,
    ];
    let mut calls = functions.map(|function| Call::new("a", function)).to_vec();
    calls.push(Call::new("a", Function::Max(VALUE)).with_frame(to_row));
    calls
}

#[test]
fn running_calls_over_few_partitions_store_nothing() {
    let keys = [
        Some(0.0),
        Some(-0.0),
        Some(f64::NAN),
        None,
        Some(1.5),
        Some(-f64::NAN),
    ];
    let partition = Arc::new(
        (0..12_000)
            .map(|row| keys[row * row % 13 % 6])
            .collect::<Float64Array>(),
    );
    assert!(check(
        &table(12_000, partition),
        &[KEY],
        running_calls(),
        (4 << 20, 1, 1)
    ));
}

/// Most rows are in one partition, and the others in partitions of one or two rows.
fn skewed(rows: i64) -> RecordBatch {
    let key = |row: i64| {
        Some(format!(
            "{:040}",
            if row % 5 < 3 {
                0
            } else {
                row * 7919 % (rows / 2 + 1)
            }
        ))
    };
    table(rows, Arc::new((0..rows).map(key).collect::<StringArray>()))
}

#[test]
fn partitions_that_the_table_has_no_room_for_are_set_aside() {
    assert!(!check(
        &skewed(40_000),
        &[KEY],
        running_calls(),
        (3 << 20, 1, 1)
    ));
}

#[test]
fn hash_partitioning_keeps_the_order_within_each_partition() {
    let lag = Call::new(
        "a",
        Function::Lag {
            column: ROW,
            offset: 1,
            default: None,
        },
    );
    for setting in [(3 << 20, 1, 1), (64 << 20, 3, 1)] {
        check(&skewed(40_000), &[KEY], vec![lag.clone()], setting);
    }
}

#[test]
fn a_window_without_an_order_takes_several_inputs() {
    for setting in [(4 << 20, 1, 1), (64 << 20, 3, 4)] {
        check(
            &skewed(20_000),
            &[],
            vec![Call::new("a", Function::Sum(VALUE))],
            setting,
        );
    }
}
