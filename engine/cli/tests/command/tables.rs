//! Files, folders, globs and pipes as tables.

use std::io::Read;
use std::os::unix::fs::FileExt;
use std::process::Stdio;

use crate::csv_input::{bzip2, gzip};
use crate::sandbox::{Ran, Sandbox};

#[test]
fn a_folder_or_a_glob_is_one_table() {
    let sandbox = Sandbox::with("data/_SUCCESS", "");
    sandbox.write("data/deep/README.md", "not data");
    for (name, value) in [("data/a", 1), ("data/b", 20), ("data/deep/c", 300)] {
        sandbox
            .sql(&format!("-o {name}.parquet"), &format!("select {value} v"))
            .ok();
    }
    for (table, sum) in [
        ("data", 321),
        ("data=data/*.parquet", 21),
        ("DATA=~/data/**/[bc].parquet", 320),
    ] {
        let ran = sandbox.sql(
            &format!("-t {table} --format csv"),
            "select sum(v) s from data",
        );
        assert_eq!(ran.ok(), format!("s\n{sum}\n"));
    }
    sandbox.write("data/z.csv", "v\n1\n");
    sandbox
        .sql("-t data", "select 1")
        .fails(2, &["z.csv", "different formats"]);
}

#[test]
fn values_that_only_folder_names_hold_are_pointed_out() {
    let sandbox = Sandbox::with("t/year=2024/a.csv", "v\n1\n");
    sandbox.write("t/year=2025/a.csv", "v\n2\n");
    let ran = sandbox.sql("-t t --format csv", "select * from t");
    assert_eq!(
        ran.noting(&["year=2024", "not read as columns", "--hive"]),
        "v\n1\n2\n"
    );
}

#[test]
fn csv_files_are_matched_by_column_name() {
    let sandbox = Sandbox::with("t/1.csv", "a,b\n1,x\n");
    sandbox.write("t/2.csv", "C;A\ny;2.5\n");
    let ran = sandbox.sql("-t t --format csv", "select * from t order by a");
    assert_eq!(
        ran.noting(&["2.csv has no column \"b\""]),
        "a,b,c\n1.0,x,\n2.5,,y\n"
    );
}

#[test]
fn a_path_with_glob_characters_that_exists_is_taken_as_it_is() {
    let sandbox = Sandbox::with("day=1/Sales [2].csv", "a\n1\n");
    let mut command = sandbox.sql_command("--format csv", "select * from \"sales_[2]\"");
    let output = command
        .args(["-t", "./day=1/Sales [2].csv"])
        .output()
        .unwrap();
    assert_eq!(output.stdout, b"a\n1\n");
}

#[test]
fn a_pipe_is_a_table_in_any_format() {
    let sandbox = Sandbox::new();
    for format in ["csv", "jsonl", "arrow", "parquet"] {
        let ran = sandbox.shell(&format!(
            "\"$SPILLRING\" sql --format {format} 'select value v from range(5)' |
             \"$SPILLRING\" sql -t t=- --format csv 'select sum(a.v * b.v) s from t a, t b'"
        ));
        assert_eq!(ran.ok(), "s\n100\n");
    }
    assert!(sandbox.files().is_empty());
}

#[test]
fn standard_input_is_called_by_that_name() {
    for damaged in [r"a,b\n1\n", "{", r"PAR1\025...", r"\377\377\377\377...."] {
        let line = format!("printf '{damaged}' | \"$SPILLRING\" sql -t t=- 'select * from t'");
        Sandbox::new().shell(&line).fails(1, &["standard input"]);
    }
}

#[test]
fn a_folder_may_hold_compressed_and_empty_parts() {
    let sandbox = Sandbox::with("t/0.csv", "");
    sandbox.write("t/1.csv.bz2", bzip2(b"v\n1\n"));
    sandbox.write("t/2.csv.gz", gzip(b""));
    sandbox.write("t/3.csv", "v\n");
    sandbox.write("t/_k=1/4.csv", "v\n20\n");
    sandbox.write("t/_temporary/5.csv", "v\n9\n");
    sandbox.write("t/part-6.gz", gzip(b"v\n300\n"));
    let sum = |path| {
        sandbox.sql(
            &format!("-t t={path} --format csv"),
            "select sum(v) s from t",
        )
    };
    assert_eq!(sum("t").ok(), "s\n321\n");
    assert_eq!(sum("t/**/*.csv").ok(), "s\n20\n");
    sandbox.write("t/7.txt", "v\n4000\n");
    assert_eq!(sum("t").noting(&["7.txt", "left out"]), "s\n321\n");
    sandbox.write("t/8.csv.xz", b"\xfd7zXZ\0\0\x04");
    sum("t").fails(1, &["8.csv.xz"]);
}

