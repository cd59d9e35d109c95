//! Our operators, planned and run through SQL.

mod agreement;
mod budget;
mod buffers;
mod differential;
mod faults;
mod foreign;
mod late;
mod shapes;
mod sqllogic;
mod totals;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::error::Result;
use datafusion::prelude::{SessionConfig, SessionContext};
use spillring::Runtime;
use spillring_datafusion::ParquetTable;
use tempfile::TempDir;

const MIB: usize = 1 << 20;

/// A context on a runtime of its own.
struct Engine {
    ctx: SessionContext,
    runtime: Runtime,
    folder: TempDir,
}

impl Engine {
    fn new() -> Self {
        Self::with(64 * MIB, 4)
    }

    fn with(limit_bytes: usize, partitions: usize) -> Self {
        let folder = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let builder = Runtime::builder().with_memory_limit(limit_bytes);
        let runtime = builder.with_spill_dir(folder.path()).build().unwrap();
        let ctx = context(&runtime, partitions);
        Self {
            ctx,
            runtime,
            folder,
        }
    }

    /// Writes the result of `query` to a file, which it registers as table `name`.
    async fn parquet(&self, name: &str, query: &str, group_rows: usize) -> PathBuf {
        let file = self.folder.path().join(format!("{name}.parquet"));
        let options = format!("options ('format.max_row_group_size' {group_rows})");
        let copy = format!("copy ({query}) to '{}' {options}", file.display());
        let one_writer = SessionConfig::new().with_target_partitions(1);
        rows(&SessionContext::new_with_config(one_writer), &copy)
            .await
            .unwrap();
        let table = ParquetTable::open(vec![file.clone()]).unwrap();
        self.ctx.register_table(name, Arc::new(table)).unwrap();
        file
    }

    async fn rows(&self, sql: &str) -> Vec<String> {
        let rows = rows(&self.ctx, sql).await;
        rows.unwrap_or_else(|error| panic!("{sql}: {error}"))
    }

    /// The rows of `sql`, with a bar between them.
    async fn text(&self, sql: &str) -> String {
        self.rows(sql).await.join("|")
    }

    async fn error(&self, sql: &str) -> String {
        rows(&self.ctx, sql).await.expect_err(sql).to_string()
    }

    /// The physical plan.
    async fn plan(&self, sql: &str) -> String {
        self.rows(&format!("explain {sql}")).await.pop().unwrap()
    }

    fn spilled_bytes(&self) -> u64 {
        let tiers = self.runtime.stats().tiers;
        tiers.iter().map(|tier| tier.bytes_written).sum()
    }

    fn held_bytes(&self) -> u64 {
        let stats = self.runtime.stats();
        let disk: u64 = stats.tiers.iter().map(|tier| tier.used_bytes).sum();
        disk + stats.memory.used_bytes as u64
    }

    /// Waits for something that another thread is about to do.
    async fn until(&self, what: &str, holds: impl Fn(&Self) -> bool) {
        let start = Instant::now();
        while !holds(self) {
            assert!(start.elapsed() < Duration::from_secs(120), "never: {what}");
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }
}

fn context(runtime: &Runtime, partitions: usize) -> SessionContext {
    let config = SessionConfig::new().with_target_partitions(partitions);
    let ctx = SessionContext::new_with_config(config);
    spillring_datafusion::install(&ctx, runtime).unwrap();
    ctx
}

/// Each row of the result, with a space between its values.
async fn rows(ctx: &SessionContext, sql: &str) -> Result<Vec<String>> {
    let batches = ctx.sql(sql).await?.collect().await?;
    let rows = batches.iter().flat_map(cells);
    Ok(rows.map(|row| row.join(" ")).collect())
}

fn cells(batch: &RecordBatch) -> Vec<Vec<String>> {
    let options = FormatOptions::new().with_null("NULL");
    let columns = batch.columns().iter();
    let columns = columns.map(|column| ArrayFormatter::try_new(column, &options).unwrap());
    let columns: Vec<_> = columns.collect();
    let row = |row| columns.iter().map(|c| c.value(row).to_string()).collect();
    (0..batch.num_rows()).map(row).collect()
}

/// Whether two rows are the same, but for the rounding and the spelling of their numbers.
fn same_row(left: &str, right: &str) -> bool {
    let words = |row| Vec::from_iter(str::split_whitespace(row));
    let (left, right) = (words(left), words(right));
    let same = |(a, b): (&&str, &&str)| match (a.parse::<f64>(), b.parse::<f64>()) {
        _ if a.eq_ignore_ascii_case(b) => true,
        _ if a.parse::<i128>().is_ok() && b.parse::<i128>().is_ok() => false,
        (Ok(a), Ok(b)) => a == b || (a - b).abs() <= 1e-9 * a.abs().min(b.abs()).max(1e-2),
        _ => false,
    };
    left.len() == right.len() && left.iter().zip(&right).all(same)
}

fn assert_same_rows(got: &[String], want: &[String], sql: &str) {
    assert_eq!(got.len(), want.len(), "{sql}");
    for (got, want) in got.iter().zip(want) {
        assert!(same_row(got, want), "{sql}\n got: {got}\nwant: {want}");
    }
}
