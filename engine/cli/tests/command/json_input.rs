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

#[test]
fn escapes_of_every_plane_are_decoded_in_keys_and_values() {
    for c in ['é', '😀', '\u{20000}', '𠮷', '\u{e0041}', '\u{10fffd}'] {
        let units = c.encode_utf16(&mut [0; 2]).to_vec();
        let e: String = units.iter().map(|unit| format!("\\u{unit:04x}")).collect();
        let rows = read_all("t.jsonl", format!(r#"{{"{e}":{{"{e}":["a{e}"]}}}}"#), "");
        assert_eq!(rows.ok(), format!("{{\"{c}\":{{\"{c}\":[\"a{c}\"]}}}}\n"));
    }
}

#[test]
fn a_key_of_mixed_kinds_keeps_each_value_as_text() {
    let rows = r#"{"v":"x","in":{"w":[1]}}
{"v":{"a": [1, "]"]},"in":{"w":2.50}}
{"v":[],"in":{"w":null}}"#;
    assert_eq!(
        read_all("t.jsonl", rows, "").noting(&["\"v\"", "\"in\"", "line 2", "as text"]),
        r#"{"v":"x","in":{"w":"[1]"}}
{"v":"{\"a\": [1, \"]\"]}","in":{"w":"2.50"}}
{"v":"[]","in":{"w":null}}
"#
    );
}

#[test]
fn files_whose_types_differ_are_one_table() {
    let sandbox = Sandbox::with("t/1.jsonl", r#"{"n":1,"s":{"a":1},"m":[1]}"#);
    sandbox.write("t/2.jsonl", "\n");
    sandbox.write("t/3.json", r#"[{"n":0.5,"s":{"b":true},"m":"one"}]"#);
    let ran = sandbox.sql("-t t --format jsonl", "select * from t");
    assert_eq!(
        ran.noting(&["\"m\"", "3.json"]),
        r#"{"n":1.0,"s":{"a":1,"b":null},"m":"[1]"}
{"n":0.5,"s":{"a":null,"b":true},"m":"one"}
"#
    );
}

#[test]
fn as_text_keeps_a_value_of_any_kind() {
    let rows = read_all(
        "t.jsonl",
        r#"{"a":1.10,"b":{"c":1}}"#,
        "--as-text a --as-text b",
    );
    assert_eq!(rows.ok(), "{\"a\":\"1.10\",\"b\":\"{\\\"c\\\":1}\"}\n");
}

#[test]
fn objects_whose_keys_are_data_become_maps() {
    let row = |i| format!("{{\"by\":{{\"user{i}\":{i},\"all\":1}}}}\n");
    let sandbox = Sandbox::with("t.jsonl", (0..30_000).map(row).collect::<String>());
    let sums = sandbox.sql(
        "-t t.jsonl --format csv",
        "select sum(t.by['all']) a, sum(t.by['user29999']) b, sum(cardinality(t.by)) c from t",
    );
    assert_eq!(sums.ok(), "a,b,c\n30000,29999,60000\n");
}
