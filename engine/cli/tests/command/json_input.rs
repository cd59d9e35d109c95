//! JSON Lines, and JSON arrays.

use crate::csv_input::gzip;
use crate::sandbox::{Sandbox, read_all};

const ROWS: &str = r#"{"id":1,"Tags":["a","}\"]"],"at":{"y":2.5,"x":null},"on":"2025-03-14"}
{"id":2,"Tags":[],"at":null,"on":null}
"#;

#[test]
fn each_way_of_saving_gives_the_same_rows() {
    let array = format!(
        "[\n{}\n]",
        ROWS.trim_end().replace('\n', ",").replace(",\"", ",\n  \"")
    );
    let saved: [Vec<u8>; 7] = [
        ROWS.into(),
        format!("\u{feff}{}", ROWS.replace('\n', "\r\n\r\n")).into(),
        format!("// exported\n{ROWS}").into(),
        array.into(),
        gzip(ROWS.as_bytes()),
        ROWS.replace("2025-03-14", "14/03/2025").into(),
        ROWS.replace(
            r#""id":2,"Tags":[],"at":null,"on":null"#,
            r#""Tags":[],"id":2"#,
        )
        .into(),
    ];
    for bytes in saved {
        assert_eq!(read_all("t.json", bytes, "").ok(), ROWS);
    }
}

#[test]
fn a_key_or_a_type_may_first_appear_in_the_last_row() {
    let rows = "{\"a\":1}\n".repeat(20_000) + "{\"a\":0.5,\"late\":true}\n";
    let sandbox = Sandbox::with("t.jsonl", rows);
    let sums = sandbox.sql(
        "-t t.jsonl --format csv",
        "select sum(a) a, count(late) b from t; select count(*) n from t",
    );
    assert_eq!(sums.ok(), "a,b\n20000.5,1\nn\n20001\n");
}

#[test]
fn no_value_is_lost_to_its_column() {
    let rows = read_all("t.jsonl", "{\"v\":NaN}{\"v\":1}{\"v\":\"-Infinity\"}", "").ok();
    assert_eq!(
        rows,
        "{\"v\":\"NaN\"}\n{\"v\":1.0}\n{\"v\":\"-Infinity\"}\n"
    );
    for (first, second) in [
        ("1", "true"),
        ("1", "123456789012345678901234"),
        ("0.5", "9007199254740993"),
    ] {
        let ran = read_all(
            "t.jsonl",
            format!("{{\"v\":{first}}}\n{{\"v\":{second}}}"),
            "",
        );
        let expected = format!("{{\"v\":\"{first}\"}}\n{{\"v\":\"{second}\"}}\n");
        assert_eq!(ran.noting(&["line 2", "text"]), expected);
    }
    assert_eq!(
        read_all("t.jsonl", "{\"v\":\"12\"}", "").noting(&["in quotes"]),
        "{\"v\":\"12\"}\n"
    );
}

#[test]
fn what_cannot_be_a_table_is_refused_with_its_line() {
    let deep = format!("{{\"a\":{}", "[".repeat(100_000));
    for (second, cause) in [
        ("{\"a\":", "cut short"),
        ("{\"a\":\"x\n{\"a\":2}", "string"),
        ("{\"a\":1,}", "trailing comma"),
        ("{\"a\":[1]}", "an array here"),
        ("{\"a\":1,\"a\":2}", "twice"),
        ("17", "not a JSON object"),
        (&deep, "limit of 32"),
    ] {
        read_all("bad.jsonl", format!("{{\"a\":1}}\n{second}"), "")
            .fails(1, &["bad.jsonl", "line 2", cause]);
    }
    read_all("bad.json", "[{\"a\":1},", "").fails(1, &["bad.json", "array"]);
    read_all("t.jsonl", "{\"on\":\"03/04/2025\"}", "").fails(1, &["--date-order"]);
}
