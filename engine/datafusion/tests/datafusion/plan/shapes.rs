//! The plans themselves: how many sorts they have, and what surrounds them.

use datafusion::physical_plan::collect;
use datafusion::prelude::SessionContext;

use super::{Engine, MIB};

/// Table `t` has no known order. `ordered` is declared to be in order of `ts`.
async fn engine(limit_bytes: usize, partitions: usize) -> Engine {
    let engine = Engine::with(limit_bytes, partitions);
    let rows = "select value ts, value % 10 k, value / 3.0 v, 'row ' || value s from range(40000)";
    engine
        .parquet(
            "t",
            &rows.replace("value ts", "value * 7919 % 40000 ts"),
            5000,
        )
        .await;
    let file = engine.parquet("sorted", rows, 5000).await;
    let declared = format!(
        "stored as parquet location '{}' with order (ts)",
        file.display()
    );
    engine
        .rows(&format!("create external table ordered {declared}"))
        .await;
    engine
}

/// The operators of the plan from the top, less projections.
async fn operators(engine: &Engine, sql: &str) -> String {
    let plan = engine.plan(sql).await;
    let plan = plan.trim_start_matches("physical_plan");
    let names = plan
        .lines()
        .filter_map(|line| line.trim().split(':').next());
    let names = names.filter(|name| !["ProjectionExec", "SpillringAdmitExec"].contains(name));
    let names = names.map(|name| {
        name.trim_start_matches("Spillring")
            .trim_end_matches("Exec")
    });
    names.collect::<Vec<_>>().join(" ")
}

#[tokio::test]
async fn no_exchange_surrounds_a_sort_or_a_window() {
    let engine = engine(64 * MIB, 4).await;
    for (sql, want) in [
        ("select * from t order by s", "Sort ParquetScan"),
        (
            "select s from t where k > 2 order by v * 2",
            "Sort ParquetScan",
        ),
        (
            "select v / sum(v) over (partition by ts % 7 order by s) from t",
            "Window Sort ParquetScan",
        ),
        (
            "select s from t qualify rank() over (order by v) < 9",
            "Filter Window Sort ParquetScan",
        ),
    ] {
        assert_eq!(operators(&engine, sql).await, want, "{sql}");
    }
}

#[tokio::test]
async fn an_order_is_made_once() {
    let engine = engine(64 * MIB, 4).await;
    for (calls, order, sorts) in [
        (
            "rank() over (order by v), sum(k) over (order by v rows 5 preceding)",
            "order by v",
            1,
        ),
        (
            "rank() over (partition by k order by s), sum(v) over (partition by k)",
            "",
            1,
        ),
        (
            "rank() over (partition by k, s order by v), sum(v) over (partition by s, k)",
            "",
            1,
        ),
        (
            "rank() over (partition by k order by s)",
            "order by k desc, s",
            1,
        ),
        (
            "rank() over (order by s), sum(v) over (order by s desc)",
            "",
            1,
        ),
        (
            "min(v) over (order by s rows between current row and unbounded following)",
            "order by s",
            1,
        ),
        (
            "rank() over (partition by k, s order by v)",
            "order by s, k desc, v, ts",
            1,
        ),
        ("sum(v) over (order by s desc)", "order by s", 1),
        ("rank() over (order by s), rank() over (order by v)", "", 2),
    ] {
        let operators = operators(&engine, &format!("select {calls} from t {order}")).await;
        assert_eq!(
            operators.matches("Sort").count(),
            sorts,
            "{calls} {order}: {operators}"
        );
    }
}

#[tokio::test]
async fn a_frame_to_the_end_becomes_a_running_frame_over_the_opposite_order() {
    let engine = engine(64 * MIB, 4).await;
    let sql =
        "select min(v) over (order by ts rows between current row and unbounded following) from t";
    let plan = engine.plan(sql).await;
    assert!(plan.contains("expr=[ts@0 DESC]"), "{plan}");
    assert!(
        plan.contains("ROWS UNBOUNDED PRECEDING TO CURRENT ROW"),
        "{plan}"
    );
}

