//! Stock operators on the runtime, against stock DataFusion with no limit.

mod aggregates;
mod joins;
mod memory;
mod scans;

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use datafusion::arrow::util::pretty::pretty_format_batches;
use datafusion::datasource::MemTable;
use datafusion::physical_plan::{ExecutionPlan, collect};
use datafusion::prelude::{SessionConfig, SessionContext};
use spillring::Runtime;

const MIB: usize = 1 << 20;

/// The same tables in a context on a runtime and in a stock one.
struct Twins {
    runtime: Runtime,
    ours: SessionContext,
    stock: SessionContext,
}

impl Twins {
    fn new(limit_bytes: usize, threads: usize) -> Self {
        let runtime = Runtime::builder()
            .with_memory_limit(limit_bytes)
            .build()
            .unwrap();
        let context = || {
            SessionContext::new_with_config(SessionConfig::new().with_target_partitions(threads))
        };
        let ours = context();
        spillring_datafusion::install(&ours, &runtime).unwrap();
        Self {
            runtime,
            ours,
            stock: context(),
        }
    }

    /// Adds a table of `id`, the key `k`, and `s`, which is `width` bytes of text.
    fn with(self, name: &str, keys: impl IntoIterator<Item = Option<i64>>, width: usize) -> Self {
        let keys: Vec<_> = keys.into_iter().collect();
        let batches = keys
            .chunks(100)
            .zip((0..).step_by(100))
            .map(|(keys, first)| {
                let ids = first..first + keys.len() as i64;
                let text =
                    StringArray::from_iter_values(ids.clone().map(|id| format!("{id:width$}")));
                let columns: [(_, ArrayRef, _); 3] = [
                    ("id", Arc::new(Int64Array::from_iter_values(ids)), false),
                    ("k", Arc::new(Int64Array::from(keys.to_vec())), true),
                    ("s", Arc::new(text), false),
                ];
                RecordBatch::try_from_iter_with_nullable(columns).unwrap()
            });
        let batches: Vec<_> = batches.collect();
        let table = Arc::new(MemTable::try_new(batches[0].schema(), vec![batches]).unwrap());
        self.ours.register_table(name, table.clone()).unwrap();
        self.stock.register_table(name, table).unwrap();
        self
    }

    /// Asserts that both give the same rows in any order, and returns the plan that ours ran.
    async fn agree(&self, sql: &str) -> Arc<dyn ExecutionPlan> {
        let plan = self
            .ours
            .sql(sql)
            .await
            .unwrap()
            .create_physical_plan()
            .await
            .unwrap();
        let found = collect(plan.clone(), self.ours.task_ctx()).await;
        let found = found.unwrap_or_else(|error| panic!("{sql}: {error}"));
        let expected = self.stock.sql(sql).await.unwrap().collect().await.unwrap();
        assert_eq!(lines(&found), lines(&expected), "{sql}");
        plan
    }
}

fn lines(batches: &[RecordBatch]) -> Vec<String> {
    let table = pretty_format_batches(batches).unwrap().to_string();
    let mut lines: Vec<_> = table.lines().map(str::to_owned).collect();
    lines.sort_unstable();
    lines
}

/// How many partitions the plan's joins have stored.
fn pieces(plan: &Arc<dyn ExecutionPlan>) -> usize {
    let metrics = plan
        .metrics()
        .filter(|_| plan.name() == "SpillringJoinExec");
    let own = metrics
        .and_then(|metrics| metrics.spill_count())
        .unwrap_or(0);
    own + plan.children().into_iter().map(pieces).sum::<usize>()
}

/// Keys below `distinct`, and one NULL in twenty.
fn random_keys(seed: u64, rows: usize, distinct: i64) -> impl Iterator<Item = Option<i64>> {
    println!("seed {seed}");
    let mut rng = fastrand::Rng::with_seed(seed);
    (0..rows).map(move |_| (rng.u8(..20) > 0).then(|| rng.i64(0..distinct)))
}
