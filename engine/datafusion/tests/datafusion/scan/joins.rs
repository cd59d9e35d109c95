//! Joins over Parquet files, whose statistics choose their order and whose scans take their filters.

use std::sync::Arc;

use datafusion::arrow::util::pretty::pretty_format_batches;
use datafusion::physical_plan::{ExecutionPlan, collect};
use datafusion::prelude::SessionContext;
use spillring::Runtime;

use super::{Files, batch, groups_of, integers, seeded};

const ROWS: i64 = 20_000;

fn table() -> Files {
    let mut rng = seeded(21);
    let keys = (0..ROWS).map(|_| (rng.u8(..10) > 0).then(|| rng.i64(0..ROWS)));
    let columns = [
        ("id", integers(0..ROWS)),
        ("k", integers(keys)),
        ("v", integers((0..ROWS).map(|id| id * 7 % 100))),
    ];
    Files::of(&batch(columns), groups_of(2000))
}

/// Asserts that `sql` gives stock DataFusion's rows, and returns the plan that ran on a runtime.
async fn agree(files: &Files, sql: &str) -> Arc<dyn ExecutionPlan> {
    let runtime = Runtime::builder().with_memory_limit(32 << 20).build();
    let [stock, ours] = [(); 2].map(|()| files.context(2).unwrap());
    spillring_datafusion::install(&ours, &runtime.unwrap()).unwrap();
    let run = async |ctx: SessionContext| {
        let frame = ctx.sql(sql).await.unwrap();
        let plan = frame.create_physical_plan().await.unwrap();
        let rows = collect(plan.clone(), ctx.task_ctx()).await.unwrap();
        (pretty_format_batches(&rows).unwrap().to_string(), plan)
    };
    let ((expected, _), (found, plan)) = (run(stock).await, run(ours).await);
    assert_eq!(found, expected, "{sql}");
    plan
}

/// The rows that each operator of this name has yielded.
fn output_rows(plan: &Arc<dyn ExecutionPlan>, name: &str) -> Vec<usize> {
    let own = plan.metrics().filter(|_| plan.name() == name);
    let below = plan.children().into_iter();
    let below = below.flat_map(|child| output_rows(child, name));
    below.chain(own.and_then(|all| all.output_rows())).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_scan_drops_the_rows_that_a_join_has_no_key_for() {
    let files = table();
    let few = "(select k from t where id < 50)";
    for probe in ["t", "(select id, sum(v) v from t group by id)"] {
        let sql = format!("select count(*), sum(a.v) from {probe} a join {few} b on a.id = b.k");
        let scanned = output_rows(&agree(&files, &sql).await, "ParquetScanExec");
        assert!(scanned.iter().sum::<usize>() <= 2050, "{sql}: {scanned:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_run_time_filter_changes_no_result() {
    let files = table();
    let probes = [
        "select k, v from t union all select id, v from t",
        "select k, v from t order by id limit 9000",
        "select k, count(*) over (partition by v) v from t",
        "select k, sum(v) v from t group by rollup (k)",
        "select a.k, b.v from t a full join t b on a.k = b.id",
        "select b.k, a.v from t a left join t b on a.id = b.k",
        "select k, v from t where k not in (select k + 1 from t where k > 0)",
    ];
    for probe in probes {
        for (kind, equals) in [
            ("inner", "="),
            ("left", "="),
            ("inner", "is not distinct from"),
        ] {
            let joined = format!("({probe}) x {kind} join (select k from t where id < 40) y");
            let sql = format!("select count(*), sum(x.v) from {joined} on (x.k {equals} y.k)");
            agree(&files, &sql).await;
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_selective_join_comes_first_wherever_it_is_written() {
    let sql = "select count(*), sum(b.id) from t a join t b on a.v = b.v
        join t c on c.id = a.id where c.id + 0 = 77";
    let joined = output_rows(&agree(&table(), sql).await, "SpillringJoinExec");
    assert_eq!(joined, [1, 200]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_total_above_a_join_counts_the_joined_rows() {
    let sql = "select min(n) from (select sum(a.v) over () n from t a join t b on a.id = b.k)";
    agree(&table(), sql).await;
}
