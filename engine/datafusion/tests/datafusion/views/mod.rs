//! Materialized views, compared with a context that has the same tables and no views.

mod automatic;
mod freshness;
mod memory;
mod rewrites;
mod sequences;
mod statements;

use std::path::PathBuf;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::catalog::TableProvider;
use datafusion::error::Result;
use datafusion::prelude::{SessionConfig, SessionContext};
use spillring::{Runtime, RuntimeBuilder};
use spillring_datafusion::{ViewInfo, Views};
use tempfile::TempDir;

const MIB: usize = 1 << 20;

/// Every column has NULLs, and so has every `pay` of department 3. Floats are multiples of a
/// quarter, so their sums do not depend on the order of adding.
fn staff(first_id: usize, rows: usize) -> String {
    let end = first_id + rows;
    format!(
        "select value as id,
            cast(nullif(value % 5, 4) as int) as dept,
            case value % 7 when 0 then 'north' when 1 then 'south' when 2 then null else 'west' end as region,
            cast(case when value % 5 <> 3 and value % 11 <> 0 then value * 37 % 101 end as int) as pay,
            cast(nullif(value * 13 % 29, 0) as double) / 4 as score,
            cast(cast(nullif(value * 7 % 1013, 7) as decimal(10, 2)) / 7 as decimal(10, 2)) as bonus,
            cast(cast(nullif(value % 90, 3) + 20000 as int) as date) as day
        from range({first_id}, {end})"
    )
}

const TOTALS: &str =
    "select dept, region, count(*) as n, sum(pay) as total from staff group by dept, region";

struct Fixture {
    ctx: SessionContext,
    views: Views,
    runtime: Runtime,
    /// Has the very same tables, and ordinary views at most.
    plain: SessionContext,
    folder: TempDir,
}

fn context(runtime: &Runtime) -> SessionContext {
    let ctx = SessionContext::new_with_config(SessionConfig::new().with_target_partitions(2));
    spillring_datafusion::install(&ctx, runtime).unwrap();
    ctx
}

impl Fixture {
    async fn new() -> Self {
        let fixture =
            Self::on(|builder, folder| builder.with_memory_limit(32 * MIB).with_spill_dir(folder));
        fixture.table("staff", &staff(0, 500)).await;
        fixture
    }

    fn on(configure: impl FnOnce(RuntimeBuilder, PathBuf) -> RuntimeBuilder) -> Self {
        let folder = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let runtime = configure(Runtime::builder(), folder.path().into())
            .build()
            .unwrap();
        let ample = Runtime::builder()
            .with_memory_limit(256 * MIB)
            .with_spill_dir(folder.path());
        let ctx = context(&runtime);
        Self {
            views: Views::of(&ctx).unwrap(),
            plain: context(&ample.build().unwrap()),
            ctx,
            runtime,
            folder,
        }
    }

    /// Makes or replaces a table in memory.
    async fn table(&self, name: &str, query: &str) {
        rows(
            &self.plain,
            &format!("create or replace table {name} as {query}"),
        )
        .await
        .unwrap();
        self.register(name, self.plain.table_provider(name).await.unwrap());
    }

    fn register(&self, name: &str, table: Arc<dyn TableProvider>) {
        for ctx in [&self.ctx, &self.plain] {
            ctx.deregister_table(name).unwrap();
            ctx.register_table(name, table.clone()).unwrap();
        }
    }

    async fn write(&self, file: &str, query: &str) -> PathBuf {
        let path = self.folder.path().join(file);
        rows(
            &SessionContext::new(),
            &format!("copy ({query}) to '{}'", path.display()),
        )
        .await
        .unwrap();
        path
    }

    async fn try_run(&self, sql: &str) -> Result<Vec<String>> {
        match self.views.execute(sql).await? {
            Some(frame) => Ok(text(&frame.collect().await?)),
            None => rows(&self.ctx, sql).await,
        }
    }

    async fn run(&self, sql: &str) -> Vec<String> {
        self.try_run(sql)
            .await
            .unwrap_or_else(|error| panic!("{sql}: {error}"))
    }

    async fn error(&self, sql: &str) -> String {
        self.try_run(sql).await.expect_err(sql).to_string()
    }

    /// Makes or replaces the view `v`.
    async fn view(&self, query: &str) {
        self.run(&format!("create or replace materialized view v as {query}"))
            .await;
        rows(&self.plain, &format!("create or replace view v as {query}"))
            .await
            .unwrap();
    }

    async fn info(&self, name: &str) -> ViewInfo {
        let mut views = self.views.list().await.into_iter();
        views.find(|view| view.name == name).expect(name)
    }

    async fn hits(&self) -> u64 {
        self.views.list().await.iter().map(|view| view.hits).sum()
    }

    /// Checks the rows and types of `sql`, and says whether a view gave them.
    async fn check(&self, sql: &str) -> bool {
        let hits = self.hits().await;
        let mut results = Vec::new();
        for ctx in [&self.ctx, &self.plain] {
            let batches = async { ctx.sql(sql).await?.collect().await }.await;
            let batches = batches.unwrap_or_else(|error| panic!("{sql}: {error}"));
            let filled = batches.iter().find(|batch| batch.num_rows() > 0);
            let fields = filled.iter().flat_map(|batch| batch.schema_ref().fields());
            let columns: Vec<_> = fields
                .map(|f| format!("{} {}", f.name(), f.data_type()))
                .collect();
            let mut rows = text(&batches);
            if !sql.ends_with("-- ordered") {
                rows.sort();
            }
            results.push((columns, rows));
        }
        assert_eq!(results[0], results[1], "{sql}");
        self.hits().await > hits
    }

    async fn answered(&self, queries: &[&str]) {
        for sql in queries {
            assert!(self.check(sql).await, "no view answered: {sql}");
        }
    }

    async fn unanswered(&self, queries: &[&str]) {
        for sql in queries {
            assert!(!self.check(sql).await, "a view answered: {sql}");
        }
    }

    async fn reclaim_all(&self) {
        self.runtime.reclaim(self.runtime.limit_bytes()).await;
    }
}

async fn rows(ctx: &SessionContext, sql: &str) -> Result<Vec<String>> {
    Ok(text(&ctx.sql(sql).await?.collect().await?))
}

fn text(batches: &[RecordBatch]) -> Vec<String> {
    let options = FormatOptions::new().with_null("NULL");
    let mut rows = vec![];
    for batch in batches {
        let first = rows.len();
        rows.resize(first + batch.num_rows(), Vec::new());
        for column in batch.columns() {
            let values = ArrayFormatter::try_new(column, &options).unwrap();
            for (index, row) in rows[first..].iter_mut().enumerate() {
                row.push(values.value(index).to_string());
            }
        }
    }
    rows.iter().map(|row| row.join("|")).collect()
}
