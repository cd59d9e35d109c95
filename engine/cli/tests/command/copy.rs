//! `COPY`: its formats and options, its folders, and what a failure leaves.

use std::fs::{self, File};
use std::io::Read;

use parquet::basic::Compression;
use parquet::file::metadata::ParquetMetaDataReader;

use crate::sandbox::Sandbox;

const FAILING: &str = "(select value % 2 p, 1 / (value - 40000) x from range(50000))";

/// The folder and the content of each file, in the order of their paths.
fn parts(sandbox: &Sandbox) -> Vec<(String, String)> {
    let part = |name: String| {
        let (folder, _) = name.rsplit_once('/').unwrap();
        (folder.to_owned(), sandbox.read(&name))
    };
    sandbox.files().into_iter().map(part).collect()
}

#[test]
fn a_failed_copy_keeps_the_old_file_or_folder() {
    let sandbox = Sandbox::with("keep.csv", "old");
    sandbox.write("out/p=1/old.csv", "old");
    for target in [
        "'keep.csv'",
        "'new/' stored as parquet",
        "'out/' stored as csv partitioned by (p) options (overwrite true)",
    ] {
        let sql = format!("copy {FAILING} to {target}");
        sandbox.sql("", &sql).fails(1, &["zero"]);
    }
    assert_eq!(sandbox.files(), ["keep.csv", "out/p=1/old.csv"]);
    assert_eq!(sandbox.read("keep.csv"), "old");
    assert_eq!(fs::read_dir(sandbox.path("")).unwrap().count(), 2);
}

#[test]
fn a_file_that_cannot_grow_is_named_and_leaves_nothing() {
    let sandbox = Sandbox::new();
    for target in ["'out.csv'", "'out.parquet'", "'out/' stored as json"] {
        let sql = format!("copy (select * from range(300000)) to {target}");
        let ran = sandbox.shell(&format!("ulimit -f 500; \"$SPILLRING\" sql \"{sql}\""));
        assert!(!ran.stderr.contains("bug"), "{ran:?}");
        ran.fails(1, &["cannot write out", "too large"]);
    }
    assert!(sandbox.files().is_empty());
}

#[test]
fn partition_folders_escape_their_values_and_tell_null_from_its_name() {
    let sandbox = Sandbox::new();
    let rows = "values ('a/b=c%', 1), (null, 2), ('NULL', 3), ('é x', 4), ('', 5), ('a/b=c%', 0)";
    let sql = format!(
        "copy (select * from ({rows}) t(k, v) order by v) to 'o' stored as csv partitioned by (k)"
    );
    sandbox.sql("", &sql).ok();
    let expected = [
        ("o/k=", "v\n5\n"),
        ("o/k=%4EULL", "v\n3\n"),
        ("o/k=__HIVE_DEFAULT_PARTITION__", "v\n2\n"),
        ("o/k=a%2Fb%3Dc%25", "v\n0\n1\n"),
        ("o/k=é%20x", "v\n4\n"),
    ];
    let expected = expected.map(|(folder, text)| (folder.to_owned(), text.to_owned()));
    assert_eq!(parts(&sandbox), expected);
}

#[test]
fn more_partitions_than_descriptors_get_one_file_each() {
    let sandbox = Sandbox::new();
    let sql = "copy (select value % 3 a, value % 100 b, value v from range(900)) to 'o/' \
               stored as csv partitioned by (a, b) options (has_header false)";
    let line = format!("ulimit -n 100; \"$SPILLRING\" sql -m 16MiB \"{sql}\"");
    sandbox.shell(&line).ok();
    let parts = parts(&sandbox);
    assert_eq!(parts.len(), 300);
    for (folder, text) in parts {
        assert_eq!(text.lines().count(), 3);
        for value in text.lines().map(|line| line.parse::<u32>().unwrap()) {
            assert_eq!(folder, format!("o/a={}/b={}", value % 3, value % 100));
        }
    }
}

