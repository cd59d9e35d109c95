//! Parquet scans, against the batches that were written.

mod bounds;
mod damage;
mod filters;
mod joins;
mod lanes;
mod planning;
mod values;
mod writers;

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch};
use datafusion::arrow::compute::concat_batches;
use datafusion::error::Result;
use datafusion::physical_plan::displayable;
use datafusion::prelude::{SessionConfig, SessionContext};
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::{WriterProperties, WriterPropertiesBuilder};
use spillring_datafusion::ParquetTable;
use tempfile::TempDir;

/// The files of a table named `t`.
struct Files {
    folder: TempDir,
    paths: Vec<PathBuf>,
}

impl Files {
    fn of(batch: &RecordBatch, properties: WriterPropertiesBuilder) -> Self {
        let folder = TempDir::new().unwrap();
        Self {
            folder,
            paths: Vec::new(),
        }
        .and(batch, properties)
    }

    fn and(mut self, batch: &RecordBatch, properties: WriterPropertiesBuilder) -> Self {
        let path = self
            .folder
            .path()
            .join(format!("part-{}.parquet", self.paths.len()));
        let file = File::create(&path).unwrap();
        let mut writer =
            ArrowWriter::try_new(file, batch.schema(), Some(properties.build())).unwrap();
        writer.write(batch).unwrap();
        writer.close().unwrap();
        self.paths.push(path);
        self
    }

    fn register(&self, ctx: SessionContext) -> Result<SessionContext> {
        ctx.register_table("t", Arc::new(ParquetTable::open(self.paths.clone())?))?;
        Ok(ctx)
    }

    fn context(&self, threads: usize) -> Result<SessionContext> {
        let config = SessionConfig::new().with_target_partitions(threads);
        self.register(SessionContext::new_with_config(config))
    }

    async fn query(&self, threads: usize, sql: &str) -> Result<RecordBatch> {
        let frame = self.context(threads)?.sql(sql).await?;
        let schema = Arc::clone(frame.schema().inner());
        Ok(concat_batches(&schema, &frame.collect().await?)?)
    }

    async fn plan(&self, sql: &str) -> String {
        let frame = self.context(2).unwrap().sql(sql).await.unwrap();
        let plan = frame.create_physical_plan().await.unwrap();
        displayable(plan.as_ref()).indent(false).to_string()
    }
}

fn groups_of(rows: usize) -> WriterPropertiesBuilder {
    WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_max_row_group_row_count(Some(rows))
}

fn batch<const N: usize>(columns: [(&str, ArrayRef); N]) -> RecordBatch {
    RecordBatch::try_from_iter(columns).unwrap()
}

fn integers<T>(values: impl IntoIterator<Item = T>) -> ArrayRef
where
    Int64Array: FromIterator<T>,
{
    Arc::new(values.into_iter().collect::<Int64Array>())
}

fn seeded(seed: u64) -> fastrand::Rng {
    println!("seed {seed}");
    fastrand::Rng::with_seed(seed)
}
