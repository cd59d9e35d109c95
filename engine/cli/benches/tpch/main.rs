//! Runs the TPC-H queries in the built command under a memory limit, and checks that each gives
//! the answer of stock DataFusion without one, and keeps its data memory within the limit + 32 MiB.
//!
//! `cargo bench --bench tpch -- --scale 0.1 --limit-mib 32 9 18 21`

mod data;
mod queries;

use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};
use std::time::{Duration, Instant};

use clap::Parser;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::{ExecutionPlanProperties, collect};
use datafusion::prelude::{ParquetReadOptions, SessionContext};
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use serde_json::json;

use data::Table;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;
type Rows = Vec<Vec<String>>;

const SLACK_MIB: u64 = 32;

#[derive(Parser)]
struct Options {
    /// The numbers of the queries to run; by default all.
    queries: Vec<usize>,
    /// The scale factor: 1 is a gigabyte of text.
    #[arg(long, default_value_t = 1.0)]
    scale: f64,
    #[arg(long, default_value_t = 128)]
    limit_mib: u64,
    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

struct Answer {
    rows: Rows,
    seconds: f64,
}

#[tokio::main]
async fn main() -> Result<ExitCode> {
    let mut options = Options::parse();
    if options.queries.is_empty() {
        options.queries.extend(1..=22);
    }
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("tpch-{}", options.scale));
    let tables = data::tables(&folder, options.scale)?;

    println!("query     rows   stock s  limited s  data MiB");
    let (mut failed, mut peak_mib, mut stock_seconds, mut seconds) = (0, 0, 0.0, 0.0);
    for &number in &options.queries {
        let sql = queries::text(number).ok_or("queries are numbered from 1 to 22")?;
        let (expected, keys) = ask_stock(&tables, &sql).await?;
        let (found, data_mib) = match ask_command(&tables, &sql, options.limit_mib, &folder) {
            Ok(outcome) => outcome,
            Err(error) => {
                println!("{number:5}  FAILED: {error}");
                failed += 1;
                continue;
            }
        };
        let verdict = if !agree(&found.rows, &expected.rows, &keys) {
            "WRONG ROWS"
        } else if data_mib > options.limit_mib + SLACK_MIB {
            "TOO MUCH MEMORY"
        } else {
            "ok"
        };
        let (rows, theirs, ours) = (expected.rows.len(), expected.seconds, found.seconds);
        println!("{number:5} {rows:8} {theirs:9.2} {ours:10.2} {data_mib:9}  {verdict}");
        failed += usize::from(verdict != "ok");
        peak_mib = peak_mib.max(data_mib);
        stock_seconds += theirs;
        seconds += ours;
    }
    let summary = json!({
        "failed": failed,
        "peak_data_mib": peak_mib,
        "seconds": seconds,
        "time_over_stock": seconds / stock_seconds,
    });
    println!("{summary}");
    Ok(ExitCode::from(u8::from(failed > 0)))
}

/// Also returns the columns by which the rows are ordered.
async fn ask_stock(tables: &[Table], sql: &str) -> Result<(Answer, Vec<usize>)> {
    let start = Instant::now();
    let ctx = SessionContext::new();
    for Table { name, path } in tables {
        ctx.register_parquet(*name, path.to_string_lossy(), ParquetReadOptions::default())
            .await?;
    }
    let (mut batches, mut keys) = (Vec::new(), Vec::new());
    for statement in sql.split_terminator(';') {
        let plan = ctx.sql(statement).await?.create_physical_plan().await?;
        let ordering = plan
            .output_ordering()
            .into_iter()
            .flat_map(|ordering| ordering.iter());
        keys.extend(ordering.map_while(|key| key.expr.downcast_ref().map(Column::index)));
        batches.extend(collect(plan, ctx.task_ctx()).await?);
    }
    let seconds = start.elapsed().as_secs_f64();
    Ok((
        Answer {
            rows: rows(&batches)?,
            seconds,
        },
        keys,
    ))
}

/// Also returns the peak of the command's data memory, in MiB.
fn ask_command(
    tables: &[Table],
    sql: &str,
    limit_mib: u64,
    folder: &Path,
) -> Result<(Answer, u64)> {
    let scratch = tempfile::tempdir_in(folder)?;
    let output = scratch.path().join("answer.parquet");
    let mut command = Command::new(env!("CARGO_BIN_EXE_spillring"));
    command.args(["sql", "--memory-limit", &format!("{limit_mib}MiB")]);
    for Table { name, path } in tables {
        command
            .arg("--table")
            .arg(format!("{name}={}", path.display()));
    }
    command
        .arg("--spill-dir")
        .arg(scratch.path())
        .arg("--output")
        .arg(&output)
        .arg(sql);

    let start = Instant::now();
    let mut child = command.stdin(Stdio::null()).spawn()?;
    let mut memory = Memory::default();
    let status = loop {
        memory.sample(child.id());
        match child.try_wait()? {
            Some(status) => break status,
            None => std::thread::sleep(Duration::from_millis(5)),
        }
    };
    let seconds = start.elapsed().as_secs_f64();
    if !status.success() {
        return Err(status.to_string().into());
    }
    let reader = ParquetRecordBatchReader::try_new(File::open(output)?, 8192)?;
    let batches = reader.collect::<std::result::Result<Vec<_>, _>>()?;
    Ok((
        Answer {
            rows: rows(&batches)?,
            seconds,
        },
        memory.data_kib.div_ceil(1024),
    ))
}

/// The peaks of a process's resident memory: that which files back, and the rest.
#[derive(Default)]
struct Memory {
    code_kib: u64,
    data_kib: u64,
}

impl Memory {
    fn sample(&mut self, pid: u32) {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
        let kib = |key: &str| {
            let value = status
                .lines()
                .find_map(|line| line.strip_prefix(key)?.strip_suffix("kB"));
            value
                .and_then(|value| value.trim().parse::<u64>().ok())
                .unwrap_or(0)
        };
        self.code_kib = self.code_kib.max(kib("RssFile:"));
        let between_samples = kib("VmHWM:").saturating_sub(self.code_kib);
        self.data_kib = self
            .data_kib
            .max(kib("RssAnon:") + kib("RssShmem:"))
            .max(between_samples);
    }
}

fn rows(batches: &[RecordBatch]) -> Result<Rows> {
    let mut rows = Vec::new();
    for batch in batches {
        for row in 0..batch.num_rows() {
            let values = batch
                .columns()
                .iter()
                .map(|column| array_value_to_string(column, row));
            rows.push(values.collect::<std::result::Result<_, _>>()?);
        }
    }
    Ok(rows)
}

/// The same rows in the same order, except among rows with equal keys.
fn agree(found: &Rows, expected: &Rows, keys: &[usize]) -> bool {
    let sorted = |rows: &Rows| {
        let mut rows = rows.clone();
        rows.sort_unstable();
        rows
    };
    let mut pairs = found.iter().zip(expected);
    sorted(found) == sorted(expected)
        && pairs.all(|(a, b)| keys.iter().all(|&key| a[key] == b[key]))
}