#[test]
fn the_folder_of_a_table_format_is_refused() {
    for (log, format) in [
        ("_delta_log/0.json", "Delta"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("metadata/v1.metadata.json", "Iceberg"),
    ] {
        let sandbox = Sandbox::with("t/data/a.csv", "v\n1\n");
        sandbox.write(&format!("t/{log}"), "{}");
        let query = |flags| sandbox.sql(&format!("--format csv -t t={flags}"), "select * from t");
        for path in ["t", "t/data", "t/*/*.csv"] {
            query(path).fails(1, &[format, "--all-files"]);
        }
        assert_eq!(query("t/data/a.csv").ok(), "v\n1\n");
        assert_eq!(query("t/data --all-files").ok(), "v\n1\n");
    }
}

#[test]
fn a_file_that_is_overwritten_during_a_scan_fails_it() {
    let text = "x".repeat(100);
    for (name, header, row) in [
        ("t.csv", "v\n", format!("{text}\n")),
        ("t.jsonl", "", format!("{{\"v\":\"{text}\"}}\n")),
    ] {
        let content = header.to_owned() + &row.repeat(100_000);
        let sandbox = Sandbox::with(name, &content);
        let flags = format!("-t t={name} --threads 2 --format csv");
        let mut command = sandbox.sql_command(&flags, "select * from t");
        let command = command.stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        // The scan has begun, and soon waits for the pipe to be read.
        child
            .stdout
            .as_mut()
            .unwrap()
            .read_exact(&mut [0; 9])
            .unwrap();
        let file = std::fs::File::options()
            .write(true)
            .open(sandbox.path(name));
        let last = content.rfind('x').unwrap() as u64;
        file.unwrap().write_all_at(b"y", last).unwrap();
        Ran::from(child.wait_with_output().unwrap()).fails(1, &[name, "changed"]);
    }
}

#[test]
fn a_quoted_path_is_a_table() {
    let sandbox = Sandbox::with("in/a.csv", "k,v\n1,10\n");
    sandbox.write("in/B.csv", "k,v\n2,20\n");
    sandbox.write("Names.jsonl", r#"{"k":2,"name":"two"}"#);
    for files in ["'in/*.csv'", "'in'", "\"in/\""] {
        let sql =
            format!("select v, name from {files} left join 'Names.jsonl' using (k) order by v");
        assert_eq!(
            sandbox.sql("--format csv", &sql).ok(),
            "v,name\n10,\n20,two\n"
        );
    }
    sandbox
        .sql("", "select * from 'in/c.csv'")
        .fails(1, &["in/c.csv", "No such file"]);
    // A folder is no table unless its name is quoted, and a new table may have any name.
    sandbox.write("data/a.csv", "v\n1\n");
    sandbox
        .sql("", "select * from data")
        .fails(1, &["not found"]);
    let sql = r#"create table "a.csv" as select 3 v; select v from "a.csv""#;
    assert_eq!(sandbox.sql("--format csv", sql).ok(), "v\n3\n");
}

#[test]
fn a_script_reads_what_it_has_just_written() {
    let sql = "copy (select 1 a) to 'x.csv'; select * from 'x.csv';
               copy (select 2 b) to 'x.csv'; select * from 'x.csv'";
    assert_eq!(Sandbox::new().sql("--format csv", sql).ok(), "a\n1\nb\n2\n");
}

#[test]
fn a_plain_scan_of_text_keeps_the_order_of_its_files() {
    let sandbox = Sandbox::new();
    for file in 0..3 {
        let numbers = file * 60_000..(file + 1) * 60_000;
        let rows: String = numbers.clone().map(|n| format!("{n},padding\n")).collect();
        sandbox.write(&format!("c/{file}.csv"), format!("n,s\n{rows}"));
        let rows: String = numbers.map(|n| format!("{{\"n\":{n}}}\n")).collect();
        sandbox.write(&format!("j/{file}.jsonl"), rows);
    }
    let kept = (0..180_000).filter(|n| n % 7 > 0);
    let expected: String = kept.map(|n| format!("{}\n", n + 1)).collect();
    for table in ["c", "j"] {
        let flags = format!("-t t={table} --threads 4 --format csv");
        let rows = sandbox.sql(&flags, "select n + 1 m from t where n % 7 > 0");
        assert!(rows.ok() == format!("m\n{expected}"), "{table}");
    }
}