#[tokio::test]
async fn ordered_input_streams_without_a_sort_or_a_spill() {
    let engine = engine(16 * MIB, 1).await;
    let sql = "select sum(length(wide) + a) from (select repeat(s, 80) wide, \
        count(*) over (order by ts range 1 preceding) a from ordered)";
    assert!(!operators(&engine, sql).await.contains("Sort"));
    let lengths: usize = (0..40_000).map(|i| 80 * format!("row {i}").len()).sum();
    assert_eq!(
        engine.text(sql).await,
        (lengths + 2 * 40_000 - 1).to_string()
    );
    assert_eq!(engine.spilled_bytes(), 0);
}

#[tokio::test]
async fn a_limit_is_passed_to_the_sort() {
    let engine = engine(16 * MIB, 2).await;
    let large = "select ts from t order by ts desc, s limit 30000 offset 2";
    assert!(engine.plan(large).await.contains("fetch=30002, threads"));
    let rows = engine.rows(large).await;
    assert_eq!(
        (rows.len(), &*rows[0], &*rows[29_999]),
        (30_000, "39997", "9998")
    );
}

#[tokio::test]
async fn threads_follow_the_budget() {
    let plan = engine(32 * MIB, 64)
        .await
        .plan("select * from t order by s")
        .await;
    assert!(plan.contains("threads=4"), "{plan}");
}

#[tokio::test]
async fn a_plan_runs_again_and_on_another_runtime() {
    let (planner, other) = (engine(64 * MIB, 2).await, Engine::new());
    let frame = planner
        .ctx
        .sql("select lag(s) over (order by v) from t")
        .await
        .unwrap();
    let plan = frame.create_physical_plan().await.unwrap();
    for _ in 0..2 {
        let batches = collect(plan.clone(), other.ctx.task_ctx()).await.unwrap();
        assert_eq!(
            batches.iter().map(|batch| batch.num_rows()).sum::<usize>(),
            40_000
        );
    }
    assert!(other.runtime.stats().memory.peak_bytes > MIB);

    let error = collect(plan, SessionContext::new().task_ctx())
        .await
        .unwrap_err();
    assert!(error.to_string().contains("install"), "{error}");
}

#[tokio::test]
async fn installing_keeps_the_context_and_cannot_be_repeated() {
    let (engine, ctx) = (Engine::new(), SessionContext::new());
    super::rows(&ctx, "create table earlier as values (2), (1)")
        .await
        .unwrap();
    spillring_datafusion::install(&ctx, &engine.runtime).unwrap();
    assert_eq!(
        super::rows(&ctx, "select * from earlier order by 1")
            .await
            .unwrap(),
        ["1", "2"]
    );

    let error = spillring_datafusion::install(&ctx, &engine.runtime).unwrap_err();
    assert!(error.to_string().contains("already"), "{error}");
}

#[tokio::test]
async fn a_known_row_count_lets_ntile_stream() {
    let engine = Engine::with(16 * MIB, 2);
    let rows = "select value id, repeat(lpad(value::text, 10, '0'), 100) s from range(30000)";
    engine.parquet("t", rows, 5000).await;
    let sql =
        "select sum(octet_length(s)), sum(n) from (select s, ntile(3) over (order by id) n from t)";
    assert_eq!(engine.text(sql).await, "30000000 60000");
    assert_eq!(engine.spilled_bytes(), 0);
}

#[tokio::test]
async fn batches_keep_to_the_batch_size() {
    let engine = engine(64 * MIB, 2).await;
    engine
        .rows("set datafusion.execution.batch_size = 700")
        .await;
    let frame = engine
        .ctx
        .sql("select ts from t order by ts")
        .await
        .unwrap();
    let batches = frame.collect().await.unwrap();
    assert_eq!(
        batches.iter().map(|batch| batch.num_rows()).max(),
        Some(700)
    );
}
