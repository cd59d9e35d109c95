//! Each failure gets one message and its exit status, and leaves no file.

use std::fs;

use crate::sandbox::Sandbox;
use crate::spilling::{MOVING_MAX, SMALL};

#[test]
fn a_wrong_call_or_configuration_exits_with_2() {
    let sandbox = Sandbox::with("t.csv", "a\n1\n");
    sandbox.write("typo.toml", "[memory]\nlimmit = \"64MiB\"\n");
    let wrong: [(&str, &[&str]); 15] = [
        ("-t t=gone.parquet", &["gone.parquet", "No such file"]),
        ("-t t=*.parquet", &["*.parquet"]),
        ("-t t=", &["NAME=PATH"]),
        ("-t t.csv -t T=t.csv", &["two tables"]),
        ("-m lots", &["lots"]),
        ("-m 1KiB", &["too small", "at least"]),
        ("--memory-limt 1GB", &["--memory-limit"]),
        ("--threads 0", &["--threads"]),
        ("--io-backend aio", &["tokio-uring"]),
        ("--config gone.toml", &["gone.toml"]),
        ("--config typo.toml", &["line 2", "limmit", "limit"]),
        ("--spill-dir t.csv/spill", &["t.csv/spill"]),
        ("--stats gone/stats.json", &["gone/stats.json"]),
        ("--format none", &["--output"]),
        ("--max-rows 3", &["LIMIT"]),
    ];
    for (flags, words) in wrong {
        sandbox
            .sql(&format!("{flags} -o out.csv"), "select 1")
            .fails(2, words);
    }
    sandbox
        .sql("-o out.xyz", "select 1")
        .fails(2, &["out.xyz", "--format"]);
    sandbox
        .sql("-o gone/out.csv", "select 1")
        .fails(2, &["gone/out.csv"]);
    sandbox
        .sql("-o out.parquet", "select 1; select 2")
        .fails(2, &["one result"]);
    sandbox.run("sql -f gone.sql").fails(2, &["gone.sql"]);
    sandbox.run("sql").fails(2, &["no SQL"]);
    assert_eq!(sandbox.files(), ["t.csv", "typo.toml"]);
}

#[test]
fn a_failed_query_exits_with_1_and_keeps_the_old_output() {
    let sandbox = Sandbox::with("out.csv", "old");
    for (sql, word) in [
        ("selec 1", "selec"),
        ("select 'open", "Unterminated"),
        ("select * from nowhere", "nowhere"),
        ("select 1 / (value - 90000) from range(100000)", "zero"),
    ] {
        sandbox.sql("-o out.csv", sql).fails(1, &[word]);
    }
    sandbox
        .sql("-o out.parquet", "select interval '1 microsecond' gap")
        .fails(1, &["gap", "varchar"]);
    assert_eq!(
        (sandbox.files(), sandbox.read("out.csv")),
        (vec!["out.csv".into()], "old".into())
    );
}

#[test]
fn a_damaged_parquet_file_is_named() {
    let sandbox = Sandbox::new();
    sandbox
        .sql(
            "-o t.parquet",
            "select cast(value as varchar) s from range(10000)",
        )
        .ok();
    let mut bytes = fs::read(sandbox.path("t.parquet")).unwrap();
    sandbox.write("cut.parquet", &bytes[..bytes.len() / 2]);
    bytes[4..2000].fill(0xfe);
    sandbox.write("spoilt.parquet", bytes);
    for name in ["cut.parquet", "spoilt.parquet"] {
        sandbox
            .sql(&format!("-t t={name}"), "select max(length(s)) from t")
            .fails(1, &[name]);
    }
}

#[test]
fn a_full_tier_is_named_with_the_mend() {
    let sandbox = Sandbox::with(
        "c.toml",
        "[[tier]]\nname = \"tiny\"\npath = \"spill\"\ncapacity = \"1MiB\"\ncompression = \"none\"\n",
    );
    sandbox
        .sql(&format!("{SMALL} --config c.toml -o out.csv"), MOVING_MAX)
        .fails(1, &["tiny", "full", "capacity"]);
    assert_eq!(sandbox.files(), ["c.toml"]);
}

#[test]
fn an_output_that_cannot_be_written_is_an_error_and_leaves_nothing() {
    let sandbox = Sandbox::new();
    sandbox
        .shell("\"$SPILLRING\" sql 'select 1' > /dev/full")
        .fails(1, &["No space left"]);
    for name in ["out.csv", "out.jsonl", "out.arrow", "out.parquet"] {
        let line =
            format!("ulimit -f 1000; \"$SPILLRING\" sql -o {name} 'select * from range(1000000)'");
        sandbox.shell(&line).fails(1, &[name, "too large"]);
    }
    assert!(sandbox.files().is_empty());
}
