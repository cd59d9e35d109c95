//! The types that columns of text get, and what is said when that is not plain.

use crate::sandbox::{Ran, Sandbox, read_all};

/// Reads a column that holds `cells`, and prints each with its type.
fn read(cells: &[&str], flags: &str) -> Ran {
    let rows: String = cells.iter().map(|cell| format!("k;{cell}\n")).collect();
    Sandbox::with("t.csv", format!("k;v\n{rows}")).sql(
        &format!("-t t.csv --threads 1 --format jsonl {flags}"),
        "select arrow_typeof(v) t, cast(v as varchar) v from t",
    )
}

/// The type and the values, as one line.
fn summary(json_lines: String) -> String {
    let rows: Vec<serde_json::Value> = json_lines
        .lines()
        .map(|line| line.parse().unwrap())
        .collect();
    let values: Vec<_> = rows
        .iter()
        .map(|row| row["v"].as_str().unwrap_or("∅"))
        .collect();
    format!("{}: {}", rows[0]["t"].as_str().unwrap(), values.join(" | "))
}

#[test]
fn numbers_are_read_in_each_common_spelling_and_lose_no_digit() {
    for (cells, expected) in [
        (
            &["1", "-9223372036854775808", "+3", ""][..],
            "Int64: 1 | -9223372036854775808 | 3 | ∅",
        ),
        (
            &["1", "2.5", "-.5", "1E3", "NaN", "-inf"],
            "Float64: 1.0 | 2.5 | -0.5 | 1000.0 | NaN | -inf",
        ),
        (&["1,234.5", "1,000"], "Float64: 1234.5 | 1000.0"),
        (&["1.234,5", "1.000"], "Float64: 1234.5 | 1000.0"),
        (
            &["1 234,5", "2\u{a0}000", "\u{2212}1"],
            "Float64: 1234.5 | 2000.0 | -1.0",
        ),
        (&["(7.25)", "3.5-"], "Float64: -7.25 | -3.5"),
        (
            &["9223372036854775808"],
            "Decimal128(38, 0): 9223372036854775808",
        ),
        (
            &["9007199254740993", "0.5"],
            "Decimal128(38, 1): 9007199254740993.0 | 0.5",
        ),
        (
            &["0.1234567890123456789"],
            "Decimal128(38, 19): 0.1234567890123456789",
        ),
        (&["TRUE", "false"], "Boolean: true | false"),
    ] {
        assert_eq!(summary(read(cells, "").ok()), expected);
    }
}

#[test]
fn codes_that_look_like_numbers_or_dates_stay_text() {
    for cells in [
        ["007", "012"],
        ["+4930123456", "+4420794600"],
        ["1.2.10", "1.3.11"],
        ["12e4567", "1e999"],
    ] {
        assert_eq!(
            summary(read(&cells, "").ok()),
            format!("Utf8: {}", cells.join(" | "))
        );
    }
    let address = read(&["192.168.100.200"], "").noting(&["--decimal"]);
    assert_eq!(summary(address), "Utf8: 192.168.100.200");
    assert_eq!(
        summary(read(&["1.10", "NULL"], "--as-text v").ok()),
        "Utf8: 1.10 | NULL"
    );
}

#[test]
fn dates_are_read_in_each_common_spelling() {
    let spelled = [
        "2025-03-04",
        "2025/3/4",
        "4 Mar 2025",
        "March 4, 2025",
        "04-MAR-2025",
    ];
    assert_eq!(
        summary(read(&spelled, "").ok()),
        format!("Date32: {}", ["2025-03-04"; 5].join(" | "))
    );
    for (cells, expected) in [
        (
            &["04/03/2025", "13/03/2025"][..],
            "Date32: 2025-03-04 | 2025-03-13",
        ),
        (
            &["3/4/2025", "3/13/2025"],
            "Date32: 2025-03-04 | 2025-03-13",
        ),
        (&["04.03.2025"], "Date32: 2025-03-04"),
        (
            &["2025-03-04", "3/13/2025 12:05 AM", "2025-03-04T13:00:01.5"],
            "Timestamp(µs): 2025-03-04T00:00:00 | 2025-03-13T00:05:00 | 2025-03-04T13:00:01.500",
        ),
        (
            &["2025-03-04 01:00:00+02:00", "2025-03-04T01:00Z"],
            "Timestamp(µs, \"UTC\"): 2025-03-03T23:00:00Z | 2025-03-04T01:00:00Z",
        ),
        (
            &["2025-03-04 00:00:00.000000001"],
            "Timestamp(ns): 2025-03-04T00:00:00.000000001",
        ),
    ] {
        assert_eq!(summary(read(cells, "").ok()), expected);
    }
    let short = read(&["31/12/68", "31/12/69"], "").noting(&["1969 to 2068"]);
    assert_eq!(summary(short), "Date32: 2068-12-31 | 1969-12-31");
}

#[test]
fn an_ambiguous_column_is_refused_until_a_flag_settles_it() {
    read(&["01/01/2025", "03/04/2025"], "").fails(1, &["line 3", "03/04/2025", "--date-order"]);
    assert_eq!(
        summary(read(&["03/04/2025"], "--date-order day-first").ok()),
        "Date32: 2025-04-03"
    );
    assert_eq!(
        summary(read(&["03/04/2025"], "--date-order month-first").ok()),
        "Date32: 2025-03-04"
    );

    read(&["7", "1,234"], "").fails(1, &["line 3", "1,234", "--decimal"]);
    assert_eq!(
        summary(read(&["1,234"], "--decimal point").ok()),
        "Int64: 1234"
    );
    assert_eq!(
        summary(read(&["1,234"], "--decimal comma").ok()),
        "Float64: 1.234"
    );
}

