//! Tables in S3 and on web servers.

use crate::s3_server::{Answer, S3Server};
use crate::sandbox::Ran;

const FORMATS: [&str; 4] = ["parquet", "csv", "jsonl", "arrow"];
const SUM: &str = "select count(*) n, sum(v) v, count(distinct s) s from t";

/// Writes the numbers below `rows`, each with a text, to the object `key` of the bucket.
fn put(server: &S3Server, key: &str, rows: usize) {
    let path = format!("s3/bucket/{key}");
    server.sandbox.write(&path, "");
    let sql = format!("select value v, md5(value::text) s from range({rows})");
    server.sandbox.sql(&format!("-o {path}"), &sql).ok();
}

fn sum(rows: usize) -> String {
    format!("n,v,s\n{rows},{},{rows}\n", rows * (rows - 1) / 2)
}

#[test]
fn every_format_is_read_in_bounded_ranges() {
    let server = S3Server::private();
    for format in FORMATS {
        put(&server, &format!("t.{format}"), 150_000);
        let ran = server.sql(&format!("-t s3://bucket/t.{format} --format csv"), SUM);
        assert_eq!(ran.ok(), sum(150_000));
        let mut reads = server.take_requests();
        reads.retain(|seen| seen.method == "GET" && !seen.uri.contains("list-type"));
        assert!((2..100).contains(&reads.len()), "{format}: {reads:?}");
        let is_bounded = |bytes| bytes <= 2 << 20;
        assert!(
            reads
                .iter()
                .all(|seen| seen.range_bytes.is_some_and(is_bounded)),
            "{reads:?}"
        );
    }
}

#[test]
fn prefixes_and_globs_follow_the_rules_of_folders() {
    let server = S3Server::private();
    for (key, value) in [
        ("t/a.csv", 1),
        ("t/sub dir/b.csv", 20),
        ("t/_temporary/c.csv", 300),
        ("t/README.md", 4000),
        ("t2/d.csv", 50_000),
    ] {
        (server.sandbox).write(&format!("s3/bucket/{key}"), format!("v\n{value}\n"));
    }
    let sum = |path| {
        let sql = format!("select sum(v) s from 's3://bucket/{path}'");
        server.sql("--format csv", &sql)
    };
    for (path, total) in [
        ("t", 21),
        ("t/", 21),
        ("t/*.csv", 1),
        ("t*/**/*.csv", 50_021),
    ] {
        assert_eq!(sum(path).ok(), format!("s\n{total}\n"), "{path}");
    }
    sum("t/none.csv").fails(1, &["s3://bucket/t/none.csv", "no such object"]);
    sum("none/").fails(1, &["found no"]);
    server.sandbox.write("s3/bucket/t/_delta_log/0.json", "{}");
    sum("t").fails(1, &["Delta"]);
    sum("t/sub dir/").fails(1, &["Delta"]);
}

#[test]
fn pruned_objects_are_not_fetched() {
    let server = S3Server::private();
    for format in FORMATS {
        for k in 1..=3 {
            put(&server, &format!("{format}/k={k}/0.{format}"), 10 * k);
        }
        let flags = format!("--hive -t t=s3://bucket/{format} --format csv");
        assert_eq!(
            server.sql(&flags, &format!("{SUM} where k = 3")).ok(),
            sum(30)
        );
        let requests = server.take_requests();
        let fetched = |k| {
            requests
                .iter()
                .any(|seen| seen.uri.contains(&format!("{k}/0.")))
        };
        assert!(fetched(3) && !fetched(2), "{requests:?}");
    }
}

#[test]
fn an_external_table_may_be_in_a_bucket() {
    let server = S3Server::private();
    for format in ["parquet", "csv", "json", "arrow"] {
        put(&server, &format!("{format}/0.{format}"), 100);
        let sql = format!(
            "create external table t stored as {format} location 's3://bucket/{format}/'; {SUM}"
        );
        assert_eq!(server.sql("--format csv", &sql).ok(), sum(100));
    }
}

#[test]
fn failed_requests_are_tried_again() {
    let server = S3Server::private();
    let mut count = 0;
    server.set_policy(move |_| {
        count += 1;
        match count % 6 {
            1 => Answer::Status(503),
            4 => Answer::HangUp,
            _ => Answer::Serve,
        }
    });
    for format in ["parquet", "csv"] {
        put(&server, &format!("t.{format}"), 10_000);
        let ran = server.sql(&format!("-t s3://bucket/t.{format} --format csv"), SUM);
        assert_eq!(ran.ok(), sum(10_000));
    }
}

#[test]
fn wrong_credentials_are_named() {
    let server = S3Server::private();
    put(&server, "t.csv", 1);
    let mut command = server.sql_command("-t s3://bucket/t.csv", SUM);
    let output = command.env("AWS_SECRET_ACCESS_KEY", "wrong").output();
    Ran::from(output.unwrap()).fails(2, &["s3://bucket/t.csv", "AWS_SECRET_ACCESS_KEY"]);
}

#[test]
fn an_object_that_is_replaced_during_a_scan_fails_it() {
    let server = S3Server::private();
    let content = format!("v\n{}", "1\n".repeat(200_000));
    server.sandbox.write("s3/bucket/t.csv", &content);
    let (path, mut reads) = (server.sandbox.path("s3/bucket/t.csv"), 0);
    server.set_policy(move |seen| {
        reads += usize::from(seen.range_bytes.is_some());
        if reads == 3 {
            std::fs::write(&path, content.replace('1', "2")).unwrap();
        }
        Answer::Serve
    });
    let ran = server.sql("-t s3://bucket/t.csv", "select sum(v) from t");
    ran.fails(1, &["s3://bucket/t.csv", "changed"]);
}

#[test]
fn a_web_server_is_read_with_or_without_ranges() {
    let server = S3Server::public();
    for format in FORMATS {
        put(&server, &format!("t.{format}"), 1000);
        let flags = format!(
            "-t {}/bucket/t.{format}?token=a --format csv",
            server.endpoint
        );
        server.set_policy(|_| Answer::Serve);
        assert_eq!(server.sql(&flags, SUM).ok(), sum(1000));
        server.set_policy(|_| Answer::IgnoreRange);
        assert_eq!(server.sql(&flags, SUM).ok(), sum(1000));
        let requests = server.take_requests();
        assert!(
            requests.iter().all(|seen| seen.uri.ends_with("?token=a")),
            "{requests:?}"
        );
    }
    let missing = format!("-t {}/bucket/none.csv", server.endpoint);
    server
        .sql(&missing, SUM)
        .fails(2, &["none.csv", "no such object"]);
}
