//! Queries of the kinds that engines are known to get wrong, with answers worked out by hand.

use super::Engine;

/// `call` over a table of one column, `x`, whose rows are numbered `i`. The results are in order of `i`.
fn query(call: &str, of_type: &str, values: &str) -> String {
    let rows = values
        .split(", ")
        .enumerate()
        .map(|(i, value)| match value {
            "null" => format!("({i}, null)"),
            value => format!("({i}, '{value}')"),
        });
    let rows = rows.collect::<Vec<_>>().join(", ");
    let table = format!("select i, arrow_cast(s, '{of_type}') x from (values {rows}) v(i, s)");
    format!("select {call} from ({table}) order by i")
}

async fn check(call: &str, of_type: &str, values: &str, want: &str) {
    let got = Engine::new().rows(&query(call, of_type, values)).await;
    assert_eq!(got.join(", "), want, "{call} over {of_type} {values}");
}

async fn refused(call: &str, of_type: &str, values: &str, word: &str) {
    let error = Engine::new().error(&query(call, of_type, values)).await;
    assert!(error.to_lowercase().contains(word), "{call}: {error}");
}

#[tokio::test]
async fn null_keys_are_in_range_only_of_each_other() {
    for nulls in ["first", "last"] {
        let frame = "range between 2 following and 5 following";
        let call = format!("count(*) over (order by x nulls {nulls} {frame})");
        check(&call, "Int32", "null, 1, 3, null, 4", "2, 2, 0, 2, 0").await;
    }
}

#[tokio::test]
async fn windows_that_differ_in_the_place_of_nulls_do_not_share_a_sort() {
    let call =
        "row_number() over (order by x desc nulls last), row_number() over (order by x desc)";
    check(call, "Utf8", "p, null, q", "2 3, 3 1, 1 2").await;
}

#[tokio::test]
async fn an_offset_of_zero_takes_in_all_peers() {
    for frame in ["0 following and 0 following", "0 preceding and 0 preceding"] {
        for units in ["range", "groups"] {
            let call = format!("sum(i) over (order by x {units} between {frame})");
            check(&call, "Int16", "8, 6, 8, 6, 7", "2, 4, 2, 4, 4").await;
        }
    }
}

#[tokio::test]
async fn bounds_past_the_range_of_the_key_reach_the_edge_of_the_keys() {
    let count = |frame: &str| format!("count(*) over (order by x range between {frame})");
    let least = "-9223372036854775808, -9223372036854775806, null";
    check(
        &count("7 preceding and current row"),
        "Int64",
        least,
        "1, 2, 1",
    )
    .await;
    check(
        &count("9 preceding and 4 preceding"),
        "Int64",
        least,
        "0, 0, 1",
    )
    .await;
    let small = "-120, 0, 120, null";
    check(
        &count("current row and 200 following"),
        "Int8",
        small,
        "2, 2, 1, 1",
    )
    .await;
    check(
        &count("200 following and 900 following"),
        "Int8",
        small,
        "1, 0, 0, 1",
    )
    .await;
    check(
        &count("1e30 preceding and 1e30 following"),
        "Int8",
        small,
        "3, 3, 3, 1",
    )
    .await;
    let largest = "18446744073709551614, 18446744073709551615, 3";
    check(
        &count("1 following and 5 following"),
        "UInt64",
        largest,
        "1, 0, 0",
    )
    .await;
}

#[tokio::test]
async fn offsets_are_exact_whatever_the_type_of_the_key() {
    let count = |offset: &str| format!("count(*) over (order by x range {offset} preceding)");
    let large = "9007199254740992, 9007199254740993, 9007199254740994";
    check(&count("1"), "Int64", large, "1, 2, 2").await;
    check(&count("1.6"), "Int32", "1, 2, 3", "1, 2, 2").await;
    check(
        &count("0.16"),
        "Decimal128(4, 1)",
        "0.1, 0.2, 0.3",
        "1, 2, 2",
    )
    .await;
    check(
        &count("5000"),
        "Decimal128(3, 1)",
        "-99.9, 0, 99.9",
        "1, 2, 3",
    )
    .await;
    check(
        &count("2"),
        "Date32",
        "2020-02-27, 2020-02-29, 2020-03-03",
        "1, 2, 1",
    )
    .await;
    let (hour, times) = ("interval '1 hour'", "00:10:00, 01:10:00, 02:11:00");
    check(&count(hour), "Time64(Microsecond)", times, "1, 2, 1").await;
}

