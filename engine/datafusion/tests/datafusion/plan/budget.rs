//! Queries beside each other, under small limits, and stopped early.

use futures::StreamExt;
use futures::future::join_all;
use spillring::Tenant;

use super::{Engine, MIB, context, rows};

/// A shuffle of the numbers below `rows`, each with 1,000 bytes of payload. `rows` must be prime.
fn table(rows: u64) -> String {
    format!(
        "(select value * 7919 % {rows} id, repeat(lpad(value::text, 10, '0'), 100) s from range({rows}))"
    )
}

/// Queries of four kinds over `table(n)`, each with its one row.
fn mixed(kind: usize, n: u64) -> (String, String) {
    let t = table(n);
    let (inner, total) = match kind % 4 {
        0 => (
            format!("select s, id - lag(id, 5) over (order by id) x from {t}"),
            5 * (n - 5),
        ),
        1 => (
            format!(
                "select s, count(*) over (partition by id % 2 order by s rows 1 preceding) x from {t}"
            ),
            2 * n - 2,
        ),
        2 => (
            format!(
                "select s, (row_number() over () = id + 1)::int x from (select * from {t} order by id limit {n})"
            ),
            n,
        ),
        _ => (
            format!(
                "select s, rank() over (order by id) x from (select s, min(id) id from {t} group by s)"
            ),
            n * (n + 1) / 2,
        ),
    };
    let sql = format!("select sum(x), sum(octet_length(s)) from ({inner})");
    (sql, format!("{total} {}", 1000 * n))
}

async fn small_batches(ctx: &datafusion::prelude::SessionContext) {
    rows(ctx, "set datafusion.execution.batch_size = 256")
        .await
        .unwrap();
}

