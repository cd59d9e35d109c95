//! Files, folders, globs and pipes as tables.

use crate::sandbox::Sandbox;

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
        ran.noting(&["year=2024", "not read as columns"]),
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
