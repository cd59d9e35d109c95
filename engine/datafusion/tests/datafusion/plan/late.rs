//! Windows over a large file, whose other columns are read by a second scan and are not sorted.

use super::{Engine, MIB, assert_same_rows};

/// 20 MB, nearly all of it in `s`.
const ROWS: &str = "select value id, nullif(value % 7, 2) k, value * 7919 % 20011 ts, \
    nullif(value % 100, 5) / 8.0 v, nullif(repeat(lpad(value::text, 10, '0'), 100), repeat('0', 1000)) s \
    from range(20000)";

/// It has the same rows in the file `t`, and in the view `computed`, which cannot be scanned twice.
async fn engine() -> Engine {
    let engine = Engine::with(16 * MIB, 2);
    engine.parquet("t", ROWS, 3000).await;
    engine
        .rows(&format!("create view computed as {ROWS}"))
        .await;
    engine
}

#[tokio::test]
async fn results_meet_the_rows_that_they_belong_to() {
    let engine = engine().await;
    for window in [
        "select id, s, sum(v) over (order by ts rows 9 preceding) a from $",
        "select id, s, rank() over (partition by k order by v desc) + lag(ts, 2, id) over (order by ts) a from $",
        "select id, s, median(v) over (partition by k) > v a from $",
        "select id, s, count(v) filter (where k > 3) over (order by ts) a from $ where id > 500 and ts >= 100",
        "select id, s, max(w) over (order by ts) a from (select id, ts, s, id * k w from $) where id > -1",
        "select id, s, ts a from $ qualify row_number() over (partition by id % 50 order by ts) = 1",
        "select id, s, sum(r) over (partition by id % 3) a from (select id, s, rank() over (order by ts) r from $)",
    ] {
        let over = |table| {
            let window = window.replace('$', table);
            format!("select id, left(s, 10), length(s), a from ({window}) order by id")
        };
        let plan = engine.plan(&over("t")).await;
        assert!(plan.contains("RejoinExec"), "{window}\n{plan}");
        let (got, want) = (
            engine.rows(&over("t")).await,
            engine.rows(&over("computed")).await,
        );
        assert_same_rows(&got, &want, window);
    }
}

#[tokio::test]
async fn each_scan_reads_only_its_own_columns_and_nothing_is_spilled() {
    let engine = engine().await;
    let window = "select s, sum(id) over (order by ts rows 1 preceding) a from t";
    let plan = engine.plan(window).await;
    assert!(plan.contains("columns=[s, __spillring_row]"), "{plan}");
    assert!(plan.contains("columns=[id, ts, __spillring_row]"), "{plan}");
    assert_eq!(plan.matches("SortExec").count(), 1, "{plan}");
    let sql = format!("select sum(octet_length(s)), count(a) from ({window})");
    assert_eq!(engine.text(&sql).await, "19999000 20000");
    assert_eq!(engine.spilled_bytes(), 0);
}

#[tokio::test]
async fn a_limit_above_another_order_hides_no_row_from_the_window() {
    let engine = engine().await;
    let sql = "select id, length(s), n from (select id, s, row_number() over (order by ts) n from t) \
        order by id limit 2 offset 1";
    assert!(engine.plan(sql).await.contains("RejoinExec"));
    let want = engine.text(&sql.replace("from t)", "from computed)")).await;
    assert_eq!(engine.text(sql).await, want);
}

#[tokio::test]
async fn rows_are_sorted_whole_where_a_second_scan_would_be_wrong_or_of_no_use() {
    let engine = engine().await;
    for sql in [
        "select s, r, rank() over (order by r) from (select s, random() r from t)",
        "select s, rank() over (order by ts) from (select * from t limit 19000)",
        "select s, rank() over (order by ts) from t order by ts",
        "select s, ts renamed, rank() over (order by ts) from t order by renamed",
        "select s, rank() over (order by ts) from t limit 10",
        "select id, rank() over (order by s) from t",
        "select s, lag(id::text) over (order by ts) from t",
        "select s, rank() over (order by ts) from t where id < 3000",
    ] {
        assert!(!engine.plan(sql).await.contains("RejoinExec"), "{sql}");
    }
}
