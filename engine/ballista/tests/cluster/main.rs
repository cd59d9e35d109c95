//! Clusters of real processes on loopback, compared with one process.

mod cluster;
mod memory;
mod sql;

use std::path::Path;

use datafusion::arrow::csv::Writer;
use datafusion::prelude::SessionContext;

const COMMAND: &str = env!("CARGO_BIN_EXE_spillring-ballista");

/// A folder that is on a disk.
fn folder() -> tempfile::TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

/// The results of the statements as CSV, from spillring in this process, with `table` as `t`.
fn single_process(table: &Path, statements: &[&str]) -> String {
    let runtime = spillring::Runtime::builder()
        .with_memory_limit(2 << 30)
        .build()
        .unwrap();
    let context = SessionContext::new();
    spillring_datafusion::install(&context, &runtime).unwrap();
    let table = spillring_datafusion::ParquetTable::open(vec![table.to_owned()]).unwrap();
    context
        .register_table("t", std::sync::Arc::new(table))
        .unwrap();
    let mut csv = Vec::new();
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        for sql in statements {
            let mut writer = Writer::new(&mut csv);
            let plan = spillring_datafusion::plan_sql(&context.state(), sql).await;
            let frame = context.execute_logical_plan(plan.unwrap()).await.unwrap();
            for batch in frame.collect().await.unwrap() {
                writer.write(&batch).unwrap();
            }
        }
    });
    String::from_utf8(csv).unwrap()
}