#[tokio::test]
async fn following_means_smaller_in_a_descending_order() {
    let call = "min(x) over (order by x desc range between 1 following and 4 following)";
    check(call, "Int64", "10, 6, 5, 0", "6, 5, NULL, NULL").await;
}

#[tokio::test]
async fn a_month_offset_may_move_a_bound_backwards() {
    // One month on, the first two rows reach 20:00 and 04:00 of the same day.
    let call =
        "count(*) over (order by x range between current row and interval '1 month' following)";
    let values = "2021-05-30T20:00:00, 2021-05-31T04:00:00, 2021-06-30T10:00:00";
    check(call, "Timestamp(Second, None)", values, "3, 1, 1").await;
}

#[tokio::test]
async fn offsets_that_mean_nothing_are_refused() {
    let call = |offset: &str| format!("count(*) over (order by x range {offset} preceding)");
    refused(
        &call("interval '-2 days'"),
        "Date32",
        "2020-01-01",
        "negative",
    )
    .await;
    refused(&call("interval '-2'"), "Int32", "1", "negative").await;
    refused(&call("interval '2 days'"), "Int32", "1", "must be a number").await;
    refused(
        &call("2"),
        "Timestamp(Second, None)",
        "2020-01-01",
        "no unit",
    )
    .await;
    refused(&call("2"), "Utf8", "a", "use rows or groups").await;
}

#[tokio::test]
async fn offsets_that_cross_make_an_empty_frame() {
    let call = "count(*) over (order by i rows between 1 preceding and 3 preceding)";
    check(call, "Int32", "1, 1, 1", "0, 0, 0").await;
}

#[tokio::test]
async fn the_default_frame_takes_a_key_of_any_type() {
    for key in [
        "arrow_cast(x, 'Binary')",
        "struct(x)",
        "make_array(x)",
        "arrow_cast(ascii(x), 'Duration(Second)')",
    ] {
        let call = format!("count(*) over (order by {key})");
        check(&call, "Utf8", "c, a, c, b", "4, 1, 4, 2").await;
    }
}

const FLOATS: &str = "-NaN, 0.0, -inf, NaN, -0.0";

#[tokio::test]
async fn zeros_are_equal_and_nans_are_equal_and_greatest() {
    for float in ["Float32", "Float64"] {
        check(
            "dense_rank() over (order by x)",
            float,
            FLOATS,
            "3, 2, 1, 3, 2",
        )
        .await;
        check(
            "sum(i) over (partition by x)",
            float,
            FLOATS,
            "3, 5, 2, 3, 5",
        )
        .await;
        check(
            "rank() over (order by struct(x))",
            float,
            FLOATS,
            "4, 2, 1, 4, 2",
        )
        .await;
        let list = "cardinality(array_agg(i) over (order by x))";
        check(list, float, FLOATS, "5, 3, 1, 5, 3").await;
    }
}

#[tokio::test]
async fn order_by_has_the_same_order_of_floats_with_and_without_a_limit() {
    let engine = Engine::new();
    let sql = query("i", "Float64", FLOATS).replace("order by i", "order by x, i");
    assert_eq!(engine.text(&sql).await, "2|1|4|0|3");
    assert_eq!(engine.text(&format!("{sql} limit 4")).await, "2|1|4|0");
}

#[tokio::test]
async fn a_moving_float_aggregate_forgets_the_values_that_have_left() {
    let moving = |function: &str| format!("{function}(x) over (order by i rows 2 preceding)");
    let after = |value: &str| format!("{value}, 4, 4, 4, 10");
    check(
        &moving("avg"),
        "Float64",
        &after("NaN"),
        "NaN, NaN, NaN, 4.0, 6.0",
    )
    .await;
    check(
        &moving("sum"),
        "Float64",
        &after("-inf"),
        "-inf, -inf, -inf, 12.0, 18.0",
    )
    .await;
    check(
        &moving("sum"),
        "Float64",
        &after("1e200"),
        "1e200, 1e200, 1e200, 12.0, 18.0",
    )
    .await;
    let spread = "var_samp(x) over (order by i rows 2 preceding) = 0";
    check(
        spread,
        "Float64",
        &after("1e150"),
        "NULL, false, false, true, false",
    )
    .await;
}

