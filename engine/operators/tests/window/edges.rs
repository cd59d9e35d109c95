//! Results that engines commonly get wrong, worked out by hand.

use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, IntervalMonthDayNano, IntervalUnit, TimeUnit, i256};
use spillring_operators::SortKey;
use spillring_operators::window::{Bound, Call, Frame, Function, Offset};

use crate::harness::{ascending, column, evaluate};

fn count_over(
    key_type: DataType,
    keys: &str,
    order: SortOptions,
    start: Bound,
    end: Bound,
) -> String {
    let call = Call::new("n", Function::CountRows).with_frame(Frame::range(start, end));
    evaluate(vec![column(key_type, keys)], SortKey::new(0, order), call).unwrap()
}

fn count_back(key_type: DataType, keys: &str, offset: Offset) -> String {
    count_over(
        key_type,
        keys,
        SortOptions::default(),
        Bound::Preceding(offset),
        Bound::CurrentRow,
    )
}

fn interval(months: i32, days: i32, hours: i64) -> Offset {
    Offset::Interval(IntervalMonthDayNano::new(
        months,
        days,
        hours * 3_600_000_000_000,
    ))
}

/// `function` over each row and the one before.
fn over_pairs(
    data_type: DataType,
    values: &str,
    call: Call,
) -> spillring_operators::Result<String> {
    let call = call.with_frame(Frame::rows(Bound::preceding(1), Bound::CurrentRow));
    evaluate(vec![column(data_type, values)], ascending(0), call)
}

fn pairs(data_type: DataType, values: &str, function: fn(usize) -> Function) -> String {
    over_pairs(data_type, values, Call::new("a", function(0))).unwrap()
}

#[test]
fn null_keys_are_peers_and_out_of_reach_of_offsets() {
    let (last, first) = (SortOptions::new(false, false), SortOptions::new(true, true));
    let far = Bound::following(u64::MAX);
    assert_eq!(
        count_over(
            DataType::Int32,
            "1 8 null null",
            last,
            Bound::following(1),
            far
        ),
        "1 0 2 2"
    );
    assert_eq!(
        count_over(
            DataType::Int32,
            "1 8 null null",
            last,
            far,
            Bound::Unbounded
        ),
        "2 2 2 2"
    );
    assert_eq!(
        count_over(
            DataType::Int32,
            "null 8 1",
            first,
            Bound::preceding(99),
            Bound::CurrentRow
        ),
        "1 1 2"
    );
}

#[test]
fn zero_offsets_reach_all_peers() {
    let zero = (Bound::following(0), Bound::preceding(0));
    assert_eq!(
        count_over(
            DataType::Int8,
            "5 5 6 7 7 7",
            SortOptions::default(),
            zero.0,
            zero.1
        ),
        "2 2 1 3 3 3"
    );
}

#[test]
fn bounds_past_the_range_of_the_type_do_not_wrap() {
    let order = SortOptions::default();
    let top = "18446744073709551613 18446744073709551615";
    assert_eq!(
        count_over(
            DataType::UInt64,
            top,
            order,
            Bound::CurrentRow,
            Bound::following(5)
        ),
        "2 1"
    );
    assert_eq!(
        count_over(
            DataType::UInt64,
            top,
            order,
            Bound::following(3),
            Bound::following(5)
        ),
        "0 0"
    );
    let ends = "-9223372036854775808 9223372036854775807";
    assert_eq!(
        count_back(DataType::Int64, ends, Offset::Integer(u64::MAX.into())),
        "1 2"
    );
    assert_eq!(
        count_back(
            DataType::Int64,
            ends,
            Offset::Integer(i128::from(u64::MAX) - 1)
        ),
        "1 1"
    );
    for (digits, key_type) in [
        (38, DataType::Decimal128(38, 0)),
        (76, DataType::Decimal256(76, 0)),
    ] {
        let ends = format!("-{0} {0}", "9".repeat(digits));
        let width = i256::from_string(&"9".repeat(digits)).unwrap() * i256::from(2);
        let decimal = |value| Offset::Decimal { value, scale: 0 };
        assert_eq!(count_back(key_type.clone(), &ends, decimal(width)), "1 2");
        assert_eq!(
            count_back(key_type.clone(), &ends, decimal(width - i256::ONE)),
            "1 1"
        );
        assert_eq!(
            count_back(key_type, &ends, Offset::Float(f64::INFINITY)),
            "1 2"
        );
    }
}

#[test]
fn offsets_are_exact_where_floats_are_not() {
    let keys = "4000000000000000000 4000000000000000007 4000000000000000008";
    assert_eq!(
        count_back(DataType::Int64, keys, Offset::Integer(7)),
        "1 2 2"
    );
    assert_eq!(
        count_back(
            DataType::Decimal128(5, 1),
            "0.0 0.3 0.4",
            Offset::Float(0.3)
        ),
        "1 2 2"
    );
    assert_eq!(
        count_back(DataType::Int32, "1 2 3", Offset::Float(1e-300)),
        "1 1 1"
    );
}

#[test]
fn an_infinite_offset_reaches_every_number_but_no_nan() {
    assert_eq!(
        count_back(
            DataType::Float64,
            "-inf 0 inf NaN NaN",
            Offset::Float(f64::INFINITY)
        ),
        "1 2 3 2 2"
    );
}