#[test]
fn other_columns_settle_a_date_with_a_note() {
    let ran = read_all("t.csv", "a,b\n03/04/2025,25/04/2025\n", "");
    let rows = ran.noting(&["day first", "--date-order"]);
    assert_eq!(rows, "{\"a\":\"2025-04-03\",\"b\":\"2025-04-25\"}\n");
    // Dotted dates usually have the day first, and this file shows otherwise.
    read_all("t.csv", "a,b\n03.04.2025,04.25.2025\n", "").fails(1, &["--date-order"]);
}

#[test]
fn other_columns_settle_a_decimal_mark_only_if_the_delimiter_agrees() {
    for (file, row) in [
        ("a;b\n1,234;0,5\n", "{\"a\":1.234,\"b\":0.5}\n"),
        ("a,b\n\"1,234\",0.5\n", "{\"a\":1234,\"b\":0.5}\n"),
    ] {
        assert_eq!(read_all("t.csv", file, "").noting(&["--decimal"]), row);
    }
    for file in [
        "a;b\n1.234;0,5\n",
        "a\tb\n1.234\t1,2\n",
        "a\tb\n1,234\t0.5\n",
        "a,b\n\"1,234\",\"1,2\"\n",
    ] {
        read_all("t.csv", file, "").fails(1, &["\"a\" is ambiguous", "--decimal"]);
    }
}

#[test]
fn each_file_has_its_own_decimal_mark() {
    let sandbox = Sandbox::with("t/1.csv", "k;x\na;2,5\n");
    sandbox.write("t/2.csv", "k,x\nb,1.125\n");
    let query = || sandbox.sql("-t t --format csv", "select x from t");
    assert_eq!(query().ok(), "x\n2.5\n1.125\n");
    sandbox.write("t/3.csv", "k;x\nc;1.125\n");
    query().fails(1, &["3.csv", "--decimal"]);
}

#[test]
fn as_text_keeps_spaces() {
    let rows = read_all(
        "t.csv",
        "a,b,c\r\n 1 , 2 ,  x \r\n",
        "--as-text a --as-text c",
    );
    assert_eq!(rows.ok(), "{\"a\":\" 1 \",\"b\":2,\"c\":\"  x \"}\n");
}

#[test]
fn an_ambiguous_column_does_not_stop_a_query_of_the_others() {
    let sandbox = Sandbox::with("t.csv", "a,b\n03/04/2025,1.234\n");
    assert_eq!(
        sandbox
            .sql("-t t.csv --format csv", "select b * 2 c from t")
            .ok(),
        "c\n2.468\n"
    );
}

#[test]
fn spellings_of_null_are_null_unless_they_may_be_words() {
    assert_eq!(
        summary(read(&["1", "NULL", "\\N"], "").ok()),
        "Int64: 1 | ∅ | ∅"
    );
    assert_eq!(
        summary(read(&["1", "NA", "-"], "").noting(&["\"NA\"", "\"-\""])),
        "Int64: 1 | ∅ | ∅"
    );
    assert_eq!(
        summary(read(&["x", "NULL", "\"NULL\"", "None"], "").ok()),
        "Utf8: x | ∅ | NULL | None"
    );
    assert_eq!(
        summary(read(&["ZA", "NA"], "").noting(&["--null NA"])),
        "Utf8: ZA | NA"
    );
    assert_eq!(
        summary(read(&["ZA", "NA", "NULL"], "--null NA").ok()),
        "Utf8: ZA | ∅ | NULL"
    );
    assert_eq!(
        summary(read(&["1", "-999"], "--null -999").ok()),
        "Int64: 1 | ∅"
    );
}

#[test]
fn a_column_that_falls_back_to_text_says_why() {
    for (cells, why) in [
        (
            &["1", "2", "about 3"][..],
            "line 4 of t.csv holds \"about 3\"",
        ),
        (&["2025-02-28", "2025-02-30"], "2025-02-30"),
        (&["13/01/2025", "01/13/2025"], "/2025"),
        (&["$5", "$6"], "$5"),
        (&["2025-03-04 01:00Z", "2025-03-04 01:00"], "time zone"),
    ] {
        let rows = read(cells, "").noting(&["is read as text", why]);
        assert_eq!(summary(rows), format!("Utf8: {}", cells.join(" | ")));
    }
}

#[test]
fn day_counts_from_a_spreadsheet_are_pointed_out() {
    let sandbox = Sandbox::with("t.csv", "due_date\n45720\n");
    let ran = sandbox.sql(
        "-t t.csv --format csv",
        "select date '1899-12-30' + due_date d from t",
    );
    assert_eq!(ran.noting(&["1899-12-30"]), "d\n2025-03-04\n");
}

#[test]
fn a_type_may_change_in_the_last_row() {
    let rows: String = (0..20_000).map(|row| format!("{row},{row},\n")).collect();
    let sandbox = Sandbox::with("t.csv", format!("a,b,c\n{rows}0.5,x,7\n"));
    let ran = sandbox.sql(
        "-t t.csv --format csv",
        "select sum(a) a, max(b) b, count(b) n, sum(c) c from t",
    );
    assert_eq!(
        ran.noting(&["\"b\"", "line 20002"]),
        "a,b,n,c\n199990000.5,x,20001,7\n"
    );
}