#[tokio::test]
async fn ignore_nulls_steps_over_gaps() {
    let values = "1, null, null, 4, null, 6, 7";
    let lag = "lag(x, 2, -1) ignore nulls over (order by i)";
    check(lag, "Int32", values, "-1, -1, -1, -1, 1, 1, 4").await;
    let next = "first_value(x) ignore nulls over (order by i rows between 1 following and unbounded following)";
    check(next, "Int32", values, "4, 4, 4, 6, 6, 7, NULL").await;
}

#[tokio::test]
async fn a_frame_without_values_gives_null() {
    let between = "max(i) over (order by x range between 3 following and 4 following)";
    check(between, "Int32", "1, 4, 30, 34", "1, NULL, 3, NULL").await;
    let moving = "max(x) over (order by i rows between current row and 1 following)";
    check(moving, "Utf8", "null, null, k, null", "NULL, k, k, NULL").await;
}

#[tokio::test]
async fn a_sum_is_an_error_exactly_when_it_does_not_fit() {
    let (most, nines) = (i64::MAX, "9".repeat(38));
    let running = "sum(x) over (order by i)";
    refused(running, "Int64", &format!("{most}, 1"), "overflow").await;
    refused(running, "UInt64", &format!("{}, 1", u64::MAX), "overflow").await;
    refused(
        running,
        "Decimal128(38, 0)",
        &format!("{nines}, 1"),
        "overflow",
    )
    .await;
    let cancelling = format!("{most}, {most}, -{most}, -{most}, 5");
    check("sum(x) over ()", "Int64", &cancelling, "5, 5, 5, 5, 5").await;
}

#[tokio::test]
async fn filter_and_distinct_apply_within_the_frame() {
    let filtered = "count(*) filter (where i % 2 = 0) over (order by x groups between current row and 1 following)";
    check(filtered, "Utf8", "a, a, b, c, c, d", "2, 2, 2, 1, 1, 0").await;
    let distinct = "sum(distinct x) over (order by i rows between 1 preceding and 1 following)";
    check(distinct, "Int32", "5, 5, 5, 2, null, 2", "5, 5, 7, 7, 2, 2").await;
}

#[tokio::test]
async fn null_and_constant_arguments_work() {
    let call = "lag(x, null, 9) over w, lead(null, 1, 9) over w, sum(2) over w, count(null) over w";
    let call = call.replace(" w", " (order by i)");
    check(&call, "Int32", "1, 2", "NULL NULL 2 0, NULL 9 4 0").await;
}

#[tokio::test]
async fn a_default_may_come_from_the_current_row() {
    let lag = "lag(x, 1, i - 7) over (order by i desc)";
    check(lag, "Int32", "1, null, 3", "NULL, 3, -5").await;
    let lead = "lead(x, 1, x * 10) ignore nulls over (order by i)";
    check(lead, "Int32", "1, null, 3, null", "3, 3, 30, NULL").await;
}

#[tokio::test]
async fn a_limit_above_a_window_hides_no_row_from_it() {
    let engine = Engine::new();
    engine
        .rows("create table t as select value * 7 % 1000 x from range(1000)")
        .await;
    for table in ["t", "(select x from t order by x limit 1000)"] {
        for call in ["count(*)", "cardinality(array_agg(x)"] {
            let end = if call.ends_with("(*)") { "" } else { ")" };
            for window in [
                "",
                "order by x rows between 5 preceding and unbounded following",
            ] {
                let sql = format!(
                    "select x, {call} over ({window}){end} from {table} order by x limit 2"
                );
                assert_eq!(engine.text(&sql).await, "0 1000|1 1000", "{sql}");
            }
        }
    }
}
