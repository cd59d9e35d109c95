//! `sql`: gives a cluster the tables and the statements, and writes what comes back.

use std::fs::File;
use std::num::NonZero;
use std::path::{Path, PathBuf};

use clap::Args;
use datafusion::common::TableReference;
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::logical_expr::LogicalPlan;
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::file::metadata::ParquetMetaDataReader;
use datafusion::parquet::file::properties::WriterProperties;
use datafusion::prelude::{ParquetReadOptions, SessionContext};
use spillring::RuntimeBuilder;
use spillring_cli::{
    Content, Error, Execution, OutputArgs, Parameters, Result, RuntimeArgs, Session, TableArgs,
    split_statements,
};

use crate::serve::{DEFAULT_SCHEDULER, scratch_folder};

/// A task of this size sends little to each other task, so its shuffle seldom spills.
const TASK_BYTES: u64 = 16 << 20;
const PARTITIONS: (u64, u64) = (4, 1024);

#[derive(Args, Debug)]
pub struct SqlArgs {
    /// The scheduler to send the statements to
    #[arg(long, value_name = "HOST:PORT", default_value = DEFAULT_SCHEDULER)]
    scheduler: String,

    #[command(flatten)]
    query: Query,
}

/// What `sql` and `local` have in common.
#[derive(Args, Debug)]
pub struct Query {
    /// Statements, split on ';'
    sql: String,

    /// The tasks of a stage [default: one for each 16 MiB of the largest table, from 4 to 1,024]
    #[arg(long, value_name = "N")]
    partitions: Option<NonZero<usize>>,

    #[command(flatten)]
    tables: TableArgs,

    #[command(flatten)]
    pub runtime: RuntimeArgs,

    #[command(flatten)]
    output: OutputArgs,
}

pub async fn run(args: SqlArgs) -> Result<()> {
    let reached = tokio::net::TcpStream::connect(&args.scheduler).await;
    reached.map_err(|cause| {
        Error::Usage(format!(
            "no scheduler answers at {}: {cause}",
            args.scheduler
        ))
    })?;
    args.query.run_on(&args.scheduler).await
}

impl Query {
    pub async fn run_on(&self, scheduler: &str) -> Result<()> {
        let statements = split_statements(&self.sql)?;
        let mut output = self.output.open()?;
        let builder = self.runtime.builder()?;
        let scratch = scratch_folder(&builder)?;
        let tables = self.parquet_tables(builder, scratch.path()).await?;

        let sizes = tables
            .iter()
            .map(|(_, files)| files.iter().map(|file| decoded_bytes(file)).sum());
        let largest_bytes: u64 = sizes
            .collect::<Result<Vec<_>>>()?
            .into_iter()
            .max()
            .unwrap_or(0);
        let partitions = (largest_bytes / TASK_BYTES).clamp(PARTITIONS.0, PARTITIONS.1) as usize;
        let partitions = self.partitions.map_or(partitions, NonZero::get);
        let config = spillring_ballista::session_config().with_target_partitions(partitions);
        let context = spillring_ballista::connect(&format!("http://{scheduler}"), config)?;
        for (name, files) in tables {
            register(&context, name, &files).await?;
        }

        for statement in statements {
            let plan = spillring_datafusion::plan_sql(&context.state(), statement.text).await?;
            let frame = context.execute_logical_plan(plan).await?;
            let content = match frame.logical_plan() {
                LogicalPlan::Explain(_) | LogicalPlan::Analyze(_) => Content::Plan,
                LogicalPlan::EmptyRelation(empty) if empty.schema.fields().is_empty() => continue,
                _ => Content::Rows,
            };
            let execution = Execution::of(frame, Some(content)).await?;
            execution.write(&mut output).await?;
        }
        output.commit()
    }

    /// Each table's Parquet files. Executors have none of our CSV, JSON and Arrow readers, so a table in any
    /// other format is first copied into `scratch` as Parquet.
    async fn parquet_tables(
        &self,
        builder: RuntimeBuilder,
        scratch: &Path,
    ) -> Result<Vec<(String, Vec<PathBuf>)>> {
        let here = Session::open(builder, Some(NonZero::<usize>::MIN), &self.tables)?;
        let mut tables = Vec::new();
        for (name, files) in self.tables.parquet_files()? {
            let copy = scratch.join(format!("{}.parquet", tables.len()));
            if files.is_none() {
                copy_to_parquet(&here, &name, &copy).await?;
            }
            tables.push((name, files.unwrap_or(vec![copy])));
        }
        Ok(tables)
    }
}

async fn copy_to_parquet(session: &Session, table: &str, path: &Path) -> Result<()> {
    let unwritable = |cause: &dyn std::fmt::Display| {
        Error::Failed(format!("cannot write {}: {cause}", path.display()))
    };
    let sql = format!("select * from \"{}\"", table.replace('"', "\"\""));
    let query = session.plan(&sql, Parameters::new()).await?;
    let rows = session.start(&query).await?;
    let file = File::create(path).map_err(|cause| unwritable(&cause))?;
    let small_groups =
        WriterProperties::builder().set_max_row_group_bytes(Some(TASK_BYTES as usize / 2));
    let writer = ArrowWriter::try_new(file, rows.schema(), Some(small_groups.build()));
    let mut writer = writer.map_err(|cause| unwritable(&cause))?;
    let write = |batch| writer.write(&batch).map_err(|cause| unwritable(&cause));
    rows.for_each(write).await?;
    writer.close().map(drop).map_err(|cause| unwritable(&cause))
}

fn decoded_bytes(path: &Path) -> Result<u64> {
    let footer = File::open(path)
        .map_err(Into::into)
        .and_then(|file| ParquetMetaDataReader::new().parse_and_finish(&file));
    let footer = footer
        .map_err(|cause| Error::Failed(format!("cannot read {}: {cause}", path.display())))?;
    Ok(footer
        .row_groups()
        .iter()
        .map(|group| group.total_byte_size().unsigned_abs())
        .sum())
}

async fn register(context: &SessionContext, name: String, files: &[PathBuf]) -> Result<()> {
    let url = |file: &PathBuf| -> Result<_> {
        let path = std::path::absolute(file).map_err(Error::failed)?;
        Ok(ListingTableUrl::parse(path.to_string_lossy())?.to_string())
    };
    let urls = files.iter().map(url).collect::<Result<Vec<_>>>()?;
    let frame = context
        .read_parquet(urls, ParquetReadOptions::new().file_extension(""))
        .await?;
    context.register_table(TableReference::bare(name), frame.into_view())?;
    Ok(())
}
