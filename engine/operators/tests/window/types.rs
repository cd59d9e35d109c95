//! The rarer Arrow types, as keys and as arguments, and keys of several columns or none.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, DictionaryArray, FixedSizeBinaryArray, FixedSizeListArray, Int8Array, Int32Array,
    RunArray, StringArray, new_null_array,
};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int32Type, IntervalUnit, TimeUnit};
use spillring_operators::window::{Bound, Call, Frame, Function, Window};

use crate::harness::{ascending, batch, column, evaluate, least_pool, runtime, texts, texts_of};

/// Columns that hold NULL, a value twice, and a greater value.
fn ordered_columns() -> Vec<ArrayRef> {
    use DataType::*;
    let numbers = column(Int64, "null 1 1 2");
    let encoded = |keys: DataType, values: DataType| {
        cast(
            &cast(&numbers, &values).unwrap(),
            &Dictionary(keys.into(), values.into()),
        )
        .unwrap()
    };
    let runs =
        |values: ArrayRef| RunArray::try_new(&Int32Array::from(vec![1, 3, 4]), &values).unwrap();
    let repeated_values = Arc::new(StringArray::from(vec![
        Some("b"),
        Some("a"),
        None,
        Some("a"),
    ]));
    let pairs = [
        None,
        Some([Some(1), None]),
        Some([Some(1), None]),
        Some([Some(1), Some(0)]),
    ];
    let bytes = [None, Some(b"ab"), Some(b"ab"), Some(b"b\0")].into_iter();
    vec![
        cast(&numbers, &Float16).unwrap(),
        cast(&numbers, &Duration(TimeUnit::Second)).unwrap(),
        cast(&numbers, &Time64(TimeUnit::Microsecond)).unwrap(),
        cast(&column(Utf8, "null a a b"), &LargeBinary).unwrap(),
        column(
            Interval(IntervalUnit::MonthDayNano),
            "null 3days 3days 1month",
        ),
        column(Interval(IntervalUnit::DayTime), "null 3hours 3hours 1day"),
        encoded(Int8, LargeUtf8),
        encoded(UInt32, Utf8View),
        encoded(UInt8, Float64),
        Arc::new(DictionaryArray::new(
            Int8Array::from(vec![2, 1, 3, 0]),
            repeated_values,
        )),
        Arc::new(runs(column(Int64, "null 1 2"))),
        Arc::new(runs(column(Utf8, "null a b"))),
        Arc::new(FixedSizeListArray::from_iter_primitive::<Int32Type, _, _>(
            pairs, 2,
        )),
        Arc::new(FixedSizeBinaryArray::try_from_sparse_iter_with_size(bytes, 2).unwrap()),
    ]
}

/// The results of `calls`, for input in batches of `batch_rows`.
fn run(
    columns: Vec<ArrayRef>,
    keys: [&[usize]; 2],
    calls: Vec<Call>,
    batch_rows: usize,
) -> Vec<Vec<String>> {
    let (input, count) = (batch(columns), calls.len());
    let order_by = keys[1].iter().copied().map(ascending).collect();
    let window = Window::new(input.schema(), keys[0].to_vec(), order_by, calls).unwrap();
    let starts = (0..input.num_rows()).step_by(batch_rows);
    let batches =
        starts.map(|start| Ok(input.slice(start, batch_rows.min(input.num_rows() - start))));
    let pool = least_pool(&runtime(8 << 20), &window);
    let output: Vec<_> = window.run(&pool, batches).map(Result::unwrap).collect();
    (0..count)
        .map(|call| texts(&output, input.num_columns() + call))
        .collect()
}

#[test]
fn rare_types_work_as_keys_and_arguments() {
    for (values, batch_rows) in ordered_columns()
        .iter()
        .flat_map(|values| [(values, 1), (values, 4)])
    {
        println!("{} in batches of {batch_rows}", values.data_type());
        let with_next = Frame::rows(Bound::CurrentRow, Bound::following(1));
        let default = Some(values.slice(3, 1));
        let calls = vec![
            Call::new("a", Function::Rank),
            Call::new("a", Function::Count(0)).distinct(),
            Call::new("a", Function::Min(0)),
            Call::new("a", Function::Max(0)).with_frame(with_next),
            Call::new(
                "a",
                Function::Lag {
                    column: 0,
                    offset: 1,
                    default,
                },
            ),
            Call::new("a", Function::FirstValue(0)).ignore_nulls(),
        ];
        let results = run(vec![values.clone()], [&[], &[0]], calls, batch_rows);
        let texts = texts_of(values);
        let at = |rows: [usize; 4]| rows.map(|row| texts[row].clone());
        assert_eq!(results[0], ["1", "2", "2", "4"]);
        assert_eq!(results[1], ["0", "1", "1", "2"]);
        assert_eq!(
            results[2..],
            [
                at([0, 1, 1, 1]),
                at([1, 1, 3, 3]),
                at([3, 0, 1, 1]),
                at([0, 1, 1, 1])
            ]
        );
    }
}

#[test]
fn a_column_of_the_null_type_is_a_key_and_an_argument() {
    use Function::*;
    let over_nulls = |call: Call| {
        let call = call.with_frame(Frame::range(Bound::preceding(1), Bound::CurrentRow));
        evaluate(vec![new_null_array(&DataType::Null, 2)], ascending(0), call).unwrap()
    };
    for function in [Sum, Avg, Min, Max, VarPop, BoolAnd, Median, LastValue] {
        assert_eq!(over_nulls(Call::new("a", function(0))), "null null");
    }
    assert_eq!(over_nulls(Call::new("a", Count(0)).distinct()), "0 0");
    assert_eq!(over_nulls(Call::new("a", CountRows).with_filter(0)), "0 0");
    assert_eq!(over_nulls(Call::new("a", CumeDist)), "1.0 1.0");
}

#[test]
fn durations_have_sums_and_averages() {
    let seconds = cast(
        &column(DataType::Int64, "1 2 7"),
        &DataType::Duration(TimeUnit::Second),
    )
    .unwrap();
    let running = |function| {
        evaluate(
            vec![seconds.clone()],
            ascending(0),
            Call::new("a", function),
        )
        .unwrap()
    };
    assert_eq!(running(Function::Sum(0)), "PT1S PT3S PT10S");
    assert_eq!(running(Function::Avg(0)), "PT1S PT2S PT3S");
}

#[test]
fn keys_may_have_several_columns_or_none() {
    let words = ["a a a a b b", "1 1 1 2 2 2", "5 5 5 5 5 6", "x x y y y y"];
    let columns = words.map(|words| column(DataType::Utf8, words)).to_vec();
    let calls = || {
        vec![
            Call::new("a", Function::DenseRank),
            Call::new("a", Function::CountRows),
        ]
    };
    for batch_rows in [1, 4] {
        let results = |keys| {
            run(columns.clone(), keys, calls(), batch_rows)
                .iter()
                .map(|words| words.join(" "))
                .collect::<Vec<_>>()
        };
        assert_eq!(results([&[0, 1], &[2, 3]]), ["1 1 2 1 1 2", "2 2 3 1 1 2"]);
        assert_eq!(results([&[0], &[]]), ["1 1 1 1 1 1", "4 4 4 4 2 2"]);
        assert_eq!(results([&[], &[]]), ["1 1 1 1 1 1", "6 6 6 6 6 6"]);
    }
}
