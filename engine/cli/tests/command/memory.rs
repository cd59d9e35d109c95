//! Readers, operators and writers keep the process within the limit and its slack, as the kernel
//! counts it.

use std::fs;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::array::{ArrayRef, RecordBatch, StringArray};

use crate::arrow_input::file_bytes;
use crate::sandbox::Sandbox;

const BOUND_MIB: u64 = 16 + 32;

/// Runs under a limit of 16 MiB, and checks the memory that no file backs.
#[track_caller]
fn run_within_bound(sandbox: &Sandbox, flags: &str, sql: &str) {
    let mut command = sandbox.sql_command(&format!("-m 16MiB {flags}"), sql);
    let mut child = command.stdout(Stdio::null()).spawn().unwrap();
    let mut peak_kib = 0;
    while child.try_wait().unwrap().is_none() {
        let status = fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap_or_default();
        let data = status
            .lines()
            .filter(|line| line.starts_with("RssAnon") || line.starts_with("RssShmem"));
        let kib = data.map(|line| {
            line.split_whitespace()
                .nth(1)
                .unwrap()
                .parse::<u64>()
                .unwrap()
        });
        peak_kib = peak_kib.max(kib.sum());
        std::thread::sleep(Duration::from_millis(2));
    }
    assert!(child.wait().unwrap().success(), "{flags}");
    assert!(
        (1..=BOUND_MIB).contains(&(peak_kib >> 10)),
        "{} MiB with {flags}",
        peak_kib >> 10
    );
}

/// 64 MiB in strings of 256 KiB, after many short ones, so that averages mislead.
fn large_strings() -> RecordBatch {
    let mut rng = fastrand::Rng::with_seed(1);
    let noise: String = (0..257 << 10).map(|_| rng.alphabetic()).collect();
    let long = (0..256).map(|row| &noise[row..][..256 << 10]);
    let strings = StringArray::from_iter_values(vec!["x"; 20_000].into_iter().chain(long));
    RecordBatch::try_from_iter([("s", Arc::new(strings) as ArrayRef)]).unwrap()
}

#[test]
fn large_strings_pass_through_every_reader_and_writer() {
    let sandbox = Sandbox::with("0.arrow", file_bytes(&large_strings(), None));
    let chain = ["0.arrow", "1.csv", "2.jsonl", "3.parquet", "4.arrow"];
    for step in chain.windows(2) {
        run_within_bound(
            &sandbox,
            &format!("-t t={} -o {}", step[0], step[1]),
            "select * from t",
        );
    }
    run_within_bound(&sandbox, "-t t=4.arrow", "select * from t");
    let sizes = sandbox.sql(
        "-t t=4.arrow --format csv",
        "select count(*) n, sum(octet_length(s)) b from t",
    );
    assert_eq!(sizes.ok(), format!("n,b\n20256,{}\n", 20_000 + (64 << 20)));
}

#[test]
fn an_external_table_of_many_wide_files_is_planned_within_the_bound() {
    let names: Vec<_> = (0..100).map(|column| format!("c{column}")).collect();
    let text = format!("{}\n{}\n", names.join(","), ["1"; 100].join(","));
    let sandbox = Sandbox::with("t/0.csv", &text);
    (1..1500).for_each(|file| sandbox.write(&format!("t/{file}.csv"), &text));
    let columns = names.join(" int, ");
    let sql = format!(
        "create external table t ({columns} int) stored as csv location 't/';
        copy (select sum(c7) n from t) to 'n.csv'"
    );
    run_within_bound(&sandbox, "", &sql);
    assert_eq!(sandbox.read("n.csv"), "n\n1500\n");
}

#[test]
fn a_thousand_columns_become_parquet() {
    let line = |prefix: &str| {
        (0..1000)
            .map(|column| format!("{prefix}{column}"))
            .collect::<Vec<_>>()
            .join(",")
            + "\n"
    };
    let sandbox = Sandbox::with("t.csv", line("c") + &line("v").repeat(1200));
    run_within_bound(&sandbox, "-t t.csv -o t.parquet", "select * from t");
    assert_eq!(sandbox.parquet("t.parquet").num_rows(), 1200);
}

