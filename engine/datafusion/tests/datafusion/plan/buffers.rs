//! No operator holds an unbounded number of rows, and no batch is unbounded in bytes.

use std::sync::Arc;

use datafusion::physical_plan::ExecutionPlan;
use futures::TryStreamExt;

use super::{Engine, MIB};

/// DataFusion's operators that pass each batch on, or make a bounded one.
const STATELESS: &[&str] = &[
    "CoalescePartitionsExec",
    "CooperativeExec",
    "DataSourceExec",
    "EmptyExec",
    "FilterExec",
    "GlobalLimitExec",
    "LazyMemoryExec",
    "LocalLimitExec",
    "ParquetScanExec",
    "PlaceholderRowExec",
    "ProjectionExec",
    "ScalarSubqueryExec",
    "UnnestExec",
    "WorkTableExec",
];

fn foreign_operator(plan: &Arc<dyn ExecutionPlan>) -> Option<&str> {
    let name = plan.name();
    let is_known = name.starts_with("Spillring") || STATELESS.contains(&name);
    let below = || plan.children().into_iter().find_map(foreign_operator);
    (!is_known).then_some(name).or_else(below)
}

#[tokio::test]
async fn no_plan_has_an_operator_of_datafusion_that_holds_rows() {
    let engine = Engine::with(256 * MIB, 8);
    let rows = "select value id, value % 97 k, md5(value::text) s, value / 7.0 f from range(40000)";
    engine.parquet("t", rows, 5000).await;
    let sources = [
        "t",
        "(select value id, value k, 'x' s, 0.5 f from range(1000000))",
        "(select * from t union all select * from t where k = 3)",
        "(select * from t order by s limit 100)",
        "(select id, k, s, sum(f) over (partition by k order by id) f from t)",
    ];
    let queries = [
        "select upper(s) from § where k > 5",
        "select * from § order by f desc, id limit 10",
        "select * from § order by s limit 100000 offset 5",
        "select distinct k from § limit 3",
        "select distinct on (k) * from § order by k, s",
        "select k, max(id) from § group by k order by 2 desc limit 5",
        "select k, s, median(f), approx_distinct(id) from § group by cube (k, s)",
        "select k, array_agg(s order by f) from § group by k having count(*) > 1",
        "select id, rank() over (partition by k order by f) r from § qualify r < 3",
        "select id, unnest(string_to_array(s, 'a')) from §",
        "select id from § union select k from t",
        "select id from § where f > (select avg(f) from t)",
        "with recursive r as (select id from § union select id / 2 from r) select * from r",
    ];
    for (query, source) in queries.iter().flat_map(|q| sources.map(|s| (q, s))) {
        let sql = query.replace('§', source);
        let frame = engine.ctx.sql(&sql).await.expect(&sql);
        let plan = frame.create_physical_plan().await.expect(&sql);
        assert_eq!(foreign_operator(&plan), None, "{sql}");
    }
}

#[tokio::test]
async fn large_values_come_in_small_batches() {
    let engine = Engine::with(16 * MIB, 2);
    let long = "x".repeat(20_000);
    for (sql, rows) in [
        ("select repeat(value::text, 10000) from range(1000)", 1000),
        ("select lpad('x', value * 20) from range(2000)", 2000),
        ("select range(value) from range(2000)", 2000),
        ("select array_repeat(value, 5000) from range(500)", 500),
        (
            &format!("select value::text || '{long}' from range(900)"),
            900,
        ),
        (
            &format!("select replace(value::text, '1', '{long}') from range(900)"),
            900,
        ),
        ("select (select repeat('x', 20000)) from range(900)", 900),
        (
            "select l, unnest(l) from (select range(value, 2000) l from range(2))",
            3999,
        ),
        (
            "select * from (select repeat('x', value) s from range(9000)) where s like 'xx%' or random() > 2",
            8998,
        ),
    ] {
        let frame = engine.ctx.sql(sql).await.unwrap();
        let (mut batches, mut seen) = (frame.execute_stream().await.unwrap(), 0);
        while let Some(batch) = batches.try_next().await.unwrap() {
            assert!(batch.get_array_memory_size() <= 3 * MIB, "{sql:.80}");
            seen += batch.num_rows();
        }
        assert_eq!(seen, rows, "{sql:.80}");
    }
}

#[tokio::test]
async fn unnest_repeats_the_other_columns_of_each_row() {
    let rows = "values (1, [1, 2], 'a', [[7], [8, 9]]), (2, [], 'b', null), (3, [3], null, [[6]])";
    let sql = format!(
        "select i, unnest(l), s, unnest(unnest(m)), l from ({rows}) t(i, l, s, m) where i <> 2"
    );
    let stock = datafusion::prelude::SessionContext::new();
    let want = super::rows(&stock, &sql).await.unwrap();
    assert_eq!(want.len(), 5);
    assert_eq!(Engine::new().rows(&sql).await, want);
}

#[tokio::test]
async fn a_recursion_keeps_its_rows_in_blocks() {
    let engine = Engine::with(6 * MIB, 2);
    let sql = "with recursive r(id, s, depth) as (select value, lpad('x', 400), 0 from range(20000) \
        union all select id, s, depth + 1 from r where depth < 2) select count(*), sum(depth) from r";
    assert_eq!(engine.text(sql).await, "60000 60000");
    assert!(engine.spilled_bytes() > 0);
}

#[tokio::test]
async fn a_recursive_union_drops_duplicates_at_any_limit() {
    // Doubling reaches every even remainder, again and again.
    let sql = "with recursive r as (select value * 2 + 1 n, lpad('x', 200) s from range(10000) \
        union select n * 2 % 20000, s from r) select count(*), sum(n) from r";
    for limit_mib in [6, 256] {
        let rows = Engine::with(limit_mib * MIB, 2).text(sql).await;
        assert_eq!(rows, "20000 199990000", "{limit_mib} MiB");
    }
}

#[tokio::test]
async fn many_small_steps_after_a_large_one_find_their_duplicates() {
    // The seed overflows the hash table. One chain then counts down from it, and back into it.
    let sql = "with recursive r as (select value n, lpad('x', 200) s from range(3000) \
        union select case n when -400 then 7 else n - 1 end, s from r where n <= 0) \
        select count(*), min(n) from r";
    assert_eq!(Engine::with(6 * MIB, 2).text(sql).await, "3400 -400");
}

#[tokio::test]
async fn explain_analyze_shows_memory_and_spills() {
    let engine = Engine::with(8 * MIB, 2);
    let groups = "select md5(value::text) s, count(*) from range(300000) group by 1";
    let sql = format!("explain analyze select lag(s) over (order by s) from ({groups})");
    let plan = engine.text(&sql).await;
    for operator in ["Aggregate", "Sort", "Window"] {
        let line = plan
            .lines()
            .find(|line| line.contains(&format!("Spillring{operator}")));
        let line = line.expect(&plan);
        assert!(
            line.contains("peak_memory=") && !line.contains("peak_memory=0.0"),
            "{line}"
        );
        assert_eq!(
            line.contains("spilled_bytes=0.0"),
            operator == "Window",
            "{line}"
        );
    }
}
