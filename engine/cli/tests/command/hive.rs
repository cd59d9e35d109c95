//! Folders named `key=value` as columns.

use crate::sandbox::Sandbox;

const FORMATS: [&str; 4] = ["parquet", "csv", "jsonl", "arrow"];

/// Writes the result of each query to `t/FOLDER/part.FORMAT`.
fn partitioned(format: &str, parts: &[(&str, &str)]) -> Sandbox {
    let sandbox = Sandbox::new();
    for (folder, sql) in parts {
        sandbox.write(&format!("t/{folder}/_SUCCESS"), "");
        sandbox
            .sql(&format!("-o t/{folder}/part.{format}"), sql)
            .ok();
    }
    sandbox
}

fn query(sandbox: &Sandbox, sql: &str) -> String {
    sandbox.sql("--hive -t t --format csv", sql).ok()
}

#[test]
fn folder_names_become_typed_columns() {
    let sandbox = Sandbox::with(
        "t/n=-7/day=2025-03-04/at=2025-03-04 10%3A00%3A00/ok=true/x=0.5/code=007/s=a%2Fb%3D/a.csv",
        "v\n1\n",
    );
    sandbox.write(
        "t/n=10/day=__HIVE_DEFAULT_PARTITION__/at=NULL/ok=/x=2.0/code=7/s=%4EULL/a.csv",
        "v\n2\n",
    );
    sandbox.write("t/n=3/a.csv", "v\n3\n");
    let rows = sandbox.sql("--hive -t t --format jsonl", "select * from t order by n");
    assert_eq!(
        rows.ok(),
        r#"{"v":1,"n":-7,"day":"2025-03-04","at":"2025-03-04T10:00:00","ok":true,"x":0.5,"code":"007","s":"a/b="}
{"v":3,"n":3,"day":null,"at":null,"ok":null,"x":null,"code":null,"s":null}
{"v":2,"n":10,"day":null,"at":null,"ok":null,"x":2.0,"code":"7","s":"NULL"}
"#
    );
    assert_eq!(
        query(&sandbox, "select max(day + 1) d from t"),
        "d\n2025-03-05\n"
    );
}

#[test]
fn pruned_files_are_not_opened() {
    for format in FORMATS {
        let sandbox = partitioned(format, &[("k=2", "select 20 v"), ("k=4", "select 40 v")]);
        for k in [1, 3] {
            sandbox.write(&format!("t/k={k}/part.{format}"), b"PK\x03\x04damaged");
        }
        for (filter, rows) in [
            ("k = 4", "40,4\n"),
            ("k % 2 = 0 and v > 0", "20,2\n40,4\n"),
            ("k in (2, 9)", "20,2\n"),
            ("k > 9", ""),
        ] {
            let read = query(&sandbox, &format!("select v, k from t where {filter}"));
            assert_eq!(read.trim_start_matches("v,k\n"), rows, "{format}: {filter}");
        }
        let needed = sandbox.sql("--hive -t t", "select * from t where k >= 3");
        needed.fails(1, &["k=3"]);
    }
}

#[test]
fn later_partitions_may_add_columns_and_widen_types() {
    for format in FORMATS {
        let parts = [("k=1", "select 1 v"), ("k=2", "select 2.5e0 v, 'x' w")];
        let sandbox = partitioned(format, &parts);
        for (sql, rows) in [
            ("select * from t", "v,w,k\n1.0,,1\n2.5,x,2\n"),
            ("select w from t where k = 2", "w\nx\n"),
            ("select sum(v) s from t", "s\n3.5\n"),
            (
                "create view u as select v from t; select max(v) m from u",
                "m\n2.5\n",
            ),
            (
                "create table u as select v from t; select max(v) m from u",
                "m\n2.5\n",
            ),
            (
                "select count(*) n from 't' a, 't' b where a.k < b.k",
                "n\n1\n",
            ),
        ] {
            let read = sandbox.sql("--hive -t t --format csv", sql).noting(&[]);
            assert_eq!(read, rows, "{format}: {sql}");
        }
    }
}

#[test]
fn a_folder_name_replaces_a_stored_column() {
    for format in FORMATS {
        let sandbox = partitioned(format, &[("k=1", "select '1' k, 5 v")]);
        assert_eq!(
            query(&sandbox, "select * from t where k + 1 = 2"),
            "v,k\n5,1\n"
        );
    }
}

#[test]
fn a_quoted_path_has_these_columns_without_the_flag() {
    let sandbox = partitioned("parquet", &[("k=1", "select 5 v"), ("k=2", "select 6 v")]);
    let rows = sandbox.sql("--format csv", "select * from 't/*/*.parquet'");
    assert_eq!(rows.ok(), "v,k\n5,1\n6,2\n");
}