async fn sixteen_queries_share_128_mib() {
    let engine = Engine::with(128 * MIB, 4);
    let queries = (0..16).map(|kind| {
        let ctx = context(&engine.runtime, 4);
        tokio::spawn(async move {
            small_batches(&ctx).await;
            let (sql, want) = mixed(kind, 20_011);
            assert_eq!(rows(&ctx, &sql).await.expect(&sql), [want], "{sql}");
        })
    });
    for outcome in join_all(queries).await {
        outcome.unwrap();
    }
    assert!(engine.runtime.stats().memory.peak_bytes <= 128 * MIB);
    engine
        .until("memory and disk are back", |engine| {
            engine.held_bytes() == 0
        })
        .await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn sixteen_queries_finish_on_four_workers() {
    sixteen_queries_share_128_mib().await;
}

#[tokio::test(flavor = "current_thread")]
async fn sixteen_queries_finish_on_one_worker() {
    sixteen_queries_share_128_mib().await;
}

#[tokio::test]
async fn a_context_keeps_to_the_cap_and_the_quota_of_its_tenant() {
    let engine = Engine::with(256 * MIB, 2);
    let tenant = Tenant::named("reports").with_memory_cap(16 * MIB);
    let (sql, want) = mixed(0, 20_011);

    let capped = context(&engine.runtime.for_tenant(tenant.clone()), 2);
    small_batches(&capped).await;
    assert_eq!(rows(&capped, &sql).await.unwrap(), [&*want]);
    let stats = engine.runtime.stats();
    assert!(stats.tiers[0].bytes_written > 0 && stats.memory.peak_bytes < 24 * MIB);

    let limited = context(&engine.runtime.for_tenant(tenant.with_spill_quota(0)), 2);
    small_batches(&limited).await;
    let message = rows(&limited, &sql).await.unwrap_err().to_string();
    assert!(
        message.contains("\"reports\" has used up its spill quota"),
        "{message}"
    );
}

#[tokio::test]
async fn queries_queue_when_their_minimums_do_not_fit_together() {
    let engine = Engine::with(16 * MIB, 2);
    let sql = "select max(a + b + c) from (select rank() over (order by value % 5) a, \
        rank() over (order by value % 7) b, rank() over (order by value % 11) c from range(385))";
    for rows in join_all((0..12).map(|_| engine.text(sql))).await {
        assert_eq!(rows, (309 + 331 + 351).to_string());
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn more_memory_never_turns_success_into_failure() {
    for kind in 0..4 {
        let (sql, want) = mixed(kind, 12_007);
        let mut has_run = false;
        for limit_mib in [6, 8, 11, 16, 24, 40, 512] {
            let engine = Engine::with(limit_mib * MIB, 64);
            small_batches(&engine.ctx).await;
            match rows(&engine.ctx, &sql).await {
                Ok(rows) => {
                    assert_eq!(rows, [&*want], "{limit_mib} MiB: {sql}");
                    has_run = true;
                }
                Err(error) => assert!(
                    !has_run && limit_mib < 16,
                    "{limit_mib} MiB: {sql}: {error}"
                ),
            }
        }
    }
}

#[tokio::test]
async fn the_limit_that_a_refusal_names_is_enough() {
    let counts = (2..40).map(|m| format!("(select count(distinct value % {m}) from range(100))"));
    let sql = format!("select {}", counts.collect::<Vec<_>>().join(" + "));
    let error = Engine::with(8 * MIB, 2).error(&sql).await;
    let words: Vec<_> = error.split([' ', ',']).collect();
    let sizes = words.windows(2).filter(|pair| pair[1].starts_with("MiB"));
    let named = sizes.map(|pair| pair[0].parse::<f64>().unwrap());
    let named_bytes = (named.fold(0.0, f64::max) * MIB as f64).ceil() as usize;
    let sum = (2..40).sum::<usize>().to_string();
    assert_eq!(
        Engine::with(named_bytes, 2).text(&sql).await,
        sum,
        "{error}"
    );
}

#[tokio::test]
async fn stacked_sorts_and_union_branches_take_turns() {
    let engine = Engine::with(8 * MIB, 2);
    let ranks = (2..22).map(|m| format!("rank() over (order by value % {m}, value)"));
    let ranks = ranks.collect::<Vec<_>>().join(" + ");
    let sql = format!("select sum(r) from (select {ranks} r from range(1000))");
    assert_eq!(engine.text(&sql).await, (20 * 500_500).to_string());

    let branch = |m| {
        format!(
            "(select rank() over (order by k) r from (select distinct value % {m} k from range(100)) limit 2)"
        )
    };
    let branches: Vec<_> = (2..62).map(branch).collect();
    let sql = format!("select sum(r) from ({})", branches.join(" union all "));
    assert_eq!(engine.text(&sql).await, "180");
}

#[tokio::test]
async fn a_query_dropped_while_it_sorts_returns_its_memory_and_disk() {
    let engine = Engine::with(16 * MIB, 2);
    small_batches(&engine.ctx).await;
    let sql = format!(
        "select s, lag(id) over (order by id) from {}",
        table(1_000_000_007)
    );
    tokio::select! {
        _ = engine.rows(&sql) => panic!("a terabyte was sorted"),
        () = engine.until("it spills", |engine| engine.spilled_bytes() > 0) => {}
    }
    engine
        .until("memory and disk are back", |engine| {
            engine.held_bytes() == 0
        })
        .await;
}

#[tokio::test]
async fn a_limit_returns_memory_and_disk_while_its_stream_is_still_held() {
    let engine = Engine::with(16 * MIB, 2);
    small_batches(&engine.ctx).await;
    let sql = format!(
        "select s, lag(id) over (order by id) from {} limit 3",
        table(30_011)
    );
    let frame = engine.ctx.sql(&sql).await.unwrap();
    let mut stream = frame.execute_stream().await.unwrap();
    assert_eq!(stream.next().await.unwrap().unwrap().num_rows(), 3);
    assert!(stream.next().await.is_none());
    assert!(engine.spilled_bytes() > 0);
    engine
        .until("memory and disk are back", |engine| {
            engine.held_bytes() == 0
        })
        .await;
    drop(stream);
}

#[tokio::test]
async fn an_error_below_a_sort_reaches_the_caller_unchanged() {
    let engine = Engine::new();
    let error = engine
        .error("select rank() over (order by 1 / (value - 9000)) from range(20000)")
        .await;
    assert_eq!(error, "Arrow error: Divide by zero error");
    engine
        .until("memory is back", |engine| engine.held_bytes() == 0)
        .await;
}

#[tokio::test]
async fn the_partitions_of_a_query_share_one_admission_even_one_after_the_other() {
    let engine = Engine::with(64 * MIB, 4);
    let sql = "select r, count(*) from (select rank() over (order by value % 50) r from range(50000)) group by r";
    let frame = engine.ctx.sql(sql).await.unwrap();
    let plan = frame.create_physical_plan().await.unwrap();
    let (mut groups, mut pools) = (0, Vec::new());
    for partition in 0..4 {
        let mut stream = plan.execute(partition, engine.ctx.task_ctx()).unwrap();
        while let Some(batch) = stream.next().await {
            groups += batch.unwrap().num_rows();
            pools.push(engine.runtime.stats().memory.pools);
        }
    }
    assert_eq!(groups, 50);
    assert!(
        pools.is_sorted_by(|earlier, later| earlier >= later),
        "{pools:?}"
    );
}
