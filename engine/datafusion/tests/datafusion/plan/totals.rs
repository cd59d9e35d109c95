//! Whole-partition aggregates over a file, which are computed from a first scan.

use super::{Engine, MIB, assert_same_rows};

const ROWS: &str = "select value id, nullif(value % 7, 2) k, 'g' || (value % 3) g, \
    nullif(value % 100, 5) / 8.0 v, repeat('x', value % 9) s from range(3000)";

#[tokio::test]
async fn totals_from_a_first_scan_equal_those_from_a_sort() {
    let engine = Engine::new();
    engine.parquet("t", ROWS, 500).await;
    engine.rows(&format!("create table memory as {ROWS}")).await;
    for sql in [
        "select id, s, v / sum(v) over () from $",
        "select id, count(*) over () from $",
        "select id, count(v) over w, max(id) over w, stddev(v) over w from $ window w as (partition by k)",
        "select id, avg(length(s)) filter (where v > 3) over (partition by g, id % 2) from $ where k <> 1",
        "select id, sum(w) over (), min(w) over (partition by g) from (select id, g, id * k w from $) where id > 9",
        "select id, sum(v) over (), rank() over (order by v) from $",
        "select id, sum(id) over (partition by (id % 3 - 1) * 0.0::double) from $",
        "select id, sum(v) over (partition by k range current row) from $ where id % 2 = 2",
    ] {
        let over = |table| format!("{} order by id", sql.replace('$', table));
        assert!(
            engine.plan(&over("t")).await.contains("TotalsExec"),
            "{sql}"
        );
        assert!(
            !engine.plan(&over("memory")).await.contains("TotalsExec"),
            "{sql}"
        );
        let (got, want) = (
            engine.rows(&over("t")).await,
            engine.rows(&over("memory")).await,
        );
        assert_same_rows(&got, &want, sql);
    }
}

#[tokio::test]
async fn rows_that_a_second_scan_might_not_repeat_are_read_once() {
    let engine = Engine::new();
    engine.parquet("t", ROWS, 500).await;
    for sql in [
        "select count(*) over () from t where random() < 0.5",
        "select r, sum(r) over () from (select random() r from t)",
        "select count(*) over (partition by random() < 0.5) from t",
        "select sum(v) over () from (select v from t limit 10)",
    ] {
        assert!(!engine.plan(sql).await.contains("TotalsExec"), "{sql}");
    }
}

#[tokio::test]
async fn the_first_scan_reads_only_arguments_and_no_row_is_spilled() {
    let engine = Engine::with(16 * MIB, 2);
    let rows = "select value id, repeat(lpad(value::text, 10, '0'), 100) s from range(30000)";
    engine.parquet("t", rows, 5000).await;
    let window = "select s, sum(id) over (partition by id % 2) total from t";
    assert!(engine.plan(window).await.contains("columns=[id]"));
    let sql = format!("select sum(octet_length(s)), min(total), max(total) from ({window})");
    assert_eq!(engine.text(&sql).await, "30000000 224985000 225000000");
    assert_eq!(engine.spilled_bytes(), 0);
}

#[tokio::test]
async fn too_many_partitions_are_partitioned_by_hash() {
    let engine = Engine::with(16 * MIB, 2);
    engine
        .parquet("t", "select value id from range(300000)", 50_000)
        .await;
    let sql = "select sum(n), max(total - 2 * id) from (select id, count(*) over w n, \
        sum(id) over w total from t window w as (partition by id % 200000 * 999))";
    assert_eq!(engine.text(sql).await, "500000 200000");
    let analysis = engine.text(&format!("explain analyze {sql}")).await;
    assert!(analysis.contains("partitioned_rows=300"), "{analysis}");
}

#[tokio::test]
async fn integer_keys_that_lie_close_together_need_no_hash_table() {
    let engine = Engine::with(16 * MIB, 2);
    let rows = "select value id, nullif(value % 200000 - 70000, 5) k from range(300000)";
    engine.parquet("t", rows, 50_000).await;
    let sql = "select count(*) from (select id, sum(id) over (partition by k) total from t) \
        where total = case when id % 200000 < 100000 then 2 * (id % 200000) + 200000 else id end";
    assert_eq!(engine.text(sql).await, "300000");
    let analysis = engine.text(&format!("explain analyze {sql}")).await;
    assert!(!analysis.contains("partitioned_rows"), "{analysis}");
}

#[tokio::test]
async fn a_total_is_an_error_exactly_when_it_does_not_fit() {
    let engine = Engine::new();
    let rows = format!("select (1 - value / 2 * 2) * {} x from range(4)", i64::MAX);
    engine.parquet("t", &rows, 1).await;
    assert_eq!(engine.text("select sum(x) over () from t").await, "0|0|0|0");
    let error = engine
        .error("select sum(x) over (partition by x) from t")
        .await;
    assert!(error.contains("overflow"), "{error}");
}

#[tokio::test]
async fn a_large_input_that_needs_no_sort_is_partitioned_by_hash() {
    let engine = Engine::with(32 * MIB, 2);
    let table = "select value v, value % 1000 k from range(100000)";
    engine.parquet("t", table, 20_000).await;
    let ordered = "(select * from t order by v limit 200000)";
    for (call, input, want) in [
        (
            "count(*) over (partition by k order by v)",
            ordered,
            "v / 1000 + 1",
        ),
        (
            "lag(v, 1, -1) over (partition by k order by v)",
            ordered,
            "greatest(v - 1000, -1)",
        ),
        ("median(v) over (partition by k)", "t", "k + 49500"),
    ] {
        let sql =
            format!("select count(*) from (select v, k, {call} a from {input}) where a = {want}");
        let plan = engine.plan(&sql).await;
        assert!(plan.contains("by hash"), "{plan}");
        assert_eq!(engine.text(&sql).await, "100000", "{sql}");
    }
}
