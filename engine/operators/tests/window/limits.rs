//! What a window holds, spills and waits for.

use std::cell::Cell;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::Int64Type;
use spillring_operators::Result;
use spillring_operators::window::{Bound, Call, Frame, Function, Strategy, Window};

use crate::harness::{
    Fingerprint, ascending, batch, bytes_spilled, floats, joined, least_pool, runtime,
};

/// The row's number, and a text that sorts the other way.
fn rows(range: Range<i64>) -> RecordBatch {
    let texts: StringArray = range.clone().map(|row| Some(text(row))).collect();
    batch(vec![
        Arc::new(Int64Array::from_iter_values(range)),
        Arc::new(texts),
    ])
}

fn text(row: i64) -> String {
    format!("{:032}", 9_999_999 - row)
}

fn input(len: i64) -> impl Iterator<Item = Result<RecordBatch>> {
    (0..len)
        .step_by(5000)
        .map(move |start| Ok(rows(start..len.min(start + 5000))))
}

fn window(calls: Vec<Call>) -> Window {
    Window::new(rows(0..0).schema(), vec![], vec![ascending(0)], calls).unwrap()
}

fn around(function: Function, before: u64, after: u64) -> Call {
    Call::new("a", function).with_frame(Frame::rows(
        Bound::preceding(before),
        Bound::following(after),
    ))
}

fn whole(function: Function) -> Call {
    Call::new("a", function).with_frame(Frame::rows(Bound::Unbounded, Bound::Unbounded))
}

#[test]
fn minimum_shares_are_small() {
    let range = Frame::range(Bound::preceding(5), Bound::following(5));
    let lag = Function::Lag {
        column: 1,
        offset: 1,
        default: None,
    };
    for function in [
        Function::Rank,
        Function::Sum(0),
        Function::StddevSamp(0),
        Function::Max(1),
        lag,
    ] {
        let minimum =
            |call: &Call, count| window(vec![call.clone(); count]).share().minimum_bytes();
        let call = around(function, 5, 5);
        assert!(
            minimum(&call, 1) <= 1 << 20,
            "{call:?} needs {}",
            minimum(&call, 1)
        );
        assert!(minimum(&call.with_frame(range), 20) <= 6 << 20);
    }
}

#[test]
fn each_frame_gets_the_strategy_that_suits_it() {
    let foreign = Function::Foreign {
        aggregate: Arc::new(Fingerprint),
        arguments: vec![0],
    };
    let (calls, strategies): (Vec<_>, Vec<_>) = [
        (Call::new("a", Function::Sum(0)), Strategy::Streaming),
        (whole(Function::Max(1)), Strategy::Constant),
        (around(Function::Avg(0), 1, 1), Strategy::Sliding),
        (whole(Function::LastValue(1)), Strategy::Lookup),
        (whole(Function::Median(0)), Strategy::Partitioning),
        (whole(foreign), Strategy::SegmentTree),
    ]
    .into_iter()
    .unzip();
    assert_eq!(window(calls).strategies(), strategies);
}

#[test]
fn rows_leave_as_they_come_and_nothing_spills_while_frames_fit() {
    let len = 300_000;
    let window = window(vec![
        around(Function::Max(1), 100, 100),
        around(Function::Sum(0), 500, 0),
        Call::new("a", Function::Ntile(10)),
        Call::new("a", Function::CumeDist),
        Call::new("a", Function::FirstValue(1)),
        Call::new("a", Function::LastValue(1)).ignore_nulls(),
        Call::new(
            "a",
            Function::Lead {
                column: 1,
                offset: 3,
                default: None,
            },
        )
        .ignore_nulls(),
    ]);
    let (runtime, read) = (runtime(6 << 20), Cell::new(0));
    let pool = least_pool(&runtime, &window);
    let input = input(len).inspect(|_| read.set(read.get() + 5000));
    let mut written = 0;
    for output in window.run(&pool, input).with_row_count(len as u64) {
        assert!(read.get() - written <= 5100);
        written += output.unwrap().num_rows();
    }
    assert_eq!((written, bytes_spilled(&runtime)), (len as usize, 0));
}

