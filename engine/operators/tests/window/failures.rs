//! Wrong calls and wrong input get an error that names the cause, and hold no memory afterwards.

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, IntervalMonthDayNano};
use spillring_operators::window::{Bound, Call, Frame, Function, Offset, Window};
use spillring_operators::{Error, Result};

use crate::harness::{ascending, batch, column, least_pool, runtime};

fn input(keys: &str) -> RecordBatch {
    batch(vec![
        column(DataType::Int64, keys),
        column(DataType::Utf8, keys),
    ])
}

fn window(order_by: &[usize], call: Call) -> Result<Window> {
    Window::new(
        input("").schema(),
        vec![],
        order_by.iter().copied().map(ascending).collect(),
        vec![call],
    )
}

fn counting(frame: fn(Bound, Bound) -> Frame, offset: Offset) -> Call {
    Call::new("n", Function::CountRows)
        .with_frame(frame(Bound::Preceding(offset), Bound::CurrentRow))
}

#[test]
fn wrong_calls_are_refused_with_their_cause() {
    let call = |function| Call::new("a", function);
    let days = |days| Offset::Interval(IntervalMonthDayNano::new(0, days, 0));
    for (order_by, call, cause) in [
        (
            &[0][..],
            counting(Frame::rows, Offset::Integer(-1)),
            "negative",
        ),
        (&[0], counting(Frame::range, Offset::Float(f64::NAN)), "NaN"),
        (&[0], counting(Frame::range, days(-2)), "negative"),
        (&[0], counting(Frame::range, days(2)), "key of type Int64"),
        (
            &[1],
            counting(Frame::range, Offset::Integer(2)),
            "key of type Utf8",
        ),
        (
            &[0, 1],
            counting(Frame::range, Offset::Integer(2)),
            "exactly one ORDER BY key",
        ),
        (
            &[0],
            counting(Frame::groups, Offset::Float(0.5)),
            "must be an integer",
        ),
        (&[7], call(Function::Rank), "column 7"),
        (&[0], call(Function::Sum(2)), "column 2"),
        (&[0], call(Function::Sum(1)), "not supported"),
        (&[0], call(Function::Sum(0)).with_filter(1), "boolean"),
        (&[0], call(Function::Rank).distinct(), "only to aggregates"),
        (&[0], call(Function::Ntile(0)), "at least one bucket"),
        (
            &[0],
            call(Function::NthValue { column: 0, n: 0 }),
            "counts from 1",
        ),
        (
            &[0],
            call(Function::PercentileCont {
                column: 0,
                fraction: 1.5,
            }),
            "from 0 to 1",
        ),
    ] {
        let error = window(order_by, call).unwrap_err();
        assert!(
            matches!(&error, Error::Invalid(text) if text.contains(cause)),
            "{error}"
        );
    }
}

#[test]
fn a_host_can_ask_what_is_supported() {
    let supports = |call| Window::supports(&input("").schema(), &call);
    assert!(supports(Call::new("a", Function::Count(1)).distinct()));
    assert!(!supports(Call::new("a", Function::Median(1))));
    assert!(!supports(Call::new("a", Function::Avg(1))));
}

fn failure(batches: Vec<Result<RecordBatch>>, row_count: u64) -> String {
    let window = window(&[0], counting(Frame::range, Offset::Integer(1))).unwrap();
    let runtime = runtime(8 << 20);
    let pool = least_pool(&runtime, &window);
    let mut output = window.run(&pool, batches).with_row_count(row_count);
    let error = output.find_map(Result::err).unwrap();
    assert!(output.next().is_none());
    assert_eq!(runtime.stats().memory.reserved_bytes, 0);
    error.to_string()
}

#[test]
fn wrong_input_ends_the_run_with_its_cause() {
    assert!(
        failure(vec![Ok(input("1 3")), Ok(input("2"))], 3)
            .contains("order of its ORDER BY key at row 2")
    );
    assert!(failure(vec![Ok(input("1 2 3"))], 2).contains("more rows"));
    assert!(failure(vec![Ok(input("1 2 3"))], 4).contains("fewer rows"));
    assert!(failure(vec![Ok(input("1").project(&[1, 0]).unwrap())], 1).contains("got a batch of"));
    let broken = Error::External("the scan broke".into());
    assert!(failure(vec![Ok(input("1")), Err(broken)], 2).contains("the scan broke"));
}

#[test]
fn no_input_gives_no_output() {
    let window = window(&[0], Call::new("a", Function::Median(0))).unwrap();
    let pool = least_pool(&runtime(8 << 20), &window);
    assert_eq!(window.run(&pool, [Ok(input(""))]).count(), 0);
}
