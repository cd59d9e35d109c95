//! The corrections to DataFusion's SQL.

mod decimals;
mod joins;
mod json;
mod lateral;
mod limits;
mod subqueries;
mod syntax;
mod tables;
mod values;
mod windows;

use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::error::Result;
use datafusion::prelude::{SessionConfig, SessionContext};
use spillring::Runtime;
use spillring_datafusion::{execute_plan, plan_sql};
use tempfile::TempDir;

struct Session {
    ctx: SessionContext,
    _folder: TempDir,
}

impl Session {
    fn new() -> Self {
        let folder = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let builder = Runtime::builder().with_memory_limit(256 << 20);
        let runtime = builder.with_spill_dir(folder.path()).build().unwrap();
        let ctx = SessionContext::new_with_config(SessionConfig::new().with_target_partitions(2));
        spillring_datafusion::install(&ctx, &runtime).unwrap();
        Self {
            ctx,
            _folder: folder,
        }
    }

    /// The result, with a space between values and a bar between rows.
    async fn run(&self, sql: &str) -> Result<String> {
        let plan = plan_sql(&self.ctx.state(), sql).await?;
        let batches = execute_plan(&self.ctx, plan).await?.collect().await?;
        let (options, mut rows) = (FormatOptions::new().with_null("NULL"), Vec::new());
        for batch in batches {
            let columns = batch.columns().iter();
            let columns = columns.map(|column| ArrayFormatter::try_new(column, &options));
            let columns = columns.collect::<Result<Vec<_>, _>>()?;
            for row in 0..batch.num_rows() {
                let cells: Vec<_> = columns.iter().map(|c| c.value(row).to_string()).collect();
                rows.push(cells.join(" "));
            }
        }
        Ok(rows.join("|"))
    }

    /// Checks each query's result, and reports all that differ.
    async fn gives(&self, cases: &[(impl AsRef<str>, impl AsRef<str>)]) {
        let mut faults = Vec::new();
        for (sql, want) in cases {
            let (sql, want) = (sql.as_ref(), want.as_ref());
            let got = self
                .run(sql)
                .await
                .unwrap_or_else(|error| error.to_string());
            if got != want {
                faults.push(format!("{sql}\n   got: {got:.600}\n  want: {want}"));
            }
        }
        assert!(faults.is_empty(), "\n{}", faults.join("\n"));
    }

    /// Checks that each statement fails with a message that holds the given words.
    async fn refuses(&self, cases: &[(impl AsRef<str>, &str)]) {
        let mut faults = Vec::new();
        for (sql, words) in cases {
            let sql = sql.as_ref();
            match self.run(sql).await.map_err(|error| error.to_string()) {
                Err(message) if message.contains(words) && !message.contains("Span(") => {}
                other => faults.push(format!("{sql:.200}\n  {:.600}", format!("{other:?}"))),
            }
        }
        assert!(faults.is_empty(), "\n{}", faults.join("\n"));
    }
}