#[test]
fn a_total_stores_none_of_its_rows() {
    let window = window(vec![whole(Function::Sum(0)), whole(Function::Min(1))])
        .with_kept_columns(vec![])
        .unwrap();
    let runtime = runtime(3 << 20);
    let output: Vec<_> = window
        .run(&least_pool(&runtime, &window), input(300_000))
        .map(Result::unwrap)
        .collect();
    assert_eq!(
        floats(&joined(&output, 0)),
        vec![Some(150_000.0 * 299_999.0); 300_000]
    );
    assert_eq!(bytes_spilled(&runtime), 0);
}

/// Runs one call over 200,000 rows in less memory than its frames take.
fn check_beyond_memory(call: Call, check: impl Fn(&ArrayRef, usize, i64)) -> u64 {
    let window = window(vec![call])
        .with_kept_columns(vec![0])
        .unwrap()
        .with_block_bytes(8 << 10);
    let runtime = runtime(1536 << 10);
    let mut output = window.run(&least_pool(&runtime, &window), input(200_000));
    let mut next_row = 0;
    for batch in output.by_ref().map(Result::unwrap) {
        for (index, &row) in batch
            .column(0)
            .as_primitive::<Int64Type>()
            .values()
            .iter()
            .enumerate()
        {
            assert_eq!(row, next_row);
            check(batch.column(1), index, row);
            next_row += 1;
        }
    }
    assert_eq!(next_row, 200_000);
    assert!(bytes_spilled(&runtime) > 0);
    assert!(runtime.stats().memory.peak_bytes <= runtime.limit_bytes() as _);
    output.metrics().tree_frames
}

const BEFORE: u64 = 120_000;
const AFTER: u64 = 50_000;

fn wide_frame(row: i64) -> (i64, i64) {
    (
        (row - BEFORE as i64).max(0),
        (row + AFTER as i64).min(199_999),
    )
}

#[test]
fn a_sum_over_frames_wider_than_memory_uses_the_tree() {
    let tree_frames = check_beyond_memory(
        around(Function::Sum(0), BEFORE, AFTER),
        |sums, index, row| {
            let (first, last) = wide_frame(row);
            assert_eq!(
                sums.as_primitive::<Int64Type>().value(index),
                (first + last) * (last - first + 1) / 2
            );
        },
    );
    assert_eq!(tree_frames, 200_000);
}

#[test]
fn monotonic_deques_and_offsets_may_outgrow_memory() {
    check_beyond_memory(
        around(Function::Max(1), BEFORE, AFTER),
        |texts, index, row| {
            assert_eq!(
                texts.as_string::<i32>().value(index),
                text(wide_frame(row).0)
            );
        },
    );
    let lag = Function::Lag {
        column: 1,
        offset: 150_000,
        default: None,
    };
    check_beyond_memory(Call::new("a", lag), |texts, index, row| {
        let value = texts
            .is_valid(index)
            .then(|| texts.as_string::<i32>().value(index).to_owned());
        assert_eq!(value, (row >= 150_000).then(|| text(row - 150_000)));
    });
}

#[test]
fn medians_and_distinct_values_may_outgrow_memory() {
    check_beyond_memory(
        around(Function::Median(0), BEFORE, AFTER),
        |medians, index, row| {
            let (first, last) = wide_frame(row);
            assert_eq!(
                floats(&medians.slice(index, 1)),
                [Some((first + last) as f64 / 2.0)]
            );
        },
    );
    check_beyond_memory(
        around(Function::Count(1), BEFORE, AFTER).distinct(),
        |counts, index, row| {
            let (first, last) = wide_frame(row);
            assert_eq!(
                counts.as_primitive::<Int64Type>().value(index),
                last - first + 1
            );
        },
    );
}

#[test]
fn a_huge_result_for_many_rows_comes_in_small_batches() {
    let huge = "z".repeat(256 << 10);
    let texts: StringArray = (0..200)
        .map(|row| Some(if row == 0 { huge.as_str() } else { "a" }))
        .collect();
    let input = batch(vec![
        Arc::new(Int64Array::from_iter_values(0..200)),
        Arc::new(texts),
    ]);
    for call in [whole(Function::Max(1)), whole(Function::FirstValue(1))] {
        let window = window(vec![call]);
        let mut rows = 0;
        for output in window.run(&least_pool(&runtime(4 << 20), &window), [Ok(input.clone())]) {
            let results = output.unwrap().column(2).clone();
            assert!(results.get_buffer_memory_size() <= 1 << 20);
            assert!(
                results
                    .as_string::<i32>()
                    .iter()
                    .all(|text| text == Some(&huge))
            );
            rows += results.len();
        }
        assert_eq!(rows, 200);
    }
}
