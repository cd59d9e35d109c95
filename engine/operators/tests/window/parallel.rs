//! Several threads give the rows that one thread gives, wherever the input is cut.

use std::collections::HashSet;
use std::sync::Arc;
use std::thread::ThreadId;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use arrow::datatypes::DataType;
use parking_lot::Mutex;
use spillring_operators::window::{
    Accumulator, Aggregate, Bound, Call, Exclusion, Frame, Function, Window,
};
use spillring_operators::{Error, Result};

use crate::harness::{Fingerprint, ascending, batch, joined, runtime};

const ROWS: i64 = 12_000;
const PARTITION: usize = 0;
const KEY: usize = 1;
const VALUE: usize = 2;

/// Small partitions around one that has half of the rows, and keys with gaps and peers.
fn input(value: fn(i64) -> Option<i64>) -> Vec<Result<RecordBatch>> {
    let rows = |first: i64| {
        let column = |of: &dyn Fn(i64) -> Option<i64>| -> ArrayRef {
            Arc::new((first..first + 100).map(of).collect::<Int64Array>())
        };
        let partition = |row| {
            Some(if (3_000..9_000).contains(&row) {
                -1
            } else {
                row / 37
            })
        };
        Ok(batch(vec![
            column(&partition),
            column(&|row| Some(row / 3 + row / 50 * 4)),
            column(&value),
        ]))
    };
    (0..ROWS).step_by(100).map(rows).collect()
}

fn scattered(row: i64) -> Option<i64> {
    (row % 11 != 0).then_some(row * 7919 % 101)
}

fn run(
    calls: &[Call],
    partition_by: &[usize],
    threads: usize,
    input: Vec<Result<RecordBatch>>,
) -> Result<Vec<RecordBatch>> {
    let schema = input[0].as_ref().unwrap().schema();
    let window = Window::new(
        schema,
        partition_by.to_vec(),
        vec![ascending(KEY)],
        calls.to_vec(),
    )?;
    let window = window.with_block_bytes(512).with_threads(threads);
    let runtime = runtime(64 << 20);
    let [pool] = runtime.admit_blocking([window.share()]).unwrap();
    let output = window.run(&pool, input).collect();
    assert_eq!(runtime.stats().memory.reserved_bytes, 0);
    output
}

fn around(function: Function, frame: fn(Bound, Bound) -> Frame) -> Call {
    Call::new("a", function).with_frame(frame(Bound::preceding(20), Bound::following(9)))
}

#[test]
fn results_do_not_depend_on_the_number_of_threads() {
    let ahead = Frame::range(Bound::following(2), Bound::following(6));
    let peers = Frame::rows(Bound::preceding(4), Bound::following(4)).excluding(Exclusion::Ties);
    let local = vec![
        around(Function::Sum(VALUE), Frame::rows),
        around(Function::Median(VALUE), Frame::range),
        around(Function::Count(VALUE), Frame::range).distinct(),
        around(Function::ArrayAgg(VALUE), Frame::rows),
        around(Function::LastValue(VALUE), Frame::rows).ignore_nulls(),
        Call::new("a", Function::Max(VALUE)).with_frame(ahead),
        Call::new("a", Function::Mode(VALUE)).with_frame(peers),
        Call::new(
            "a",
            Function::Lead {
                column: VALUE,
                offset: 3,
                default: None,
            },
        ),
    ];
    let whole = vec![
        Call::new("a", Function::Sum(VALUE)),
        Call::new("a", Function::CumeDist),
    ];
    for (calls, partition_by) in [
        (&local, &[][..]),
        (&local, &[PARTITION]),
        (&whole, &[PARTITION]),
    ] {
        let [one, many] =
            [1, 3].map(|threads| run(calls, partition_by, threads, input(scattered)).unwrap());
        for column in 0..one[0].num_columns() {
            assert!(
                *joined(&one, column) == *joined(&many, column),
                "column {column}"
            );
        }
    }
}

#[derive(Debug, Default)]
struct NotesThreads(Mutex<HashSet<ThreadId>>);

impl Aggregate for NotesThreads {
    fn result_type(&self) -> DataType {
        Fingerprint.result_type()
    }

    fn accumulator(&self) -> Result<Box<dyn Accumulator>> {
        self.0.lock().insert(std::thread::current().id());
        Fingerprint.accumulator()
    }
}

#[test]
fn one_partition_is_shared_among_threads() {
    for frame in [Frame::rows, Frame::range] {
        let aggregate = Arc::new(NotesThreads::default());
        let function = Function::Foreign {
            aggregate: aggregate.clone(),
            arguments: vec![KEY],
        };
        run(&[around(function, frame)], &[], 3, input(scattered)).unwrap();
        assert!(aggregate.0.lock().len() > 1);
    }
}

#[test]
fn a_frame_that_is_cut_short_by_an_overlap_cannot_overflow() {
    // Any four consecutive values cancel, but two of the same sign do not fit. Their size grows and
    // shrinks in small steps, so that the frames at the ends of the input fit too.
    let value = |row: i64| {
        let size = (row / 4).min((ROWS - 1 - row) / 4).min(10) * (i64::MAX / 10);
        Some(if row % 4 < 2 { size } else { -size })
    };
    let frame = Frame::rows(Bound::preceding(3), Bound::CurrentRow);
    let calls = [Call::new("a", Function::Sum(VALUE)).with_frame(frame)];
    let [one, many] = [1, 3].map(|threads| run(&calls, &[], threads, input(value)).unwrap());
    assert!(*joined(&one, 3) == *joined(&many, 3));
}

#[test]
fn a_failure_on_any_thread_ends_the_run() {
    let calls = [around(Function::Sum(VALUE), Frame::rows)];
    let overflow = run(
        &calls,
        &[],
        3,
        input(|row| Some(if row > 7_000 { i64::MAX } else { 0 })),
    );
    assert!(matches!(overflow, Err(Error::Overflow(_))));
    let mut broken = input(scattered);
    broken[70] = Err(Error::External("the scan broke".into()));
    assert_eq!(
        run(&calls, &[], 3, broken).unwrap_err().to_string(),
        "the scan broke"
    );
}