#[test]
fn a_second_run_adds_to_a_folder_unless_it_is_told_to_replace_it() {
    let sandbox = Sandbox::new();
    let copy = |key: u32, options: &str| {
        let target = format!("'o/' stored as csv partitioned by (k) {options}");
        sandbox.sql("", &format!("copy (select {key} k, 7 v) to {target}"))
    };
    let folders = || Vec::from_iter(parts(&sandbox).into_iter().map(|(folder, _)| folder));
    copy(1, "").ok();
    copy(1, "").noting(&["already holds files", "overwrite"]);
    assert_eq!(folders(), ["o/k=1", "o/k=1"]);
    copy(2, "options (overwrite true)").ok();
    assert_eq!(folders(), ["o/k=2"]);

    sandbox.write("o/thesis.tex", "years of work");
    copy(3, "options (overwrite true)").fails(1, &["thesis.tex", "not replaced"]);
    assert_eq!(folders(), ["o/k=2", "o"]);
}

#[test]
fn text_is_compressed_as_its_name_says() {
    let sandbox = Sandbox::new();
    sandbox.sql("-o a.csv.gz", "select 1 a").ok();
    let script = "copy (select 1 a) to 'b.jsonl.zst'; copy (select 1 a, 2 b) to 'c.tsv.bz2'";
    sandbox.sql("", script).ok();
    let open = |name| File::open(sandbox.path(name)).unwrap();
    let decoders: [(Box<dyn Read>, _); 3] = [
        (
            Box::new(flate2::read::GzDecoder::new(open("a.csv.gz"))),
            "a\n1\n",
        ),
        (
            Box::new(zstd::Decoder::new(open("b.jsonl.zst")).unwrap()),
            "{\"a\":1}\n",
        ),
        (
            Box::new(bzip2::read::BzDecoder::new(open("c.tsv.bz2"))),
            "a\tb\n1\t2\n",
        ),
    ];
    for (decoder, expected) in decoders {
        assert_eq!(std::io::read_to_string(decoder).unwrap(), expected);
    }
    sandbox
        .sql("-o d.parquet.gz", "select 1")
        .fails(2, &["--codec"]);
    sandbox
        .sql("-o d.csv --codec snappy", "select 1")
        .fails(2, &["gzip"]);
}

#[test]
fn parquet_takes_a_codec_and_a_size_of_row_group() {
    let sandbox = Sandbox::new();
    sandbox.sql("-o a.parquet --codec gzip", "select 1 a").ok();
    let options = "options (compression zstd, max_row_group_size 40)";
    let sql = format!("copy (select * from range(100)) to 'b.parquet' {options}");
    sandbox.sql("", &sql).ok();
    let footer = |name| {
        let file = File::open(sandbox.path(name)).unwrap();
        ParquetMetaDataReader::new()
            .parse_and_finish(&file)
            .unwrap()
    };
    let codec = |name| footer(name).row_group(0).column(0).compression();
    assert!(matches!(codec("a.parquet"), Compression::GZIP(_)));
    assert!(matches!(codec("b.parquet"), Compression::ZSTD(_)));
    assert_eq!(footer("b.parquet").num_row_groups(), 3);
    let sum = sandbox.sql("-t b.parquet --format csv", "select sum(value) s from b");
    assert_eq!(sum.ok(), "s\n4950\n");
}

#[test]
fn csv_follows_the_options_of_its_dialect() {
    let sandbox = Sandbox::new();
    let row = "select 'a|b' s, 'say \"x\"' q, null n, 'none' t, date '2025-03-04' d";
    let options = "delimiter '|', null_value 'none', date_format '%d|%m', double_quote false";
    let sql = format!("copy ({row}) to 'deep/er/t.csv' options ({options})");
    sandbox.sql("", &sql).ok();
    assert_eq!(
        sandbox.read("deep/er/t.csv"),
        "s|q|n|t|d\n\"a|b\"|\"say \\\"x\\\"\"|none|\"none\"|\"04|03\"\n"
    );
}