#[test]
fn sixty_four_threads_share_a_small_limit() {
    let sql = "select lag(s) over (partition by value % 1000 order by value) from
               (select value, lpad(cast(value as varchar), 100, '.') s from range(400000))";
    run_within_bound(&Sandbox::new(), "--threads 64 --format none", sql);
}

#[test]
fn aggregates_of_many_groups_and_of_giant_ones_keep_the_bound() {
    let t = "(select value id, lpad(value::text, 300, '.') s from range(200000))";
    for select in [
        format!("s, count(*), max(s) from {t} group by s"),
        format!("id % 3, count(distinct s), median(id), max_by(id, s) from {t} group by 1"),
        format!("id % 500, string_agg(s, ',' order by id desc) from {t} group by 1"),
    ] {
        let sql = format!("select {select}");
        run_within_bound(&Sandbox::new(), "--threads 4 --format none", &sql);
    }
}

#[test]
fn operators_that_multiply_their_input_keep_the_bound() {
    for sql in [
        "select right(repeat(value::text, 20000), 1) from range(9000)",
        "select sum(l[x + 1]) from (select l, unnest(l) x from (select range(value, 4000) l from range(1)))",
        "select lpad(value::text, 20000) s from range(5000) order by s desc limit 4000",
    ] {
        run_within_bound(&Sandbox::new(), "--threads 8 --format none", sql);
    }
}

#[test]
fn sparse_json_objects_stay_within_the_bound() {
    let row = |i| {
        format!(
            "{{\"a\":{{\"k{}\":1}},\"b\":[{{\"j{}\":1}}]}}\n",
            i % 500,
            i % 400
        )
    };
    let sandbox = Sandbox::with("t.jsonl", (0..20_000).map(row).collect::<String>());
    run_within_bound(&sandbox, "-t t.jsonl", "select count(a), count(b) from t");
}

#[test]
fn external_tables_of_long_text_stay_within_the_bound() {
    let text = "x".repeat(16 << 10);
    let sandbox = Sandbox::with("t.csv", format!("s\n{}", format!("{text}\n").repeat(4000)));
    sandbox.write("t.json", format!("{{\"s\":\"{text}\"}}\n").repeat(4000));
    for format in ["csv", "json"] {
        let sql = format!(
            "create external table t (s text) stored as {format} location 't.{format}';
             select sum(length(s)) from t"
        );
        run_within_bound(&sandbox, "", &sql);
    }
}

#[test]
fn a_table_of_a_script_may_be_larger_than_the_limit() {
    let sql = "create table t as select value v, repeat('x', 250) s from range(200000);
               insert into t select * from t; delete from t where v % 4 = 0;
               copy (select sum(length(s)) n from t) to 'n.csv'";
    let sandbox = Sandbox::new();
    run_within_bound(&sandbox, "", sql);
    assert_eq!(sandbox.read("n.csv"), "n\n75000000\n");
}

#[test]
fn the_footers_of_many_files_are_not_held_at_once() {
    let sandbox = Sandbox::new();
    let columns = Vec::from_iter((0..50).map(|c| format!("value c{c}"))).join(", ");
    let options = "options (max_row_group_size 1)";
    let sql = format!("copy (select {columns} from range(20)) to 'one.parquet' {options}");
    sandbox.sql("", &sql).ok();
    // Decoded, each footer takes about half a MiB.
    let file = fs::read(sandbox.path("one.parquet")).unwrap();
    (0..120).for_each(|k| sandbox.write(&format!("t/k={k}/0.parquet"), &file));
    let sql = "copy (select count(*) n, sum(c0 + k) s from t where c1 >= 18) to 'n.csv'";
    run_within_bound(&sandbox, "--hive -t t", sql);
    let sum = 120 * (18 + 19) + 2 * (0..120).sum::<i32>();
    assert_eq!(sandbox.read("n.csv"), format!("n,s\n240,{sum}\n"));
}
