//! What each output format writes.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::Int64Type;
use datafusion::arrow::ipc::reader::{FileReader, StreamReader};

use crate::sandbox::Sandbox;

const AWKWARD: &str = "select * from (values (1, 'plain', 0.5), (-2, 'a,\"b\"\nc', null),
    (3, '', cast('NaN' as double)), (4, null, 1e300), (5, ' NULL', 2), (6, 'NULL', 3)) t(id, s, v)";

#[test]
fn csv_has_a_header_and_tells_null_from_empty_text() {
    assert_eq!(
        Sandbox::new().sql("--format csv", AWKWARD).ok(),
        "id,s,v\n1,plain,0.5\n-2,\"a,\"\"b\"\"\nc\",\n3,\"\",NaN\n4,,1e300\n5,\" NULL\",2.0\n6,\"NULL\",3.0\n"
    );
    let nested = Sandbox::new()
        .sql("--format tsv", "select [1, null] l, {x: 'y'} p")
        .ok();
    assert_eq!(nested, "l\tp\n\"[1, NULL]\"\t{x: y}\n");
}

#[test]
fn formulas_are_escaped_on_request_and_numbers_are_not() {
    let sql = "select '=1+1' \"@a\", ' -x' b, -5 c, 'a=b' d";
    let sandbox = Sandbox::new();
    assert_eq!(
        sandbox.sql("--format csv", sql).ok(),
        "@a,b,c,d\n=1+1,\" -x\",-5,a=b\n"
    );
    let escaped = sandbox.sql("--format csv --escape-formulas", sql).ok();
    assert_eq!(escaped, "\"'@a\",b,c,d\n\"'=1+1\",\"' -x\",-5,a=b\n");
}

#[test]
fn a_table_lines_up_wide_characters_and_escapes_control_characters() {
    let sql = "select * from (values (1, '日本'), (100, chr(27) || '[2J' || chr(10)), (null, null)) t(n, s)";
    let expected = "\
+------+-------------+
|    n | s           |
+------+-------------+
|    1 | 日本        |
|  100 | \\u{1b}[2J\\n |
| NULL | NULL        |
+------+-------------+
";
    assert_eq!(Sandbox::new().sql("", sql).ok(), expected);
}

#[test]
fn a_table_in_a_pipe_has_every_row_unless_told_otherwise() {
    let sandbox = Sandbox::new();
    assert_eq!(
        sandbox
            .sql("", "select * from range(3000)")
            .ok()
            .lines()
            .count(),
        3004
    );
    let cut = sandbox
        .sql("--max-rows 2", "select * from range(3000)")
        .ok();
    assert!(
        cut.lines().count() == 7 && cut.contains("2 of 3000 rows"),
        "{cut}"
    );
}

#[test]
fn every_file_format_reads_back_as_it_was_written() {
    let sandbox = Sandbox::new();
    let expected = sandbox.sql("--format jsonl", AWKWARD).ok();
    for name in ["t.parquet", "t.csv", "t.tsv", "t.jsonl", "t.arrow", "T.CSV"] {
        assert_eq!(sandbox.sql(&format!("-o {name}"), AWKWARD).ok(), "");
        let read = sandbox.sql(&format!("-t {name} --format jsonl"), "select * from t");
        assert_eq!(read.ok(), expected, "{name}");
    }
}

#[test]
fn parquet_keeps_its_rows_in_order_across_row_groups_and_the_scratch_file() {
    let sandbox = Sandbox::new();
    sandbox
        .sql(
            "--threads 1 -o t.parquet",
            "select value * 1000003 a, -value b from range(1100000)",
        )
        .ok();
    let rows = sandbox.parquet("t.parquet");
    for (column, step) in [(0, 1_000_003), (1, -1)] {
        let values = rows.column(column).as_primitive::<Int64Type>().values();
        assert!(
            values
                .iter()
                .copied()
                .eq((0..1_100_000).map(|row| row * step))
        );
    }
    assert_eq!(sandbox.files(), ["t.parquet"]);
}

#[test]
fn arrow_is_a_stream_in_a_pipe_and_a_file_in_a_file() {
    // Each batch has a dictionary of its own, which the file format does not allow.
    let sql = "select arrow_cast(cast(value / 5000 as varchar), 'Dictionary(Int32, Utf8)') from range(20000)";
    let sandbox = Sandbox::new();
    let piped = sandbox
        .sql_command("--format arrow", sql)
        .output()
        .unwrap()
        .stdout;
    let stream = StreamReader::try_new(&piped[..], None).unwrap();
    assert_eq!(
        stream.map(|batch| batch.unwrap().num_rows()).sum::<usize>(),
        20_000
    );

    sandbox.sql("-o t.arrow", sql).ok();
    let file = FileReader::try_new(File::open(sandbox.path("t.arrow")).unwrap(), None).unwrap();
    assert_eq!(
        file.map(|batch| batch.unwrap().num_rows()).sum::<usize>(),
        20_000
    );
}

#[test]
fn no_rows_print_nothing_but_still_make_a_file_with_its_columns() {
    let (sandbox, sql) = (Sandbox::new(), "select 1 a where false");
    for format in ["table", "csv", "jsonl"] {
        assert_eq!(sandbox.sql(&format!("--format {format}"), sql).ok(), "");
    }
    sandbox.sql("-o t.csv", sql).ok();
    assert_eq!(sandbox.read("t.csv"), "a\n");
    sandbox.sql("-o t.parquet", sql).ok();
    let empty = sandbox.parquet("t.parquet");
    assert_eq!((empty.num_rows(), empty.num_columns()), (0, 1));
}

#[test]
fn format_none_prints_nothing_and_still_computes_every_column() {
    let sandbox = Sandbox::new();
    assert_eq!(
        sandbox
            .sql(
                "--format none --stats s.json",
                "select value + 1 from range(50000)"
            )
            .ok(),
        ""
    );
    assert_eq!(sandbox.json("s.json")["output_rows"], 50_000);
    sandbox
        .sql(
            "--format none",
            "select value, 1 / (value - 49999) from range(50000)",
        )
        .fails(1, &["zero"]);
}

#[test]
fn an_output_replaces_its_own_input_and_keeps_its_mode_and_links() {
    let sandbox = Sandbox::with("t.csv", "a\n1\n");
    fs::set_permissions(sandbox.path("t.csv"), fs::Permissions::from_mode(0o600)).unwrap();
    std::os::unix::fs::symlink("t.csv", sandbox.path("link.csv")).unwrap();
    sandbox
        .sql("-t t.csv -o link.csv", "select a + 1 a from t")
        .ok();
    assert_eq!(sandbox.read("t.csv"), "a\n2\n");
    assert_eq!(
        fs::metadata(sandbox.path("t.csv"))
            .unwrap()
            .permissions()
            .mode()
            & 0o777,
        0o600
    );
    assert!(sandbox.path("link.csv").is_symlink());
}
