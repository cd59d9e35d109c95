//! `CREATE EXTERNAL TABLE` over files of every format.

use crate::sandbox::Sandbox;

/// The rows of `query` over the table `t` that `definition` declares, which our scan must read.
fn rows(sandbox: &Sandbox, definition: &str, query: &str) -> String {
    let run = |query| {
        let sql = format!("create external table t {definition}; {query}");
        sandbox.sql("--format csv", &sql).ok()
    };
    let plan = run(format!("explain {query}"));
    let is_ours = plan.contains("FileScanExec") || plan.contains("ParquetScanExec");
    assert!(is_ours, "{plan}");
    run(query.to_owned())
}

#[test]
fn csv_is_read_as_it_was_declared() {
    let sandbox = Sandbox::with("t.csv", "007; a \n8;\"x\n;y\"\n;NULL\n");
    let definition = "(n int, s text) stored as csv location 't.csv'
        options ('format.has_header' 'false', 'format.delimiter' ';')";
    assert_eq!(
        rows(&sandbox, definition, "select s, n from t"),
        "s,n\n\" a \",7\n\"x\n;y\",8\n\"NULL\",\n"
    );
    assert_eq!(
        rows(&sandbox, definition, "select n from t limit 1"),
        "n\n7\n"
    );
    assert_eq!(
        rows(&sandbox, definition, "select count(*) n from t"),
        "n\n3\n"
    );
}

#[test]
fn json_is_read_as_it_was_declared() {
    let text = r#"{"n":3.0,"at":"2025-03-04T10:00:00","s":"\ud842\udfb7","other":[{}]}"#;
    let sandbox = Sandbox::with("t.json", text);
    let definition = "(n int, at timestamp, s text, x double) stored as json location 't.json'";
    assert_eq!(
        rows(&sandbox, definition, "select * from t"),
        "n,at,s,x\n3,2025-03-04T10:00:00,𠮷,\n"
    );
    sandbox.write("t.json", "{\"n\":1}\n{\"n\":2 3}\n");
    let sql = format!("create external table t {definition}; select * from t");
    sandbox.sql("", &sql).fails(1, &["t.json", "line 2"]);
}

#[test]
fn partition_columns_are_read_and_prune() {
    for format in ["csv", "json", "arrow", "parquet"] {
        let sandbox = Sandbox::new();
        for (folder, value) in [("a", 1), ("b", 20), ("c", 300)] {
            sandbox.write(&format!("t/p={folder}/_SUCCESS"), "");
            let flags = format!("-o t/p={folder}/0.{format}");
            sandbox.sql(&flags, &format!("select {value} v")).ok();
        }
        let definition = format!("stored as {format} partitioned by (p) location 't/'");
        let read = rows(&sandbox, &definition, "select p, v from t where p > 'a'");
        assert_eq!(read, "p,v\nb,20\nc,300\n", "{format}");
    }
}

#[test]
fn an_insert_adds_partitions_that_a_filter_finds_again() {
    for format in ["parquet", "csv"] {
        let sandbox = Sandbox::with("t/_SUCCESS", "");
        let definition =
            format!("(v int, p text) stored as {format} partitioned by (p) location 't/'");
        let run = |sql: &str| {
            let sql = format!("create external table t {definition}; {sql}");
            sandbox.sql("--format csv", &sql).ok()
        };
        let insert = "insert into t values (1, 'a@b'), (20, 'c')";
        assert!(run(&format!("explain {insert}")).contains("SpillringFileSink"));
        let sum = "select sum(v) s from t where p = 'a@b'";
        let sums = run(&format!("{insert}; {sum}; {insert}; {sum}"));
        assert_eq!(sums, "s\n1\ns\n2\n", "{format}");
    }
}
