//! Output to S3.

use crate::s3_server::{Answer, S3Server};

/// A little more than two parts of an upload, as CSV.
const LARGE: &str = "select value v, repeat('x', 1000) s from range(11000)";

fn objects(server: &S3Server) -> Vec<String> {
    let files = server.sandbox.files().into_iter();
    let keys = files.filter_map(|name| Some(name.strip_prefix("s3/bucket/")?.to_owned()));
    keys.collect()
}

#[test]
fn a_result_is_uploaded_in_parts() {
    let server = S3Server::private();
    server.sql("-o s3://bucket/a/t.csv", LARGE).ok();
    let requests = server.take_requests();
    let parts = requests.iter().filter(|seen| seen.method == "PUT");
    assert_eq!(parts.count(), 3);
    let text = server.sandbox.read("s3/bucket/a/t.csv");
    assert_eq!(text.lines().count(), 11001);
    assert!(text.ends_with(&format!("10999,{}\n", "x".repeat(1000))));
}

#[test]
fn partitions_are_written_read_back_and_replaced() {
    let server = S3Server::private();
    let job = |keys: &str, options: &str| {
        let sql = format!(
            "copy (select column1 k, 7 v from (values {keys})) to 's3://bucket/o/' \
             stored as parquet partitioned by (k) {options};
             select k, v from 's3://bucket/o/' order by k"
        );
        server.sql("--format csv", &sql).ok()
    };
    assert_eq!(
        job("('a/b'), ('c d'), (null)", ""),
        "k,v\na/b,7\nc d,7\n,7\n"
    );
    assert_eq!(job("('e')", "options (overwrite true)"), "k,v\ne,7\n");
}

#[test]
fn a_server_that_fails_in_mid_upload_is_left_without_an_object() {
    let server = S3Server::private();
    server.set_policy(|seen| match seen.uri.contains("partNumber=2") {
        true => Answer::Status(400),
        false => Answer::Serve,
    });
    let copy = format!("copy ({LARGE}) to 's3://bucket/t.csv'");
    server.sql("", &copy).fails(1, &["s3://bucket/t.csv"]);
    let output = server.sql("-o s3://bucket/t.csv", LARGE);
    output.fails(1, &["s3://bucket/t.csv"]);
    assert_eq!(objects(&server), [""; 0]);
    let requests = server.take_requests();
    let aborts = requests.iter().filter(|seen| seen.method == "DELETE");
    assert_eq!(aborts.count(), 2);
}

#[test]
fn a_folder_whose_last_object_fails_keeps_only_its_old_objects() {
    let server = S3Server::private();
    server.sandbox.write("s3/bucket/o/old.csv", "v\n1\n");
    server.set_policy(|seen| {
        let completes = seen.method == "POST" && seen.uri.contains("uploadId");
        match completes && seen.uri.contains("2/part-") {
            true => Answer::Status(400),
            false => Answer::Serve,
        }
    });
    let sql = "copy (select value k, 7 v from range(3)) to 's3://bucket/o/' \
               stored as csv partitioned by (k) options (overwrite true)";
    server.sql("", sql).fails(1, &["s3://bucket/o/"]);
    assert_eq!(objects(&server), ["o/old.csv"]);
}