#[test]
fn a_short_month_takes_the_start_back() {
    let keys = "2025-04-30T09:00:00 2025-05-30T20:00:00 2025-05-31T03:00:00";
    assert_eq!(
        count_back(
            DataType::Timestamp(TimeUnit::Second, None),
            keys,
            interval(1, 0, 0)
        ),
        "1 1 3"
    );
}

#[test]
fn a_day_follows_the_time_zone_and_24_hours_do_not() {
    let berlin = DataType::Timestamp(TimeUnit::Second, Some("Europe/Berlin".into()));
    let keys = "2025-03-29T11:30:00 2025-03-30T12:00:00";
    assert_eq!(count_back(berlin.clone(), keys, interval(0, 1, 0)), "1 1");
    assert_eq!(count_back(berlin.clone(), keys, interval(0, 0, 24)), "1 2");
    assert_eq!(
        count_back(berlin, keys, interval(i32::MAX, i32::MAX, 0)),
        "1 2"
    );
}

#[test]
fn other_temporal_keys_take_offsets() {
    let days = "2024-02-28 2024-03-01 2024-03-02";
    for date in [DataType::Date32, DataType::Date64] {
        assert_eq!(count_back(date.clone(), days, Offset::Integer(2)), "1 2 2");
        assert_eq!(count_back(date, days, interval(0, 0, 47)), "1 1 2");
    }
    assert_eq!(
        count_back(
            DataType::Time32(TimeUnit::Second),
            "00:10:00 01:10:00 23:59:00",
            interval(0, 0, 1)
        ),
        "1 2 1"
    );
    let months = DataType::Interval(IntervalUnit::YearMonth);
    assert_eq!(
        count_back(months, "1month 3months 4months", interval(2, 0, 0)),
        "1 2 2"
    );
}

#[test]
fn zeros_are_peers_and_so_are_nans() {
    let keys = column(DataType::Float32, "0.0 -0.0 2 -NaN NaN");
    assert_eq!(
        evaluate(
            vec![keys],
            ascending(0),
            Call::new("r", Function::DenseRank)
        )
        .unwrap(),
        "1 1 2 3 3"
    );
}

#[test]
fn a_value_that_left_the_frame_leaves_no_trace() {
    let values = "1 NaN 3 inf 5 1e300 6 6";
    assert_eq!(
        pairs(DataType::Float64, values, Function::Sum),
        "1.0 NaN NaN inf inf 1e300 1e300 12.0"
    );
    assert!(pairs(DataType::Float64, values, Function::VarPop).ends_with(" 0.0"));
    assert_eq!(
        pairs(DataType::Float64, "2 NaN -inf 1", Function::Max),
        "2.0 NaN NaN 1.0"
    );
    let distinct = Call::new("a", Function::Sum(0)).distinct();
    assert_eq!(
        over_pairs(
            DataType::Float64,
            "NaN -inf inf 1e300 5e-324 5e-324 -0.25 3",
            distinct
        )
        .unwrap(),
        "NaN NaN NaN inf 1e300 5e-324 -0.25 2.75"
    );
}

#[test]
fn frames_of_nothing_or_of_nulls_give_null() {
    assert_eq!(
        pairs(DataType::Utf8, "b null null a", Function::Min),
        "b b null a"
    );
    assert_eq!(
        pairs(DataType::Int16, "2 null null", Function::Sum),
        "2 2 null"
    );
    let frame = Frame::range(Bound::preceding(3), Bound::preceding(1));
    let call = Call::new("a", Function::Sum(0)).with_frame(frame);
    assert_eq!(
        evaluate(
            vec![column(DataType::Int64, "1 2 50 51")],
            ascending(0),
            call
        )
        .unwrap(),
        "null 1 null 50"
    );
}

#[test]
fn a_sum_overflows_only_if_its_result_does() {
    let nines = |digits| "9".repeat(digits);
    for (data_type, big) in [
        (DataType::Int64, i64::MAX.to_string()),
        (DataType::Decimal128(38, 0), nines(38)),
        (DataType::Decimal256(76, 0), nines(76)),
    ] {
        let error = over_pairs(
            data_type.clone(),
            &format!("{big} 1"),
            Call::new("a", Function::Sum(0)),
        )
        .unwrap_err();
        assert!(error.to_string().contains("overflow"), "{error}");

        let values = [vec![big.clone(); 9], vec![format!("-{big}"); 8]]
            .concat()
            .join(" ");
        let whole = Call::new("a", Function::Sum(0))
            .with_frame(Frame::rows(Bound::Unbounded, Bound::Unbounded));
        assert_eq!(
            evaluate(vec![column(data_type, &values)], ascending(0), whole).unwrap(),
            vec![big; 17].join(" ")
        );
    }
    assert_eq!(
        pairs(DataType::UInt64, "18446744073709551614 1", Function::Sum),
        "18446744073709551614 18446744073709551615"
    );
}

#[test]
fn a_decimal_average_gains_places_and_rounds() {
    let values = column(DataType::Decimal128(3, 0), "-1 -1 0 7");
    let call = Call::new("a", Function::Avg(0))
        .with_frame(Frame::rows(Bound::Unbounded, Bound::CurrentRow));
    assert_eq!(
        evaluate(vec![values], ascending(0), call).unwrap(),
        "-1.0000 -1.0000 -0.6667 1.2500"
    );
}

#[test]
fn intervals_add_field_by_field() {
    let sums = pairs(
        DataType::Interval(IntervalUnit::MonthDayNano),
        "1month 40days null null",
        Function::Sum,
    );
    assert_eq!(sums, "1 mons 1 mons 40 days 40 days null");
}
